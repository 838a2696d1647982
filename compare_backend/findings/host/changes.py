"""Take the host's common factor out of its calls, and charge what is left to the step.

A busy or slower machine stretches all host calls alike. A change in the code changes which calls are made, or
stretches a few. What is left costs the step only the time for which the device waits.

Calls are grouped into the items of `PairedCalls`: one call from one caller. An item's `call` is 0 if it is plain Python
rather than an operator. Its `whole_cause` is -1 unless it stands for a whole activity, such as all data loading.
"""

from __future__ import annotations

import numpy as np

from compare_backend.findings.host.naming import named
from compare_backend.findings.host.paired_calls import PairedCalls
from compare_backend.findings.host.search import SHARED_CALL_FLOOR, Search, Suspect
from compare_backend.findings.subjects import IdlePlace
from compare_backend.findings.work.levels import Levels
from compare_backend.model.columns import group
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import IdleCause
from compare_backend.statistics.estimate import Answer
from compare_backend.statistics.sampling import median
from compare_backend.statistics.thresholds import HOST_DRIFT_FACTOR

_MEASURABLE_NS = 20_000  # in the mean step; the times of shorter calls are mostly the profiler's own
_CALLS_FOR_FACTOR = 3  # the fewest whose median is not moved by a change in one
# When the host is not running ahead of the device, the device waits in these ways all through the step, so such a
# wait does not point to the call that caused it.
_GENERAL_WAITS = (
    *(IdleCause.LAUNCHING, IdleCause.PYTHON, IdleCause.SYNCHRONISATION, IdleCause.QUEUED, IdleCause.UNRECORDED),
)


class HostRemainder(Frozen):
    """Host calls that changed by more than the common factor explains."""

    answer: Answer
    subject: IdlePlace
    reason: Notice
    source: str | None
    module: int  # the module pair that it lies in, or -1
    times: Both[float]  # the idle time of the mean step that is charged to it
    launches_other_work: bool

    @property
    def cost(self) -> float:
        return self.times[1] - self.times[0]


class HostChanges(Frozen):
    """How the host changed. The remainders' times and the `rest`, by cause, sum to each run's idle time."""

    factor: float | None  # the comparison's time for the same calls over the base's
    same_calls: bool
    remainders: list[HostRemainder]
    rest: dict[IdleCause, Both[float]]


def host_changes(pair: ProfilePair, levels: Levels) -> HostChanges:
    """Measure the host's common factor, and find the calls that changed beyond it and make the device wait."""
    calls = PairedCalls(pair, levels.ignored_modules)
    has_steps = all(map(len, pair.sampling.steps))
    factor = _common_factor(calls) if has_steps else None
    search = Search(calls, factor or 1.0)
    remainders, rest = _charged(search, search.suspects() if has_steps else [], levels)
    other = calls.changed & calls.timed & (calls.whole_cause < 0) & calls.judged
    same = calls.recorded_alike and max(own[other].sum() for own in calls.own) <= search.floor
    return HostChanges(factor, bool(same), remainders, rest)


def _common_factor(calls: PairedCalls) -> float | None:
    """Return the median ratio of time over the calls that both runs make equally often, or None if it is unknown."""
    blocking = max(own[calls.whole_cause == IdleCause.BLOCKING_LAUNCH].sum() for own in calls.own)
    # An operator's time includes its launches, except those that block.
    comparable = calls.call == 0 if blocking > SHARED_CALL_FLOOR * min(calls.step_times) else calls.whole_cause < 0
    items = np.flatnonzero(calls.timed & calls.judged & comparable)
    keys = calls.whole_cause, calls.call, calls.caller * (calls.call == 0), calls.before
    name, first = group(*(key[items] for key in keys))
    usual = both(lambda side: calls.own[side] - calls.pauses[side].time)
    own, counts = ([np.bincount(name, of[items], len(first)) for of in sides] for sides in (usual, calls.calls))
    usable = np.isclose(counts[0], counts[1], rtol=0.02) & (np.minimum(own[0], own[1]) >= _MEASURABLE_NS)
    if usable.sum() < _CALLS_FOR_FACTOR:
        # With so few calls, their change is put down to the host only if a host is known to drift that far.
        ratio = float(own[1][usable].sum() / max(own[0][usable].sum(), 1))
        return ratio if 1 / HOST_DRIFT_FACTOR <= ratio <= HOST_DRIFT_FACTOR else None
    return float(np.exp(median(np.log(own[1][usable] / own[0][usable]))))


def _charged(
    search: Search, suspects: list[Suspect], levels: Levels
) -> tuple[list[HostRemainder], dict[IdleCause, Both[float]]]:
    """Charge each suspect the idle time during its calls, and drop those that cost the step nothing.

    A slow call may also use up the host's lead, so that the device waits later, during other calls. So a suspect
    takes, up to the time that it added, whatever idle time the factor and the other suspects leave unexplained.
    """
    calls = search.calls

    def idle_during(items: np.ndarray) -> np.ndarray:
        """Return the idle time during these items' calls, as a table of sides x causes."""
        walls = both(lambda side: calls.rows[side].wall * np.isin(calls.item[side], items))
        return np.array(both(lambda side: calls.mean_by(side, calls.rows[side].cause, walls[side], len(IdleCause))))

    rest = idle_during(np.arange(calls.size))
    # The general waits during calls that belong to no suspect. A suspect may have caused them earlier in the step.
    unassigned = idle_during(np.flatnonzero(search.free)) * np.isin(list(IdleCause), _GENERAL_WAITS)
    remainders = []
    for suspect in suspects:
        side, items, times = suspect.side, suspect.items, idle_during(suspect.items)
        during = times[side].sum() - times[1 - side].sum()
        added = float((calls.own[side] - calls.own[1 - side])[items].sum())
        if calls.timed[items].all() and during > added > 0:  # the rest is idle because the device has less to do
            times[side] *= (times[1 - side].sum() + added) / times[side].sum()
        unexplained = (
            unassigned[side].sum() - unassigned[1 - side].sum() - max(search.drift if side else -search.drift, 0)
        )
        later = 0 if calls.pair.on_cpu else min(suspect.left - during, unexplained)
        taken = unassigned[side] * later / unassigned[side].sum() if later > search.floor else 0
        times[side] += taken
        # A call that both runs make, and whose change is not shown, must be large to be worth the reader's time.
        in_doubt = suspect.answer == "unknown" and not calls.changed[items].all()
        if times[side].sum() - times[1 - side].sum() > max(search.floor, in_doubt * SHARED_CALL_FLOOR * search.step):
            unassigned[side] -= taken
            rest -= times
            totals = float(times[0].sum()), float(times[1].sum())
            remainders.append(
                HostRemainder(suspect.answer, *named(calls, suspect, levels), totals, suspect.launches_other_work)
            )
    return remainders, {cause: (float(rest[0, cause]), float(rest[1, cause])) for cause in IdleCause}
