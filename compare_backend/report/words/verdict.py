"""The verdict as a sentence, and what stands under it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from compare_backend.findings.bridge import PARTS, BridgeRow, RestOfCompute
from compare_backend.findings.explain.reasons import Swap
from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.gates import Gate
from compare_backend.findings.host.reasons import IdlePlace
from compare_backend.findings.outcome import Outcome, Timed
from compare_backend.findings.verdict import Ground
from compare_backend.report.words.figures import (
    amount,
    as_clause,
    counted,
    milliseconds,
    name_ranks,
    short_name,
    signed,
)
from compare_backend.report.words.findings import finding_name, name_of
from compare_backend.report.words.memory import memory_clauses, memory_remarks
from compare_backend.report.words.saying import say
from compare_backend.statistics.thresholds import MUCH, RECORDINGS_FOR_PROOF
from compare_backend.statistics.totals import Change

RECORD_AGAIN = (
    f"record again: with {RECORDINGS_FOR_PROOF} recordings a side (--base_repeats, --comparison_repeats) "
    "a real change can be told from drift"
)


def verdict_sentence(outcome: Outcome) -> str:
    wrong, sound = list(_wrong(outcome)), list(_sound(outcome))
    clauses = [*wrong, *_timing(outcome), *memory_clauses(outcome), *sound]
    if unjudged := [rank.rank for rank in outcome.ranks if rank.is_gap]:
        clauses.append(f"{name_ranks(unjudged)} could not be judged")
    return f"{outcome.verdict.capitalize()}: {'; '.join(clauses) or 'nothing could be compared'}."


def remarks(outcome: Outcome) -> list[str]:
    """What stands under the verdict."""
    lines = [say(highlight) for highlight in outcome.tensors.highlights]
    lines += map(say, outcome.timed.remarks if outcome.timed else ())
    lines += memory_remarks(outcome)
    if outcome.timed and not outcome.timing_unfit and outcome.timed.judged.step.only_drift_doubts_it:
        lines.append(f"To know whether the step's time really changed, {RECORD_AGAIN}")
    return [f"{line[:1].upper()}{line[1:]}".removesuffix(".") + "." for line in lines]


def gate_sentence(gate: Gate) -> str:
    if gate.unfit:
        return f"--fail_on {gate.given} cannot be judged: {as_clause(say(gate.unfit))}"
    state = f"--fail_on {gate.given} {'failed' if gate.failed else 'passed'}"
    if gate.growth is None:
        return state
    what = {"step": "the step", "device": "device time", "memory": "peak memory"}[gate.kind]
    doubt = (
        f", though drift of the host could explain it; {RECORD_AGAIN}"
        if gate.failed and gate.drift_could_explain
        else ""
    )
    noisy = ", which is within the noise" if gate.within_noise else ""
    return f"{state}: {what} changed by {gate.growth:+.1%}{noisy}{doubt}"


def _wrong(outcome: Outcome) -> Iterator[str]:
    tensors = outcome.tensors
    if tensors.unfit:
        yield f"the tensors cannot be judged: {as_clause(say(tensors.unfit))}"
    elif origins := [finding for finding in outcome.findings if finding.accuracy == "origin"]:
        phase = {"backward": "the backward pass of ", "update": "the update of "}.get(origins[0].phase or "", "")
        yield f"an error begins in {phase}{_subject(origins[0])}{_others(origins)}"
    elif tensors.failed:
        yield f"{tensors.failed:,} of {tensors.compared:,} tensors fail the accuracy check"


def _sound(outcome: Outcome) -> Iterator[str]:
    tensors = outcome.tensors
    if tensors.compared and not outcome.inaccurate and not tensors.unfit:
        yield f"all {tensors.compared:,} compared tensors pass" if tensors.compared > 1 else "the tensor passes"
    if tensors.missing:
        yield f"the comparison lacks {counted(tensors.missing, 'tensor')} of the base"


def _timing(outcome: Outcome) -> Iterator[str]:
    if outcome.timing_unfit:
        yield f"timing cannot be judged: {say(outcome.timing_unfit)}"
    if outcome.timed is None or outcome.timing_verdict == "inconclusive":
        return
    timed, ground = outcome.timed, outcome.timed.verdict.ground
    step, device = timed.judged.step, timed.judged.device
    who = "the step" if timed.judged is timed.measured else "without the ignored modules, the step"
    if step.direction != "same":
        believed = [row for row in timed.bridge if row.part != "idle" or not step.drift]
        yield f"{who} went {_from_to(step)}{_largest_cause(believed, step.diff)}"
    else:
        doubt = "which a drift of the host could explain" if step.only_drift_doubts_it else "which is within the noise"
        yield f"{who} went {_from_to(step)}, {doubt}"
    if timed.odd_steps:
        yield f"that leaves out {counted(timed.odd_steps, 'odd step')}"
    if timed.unmatched > MUCH:
        yield f"batches that only one run served, {timed.unmatched:.0%} of its time, are not judged"
    for phase, change in timed.judged.phases.items():
        if change and change.direction != "same":
            yield f"{phase.name.lower()} is {abs(change.diff) / change.base:.0%} {change.direction}"
    computing = [row for row in timed.bridge if row.part == "compute"]
    if ground in (Ground.DEVICE, Ground.HOST_SETS_PACE) and device.direction != "same":
        verb = "rose" if device.diff > 0 else "fell"
        yield f"device time {verb} {_from_to(device)}{_largest_cause(computing, device.diff)}"
    if ground is Ground.COMMUNICATION:
        busy, rows = timed.judged.busy, [row for row in timed.bridge if row.part != "idle"]
        yield f"without idle time it went {_from_to(busy)}{_largest_cause(rows, busy.diff)}"
    yield from _findings(outcome.findings, timed)
    if ground is Ground.HOST_SETS_PACE:
        waits = sum(row.diff for row in timed.bridge if row.part == "communication") > sum(
            row.diff for row in timed.bridge if row.part == "idle"
        )
        yield f"the step gains nothing, since {'communication' if waits else 'the host'} sets the pace"
    elif ground is Ground.NOTHING:
        yield f"a change of over {milliseconds(device.noise)} in device time would have been seen"


def _findings(findings: Sequence[Finding], timed: Timed) -> Iterator[str]:
    """Those that the totals leave unsaid: what the verdict rests on, what is hidden, and what got worse in a gain."""
    by_total = timed.verdict.ground is not Ground.FINDING and timed.judged.device.direction != "same"
    by_total |= timed.verdict.ground in (Ground.STEP, Ground.PHASE, Ground.COMMUNICATION)
    for timings in (() if timed.verdict.verdict == "regressed" else (WORSE,)) if by_total else (WORSE, BETTER):
        if changed := [finding for finding in findings if finding.timing in timings]:
            largest = max(changed, key=lambda finding: (not finding.hidden, abs(finding.diff)))
            hidden = " but hidden behind compute" if largest.hidden else ""
            yield f"{'but ' * by_total}{_subject(largest)} {_change(largest)}{hidden}{_others(changed)}"


def _from_to(change: Change) -> str:
    difference = f"{amount(change.diff, '+')} ± {amount(change.noise)}"
    return f"from {amount(change.base)} to {milliseconds(change.comparison)} ({difference})"


def _largest_cause(rows: Sequence[BridgeRow], direction: float) -> str:
    part = max(PARTS, key=lambda part: sum(row.diff * direction for row in rows if row.part == part))
    row = max((row for row in rows if row.part == part), key=lambda row: row.diff * direction, default=None)
    if row is None:
        return ""
    name = short_name(name_of(row.subject))
    if isinstance(row.subject, RestOfCompute):
        return f", led by compute that no one module or operator accounts for ({signed(row.diff)})"
    named = {
        "compute": f"{name} (",
        "communication": f"exposed communication ({name}, ",
        "idle": f"idle time ({name}, ",
    }
    return f", led by {named[part]}{signed(row.diff)})"


def _subject(finding: Finding) -> str:
    name, subject = short_name(finding_name(finding)), finding.subject
    if finding.kind == "module_class":
        name = f"class {name}"
    elif isinstance(subject, IdlePlace):
        name = f"the idle time {'' if subject.before and name.startswith('before') else 'in '}{name}"
    elif isinstance(subject, Swap):
        name = f"the swap {name}"
    return name + ("" if finding.rank is None else f" on rank {finding.rank}")


def _change(finding: Finding) -> str:
    size = milliseconds(abs(finding.diff))
    if finding.timing in ("added", "removed"):
        return f"was {finding.timing} ({size})"
    return f"is {size} " + (
        {"slower": "longer", "faster": "shorter"}[finding.timing] if finding.kind == "idle" else finding.timing
    )


def _others(findings: Sequence[Finding]) -> str:
    return f" (and {len(findings) - 1} more)" if len(findings) > 1 else ""
