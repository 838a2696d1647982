"""Adds a job's stragglers to its outcome: as the ranks' roles in a lone job, or as a finding if they take turns."""

from __future__ import annotations

from dataclasses import replace

from compare_backend.findings.bridge import PARTS, BridgeRow
from compare_backend.findings.finding import Finding, ranked
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.ranks.stragglers import LEAST_DELAY, Lateness, Occupation, Straggling
from compare_backend.findings.ranks.waiting import RankRole, WaitsFor
from compare_backend.findings.subjects import IdlePlace
from compare_backend.findings.work.collectives import changes_of
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Phase
from compare_backend.parsers.names.python_frames import function_name, source_of
from compare_backend.profiles.building.collectives import ALL_KINDS
from compare_backend.statistics.thresholds import OTHERS_EXPLAIN_WAITING


class MovingStraggler(Notice, frozen=True):
    occupation: Occupation | None


class StragglingIn(Notice, frozen=True):
    side: int
    straggling: Straggling


def with_straggler(outcome: Outcome, straggling: Straggling | None) -> Outcome:
    """Mark which ranks cause the delay and which wait for them, in a job that has no base."""
    if not (straggling and outcome.shares):
        return outcome
    late = straggling.ranks
    ranks = [
        replace(one, roles=(RankRole("cause") if one.rank in late else WaitsFor(late),))
        if late and not one.is_gap
        else one
        for one in outcome.ranks
    ]
    return replace(outcome, ranks=ranks, shares=replace(outcome.shares, straggling=straggling))


def with_moving_straggler(outcome: Outcome, lateness: Both[Lateness]) -> Outcome:
    """Replace the findings on communication with one on stragglers, if each rank is late in its turn.

    All ranks then wait longer in their collectives, although the network is no slower.
    """
    side = int(lateness[1].delay > lateness[0].delay)
    straggling, timed, sign = lateness[side].straggling(), outcome.timed, 2 * side - 1
    if not (straggling and timed) or straggling.ranks or outcome.timing_unfit:
        return outcome
    delay, occupation = straggling.delay - lateness[1 - side].delay, straggling.occupation

    def is_own(subject: object) -> bool:
        """Whether this is the idle time of a rank while it is the late one."""
        return isinstance(subject, IdlePlace) and _names_it(subject, occupation)

    own = [row for row in timed.bridge if is_own(row.subject) and sign * row.diff > 0]
    waits = [row for row in timed.bridge if row.part == "communication" and sign * row.diff > 0]
    waited, in_turn = (sum(sign * row.diff for row in rows) for rows in (waits, own))
    base, comparison = (run.collectives.get((ALL_KINDS, Phase.NONE)) for run in outcome.runs)
    transfer = sign * (comparison.transfer - base.transfer) if base and comparison else 0
    moved = waited - (transfer if transfer > 0 else 0)
    # The measured delay can fall short at the ends of a recording. So if it explains enough of the extra waiting, the
    # stragglers are blamed for all of that, and otherwise only for the delay.
    if delay < OTHERS_EXPLAIN_WAITING * (moved + in_turn):
        moved = delay - in_turn
    if delay <= LEAST_DELAY * lateness[1 - side].step_time or moved <= 0:
        return outcome

    def is_echo(finding: Finding) -> bool:
        """Whether the finding only shows the stragglers' delay in another form."""
        by_transfer = sign * changes_of(finding)[1] > OTHERS_EXPLAIN_WAITING * abs(finding.diff)
        waiting = finding.kind == "communication" and moved >= OTHERS_EXPLAIN_WAITING * waited and not by_transfer
        return sign * finding.diff > 0 and not finding.hidden and (waiting or is_own(finding.subject))

    timing = ("faster", "slower")[side]
    shown = timed.judged.step.answer == timing or any(f.timing == timing for f in outcome.findings if is_echo(f))
    if not shown and outcome.timing_verdict != "inconclusive":  # hosts jitter, and no rank's step shows a change
        return outcome
    times = both(lambda one: sum(row.times[one] for row in own) + moved * (one == side))
    finding = Finding(
        "idle",
        MovingStraggler(occupation),
        timing if shown else "unknown",  # type: ignore[arg-type]
        (StragglingIn(side, straggling),),
        times,
        cost=times[1] - times[0],
        source=source_of(occupation.name) if occupation else None,
    )
    rows = [row for row in timed.bridge if row not in own and row not in waits]
    rows.append(BridgeRow("idle", finding.subject, times, shown))
    for row in waits:
        left = both(lambda one, row=row: row.times[one] - (one == side) * abs(row.diff) * moved / waited)  # type: ignore[misc]
        rows.append(replace(row, times=left, believed=row.believed and moved < OTHERS_EXPLAIN_WAITING * waited))
    findings = [one for one in outcome.findings if not is_echo(one)]
    blamed = {one.rank for one in findings}
    return replace(
        outcome,
        findings=ranked([finding, *findings]),
        timed=replace(timed, bridge=sorted(rows, key=lambda row: (PARTS.index(row.part), -abs(row.diff)))),
        ranks=[one if one.is_gap or blamed & {one.rank, None} else replace(one, roles=()) for one in outcome.ranks],
    )


def _names_it(place: IdlePlace, occupation: Occupation | None) -> bool:
    if occupation is None or place.cause != occupation.cause:
        return False
    return not occupation.name or place.place in ("", function_name(occupation.name))
