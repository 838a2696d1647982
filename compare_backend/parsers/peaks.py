"""Looks up a device's peak arithmetic rate (without sparsity) and memory bandwidth by the name in its capture."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from compare_backend.model.trace import Capture

SHORT_FLOAT32 = "tf32"  # float32 multiplied in a faster, shorter format; on Ascend it is called HF32


class Peaks(NamedTuple):
    tflops: Mapping[str, float]  # by element type
    gbps: float | None = None


def _gpu(float32: float, short: float | None, half: float, float8: float | None, gbps: float) -> Peaks:
    rates = {"float32": float32, SHORT_FLOAT32: short, "float16": half, "bfloat16": half, "float8": float8}
    return Peaks({dtype: rate for dtype, rate in rates.items() if rate}, gbps)


# Whole names, since variants of a chip differ: an H100 NVL is not an H100.
_GPUS = {
    r"(Tesla )?V100-SXM2-\d+GB": Peaks({"float32": 15.7, SHORT_FLOAT32: 15.7, "float16": 125}, 900),
    r"(Tesla )?V100-PCIE-\d+GB": Peaks({"float32": 14, SHORT_FLOAT32: 14, "float16": 112}, 900),
    r"(Tesla )?V100S-PCIE-\d+GB": Peaks({"float32": 16.4, SHORT_FLOAT32: 16.4, "float16": 130}, 1134),
    r"A100( 80GB PCIe|-PCIE-80GB)": _gpu(19.5, 156, 312, None, 1935),
    r"A100-(PG509-200|SXM4-40GB|PCIE-40GB)": _gpu(19.5, 156, 312, None, 1555),
    r"A100-SXM4?-80GB": _gpu(19.5, 156, 312, None, 2039),
    r"H100 80GB HBM3": _gpu(67, 494.5, 989, 1979, 3350),
    r"H100 PCIe": _gpu(51, 378, 756, 1513, 2000),
    r"H200": _gpu(67, 494.5, 989, 1979, 4800),
    r"B200": _gpu(80, 1125, 2250, 4500, 8000),
    # Each of its two dies is a device, and its matrix cores multiply float32 at twice the vector rate. ROCm gives both
    # cards the name with the slash, which gets the faster one's peaks: they are 6% apart.
    r"MI250X( ?/ ?MI250)?": _gpu(95.7 / 2, 95.7 / 2, 383 / 2, None, 3280 / 2),
    r"MI250": _gpu(90.5 / 2, 90.5 / 2, 362.1 / 2, None, 3280 / 2),
    r"MI300X( VF)?": _gpu(163.4, 653.7, 1307.4, 2614.9, 5300),
    r"MI325X( VF)?": _gpu(163.4, 653.7, 1300, 2610, 6000),
    r"MI355X( VF)?": _gpu(157.3, None, 2500, 5000, 8000),
}
_FLOPS_PER_ASCEND_CYCLE = {"float16": 8192, "bfloat16": 8192, SHORT_FLOAT32: 4096}  # of one matrix core
_SHORTENS = re.compile(r"tf32|xf32|tensorop_s\d+", re.IGNORECASE)
_KEEPS_FLOAT32 = re.compile(r"sgemm|ffma|simt|gemv", re.IGNORECASE)


def peaks_of(capture: Capture) -> Peaks:
    if capture.matrix_cores and capture.clock_mhz:
        cycles = capture.matrix_cores * capture.clock_mhz / 1e6
        return Peaks({dtype: cycles * flops for dtype, flops in _FLOPS_PER_ASCEND_CYCLE.items()})
    name = re.sub(r"^(NVIDIA|AMD Instinct) ", "", capture.device)
    return next((peaks for pattern, peaks in _GPUS.items() if re.fullmatch(pattern, name, re.IGNORECASE)), Peaks({}))


def float32_modes(kernel: str, known_short: bool) -> tuple[str, ...]:
    """List the formats in which a kernel may have multiplied float32. No GPU trace records it, but many names tell."""
    if known_short or _SHORTENS.search(kernel):
        return (SHORT_FLOAT32,)
    return ("float32",) if _KEEPS_FLOAT32.search(kernel) else ("float32", SHORT_FLOAT32)
