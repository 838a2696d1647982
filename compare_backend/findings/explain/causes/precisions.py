"""Reads the number format of each matrix multiplication from its recorded types, or else from its kernel's name."""

from __future__ import annotations

import re
from functools import cache

import numpy as np

from compare_backend.findings.explain.changed_work import ChangedWork
from compare_backend.model.columns import group, pick
from compare_backend.model.problems import WorkKind
from compare_backend.model.sides import Both, both
from compare_backend.parsers.peaks import SHORT_FLOAT32, float32_modes

TF32 = "TF32"
_MULTIPLIES = re.compile(r"gemm|nvjet|cijk_|xmma|scudnn|fprop|[dw]grad|tensorop", re.IGNORECASE)
# The narrowest first, since a name also lists the wider types of its sums and results.
_IN_KERNEL_NAMES = {
    "float4": r"e2m1|fp4",
    "float8": r"e4m3|e5m2|fp8|nvjet_(sm\d+_)?[qr]{2}|Cijk_\w+?_\w+?_[FB]8",
    "int8": r"_[is]8(?!\d)|_i(88|168)\d+gemm|int8|Cijk_\w+?_\w+?_I8",
    "bfloat16": r"bf16|bfloat16|nvjet_(sm\d+_)?t|Cijk_\w+?_\w+?_B[BS]?S?_",
    "float16": r"fp?16|half|hgemm|_h\d{3,5}(gemm|cudnn)|nvjet_(sm\d+_)?h|Cijk_\w+?_\w+?_H[HS]?[SB]?_",
    "float64": r"dgemm|_d884|f64",
    "float32": r"sgemm|scudnn|f32|tensorop_s\d|nvjet_(sm\d+_)?s[a-z]{2}_|Cijk_\w+?_\w+?_SB?_",
}


def matrix_precisions(work: ChangedWork) -> Both[np.ndarray]:
    """Name the format of each row. It is empty for other work, and where the capture does not tell."""

    def of(side: int) -> np.ndarray:
        table, text = work.pair[side].workloads, work.pair[side].text
        multiplies = np.isin(work.kind[side], (WorkKind.MATMUL, WorkKind.CONVOLUTION))
        dtype = pick(table.dtype, work.workload[side], 0) * multiplies
        reduced, kernel = pick(table.reduced_float32, work.workload[side], False), work.column(side, "kernel")
        alike, first = group(kernel, dtype, reduced)
        found = [_precision(text[kernel[row]], text[dtype[row]], bool(reduced[row])) for row in first.tolist()]
        return np.array(found, object)[alike]

    formats = both(of)
    setups = {(profile.capture.device, profile.capture.options.get("profiler_level")) for profile in work.pair}
    if len(setups) == 1:
        return formats
    # Another vendor's kernel names, or a lower profiler level, may simply not say that TF32 is used.
    return both(lambda side: np.where(formats[side] == TF32, "float32", formats[side]))


@cache
def _precision(kernel: str, dtype: str, known_short: bool) -> str:
    if not dtype and _MULTIPLIES.search(kernel):
        dtype = next((name for name, pattern in _IN_KERNEL_NAMES.items() if re.search(pattern, kernel)), "")
    return TF32 if dtype == "float32" and float32_modes(kernel, known_short) == (SHORT_FLOAT32,) else dtype
