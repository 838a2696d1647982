"""Decides where each side's modules come from: a source, the layers that repeat in its kernels, or nowhere.

A *source* is an eager run that lends its modules. Work is *hidden* if the trace cannot show its module, as for compiled
or replayed kernels. *Unplaced* work also includes all that a run without modules did outside its optimizer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from compare_backend.model.notice import Notice
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.placement import notices
from compare_backend.placement.borrowing import Borrowing, can_be_source
from compare_backend.placement.inference import infer_layers
from compare_backend.placement.orders import hidden_sites, share_of, unplaced_sites
from compare_backend.profiles.profile import Placement, Profile

# The share of a run's time that must lack a module before it is placed:
_WORTH_PLACING = 0.01  # from a source that was meant for this run
_WORTH_GUESSING = 0.1  # from the other side, or in inferred layers
_ANOTHER_BATCH = 1.5  # times; replayed kernels take within 2% of eager ones, and half the batch about half the time


class UnfitSourceError(Exception):
    """The source that the user chose does not fit."""

    def __init__(self, notice: notices.UnfitSource) -> None:
        super().__init__(notice)
        self.notice = notice


def placed(
    profiles: Both[Profile], sources: Both[Profile | None], chosen: bool
) -> tuple[Both[Profile], Both[np.ndarray]]:
    """Return both profiles with modules, and the new row of each module that they had.

    If the user has `chosen` the sources, one that does not fit is an error.
    """
    sides = SIDES[:1] if profiles[0] is profiles[1] else SIDES
    hidden = both(lambda side: share_of(profiles[side], hidden_sites(profiles[side])))
    results = [(profile, np.arange(len(profile.modules))) for profile in profiles]
    if chosen:
        borrowings = _chosen_borrowings({side: profiles[side] for side in sides}, sources)
        results[0] = (results[0][0] if borrowings else _noting(profiles[0], notices.SourceUnused()), results[0][1])
    else:
        borrowings = {}
        for side in sides:
            refusals = []
            for source in _sources_at_hand(side, profiles, sources, hidden):
                borrowing = Borrowing(profiles[side], source)
                if borrowing.refusal is None:
                    borrowings[side] = borrowing
                    break
                refusals.append(notices.UnfitSource(borrowing.source_path, "", borrowing.refusal))
            else:
                results[side] = (_noting(profiles[side], *refusals[:1]), results[side][1])
    for side, borrowing in borrowings.items():
        profile, rows = borrowing.taken()
        results[side] = _noting(profile, _borrowed(profiles[side], profile, borrowing.source_path)), rows
    found = results[0][0], results[sides[-1]][0]
    rows_of = results[0][1], results[sides[-1]][1]
    # Layers are inferred only if neither side has real modules to lose. A user's ranges only stand in for modules.
    lacks = [
        hidden[side] > _WORTH_GUESSING or not profiles[side].has_model or profiles[side].has_ranges for side in SIDES
    ]
    return _with_layers(found) if not borrowings and max(hidden) > _WORTH_GUESSING and all(lacks) else found, rows_of


def _chosen_borrowings(profiles: dict[int, Profile], sources: Both[Profile | None]) -> dict[int, Borrowing]:
    """Borrow from the user's source for each side that needs it, or raise UnfitSourceError."""
    borrowings = {}
    for side, profile in profiles.items():
        if (source := sources[side]) and share_of(profile, unplaced_sites(profile)) > _WORTH_PLACING:
            borrowings[side] = Borrowing(profile, source)
    causes = {side: borrowing.refusal for side, borrowing in borrowings.items()}
    # If every side's kernels take far longer or shorter than the source's, the source ran another batch. If only one
    # side's do, that may be the very change that is being looked for.
    if not any(causes.values()) and all(
        abs(np.log(borrowing.slowdown)) > np.log(_ANOTHER_BATCH) for borrowing in borrowings.values()
    ):
        causes = {side: notices.OtherDurations(borrowing.slowdown) for side, borrowing in borrowings.items()}
    for side, cause in causes.items():
        if cause is not None:
            raise UnfitSourceError(
                notices.UnfitSource(borrowings[side].source_path, profiles[side].capture.path, cause)
            )
    return borrowings


def _sources_at_hand(
    side: int, profiles: Both[Profile], sources: Both[Profile | None], hidden: Sequence[float]
) -> Iterator[Profile]:
    """The sources to try, best first: a side's own eager step, the other side, and the other side's eager step."""
    own, other = sources[side], sources[1 - side]
    if own and hidden[side] > _WORTH_PLACING:
        yield own
    if hidden[side] - hidden[1 - side] > _WORTH_GUESSING and can_be_source(profiles[1 - side]):
        yield profiles[1 - side]
    if other and other is not own and hidden[side] > _WORTH_GUESSING:
        yield other


def _borrowed(before: Profile, after: Profile, source: str) -> Notice:
    """The notice that says why a run's modules were borrowed, and how much of its work was placed."""
    sites, lacking = before.sites, unplaced_sites(before)
    shares: dict[notices.Hiding, float] = {
        "replay": share_of(before, sites.replayed),
        "compiled": share_of(before, sites.compiled & ~sites.replayed),
        "unrecorded": share_of(before, lacking & ~sites.replayed & ~sites.compiled),
    }
    why, share = max(shares, key=shares.__getitem__), share_of(after, after.sites.placement == Placement.BORROWED)
    return notices.Borrowed(why, shares[why], min(share / max(share_of(before, lacking), _WORTH_PLACING), 1), source)


def _with_layers(profiles: Both[Profile]) -> Both[Profile]:
    """Infer layers. They become modules only if both sides have the same number."""
    base = infer_layers(profiles[0])
    comparison = base if profiles[0] is profiles[1] else infer_layers(profiles[1])
    first, second = replace(profiles[0], layers=base.count if base else None), profiles[1]
    second = replace(second, layers=comparison.count if comparison else None)
    if not (base and comparison and (passes := base.passes & comparison.passes)):
        return first, second
    if base.count != comparison.count:
        return first, _noting(second, notices.LayerCountsDiffer((base.count, comparison.count)))
    first = _noting_layers(base.applied(passes))
    return first, first if comparison is base else _noting_layers(comparison.applied(passes))


def _noting_layers(profile: Profile) -> Profile:
    share = share_of(profile, profile.sites.placement == Placement.INFERRED)
    return _noting(profile, notices.LayersInferred(profile.layers or 0, share))


def _noting(profile: Profile, *noticed: Notice) -> Profile:
    """Add warnings to a profile."""
    capture = replace(profile.capture, warnings=(*profile.capture.warnings, *noticed))
    return replace(profile, capture=capture) if noticed else profile
