"""What a summary is made of: plain text and numbers, with no knowledge of any output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from compare_backend.findings.finding import Finding, Subject
from compare_backend.findings.verdict import Verdict
from compare_backend.model.frozen import Frozen
from compare_backend.model.sheet import Format, Tone

GateState = Literal["passed", "failed", "undecided"]
_NUMBER_FORMATS = {Format.COUNT: ",.0f", Format.PERCENT: ".1%", Format.DECIMAL: ",.2f", Format.SCIENTIFIC: ".3g"}


class Heading(Frozen):
    """The title of a column of numbers, and how those numbers are written."""

    title: str
    format: Format = Format.MILLISECONDS
    is_change: bool = False  # its numbers are signed, and take their row's tone
    prefix: str = ""

    def text(self, number: float | None) -> str:
        spec = "+" * self.is_change + _NUMBER_FORMATS.get(self.format, ",.3f")
        if number is None:
            return ""
        is_zero = not f"{number:{spec}}".strip("+-0.%")  # a change that rounds to nothing has no direction
        return f"{self.prefix}{0:{spec.lstrip('+')}}" if is_zero else f"{self.prefix}{number:{spec}}"


class Row(Frozen):
    """One row of a `Table`: a name, its numbers, and a short note such as "slower"."""

    name: str
    numbers: Sequence[float | None]  # one for each heading, or fewer
    tone: Tone = Tone.NEUTRAL
    note: str = ""
    is_part: bool = False  # it is indented, as a part of the nearest row above that is no part
    share: float | None = None  # from 0 to 1, for outputs that can draw a bar
    about: Subject | None = None  # what the row measures, for outputs that link to it


class Table(Frozen):
    """A small table of the summary. The title stands above the rows' names, and a heading above each number."""

    title: str
    headings: Sequence[Heading]
    rows: Sequence[Row]

    def cells(self, row: Row) -> list[tuple[Heading, float | None]]:
        """Each heading with the row's number under it, or with None."""
        numbers = [*row.numbers, *[None] * (len(self.headings) - len(row.numbers))]
        return list(zip(self.headings, numbers, strict=True))

    def texts(self, row: Row) -> list[str]:
        return [heading.text(number) for heading, number in self.cells(row)]


class FindingLine(Frozen):
    """A finding, in the words and colours that every output shows."""

    name: str
    kind: str
    where: str  # its rank and line of source, where known
    timing: str  # empty without times
    timing_tone: Tone
    milliseconds: tuple[float, float] | None
    accuracy: str  # empty without tensors
    accuracy_tone: Tone
    reason: str
    finding: Finding  # for outputs that link to it

    @property
    def change(self) -> str:
        return f"{self.timing} {self.milliseconds[1] - self.milliseconds[0]:+,.3f} ms" if self.milliseconds else ""


class GateLine(Frozen):
    state: GateState
    text: str


class RunLine(Frozen):
    label: str
    path: str  # empty in a document for the public
    about: str  # its device and steps
    options: str


class Document(Frozen):
    """The whole summary. Its fields are in the order in which most outputs show them."""

    title: str  # the verdict, or the gates that did worse than it
    colour: Verdict | None  # None for one run alone
    sentence: str
    remarks: Sequence[str]
    gates: Sequence[GateLine]
    totals: Table | None  # the step, with its bridge as the parts, then the other totals
    findings: Sequence[FindingLine]
    tables: Sequence[Table]  # what else is worth a glance, most important first
    ranks: Sequence[str]
    warnings: Sequence[str]
    runs: Sequence[RunLine]
    scope: str
    sheets_not_made: Sequence[tuple[str, str]]  # the sheets that share a reason, and that reason

    @property
    def first_remarks(self) -> Sequence[str]:
        """The remarks that stand above the findings, in outputs that can fold the others away."""
        return self.remarks[:2] if self.findings and len(self.remarks) > 3 else self.remarks

    @property
    def headline(self) -> str:
        return f"{self.title}: {self.sentence}"
