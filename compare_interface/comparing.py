"""`compare()` and its result."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compare_backend.findings.finding import Finding
from compare_backend.findings.outcome import Outcome
from compare_backend.model.errors import InputError, as_input_error
from compare_backend.model.text import printable
from compare_backend.pipeline.gates import failed_gates
from compare_backend.pipeline.job import compare_paths
from compare_backend.pipeline.options import Options
from compare_backend.report.json_report import json_report
from compare_backend.report.notebook import notebook_html
from compare_backend.report.output_files import check_target, workbook_path, write_files
from compare_backend.report.progress_bars import progress_bars
from compare_backend.report.wording import verdict_sentence
from compare_backend.report.workbook.book import workbook_bytes

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


class Result:
    """What `compare()` found."""

    def __init__(self, outcome: Outcome, inputs: Sequence[Path], gates: Sequence[str]) -> None:
        self._outcome, self._inputs = outcome, [path.absolute() for path in inputs]
        self._written: list[Path] = []
        #: "regressed", "improved", "unchanged" or "inconclusive"
        self.verdict: str = outcome.verdict
        #: error origins first, then by milliseconds
        self.findings: list[Finding] = list(outcome.findings)
        self.warnings: list[str] = list(outcome.warnings)
        #: sheet name -> why it could not be made, and which profiler option would give it
        self.sheets_not_made: dict[str, str] = outcome.sheets_not_made
        #: those of `fail_on` that hold
        self.failed_gates: list[str] = failed_gates(outcome, gates)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """A DataFrame for each sheet after Summary. A column that both sides have starts with Base or Comparison."""
        return {sheet.name: sheet.to_frame() for sheet in self._outcome.sheets if sheet.columns}

    def to_excel(self, path: PathLike) -> Path:
        """Write the workbook to a `.xlsx` file, or into a folder under the default name. Returns the file."""
        self._write(workbook_path(Path(path).expanduser()), None)
        return self._written[-1]

    def to_json(self, path: PathLike) -> Path:
        """Write the JSON report. Returns the file."""
        target = Path(path).expanduser()
        self._write(None, target)
        return target

    def _write(self, workbook: Path | None, report: Path | None) -> None:
        _check_targets(workbook, report, self._inputs)
        with progress_bars() as progress:
            contents = {workbook: workbook_bytes(self._outcome, progress)} if workbook else {}
        contents |= {report: json_report(self._outcome)} if report else {}
        self._written += write_files(contents)

    def __repr__(self) -> str:
        return f"<Result {printable(verdict_sentence(self._outcome))}>"

    def _repr_html_(self) -> str:
        return notebook_html(self._outcome)


def compare(
    base_dir: PathLike,
    cmp_dir: PathLike,
    *,
    output_path: PathLike | None = None,
    json: PathLike | None = None,
    executor: Any = None,
    **options: Any,
) -> Result:
    """Compare two runs: trace files, profiler folders, run folders, folders of ranks, or tensor files and dumps.

    `options` are the long flags of `msprof-compare --help`, such as `disable_details=True` or `base_step=3`.
    Nothing is written unless `output_path` (a folder or a `.xlsx` file) or `json` is given. `executor`, a
    `concurrent.futures` executor or a Dask client, compares a job's ranks. Unusable input raises `InputError`.
    """
    settings = Options.from_keywords(options)
    if "" in (base_dir, cmp_dir):
        raise InputError("a run's path is empty")
    base, comparison = Path(base_dir).expanduser(), Path(cmp_dir).expanduser()
    dumps = (settings.base_tensors, settings.comparison_tensors, settings.golden_tensors, settings.kernel_classes)
    inputs = [base, comparison, *filter(None, dumps)]
    output, report = (None if path is None else Path(path).expanduser() for path in (output_path, json))
    _check_targets(output and workbook_path(output), report, inputs)
    with as_input_error(), progress_bars() as progress:
        outcome = compare_paths(base, comparison, settings, executor, progress)
    result = Result(outcome, inputs, settings.fail_on)
    result._write(output and workbook_path(output), report)
    return result


def _check_targets(workbook: Path | None, report: Path | None, inputs: Sequence[Path]) -> None:
    if workbook and workbook == report:
        raise InputError(f"{report}: the workbook and the JSON report cannot be the same file")
    for target in filter(None, (workbook, report)):
        check_target(target, inputs)
