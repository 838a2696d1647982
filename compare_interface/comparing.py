"""`compare()`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from compare_backend.model.errors import InputError, as_input_error
from compare_backend.pipeline.job import compare_paths
from compare_backend.pipeline.options import Options
from compare_backend.report.output_files import check_targets, workbook_path
from compare_backend.report.progress_bars import progress_bars
from compare_backend.report.words import say
from compare_interface.result import PathLike, Result

_LACKS = {"accuracy": "no tensors in common", "memory": "no peak memory on both sides; record with profile_memory=True"}


class UnfitForGateError(InputError):
    """The reports have been written, and say why."""

    result: Result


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
    return compare_with(Options.from_keywords(options), base_dir, cmp_dir, output_path, json, executor)


def compare_with(
    settings: Options,
    base_dir: PathLike,
    cmp_dir: PathLike,
    output_path: PathLike | None,
    json: PathLike | None,
    executor: Any = None,
) -> Result:
    if "" in (base_dir, cmp_dir):
        raise InputError("a run's path is empty")
    base, comparison = Path(base_dir).expanduser(), Path(cmp_dir).expanduser()
    inputs = [base, comparison, *settings.inputs]
    output, report = (None if path is None else Path(path).expanduser() for path in (output_path, json))
    check_targets([output and workbook_path(output), report], inputs)
    with as_input_error(), progress_bars() as progress:
        outcome = compare_paths(base, comparison, settings, executor, progress)
    result, paths = Result(outcome, inputs, settings.fail_on), f"{base} and {comparison}"
    # A gate without data to judge is an error, not a pass.
    for gate in result._gates:
        if not gate.has_data:
            lack = _LACKS.get(gate.kind, "no timing that can be compared")
            raise InputError(f"--fail_on {gate.given} has nothing to judge: {paths} have {lack}")
    result._write(output and workbook_path(output), report)
    for gate in result._gates:
        if gate.unfit:
            error = UnfitForGateError(f"--fail_on {gate.given} cannot judge {paths}: {say(gate.unfit)}")
            error.result = result
            raise error
    return result
