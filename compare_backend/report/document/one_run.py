"""What every output says of a run that is looked at alone: a sentence, and a few short tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compare_backend.beans import efficiency
from compare_backend.beans.figures import MS
from compare_backend.findings.bridge import PARTS
from compare_backend.findings.finding import Subject
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.shares import Share
from compare_backend.model.sheet import Format, Sheet
from compare_backend.report.document.parts import Heading, Row, Table
from compare_backend.report.words.figures import amount, milliseconds, short_name
from compare_backend.report.words.findings import bridge_name, name_of
from compare_backend.report.words.memory import memory_clauses
from compare_backend.report.words.ranks import straggler_clause

_TIME_IN_MODULES = 0.5  # the share of device time that must have a module for a class to be named
_TOO_BROAD = 0.5  # of compute time; a class that holds more is most of the model, and so no lead
_LISTED = 6
_MS, _OF_STEP = Heading("ms"), Heading("Share of step", Format.PERCENT)
_LEAST_LISTED = 0.005  # of the step
_IDLE_WORTH_A_CAUSE = 0.05  # of the step


def one_run_sentence(outcome: Outcome) -> str:
    """Say how long a step takes, how it splits, and what leads its compute, its idle time and its memory."""
    timed, shares, run = outcome.timed, outcome.shares, outcome.runs[0]
    if timed is None or shares is None:
        return f"One run: {'; '.join(memory_clauses(outcome)) or 'it has no device work to account for'}."
    step = max(timed.measured.step.base, 1)
    parts = {part: sum(row.times[0] for row in timed.bridge if row.part == part) for part in PARTS}
    words = {"compute": "computes", "communication": "only communicates", "idle": "is idle"}
    on_cpu = timed.measured.on_cpu
    if on_cpu:
        words = {"compute": "runs operators", "communication": "communicates", "idle": "is between them"}
    split = [f"{words[part]} for {time / step:.0%}" for part, time in parts.items() if time > _LEAST_LISTED * step]
    whole = "a step" if run.steps else "the capture"
    doing = " and ".join(filter(None, [", ".join(split[:-1]), *split[-1:]]))
    clauses = [f"{whole} takes {milliseconds(step)}, of which the {'CPU' if on_cpu else 'device'} {doing}"]
    if shares.straggling:
        clauses.insert(0, straggler_clause(shares.straggling))
    by_class = run.module_share > _TIME_IN_MODULES and all(
        one.amount < _TOO_BROAD * parts["compute"] for one in shares.modules
    )
    if largest := next(iter(shares.modules if by_class else shares.work), None):
        clauses.append(f"compute is led by {short_name(largest.name)} ({milliseconds(largest.amount)})")
    idle = max((row for row in timed.bridge if row.part == "idle"), key=lambda row: row.times[0], default=None)
    if idle and parts["idle"] > _IDLE_WORTH_A_CAUSE * step:
        clauses.append(f"the largest cause of idle time is {name_of(idle.subject)} ({milliseconds(idle.times[0])})")
    if computes := sorted(rank.splits[0].compute for rank in outcome.ranks if rank.splits[0]):
        clauses.append(f"the ranks compute for {amount(computes[0])} to {milliseconds(computes[-1])}")
    clauses += memory_clauses(outcome)
    return f"One run: {'; '.join(clauses)}."


def one_run_tables(outcome: Outcome) -> Iterator[Table]:
    """Yield the costliest parts of the step, module classes, operators and shapes, a table for each."""
    timed, shares = outcome.timed, outcome.shares
    if timed is None or shares is None:
        return
    step = max(timed.measured.step.base, 1)

    def row(name: str, time: float, *count: float | None, about: Subject | None = None) -> Row:
        return Row(name, (time / MS, time / step, *count), share=time / step, about=about)

    def table(title: str, counted: str, listed: Sequence[Share]) -> Table:
        rows = [row(one.name, one.amount, one.count or None) for one in listed[:_LISTED]]
        return Table(title, (_MS, _OF_STEP, Heading(counted, Format.COUNT)), rows)

    parts = sorted((one for one in timed.bridge if one.times[0] > _LEAST_LISTED * step), key=lambda one: -one.times[0])
    rows = [row(bridge_name(one), one.times[0], about=one.subject) for one in parts[:_LISTED]]
    yield Table("Where the step goes", (_MS, _OF_STEP), rows)
    phases = [Row(phase.name.lower(), [one.base / MS]) for phase, one in timed.measured.phases.items() if one]
    yield Table("A step of each phase", [_MS], phases)
    yield table("Module classes, without submodules", "Instances", shares.modules)
    counted = "Calls" if timed.measured.on_cpu else "Kernels"
    yield table("Kernels" if shares.by_kernel else "Operators", counted, shares.work)
    yield from (_rates(sheet) for sheet in outcome.sheets if sheet.name == efficiency.NAME and len(sheet))


def _rate(number: float, unit: str) -> str:
    return f"{number:{',.0f' if number >= 10 else '.2g'}} {unit}" if number > 0 else ""


def _rates(sheet: Sheet) -> Table:
    """List the first rows of OperatorEfficiency, with the rate that limits each: TFLOP/s or GB/s."""
    keys = ("Operator", "Size", efficiency.TOTAL, "Share of Peak", efficiency.TFLOPS, efficiency.GBPS, "Bound")
    rows = []
    for name, size, time, share, tflops, gbps, bound in zip(
        *(sheet.column(key).values[:_LISTED] for key in keys), strict=True
    ):
        rate = _rate(tflops, "TFLOP/s") if tflops > 0 and bound != "memory" else _rate(gbps, "GB/s")
        described = " ".join(filter(None, [short_name(name, 36), short_name(size or "", 44)]))
        of_peak = float(share) if share > 0 else None
        rows.append(Row(described, (float(time), of_peak), note=rate))
    if any(row.numbers[1] for row in rows):
        return Table("Costliest shapes", (_MS, Heading("Share of peak", Format.PERCENT)), rows)
    return Table("Costliest shapes", [_MS], [replace(row, numbers=row.numbers[:1]) for row in rows])
