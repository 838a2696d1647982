"""The limits that go with each floating-point format. docs/accuracy.md gives their sources."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Precision:
    """One number format and its limits. A coarser format compares as greater."""

    epsilon: float  # the gap between 1 and the next number
    name: str
    rounding: float  # the relative L2 error that one module may add by rounding
    mere_threshold: float
    error_floor: float  # three-way: the least error that a baseline is taken to have
    balance_limit: float  # three-way

    @property
    def smallest_step(self) -> float:
        """The gap between float16's numbers below 6e-5, where many gradients lie. It is 0 for the other formats."""
        return 2**-24 if self.name == "float16" else 0.0


EXACT = Precision(0.0, "integer", 0.0, 2**-13, 2**-14, 2**-14)
_FLOAT64 = Precision(2**-52, "float64", 1e-9, 2**-13, 2**-14, 2**-14)
_FLOAT32 = Precision(2**-23, "float32", 1e-4, 2**-13, 2**-14, 2**-14)
_E4M3 = Precision(2**-3, "float8_e4m3", 0.06, 2**-3, 2**-4, 2**-3)
_E5M2 = Precision(2**-2, "float8_e5m2", 0.12, 2**-2, 2**-3, 2**-2)
_BY_DTYPE = {
    "float64": _FLOAT64,
    "complex128": _FLOAT64,
    "float32": _FLOAT32,
    "complex64": _FLOAT32,
    "float16": Precision(2**-10, "float16", 0.003, 2**-10, 2**-11, 2**-10),
    "bfloat16": Precision(2**-7, "bfloat16", 0.02, 2**-7, 2**-8, 2**-7),
    "float8_e4m3fn": _E4M3,
    "float8_e4m3fnuz": _E4M3,
    "float8_e5m2": _E5M2,
    "float8_e5m2fnuz": _E5M2,
}


def coarsest(*dtypes: str) -> Precision:
    """Return the least precise of these dtypes' formats. Integers and unknown names count as exact."""
    return max(_BY_DTYPE.get(dtype, EXACT) for dtype in dtypes)
