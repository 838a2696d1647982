"""`compare_commands()`, and the other ways to record and compare programs that have not been edited."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from compare_backend.commands.checkout import check_out
from compare_backend.commands.keeping import check_recordable, keep, keep_side, unused_folder
from compare_backend.commands.processes import Scratch, guarded_scratch
from compare_backend.commands.program import Command
from compare_backend.commands.rounds import Rounds
from compare_backend.commands.stopping import LOOKS, can_tell
from compare_backend.model.command_runs import CommandsRan
from compare_backend.model.errors import InputError, as_input_error
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import both
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.runs import find_job
from compare_backend.report.progress_bars import progress_bars
from compare_backend.statistics.thresholds import RECORDINGS_FOR_PROOF, SAME_IN_TURNS, FloorChoice
from compare_interface.comparing import UnfitForGateError, answered
from compare_interface.result import Result
from compare_interface.targets import PathLike, Targets

Words = Sequence[PathLike] | str

_TIME_LIMIT = 300
_FILES = ("json", "markdown", "html", "timeline")


def compare_commands(
    base_command: Words,
    comparison_command: Words,
    *,
    time_limit: float = _TIME_LIMIT,
    tensors: bool = False,
    **options: Any,
) -> Result:
    """Run two unmodified PyTorch programs until it is known whether the step's time differs, and explain it.

    Each command is a list of arguments, or one string for the shell. Each is run several times, side effects and all,
    and is killed between two steps. `time_limit` is in seconds, and `tensors` also compares the first step's tensors.
    The other keywords are `compare()`'s. With `output_path`, the run folders are kept beside the workbook.
    A command that fails, hangs or has too few steps raises `InputError`, whose notes are the end of its stderr.
    """
    commands = [_command("the base command", base_command), _command("the comparison command", comparison_command)]
    request = _Request.of(time_limit, tensors, options)
    with _scratch() as scratch:
        return _compare_two(commands, request, scratch)


def compare_with_revision(
    revision: str, words: Sequence[str], *, time_limit: float = _TIME_LIMIT, tensors: bool = False, **options: Any
) -> Result:
    """Compare a command at a git revision with the same command in the working tree: `--base_rev REV -- COMMAND`."""
    command, request = _command("the working tree's command", words), _Request.of(time_limit, tensors, options)
    with _scratch() as scratch:
        checkout = check_out(revision, scratch.new_folder())
        base = replace(
            command,
            label=f"the command at {revision}",
            cwd=checkout.cwd,
            environment=checkout.environment(),
            check_imports=partial(checkout.refuse_shared_code, words=words),
        )
        return _compare_two([base, command], request, scratch)


def compare_with_run(
    base: PathLike, words: Sequence[str], *, time_limit: float = _TIME_LIMIT, tensors: bool = False, **options: Any
) -> Result:
    """Compare a command with a recorded run or saved profile: `BASE -- COMMAND`.

    The command is run several times, which tells how far whole runs drift.
    """
    command, base = _command("the command", words), Path(base).expanduser()
    request = _Request.of(time_limit, tensors, options, base)
    with _scratch() as scratch:
        find_job(base, None)  # a base that is unusable is refused before the command runs
        with progress_bars() as progress:
            rounds = Rounds([command], scratch, request.time_limit, tensors, progress)
            ran = rounds.run(RECORDINGS_FOR_PROOF)
        return _answer(rounds, ran, request, scratch, [base, *request.settings.base_repeats])


def record_command(
    out_dir: PathLike, words: Sequence[str], *, time_limit: float = _TIME_LIMIT, tensors: bool = False
) -> CommandsRan:
    """Run a command once, and write its run folder: `--record DIR -- COMMAND`."""
    command, folder = _command("the command", words), Path(out_dir).expanduser()
    with _scratch() as scratch, progress_bars() as progress:
        rounds = Rounds([command], scratch, _checked_seconds(time_limit), tensors, progress)
        check_recordable(folder)
        ran = rounds.run(1)
        keep(rounds.recordings[0][0], folder)
    return ran


class _Request(Frozen):
    """The user's options and output files, checked before any command runs."""

    time_limit: float
    tensors: bool
    settings: Options
    targets: Targets
    executor: Any

    @classmethod
    def of(cls, time_limit: float, tensors: bool, options: dict[str, Any], base: Path | None = None) -> _Request:
        targets = Targets.of(options.pop("output_path", None), **{name: options.pop(name, None) for name in _FILES})
        executor, settings = options.pop("executor", None), Options.from_keywords(options)
        for name in ("save", "comparison_repeats", *(() if base else ("base_repeats",))):
            if getattr(settings, name):
                raise InputError(f"--{name} goes with recorded runs, not with a command")
        targets.check([*filter(None, [base]), *(path for _, path in settings.inputs)])
        return cls(_checked_seconds(time_limit), tensors, settings, targets, executor)


def _compare_two(commands: list[Command], request: _Request, scratch: Scratch) -> Result:
    """Let two commands take turns until a change is shown or ruled out, and compare their recordings."""
    settings = request.settings
    floor = FloorChoice.in_percent(settings.min_change, settings.min_step_share).of_totals
    budgets = [float(gate[5:].rstrip("%")) / 100 for gate in settings.fail_on if gate.startswith("step:")]

    def is_enough() -> bool:
        step_ns = both(lambda side: [recording.step_ns for recording in rounds.recordings[side]])
        return can_tell(step_ns, not rounds.apart, floor, min([SAME_IN_TURNS, *budgets]))

    with progress_bars() as progress:
        rounds = Rounds(commands, scratch, request.time_limit, request.tensors, progress)
        ran = rounds.run(LOOKS[-1], is_enough)
    return _answer(rounds, ran, request, scratch)


def _answer(
    rounds: Rounds, ran: CommandsRan, request: _Request, scratch: Scratch, given_base: list[Path] | None = None
) -> Result:
    """Keep the recordings beside the workbook, if there is one, and compare them as any two runs are compared."""
    folder = scratch.folder / "runs"
    if workbook := request.targets.workbook:
        folder = unused_folder(workbook.with_name(f"{workbook.stem.removesuffix('_result_{time}')}_runs"))
    base, *base_repeats = given_base or keep_side(rounds.recordings[0], folder / "base")
    comparison, *repeats = keep_side(rounds.recordings[-1], folder / "comparison")
    settings = replace(request.settings, base_repeats=tuple(base_repeats), comparison_repeats=tuple(repeats))
    try:
        result = answered([base, comparison], settings, request.targets, request.executor, [ran])
    except UnfitForGateError as error:
        error.result._written += [folder] if workbook else []
        raise
    except InputError as error:  # the recordings took minutes, and can be compared again with other options
        raise InputError(f"{error}; the recordings are in {folder}") if workbook else error from None
    result._written += [folder] if workbook else []
    return result


@contextmanager
def _scratch() -> Iterator[Scratch]:
    if os.name != "posix":
        raise InputError("running commands needs Linux or macOS; on Windows use WSL, or record() in the script")
    with as_input_error(), guarded_scratch() as scratch:
        yield scratch


def _command(label: str, given: Words) -> Command:
    if not (given.strip() if isinstance(given, str) else given):
        raise InputError(f"{label} is empty")
    if isinstance(given, str):
        return Command(label, ("/bin/sh", "-c", given), given)
    words = tuple(map(str, given))
    return Command(label, words, shlex.join(words))


def _checked_seconds(value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"--time_limit must be a number of seconds above 0, not {value!r}")
    return float(value)
