"""Decides for each piece of work whether a module, an operator or only its kernel can be blamed for it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from compare_backend.findings.changes import StepSamples
from compare_backend.model.columns import pick
from compare_backend.model.trace import Kind
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.pair import Both, both

_UNEVEN = 0.1
_MOSTLY = 0.5


class Level(IntEnum):
    MODULE = 0
    OPERATOR = 1
    KERNEL = 2
    COPIES = 3
    COMMUNICATION = 4


@dataclass(frozen=True)
class Levels:
    finest: Level
    of_work: Both[np.ndarray]
    unpaired_modules: Both[float]  # the share of each side's time in modules that the other lacks


def choose_levels(samples: StepSamples) -> Levels:
    """A level is usable only if both runs attribute about as much to it; else time would seem to change level."""
    pair = samples.pair
    work = both(lambda side: pair[side].trace.work)

    def shares(chosen: Both[np.ndarray], kind: Kind = Kind.COMPUTE) -> Both[float]:
        among = both(lambda side: work[side].duration * ((work[side].kind == kind) & (samples.work_sample[side] >= 0)))
        return both(lambda side: float(among[side][chosen[side]].sum() / max(among[side].sum(), 1)))

    blind = both(lambda side: work[side].replayed | (pick(pair[side].innermost_operator, work[side].launch) < 0))
    in_module = both(lambda side: pair[side].work_module != NO_MODULE)
    unpaired = (0.0, 0.0)
    finest = Level.OPERATOR
    if pair.has_modules:
        pairs = pair.module_pairs
        lone = both(lambda side: pairs.modules[1 - side][pairs.rows[side][pair[side].work_module]] < 0)
        unpaired = shares(lone)
        finest = Level.MODULE if min(unpaired) < _MOSTLY else Level.OPERATOR
    hidden = shares(
        both(lambda side: blind[side] & ~(in_module[side] & ~work[side].replayed & (finest == Level.MODULE)))
    )
    if max(hidden) > _MOSTLY or abs(hidden[0] - hidden[1]) > _UNEVEN:
        finest = Level.KERNEL
    loose_copies = max(shares(both(lambda side: work[side].launch < 0), Kind.COPY)) > _UNEVEN

    def levels(side: int) -> np.ndarray:
        return np.select(
            [
                work[side].kind == Kind.COMMUNICATION,
                (work[side].kind == Kind.COPY) & loose_copies,
                in_module[side] & (finest == Level.MODULE),
                blind[side] | (finest == Level.KERNEL),
            ],
            [Level.COMMUNICATION, Level.COPIES, Level.MODULE, Level.KERNEL],
            Level.OPERATOR,
        )

    return Levels(finest, both(levels), unpaired)
