"""The summary's table of what is alive when memory peaks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from compare_backend.findings.gates import Gate
from compare_backend.findings.memory.change import MemoryChange
from compare_backend.findings.outcome import Outcome
from compare_backend.model.sheet import Format
from compare_backend.report.document.parts import Heading, Row, Table
from compare_backend.report.sheets.peak_memory import MIB, row_tone
from compare_backend.report.words.figures import counted
from compare_backend.report.words.memory import peak_place

_LISTED = 5


def memory_tables(outcome: Outcome, gates: Sequence[Gate]) -> Iterator[Table]:
    """Yield the table for one run alone, or for two runs if the peak moved or a memory gate failed."""
    change = outcome.memory
    if change is None or not change.has_owners:
        return
    if outcome.shares:
        yield _of_one_run(change)
    elif all(change.sides) and (change.moved or any(gate.kind == "memory" and gate.failed for gate in gates)):
        yield _of_two_runs(change)


def _of_one_run(change: MemoryChange) -> Table:
    peak = change.peaks[0] or 1
    rows = [Row(row.name, (row.sizes[0] / MIB, row.sizes[0] / peak), share=row.sizes[0] / peak) for row in change.rows]
    title = " ".join(filter(None, ["Memory at the peak", peak_place(change, alone=True)]))
    return Table(title, (Heading("MiB", Format.DECIMAL), Heading("Share", Format.PERCENT)), rows[:_LISTED])


def _of_two_runs(change: MemoryChange) -> Table:
    """List the row that leads the change, the next largest changes, and one row for all the rest."""

    def numbers(base: int, comparison: int) -> tuple[float, ...]:
        return base / MIB, comparison / MIB, (comparison - base) / MIB

    first, *others = change.rows
    shown = [first, *sorted((row for row in others if row.diff), key=lambda row: -abs(row.diff))][:_LISTED]
    rows = [Row(row.name, numbers(*row.sizes), row_tone(change, row)) for row in shown]
    if rest := len(change.rows) - len(shown):
        sizes = ((peak or 0) - sum(row.sizes[side] for row in shown) for side, peak in enumerate(change.peaks))
        rows.append(Row(counted(rest, "other row"), numbers(*sizes)))
    headings = [Heading(title, Format.DECIMAL, title == "Diff") for title in ("Base", "Comparison", "Diff")]
    return Table("Alive at the peak (MiB)", headings, rows)
