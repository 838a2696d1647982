"""What `compare()` returns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compare_backend.accuracy.outcome import StepPhase
from compare_backend.findings.finding import Accuracy, FindingKind, Timing
from compare_backend.findings.gates import judge_gates
from compare_backend.findings.outcome import Outcome
from compare_backend.model.text import printable
from compare_backend.report.document.distribution import distribution_tables
from compare_backend.report.document.layout import document_of
from compare_backend.report.document.parts import Document
from compare_backend.report.document.public import Redactor, redacted
from compare_backend.report.json_report import json_report, report_fields
from compare_backend.report.markdown import markdown_report
from compare_backend.report.output_files import STANDARD_OUTPUT, write_files
from compare_backend.report.progress_bars import progress_bars
from compare_backend.report.terminal import print_document
from compare_backend.report.workbook.book import workbook_bytes
from compare_interface.targets import PathLike, Targets

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Finding:
    """One thing that changed. Times are milliseconds per step, and None where there is no timing."""

    kind: FindingKind
    name: str
    timing: Timing
    accuracy: Accuracy
    base_ms: float | None
    comparison_ms: float | None
    diff_ms: float | None
    reason: str
    rank: int | None = None  # None in a single run, and in a job if every rank shares it
    inferred: bool = False  # its module was not in the trace
    phase: StepPhase | None = None  # where its error begins
    source: str | None = None  # "train.py:24": the innermost Python function outside torch and the standard library

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


class _Fields(dict[str, Any]):
    """An object of the JSON report, whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Result:
    """What `compare()` found."""

    def __init__(self, outcome: Outcome, inputs: Sequence[tuple[str, Path]], gates: Sequence[str]) -> None:
        self._outcome, self._inputs = outcome, [path.absolute() for _, path in inputs]
        self._redact = Redactor(inputs)
        self._written: list[Path] = []
        self._gates = judge_gates(outcome, gates)
        report = report_fields(outcome)
        #: "regressed", "improved", "unchanged" or "inconclusive"
        self.verdict: str = outcome.verdict
        #: error origins first, then by milliseconds
        self.findings = [Finding(**fields) for fields in report["findings"]]
        #: what stands under the verdict, such as the layers to keep in higher precision
        self.remarks: list[str] = report["remarks"]
        self.warnings: list[str] = report["warnings"]
        #: sheet name -> why it could not be made, and which profiler option would give it
        self.sheets_not_made: dict[str, str] = report["sheets_not_made"]
        #: those of `fail_on` that hold
        self.failed_gates = [gate.given for gate in self._gates if gate.failed]
        #: the comparison's time for the same host calls over the base's; None if unknown
        self.host_speed: float | None = report["host_speed"]
        #: the rest are as in the JSON report
        self.step, self.device = (report[name] and _Fields(report[name]) for name in ("step", "device"))
        self.training = report["training"] and _Fields(report["training"])
        self.quality = report["quality"] and _Fields(report["quality"])
        self.bridge, self.phases = (list(map(_Fields, report[name])) for name in ("bridge", "phases"))
        self.peak_memory, self.base, self.comparison = (
            report[name] and _Fields(report[name]) for name in ("peak_memory", "base", "comparison")
        )

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """A DataFrame for each sheet after Summary. A column that both sides have starts with Base or Comparison."""
        return {sheet.name: sheet.to_frame() for sheet in self._outcome.sheets if sheet.columns}

    def to_excel(self, path: PathLike) -> Path:
        """Write the workbook to a `.xlsx` file, or into a folder under the default name. Returns the file."""
        self._write(Targets.of(path))
        return self._written[-1]

    def to_json(self, path: PathLike) -> Path:
        """Write the JSON report. Returns the file."""
        self._write(Targets.of(json=path))
        return Path(path).expanduser()

    def to_html(self, path: PathLike) -> Path:
        """Write the page, with its flame graph and timeline, as one self-contained file. Returns the file."""
        self._write(Targets.of(html=path))
        return Path(path).expanduser()

    @cached_property
    def _public_document(self) -> Document:
        return redacted(self._document, self._redact)

    def _page(self) -> bytes:
        from compare_backend.report.page.render import page_html

        return page_html(self._public_document, self._outcome, self._redact)

    def _timeline(self, compress: bool) -> bytes:
        from compare_backend.report.perfetto import perfetto_trace

        return perfetto_trace(self._public_document, self._outcome, self._redact, compress)

    @cached_property
    def _document(self) -> Document:
        return document_of(self._outcome, self._gates)

    def _write(self, targets: Targets, profile: Callable[[], bytes] = bytes) -> None:
        targets.check(self._inputs)
        with progress_bars() as progress:
            makers = (
                lambda: workbook_bytes(self._document, self._outcome, progress),
                lambda: json_report(self._outcome),
                lambda: markdown_report(self._public_document),
                self._page,
                lambda: self._timeline(compress=str(targets.timeline).lower().endswith(".gz")),
                profile,
            )
            contents = {path: make() for path, make in zip(targets, makers, strict=True) if path}
        printed = contents.pop(STANDARD_OUTPUT, b"")
        self._written += write_files(contents)
        if printed:
            _print_utf8(printed)

    def _print(self, with_distribution: bool) -> None:
        print_document(self._document, self._written, distribution_tables(self._outcome) if with_distribution else [])

    def __repr__(self) -> str:
        return f"<Result {printable(self._document.headline)}>"

    def _repr_html_(self) -> str:
        from compare_backend.report.notebook import notebook_html

        return notebook_html(self._document)


def _print_utf8(report: bytes) -> None:
    """As bytes, so that the locale cannot change them. A notebook's output takes only text."""
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.write(report)
        sys.stdout.buffer.flush()
    else:
        print(report.decode(), end="")
