"""Decides where each side's modules come from: a lender, what repeats in its kernels, or nowhere."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from compare_backend.model.notice import Notice
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.placement import notices
from compare_backend.placement.borrowing import Loan, can_lend
from compare_backend.placement.inference import infer_layers
from compare_backend.placement.orders import hidden_sites, share_of, unplaced_sites
from compare_backend.profiles.profile import Placement, Profile
from compare_backend.statistics.thresholds import MUCH, NOTICEABLE

_ANOTHER_BATCH = 1.5  # times; replayed kernels take within 2% of eager ones, and half the batch about half the time


class UnfitSourceError(Exception):
    """The lender that the user chose does not fit."""

    def __init__(self, notice: notices.CannotLend) -> None:
        super().__init__(notice)
        self.notice = notice


def placed(
    profiles: Both[Profile], lenders: Both[Profile | None], chosen: bool
) -> tuple[Both[Profile], Both[np.ndarray]]:
    """And for each module that a side had, its new row. If the user has `chosen` the lenders, they must fit."""
    sides = SIDES[:1] if profiles[0] is profiles[1] else SIDES
    hidden = both(lambda side: share_of(profiles[side], hidden_sites(profiles[side])))
    results = [(profile, np.arange(len(profile.modules))) for profile in profiles]
    if chosen:
        loans = _chosen_loans({side: profiles[side] for side in sides}, lenders)
        results[0] = (results[0][0] if loans else _noting(profiles[0], notices.SourceUnused()), results[0][1])
    else:
        loans = {}
        for side in sides:
            refusals = []
            for lender in _lenders_at_hand(side, profiles, lenders, hidden):
                loan = Loan(profiles[side], lender)
                if loan.refusal is None:
                    loans[side] = loan
                    break
                refusals.append(notices.CannotLend(loan.lender_path, "", loan.refusal))
            else:
                results[side] = (_noting(profiles[side], *refusals[:1]), results[side][1])
    for side, loan in loans.items():
        profile, rows = loan.taken()
        results[side] = _noting(profile, _borrowed(profiles[side], profile, loan.lender_path)), rows
    found = results[0][0], results[sides[-1]][0]
    rows_of = results[0][1], results[sides[-1]][1]
    lacks = [hidden[side] > MUCH or not profiles[side].has_model or profiles[side].has_ranges for side in SIDES]
    return _with_layers(found) if not loans and max(hidden) > MUCH and all(lacks) else found, rows_of


def _chosen_loans(profiles: dict[int, Profile], lenders: Both[Profile | None]) -> dict[int, Loan]:
    loans = {}
    for side, profile in profiles.items():
        if (lender := lenders[side]) and share_of(profile, unplaced_sites(profile)) > NOTICEABLE:
            loans[side] = Loan(profile, lender)
    causes = {side: loan.refusal for side, loan in loans.items()}
    # One side alone may well be that much slower.
    if not any(causes.values()) and all(abs(np.log(loan.slowdown)) > np.log(_ANOTHER_BATCH) for loan in loans.values()):
        causes = {side: notices.OtherDurations(loan.slowdown) for side, loan in loans.items()}
    for side, cause in causes.items():
        if cause is not None:
            raise UnfitSourceError(notices.CannotLend(loans[side].lender_path, profiles[side].capture.path, cause))
    return loans


def _lenders_at_hand(
    side: int, profiles: Both[Profile], lenders: Both[Profile | None], hidden: Sequence[float]
) -> Iterator[Profile]:
    """Its own eager step, the other side, and that one's eager step."""
    own, other = lenders[side], lenders[1 - side]
    if own and hidden[side] > NOTICEABLE:
        yield own
    if hidden[side] - hidden[1 - side] > MUCH and can_lend(profiles[1 - side]):
        yield profiles[1 - side]
    if other and other is not own and hidden[side] > MUCH:
        yield other


def _borrowed(before: Profile, after: Profile, source: str) -> Notice:
    sites, lacking = before.sites, unplaced_sites(before)
    shares: dict[notices.Hiding, float] = {
        "replay": share_of(before, sites.replayed),
        "compiled": share_of(before, sites.compiled & ~sites.replayed),
        "unrecorded": share_of(before, lacking & ~sites.replayed & ~sites.compiled),
    }
    why, share = max(shares, key=shares.__getitem__), share_of(after, after.sites.placement == Placement.BORROWED)
    return notices.Borrowed(why, shares[why], min(share / max(share_of(before, lacking), NOTICEABLE), 1), source)


def _with_layers(profiles: Both[Profile]) -> Both[Profile]:
    """On both sides or on neither."""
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
    capture = replace(profile.capture, warnings=(*profile.capture.warnings, *noticed))
    return replace(profile, capture=capture) if noticed else profile
