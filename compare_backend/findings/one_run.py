"""Adapts an outcome for a run that is looked at alone.

Such a run is compared with itself, so that no stage needs a second path. The functions here then drop what only makes
sense for two runs, and add where the run's time goes.
"""

from __future__ import annotations

from dataclasses import replace

from compare_backend.findings.bridge import BridgeRow
from compare_backend.findings.fitness import notices
from compare_backend.findings.host.callers import idle_places_of_one_run
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.ranks.stragglers import Straggling
from compare_backend.findings.shares import Shares, shares_of
from compare_backend.findings.subjects import IdlePlace
from compare_backend.model.notice import Notice
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Profile
from compare_backend.trees.steps.notices import ColdStart

_OF_TWO_RUNS = (
    *(notices.ComparedByKernel, notices.ComparedByOperator, notices.NoSteps, notices.UnevenSteps),
    *(notices.TooFewSteps, notices.TimingUnfit, notices.CpuIsDevice),
)


def of_one_run(outcome: Outcome, pair: ProfilePair | None) -> Outcome:
    """Turn the outcome of comparing a run with itself into a description of that run."""
    if pair is None:  # an allocator snapshot
        return replace(outcome, shares=Shares([], [], by_kernel=False))
    warnings = [unfit] if (pair[0].lost_work or pair[0].cold_start) and (unfit := unfit_alone(pair[0])) else []
    for warning in outcome.warnings:
        if isinstance(warning, notices.OfSide):
            warnings += [warning.notice] * (warning.side == 0)
        elif not isinstance(warning, _OF_TWO_RUNS):
            warnings.append(warning)
    if timed := outcome.timed:
        idle = (BridgeRow("idle", place, (time, time)) for place, time in idle_places_of_one_run(pair).most_common())
        rows = [*(row for row in timed.bridge if not isinstance(row.subject, IdlePlace)), *idle]
        outcome = replace(outcome, timed=replace(timed, bridge=rows))
    return replace(outcome, findings=[], warnings=warnings, timing_unfit=None, shares=shares_of(pair))


def unfit_alone(profile: Profile) -> Notice | None:
    """Return the reason why a recording cannot be judged against any other, or None if it can."""
    if not (len(profile.sites) and profile.steps.typical.any()):
        return notices.NoDeviceWork((0,))
    return profile.lost_work or (ColdStart((), (profile.warm_up,)) if profile.cold_start else None)


def least_waiting_rank(outcomes: dict[int, Outcome], straggling: Straggling | None) -> int:
    """Choose the rank to show in detail: a straggler if there is one, or else the one that waits least for others."""
    if straggling and straggling.ranks:
        return straggling.ranks[0]
    splits = {rank: outcome.runs[0].split for rank, outcome in sorted(outcomes.items())}
    return max(splits, key=lambda rank: split.compute + split.idle if (split := splits[rank]) else 0)
