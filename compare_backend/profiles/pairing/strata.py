"""Sorts the steps of two runs into groups of like steps, so that each is compared only with its own group.

Such a group is a *stratum*, as in stratified sampling. A server's strata are its batch sizes. A training run has one,
or two if every few steps do extra work.
"""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import group
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Phase
from compare_backend.profiles.profile import Profile, StepTimes
from compare_backend.statistics.sampling import Sampling
from compare_backend.statistics.thresholds import DEVICE_NOISE_SHARE, SAME_CONTEXT


def by_batch(profiles: Both[Profile], phase: Phase) -> Sampling:
    """Group serving steps by phase, batch size and context length. With a `phase`, leave the other steps out."""
    steps, sides = StepTimes.concat([profile.steps for profile in profiles]), [len(profiles[0].steps)]
    decodes = steps.phase == Phase.DECODE
    facts = (
        np.where(decodes, steps.requests, -1),
        _nearly_equal(np.where(decodes, -1, steps.tokens), 1 + DEVICE_NOISE_SHARE),
        _nearly_equal(steps.context, SAME_CONTEXT),
    )
    stated = [fact for fact in facts if all((half >= 0).any() for half in np.split(fact, sides))]
    chosen = steps.typical & ((steps.phase == phase) | (phase == Phase.NONE))
    base, comparison = np.split(np.where(chosen, group(steps.phase, *stated)[0], -1), sides)
    return Sampling((base, comparison), both(lambda side: profiles[side].steps.recording))


def _nearly_equal(values: np.ndarray, ratio: float) -> np.ndarray:
    """Round each value down to the lowest of a run of values that lie within `ratio` of that lowest one."""
    distinct, places = np.unique(values, return_inverse=True)
    lowest: list[int] = []
    for value in distinct.tolist():
        lowest.append(lowest[-1] if lowest and value <= lowest[-1] * ratio else value)
    return np.array(lowest)[places]


def by_work(profiles: Both[Profile]) -> Sampling:
    """Put all steps in one group, or in two if both runs launch more kernels in every few steps.

    An optimizer does so under gradient accumulation. A recording may catch one such step more or fewer, so both sides
    are weighted by their common mix.
    """
    typical, recordings = (
        both(lambda side: profiles[side].steps.typical),
        both(lambda side: profiles[side].steps.recording),
    )
    kernels = both(
        lambda side: profiles[side].by_step(profiles[side].costs.kernels, np.ones(len(profiles[side].sites)))
    )
    fuller = both(lambda side: typical[side] & (kernels[side] == kernels[side][typical[side]].max(initial=0)))
    two_kinds = all(len(set(kernels[side][typical[side]].tolist())) == 2 for side in (0, 1))
    if two_kinds and any(
        np.flatnonzero(own[steps]).tolist() != [0] for own, steps in zip(fuller, typical, strict=True)
    ):
        rates = both(lambda side: fuller[side][typical[side]].mean())
        if abs(rates[0] - rates[1]) <= 1.001 / min(map(np.sum, typical)):
            return Sampling(both(lambda side: np.where(typical[side], fuller[side], -1)), recordings, common_mix=True)
    return Sampling(both(lambda side: np.where(typical[side], 0, -1)), recordings)
