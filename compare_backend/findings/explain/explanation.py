"""The reasons of one finding: the causes that have a name, the operators that changed, and their calls."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from compare_backend.findings.explain.changed_work import Particulars
from compare_backend.findings.explain.named_work import NamedWork, running
from compare_backend.findings.explain.reasons import ByOperators
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both
from compare_backend.profiles.pair import ProfilePair
from compare_backend.statistics.thresholds import MUCH

_NAMED_OPERATORS = 4
_WORTH_NAMING = 0.1  # of the largest contribution


def explain(pair: ProfilePair, sites: Both[np.ndarray]) -> Iterator[Notice]:
    """By operator; by kernel where a side's work was replayed, or much of it has no operator."""
    sites = running(pair, sites)
    blind = any(_is_blind(pair, side, own) for side, own in enumerate(sites))
    work = NamedWork(pair, sites, pair.kernel_column if blind else "operator")
    items, sizes = work.largest_first[:_NAMED_OPERATORS], np.abs(work.changes.diff)
    particulars = Particulars(pair, sites)
    yield from () if blind else particulars.causes()
    if len(items):
        yield ByOperators(
            tuple(work.change(item) for item in items.tolist() if sizes[item] > _WORTH_NAMING * sizes.max())
        )
    yield from () if blind else particulars.calls()


def _is_blind(pair: ProfilePair, side: int, own: np.ndarray) -> bool:
    sites, time = pair[side].sites, pair.site_time[side][own]
    return bool(sites.replayed[own].any() or time[sites.leaf[own] == 0].sum() > MUCH * time.sum())


def explain_named(kind: str, pair: ProfilePair, sites: Both[np.ndarray], reason: Notice) -> tuple[Notice, ...]:
    """For a finding on an operator, kernel or collective. A kernel may be only part of a call, so it has no rate."""
    particulars = Particulars(pair, sites)
    if kind == "operator":
        return *particulars.causes(), reason, *particulars.calls()
    return (*particulars.fallbacks(), reason) if kind == "kernel" else (reason,)
