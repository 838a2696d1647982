"""`compare()` and `analyze()`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compare_backend.model.errors import InputError, as_input_error
from compare_backend.model.notice import Notice
from compare_backend.parsers.workers import usable_cores
from compare_backend.pipeline.inputs import find_inputs
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.saved.file import profile_bytes
from compare_backend.pipeline.trace_loader import TraceLoader
from compare_backend.report.output_files import STANDARD_OUTPUT
from compare_backend.report.progress_bars import progress_bars
from compare_interface.targets import PathLike, Targets

if TYPE_CHECKING:
    from compare_interface.result import Result

_LACKS = {
    "kl": "no logits in common",
    "perplexity": "no recorded logits that predict the next token of a text",
    "accuracy": "no tensors in common",
    "memory": "no peak memory on both sides; record with profile_memory=True",
}


class UnfitForGateError(InputError):
    """The reports have been written, and say why."""

    result: Result


def compare(
    base_dir: PathLike,
    cmp_dir: PathLike,
    *,
    output_path: PathLike | None = None,
    json: PathLike | None = None,
    markdown: PathLike | None = None,
    html: PathLike | None = None,
    timeline: PathLike | None = None,
    executor: Any = None,
    **options: Any,
) -> Result:
    """Compare two runs: trace files, profiler folders, run folders, folders of ranks, or tensor files and dumps.

    `options` are the long flags of `msprof-compare --help`, such as `disable_details=True` or `base_step=3`.
    Nothing is written unless `output_path` (a folder or a `.xlsx` file), `json`, `markdown`, `html` or
    `timeline` is given.
    `executor`, a `concurrent.futures` executor or a Dask client, compares a job's ranks.
    Unusable input raises `InputError`.
    """
    if options.get("save"):
        raise InputError("--save stores one run: give only that run")
    return answered(
        [base_dir, cmp_dir],
        Options.from_keywords(options),
        Targets.of(output_path, json=json, markdown=markdown, html=html, timeline=timeline),
        executor,
    )


def analyze(
    run: PathLike,
    *,
    save: PathLike | None = None,
    output_path: PathLike | None = None,
    json: PathLike | None = None,
    markdown: PathLike | None = None,
    html: PathLike | None = None,
    timeline: PathLike | None = None,
    executor: Any = None,
    **options: Any,
) -> Result:
    """Say where one run's time goes: by module, operator, efficiency, cause of idle time and memory.

    The run is the result's base, and its verdict is "inconclusive". `save` stores its profile in a file that is a run
    like any other. The other arguments are `compare()`'s, with `base_repeats` and `base_step` for this run.
    """
    given = {name for name, value in options.items() if value}
    if stray := {name for name in given if name.startswith(("comparison_", "fail_on")) or name.endswith("_tensors")}:
        raise InputError(f"--{min(stray)} takes two runs: msprof-compare BASE CMP")
    settings = Options.from_keywords(options | {"save": save, "comparison_step": options.get("base_step")})
    if settings.save == STANDARD_OUTPUT:
        raise InputError("--save needs a file, such as baseline.profile")
    return answered(
        [run],
        settings,
        Targets.of(output_path, json=json, markdown=markdown, html=html, timeline=timeline, profile=settings.save),
        executor,
    )


def answered(
    runs: Sequence[PathLike], settings: Options, targets: Targets, executor: Any = None, remarks: Sequence[Notice] = ()
) -> Result:
    """Compares `runs`, or looks at one, and writes the `targets`. `remarks` say how the runs were made."""
    if "" in runs:
        raise InputError("a run's path is empty")
    given = [Path(run).expanduser() for run in runs]
    roles = ("BASE", "COMPARISON") if len(given) > 1 else ("RUN",)
    inputs = [*zip(roles, given, strict=True), *settings.inputs]
    targets.check([path for _, path in inputs])
    with as_input_error(), progress_bars() as progress:
        found = find_inputs(given, settings, remote=bool(settings.scheduler) or executor is not None)
        loader = TraceLoader(settings, settings.jobs or usable_cores(), progress)
        with loader.started(found.first_sources):
            # The later stages take a fifth of a run to import, so they load while the workers decode.
            from compare_backend.findings.gates import undecided_gate
            from compare_backend.pipeline.job import compare_inputs
            from compare_backend.report.words import say
            from compare_interface.result import Result

            answer = compare_inputs(found, loader, executor)
    outcome = answer.outcome
    if remarks and outcome.timed:
        outcome = replace(outcome, timed=replace(outcome.timed, remarks=(*remarks, *outcome.timed.remarks)))
    result, paths = Result(outcome, inputs, settings.fail_on), " and ".join(map(str, given))
    # A gate without data to judge is an error, not a pass.
    for gate in result._gates:
        if not gate.has_data:
            lack = _LACKS.get(gate.kind, "no timing that can be compared")
            raise InputError(f"--fail_on {gate.given} has nothing to judge: {paths} have {lack}")
    if settings.save and (unfit := answer.unfit_to_save):
        raise InputError(f"{paths}: not saved, since nothing could be judged against it: {say(unfit)}")
    result._write(targets, lambda: profile_bytes(answer.recorded))
    if (undecided := undecided_gate(result._gates)) and undecided.unfit:
        error = UnfitForGateError(f"--fail_on {undecided.given} cannot judge {paths}: {say(undecided.unfit)}")
        error.result = result
        raise error
    return result
