"""Derives an NPU's clock and number of matrix cores from its counters, since variants of one chip share a name."""

import numpy as np

from compare_backend.model.trace import map_text

_PLAUSIBLE_MHZ = (100, 10_000)


def chip_facts(
    counters: dict[str, np.ndarray], types: np.ndarray, durations: np.ndarray, strings: list[str]
) -> dict[str, float]:
    """Return both as fields of `Capture`, from the matmuls.

    Times are nanoseconds, and `utilisation` is a percentage.
    """
    matmuls = map_text(strings, types, lambda name: "matmul" in name.lower(), bool)
    cycles, time, blocks, utilisation = (
        counters.get(name, np.full(len(types), np.nan)) for name in ("cycles", "core_time", "blocks", "utilisation")
    )
    matmuls &= (cycles > 0) & (time > 0) & (blocks > 0) & (durations > 0)
    if not matmuls.any():
        return {}
    mhz = float(np.median(cycles[matmuls] / time[matmuls] / blocks[matmuls])) * 1000
    if not _PLAUSIBLE_MHZ[0] < mhz < _PLAUSIBLE_MHZ[1]:
        return {}
    # Utilisation is a share of all the cores, so it gives their number even if no matmul was large enough for them.
    rated = matmuls & (utilisation >= 1)
    cores = cycles[rated] / durations[rated] / utilisation[rated] * 100_000 / mhz
    count = np.median(cores) if rated.any() else blocks[matmuls].max()
    return {"matrix_cores": round(float(count)), "clock_mhz": round(mhz, -1)}
