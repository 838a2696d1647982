"""Words the verdict as one sentence that leads with whatever decided it, and also the remarks and gates under it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from compare_backend.findings.bridge import PARTS, BridgeRow, ProfilerOverhead, RestOfCompute
from compare_backend.findings.finding import BETTER, WORSE, Finding
from compare_backend.findings.gates import Gate, NotShown
from compare_backend.findings.outcome import Outcome, Timed
from compare_backend.findings.subjects import IdlePlace, Swap
from compare_backend.findings.unprofiled import SettingsDiffer, SlowStepsNotProfiled, UnprofiledOnOneSide
from compare_backend.findings.verdict import Ground, unknown_totals
from compare_backend.report.words.figures import (
    SIDE_NAMES,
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
from compare_backend.report.words.training import steps_covered, training_agreement, training_faults, training_remarks
from compare_backend.statistics.thresholds import RECORDINGS_FOR_PROOF
from compare_backend.statistics.totals import Basis, Change

_UNMATCHED_IN_HEADLINE = 0.1  # of a run's time
_TOTALS = {"perplexity": "perplexity", "step": "the step", "device": "device time", "memory": "peak memory"}
_MASKED = "but most steps take longer, which a few slow steps of the base hide"
_TO_RECORD: dict[Basis, str] = {
    "steps": "record more steps, or repeats",
    "recordings": f"record {RECORDINGS_FOR_PROOF} or more repeats (--base_repeats, --comparison_repeats)",
    "rounds": "run more rounds, with a higher --time_limit",
    "same options": "record both runs with the same profiler options",
}


def verdict_sentence(outcome: Outcome) -> str:
    wrong, timing = [*training_faults(outcome), *_wrong(outcome)], list(_timing(outcome))
    timing_decided = outcome.timing_verdict == "regressed" and not outcome.inaccurate
    clauses, memory = timing + wrong if timing_decided else wrong + timing, list(memory_clauses(outcome))
    clauses = [*(memory + clauses if outcome.no_longer_fits else clauses + memory), *_sound(outcome)]
    if unjudged := [rank.rank for rank in outcome.ranks if rank.is_gap]:
        clauses.append(f"{name_ranks(unjudged)} could not be judged")
    return f"{outcome.verdict.capitalize()}: {'; '.join(clauses) or 'nothing could be compared'}."


def remarks(outcome: Outcome) -> list[str]:
    """Return the sentences that stand under the verdict, such as a changed setting."""
    lines = [say(highlight) for highlight in outcome.tensors.highlights]
    lines += map(say, outcome.timed.remarks if outcome.timed else ())
    lines += training_remarks(outcome)
    lines += memory_remarks(outcome)
    return [f"{line[:1].upper()}{line[1:]}".removesuffix(".") + "." for line in lines]


def gate_sentence(gate: Gate) -> str:
    if gate.unfit:
        return f"--fail_on {gate.given} cannot be judged: {as_clause(say(gate.unfit))}"
    state = f"--fail_on {gate.given} {'failed' if gate.failed else 'passed'}"
    if gate.ran_out:
        return f"{state}: the comparison ran out of memory"
    if gate.kind == "kl" and gate.growth is not None:
        return f"{state}: the KL divergence is {gate.growth:.3g}"
    return state if gate.growth is None else f"{state}: {_TOTALS[gate.kind]} changed by {gate.growth:+.1%}"


@say.register
def _(doubt: NotShown) -> str:
    total = _TOTALS.get(doubt.total, f"the {doubt.total} step")
    why = _MASKED if doubt.is_masked else "which is not confirmed"
    return f"{total} measured {doubt.growth:+.1%}, {why}; {_TO_RECORD[doubt.needs]}"


@say.register
def _(_: ProfilerOverhead) -> str:
    return "less the profiler's overhead"


@say.register
def _(differ: SettingsDiffer) -> str:
    changes = (f"{name} from {base or 'unset'} to {other or 'unset'}" for name, base, other in differ.settings)
    return f"the runs' settings differ: {'; '.join(changes)}"


@say.register
def _(slow: SlowStepsNotProfiled) -> str:
    took = f"which took {milliseconds(slow.duration)}{' on average' * (slow.count > 1)}"
    return f"most of the change is in {slow.count:,} of {slow.of:,} steps, {took}; the traces hold no such step"


@say.register
def _(lone: UnprofiledOnOneSide) -> str:
    return f"only the {SIDE_NAMES[lone.side]} was also timed without the profiler, so the profiled steps are compared"


def _wrong(outcome: Outcome) -> Iterator[str]:
    """Yield the clause on tensors that fail or cannot be judged."""
    tensors = outcome.tensors
    if tensors.unfit:
        yield f"the tensors cannot be judged: {as_clause(say(tensors.unfit))}"
    elif origins := [finding for finding in outcome.findings if finding.accuracy == "origin"]:
        phase = {"backward": "the backward pass of ", "update": "the update of "}.get(origins[0].phase or "", "")
        yield f"an error begins in {phase}{_subject(origins[0])}{_others(origins)}"
    elif tensors.failed and tensors.quantised and not tensors.quantised.passed:
        yield say(tensors.quantised)
    elif tensors.failed:
        yield f"{tensors.failed:,} of {tensors.compared:,} tensors fail the accuracy check"


def _sound(outcome: Outcome) -> Iterator[str]:
    """Yield the clauses on tensors and training curves that pass, and on missing tensors."""
    tensors = outcome.tensors
    if tensors.quantised and tensors.quantised.passed and not outcome.inaccurate and not tensors.unfit:
        yield say(tensors.quantised)
    elif tensors.compared and not outcome.inaccurate and not tensors.unfit:
        passing = f"all {tensors.compared:,} compared tensors pass" if tensors.compared > 1 else "the tensor passes"
        yield passing + steps_covered(outcome)
    yield from training_agreement(outcome)
    if tensors.missing:
        yield f"the comparison lacks {counted(tensors.missing, 'tensor')} of the base"


def _timing(outcome: Outcome) -> Iterator[str]:
    timed = outcome.timed
    if timed and timed.is_judged and (not outcome.timing_unfit or outcome.timing_verdict == "regressed"):
        yield from _judged(timed, outcome.findings)
        if timed.unmatched > _UNMATCHED_IN_HEADLINE:
            yield f"batches that only one run served, {timed.unmatched:.0%} of its time, are not judged"
    if outcome.timing_unfit:
        yield f"timing cannot be judged: {say(outcome.timing_unfit)}"


def _judged(timed: Timed, findings: Sequence[Finding]) -> Iterator[str]:
    """Yield the clauses on timing: what decided, then the step, then anything that points the other way."""
    ground, verdict, changes = timed.verdict.ground, timed.verdict.verdict, timed.judged
    worse, better = (list(_largest(findings, timings)) for timings in (WORSE, BETTER))
    phases = [
        f"{phase.name.lower()} is {abs(change.growth):.0%} {change.answer}"
        for phase, change in sorted(changes.phases.items(), key=lambda one: -(one[1].growth if one[1] else 0))
        if change and change.is_shown
    ]
    but_worse = [f"but {clause}" for clause in worse]
    if ground is Ground.STEP:
        yield from (_step(timed), *phases, *(but_worse if verdict == "improved" else ()))
    elif ground is Ground.PHASE:
        yield from (*phases, _step(timed))
    elif ground is Ground.DEVICE:
        yield from (_device(timed), _step(timed), *phases, *(but_worse if verdict == "improved" else ()))
    elif ground is Ground.COMMUNICATION:
        busy, rows = changes.busy, [row for row in timed.bridge if row.part != "idle"]
        yield f"the step without its idle time went {_from_to(busy, timed)}{_largest_cause(rows, busy.diff)}"
        yield _step(timed)
    elif ground is Ground.FINDING:
        yield from (*((*worse, *better) if verdict == "regressed" else (*better, *but_worse)), _step(timed))
    elif ground is Ground.NO_GAIN:
        gains = [_device(timed)] if changes.device.is_shown else better
        yield from (_step(timed), *(f"{gain}, {_why_no_gain(timed)}" for gain in gains), *but_worse)
    elif ground is Ground.CONFLICT:
        needs: Basis = "rounds" if changes.in_turns else "recordings" if changes.step.is_drift else "steps"
        yield from (*worse, f"but {_step(timed)}", _TO_RECORD[needs])
    elif ground is Ground.UNKNOWN:
        name, total = max(unknown_totals(changes).items(), key=lambda one: (one[1].may_be_slower, not one[1].is_drift))
        yield _unconfirmed(name, total, timed)
        yield from [_device(timed)] if changes.device.is_shown else ()
        yield from (*worse, _TO_RECORD[total.needs])
    else:
        yield from (_step(timed), *worse, *better)
        if not (worse or better or changes.on_cpu):
            yield f"a change of over {milliseconds(changes.device.noise)} in device time would have been seen"


def _step_name(timed: Timed) -> str:
    if timed.judged is not timed.measured:
        return "without the ignored modules, the step"
    return "without the profiler, the step" if timed.judged.profiled else "the step"


def _step(timed: Timed) -> str:
    step = timed.judged.step
    went = f"{_step_name(timed)} went {_from_to(step, timed)}"
    if step.is_shown:
        return went + _largest_cause(_rows_behind(step, timed), step.diff)
    if step.is_drift:
        return f"{went}, which a drift of the host {'explains' if step.answer == 'same' else 'could explain'}"
    return went if step.answer == "same" else f"{went}, which is not confirmed"


def _rows_behind(step: Change, timed: Timed) -> list[BridgeRow]:
    """Return the bridge's rows without those that the host's drift or the profiler may have made."""
    rows = [row for row in timed.bridge if not isinstance(row.subject, ProfilerOverhead)]
    traced = timed.judged.profiled
    if traced and not traced.is_shown:
        return [row for row in rows if row.believed or (row.part == "compute" and timed.judged.device.is_shown)]
    return [row for row in rows if row.believed or row.part != "idle" or not (traced or step).drift]


def _device(timed: Timed) -> str:
    device, rows = timed.judged.device, [row for row in timed.bridge if row.part == "compute"]
    verb = "rose" if device.diff > 0 else "fell"
    return f"device time {verb} {_from_to(device, timed)}{_largest_cause(rows, device.diff)}"


def _unconfirmed(name: str, total: Change, timed: Timed) -> str:
    who = _step_name(timed) if name == "step" else _TOTALS.get(name, f"the {name} step")
    went = f"{who} went {_from_to(total, timed)}"
    if total.is_masked:
        return f"{went}, {_MASKED}"
    if total.is_drift:
        speed = "" if timed.judged.profiled else timed.host_speed
        factor = f" (its calls took {speed:.2f} times as long)" if speed else ""
        return f"{went}, which a drift of the host could explain{factor}"
    rows = [row for row in timed.bridge if name == "step" or (name == "device" and row.part == "compute")]
    cause = "" if timed.judged.profiled and name == "step" else _largest_cause(rows, total.diff)
    return f"{went}{cause}, but that is not confirmed"


def _why_no_gain(timed: Timed) -> str:
    """Say why less device work did not shorten the step. Only unprofiled steps can show what sets the pace."""
    if not timed.judged.profiled:
        return "but under the profiler the step gains nothing"
    change = {part: sum(row.diff for row in timed.bridge if row.part == part) for part in PARTS}
    return f"but {'communication' if change['communication'] > change['idle'] else 'the host'} sets the pace"


def _largest(findings: Sequence[Finding], timings: tuple[str, ...]) -> Iterator[str]:
    """Yield a clause on the largest finding with one of these timings, if there is any."""
    if changed := [finding for finding in findings if finding.timing in timings]:
        largest = max(changed, key=lambda finding: (not finding.hidden, abs(finding.diff)))
        hidden = " but hidden behind compute" if largest.hidden else ""
        yield f"{_subject(largest)} {_change(largest)}{hidden}{_others(changed)}"


def _from_to(change: Change, timed: Timed) -> str:
    has_scatter = timed.judged.steps > 1 or (timed.judged.profiled and change is timed.judged.step)
    noise = f" ± {amount(change.noise)}" if has_scatter else ""
    return f"from {amount(change.base)} to {milliseconds(change.comparison)} ({amount(change.diff, '+')}{noise})"


def _largest_cause(rows: Sequence[BridgeRow], direction: float) -> str:
    """Return ", led by ..." for the row that contributes most in this direction, or "" if none does."""
    part = max(PARTS, key=lambda part: sum(row.diff * direction for row in rows if row.part == part))
    row = max((row for row in rows if row.part == part), key=lambda row: row.diff * direction, default=None)
    if row is None or row.diff * direction <= 0:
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
