"""Computes each workload's FLOP and byte rates, and how near they come to the device's peaks (the roofline model)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from compare_backend.model.sides import Both, both
from compare_backend.parsers.peaks import Peaks, float32_modes, peaks_of
from compare_backend.profiles.profile import Profile

ANY_TYPE = ""


class Roofline(NamedTuple):
    """Each array has an entry for each workload, which is NaN or None where it is unknown."""

    tflops: np.ndarray
    gbps: np.ndarray
    share: np.ndarray  # of the peak that limits it
    bound: np.ndarray  # which peak that is: "memory" or "compute"
    peak_tflops: np.ndarray


def chosen_peaks(profiles: Both[Profile], tflops: float | None, gbps: float | None) -> Both[Peaks]:
    """Return each side's peak rates, from the table of devices and the user's figures.

    A user's figure goes to the side whose device is not in the table. If both or neither are, it goes to both.
    """
    known = both(lambda side: peaks_of(profiles[side].capture))

    def chosen(side: int) -> Peaks:
        own, other = known[side], known[1 - side]
        return Peaks(
            {ANY_TYPE: tflops} if tflops and (not own.tflops or other.tflops) else own.tflops,
            gbps if gbps and (not own.gbps or other.gbps) else own.gbps,
        )

    return both(chosen)


def roofline(profile: Profile, peaks: Peaks, kernels: np.ndarray) -> Roofline:
    """Rate a profile's workloads. `kernels` has the names of each one's kernels, which may show a float32 mode.

    If only one of the two peaks is known, the share is of that one.
    """
    table = profile.workloads
    time = np.where(table.median > 0, table.median, np.nan)
    tflops, gbps = (np.where(amount > 0, amount, np.nan) / time for amount in (table.flops / 1e3, table.bytes))
    lowest, highest = np.full((2, len(table)), np.nan)
    for row in np.flatnonzero(table.flops).tolist():
        dtype = profile.text[table.dtype[row]]
        modes = float32_modes(kernels[row] or "", table.reduced_float32[row]) if dtype == "float32" else (dtype,)
        rates = [peaks.tflops.get(mode) or peaks.tflops.get(ANY_TYPE, np.nan) for mode in modes]
        if len(rates) > 1 and tflops[row] > rates[0]:  # too fast for full float32
            del rates[0]
        lowest[row], highest[row] = rates[0], rates[-1]
    of_memory, of_compute = gbps / (peaks.gbps or np.nan), tflops / lowest
    memory_bound = (of_memory >= of_compute) | ((table.size == 0) & (of_memory > 0))
    certain = lowest == highest
    share = np.select([memory_bound, certain, not peaks.tflops], [of_memory, of_compute, of_memory], np.nan)
    bound = np.full(len(table), None)
    bound[memory_bound], bound[certain & (of_compute > of_memory)] = "memory", "compute"
    return Roofline(tflops, gbps, share, bound, np.where(certain, lowest, np.nan))
