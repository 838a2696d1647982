"""The `msprof-compare` command."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from compare_backend.model.errors import InputError, as_input_error
from compare_backend.model.text import printable
from compare_interface.arguments import SAMPLER_PARAMETERS, parse_arguments
from compare_interface.streams import guard_standard_streams

if TYPE_CHECKING:
    from compare_interface.result import Result

_GATE_FAILED, _UNUSABLE, _INTERRUPTED = 1, 2, 130
_M_ARENA_MAX = -8
_COMMAND_FLAGS = ("command", "base_command", "comparison_command")


def run() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here gains from its threads, which slow the start
    gc.disable()  # a run makes few cycles, and looking for them takes a tenth of it
    _share_one_heap()
    output = guard_standard_streams()

    def leave(status: int) -> NoReturn:
        if cause := output.failure():
            print(f"msprof-compare: standard output: cannot be written: {cause}", file=sys.stderr)
        sys.stderr.flush()
        os._exit(status or (_UNUSABLE if cause else 0))  # all is closed, and freeing the memory takes 4% of a run

    leave(main(sys.argv[1:], leave))


def _share_one_heap() -> None:
    """glibc gives each thread a heap that no other reuses, which raises the peak memory by a third."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_ARENA_MAX, 1)


def main(words: Sequence[str], finish: Callable[[int], int] = int) -> int:
    """Returns the exit status. A comparison first hands it to `finish`, while its results are still in memory."""
    try:
        given = parse_arguments(words)
        if "record" in given:
            return _record(given)
        return _check_samples(given) if "check_samples" in given else _compare(given, finish)
    except SystemExit:  # argparse has answered --help or --version
        return 0
    except KeyboardInterrupt:
        print("msprof-compare: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        if "--debug" in words:
            traceback.print_exc()
        # Left uncaught, a fault of ours would exit with 1, which tells CI that the model regressed.
        message = str(error) if isinstance(error, InputError) else f"internal error ({error!r}); --debug shows where"
        print(f"msprof-compare: {printable(message)}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return _UNUSABLE


def _compare(given: dict[str, Any], finish: Callable[[int], int]) -> int:
    if not given.keys() & {"base", *_COMMAND_FLAGS}:
        raise InputError("give two runs to compare, or one to look at: msprof-compare BASE [CMP] (see --help)")
    if stray := given.keys() & {"distribution", *SAMPLER_PARAMETERS}:
        raise InputError(f"--{min(stray)} goes with --check_samples")
    from compare_interface.comparing import UnfitForGateError

    def show(result: Result) -> None:
        from compare_backend.report.words.verdict import gate_sentence

        if "-" not in (given.get("json"), given.get("markdown")):
            result._print(with_distribution="enable_profiling_compare" in given)
        for gate in result._gates:
            if gate.failed and not gate.unfit:
                print(f"msprof-compare: {printable(gate_sentence(gate))}", file=sys.stderr)

    try:
        result = _result({"output_path": "."} | given)
    except UnfitForGateError as error:
        show(error.result)
        raise
    show(result)
    return finish(_GATE_FAILED if result.failed_gates else 0)


def _result(options: dict[str, Any]) -> Result:
    from compare_interface.comparing import analyze, compare

    names = ("base", "comparison", "base_rev", *_COMMAND_FLAGS)
    sides = {name: options.pop(name) for name in names if name in options}
    if sides.keys() <= {"base", "comparison"}:
        if stray := options.keys() & {"tensors", "time_limit"}:
            raise InputError(f"--{min(stray)} goes with a command to run (see --help)")
        return compare(*sides.values(), **options) if len(sides) > 1 else analyze(*sides.values(), **options)
    from compare_interface import commands

    match tuple(sides):
        case "base", "command":
            return commands.compare_with_run(*sides.values(), **options)
        case "base_rev", "command":
            return commands.compare_with_revision(*sides.values(), **options)
        case "base_command", "comparison_command":
            return commands.compare_commands(*sides.values(), **options)
    raise InputError(
        "give one of: BASE -- COMMAND, --base_rev REV -- COMMAND, or --base_command with --comparison_command"
    )


def _record(given: dict[str, Any]) -> int:
    from compare_backend.report.words import say
    from compare_interface.commands import record_command

    folder, command = given.pop("record"), given.pop("command")
    if stray := given.keys() - {"tensors", "time_limit", "debug"}:
        raise InputError(f"--record DIR -- COMMAND takes only --tensors and --time_limit, but got {min(stray)}")
    if not folder:
        raise InputError("--record needs a folder")
    given.pop("debug", None)
    print(printable(f"Wrote {folder}: {say(record_command(folder, command, **given))}."))
    return 0


def _check_samples(given: dict[str, Any]) -> int:
    from compare_backend.accuracy.runs import check_saved_samples

    if stray := given.keys() - {"check_samples", "distribution", "fail_on", "debug", *SAMPLER_PARAMETERS}:
        raise InputError(f"--check_samples takes no runs and no other options, but got {min(stray)}")
    if "distribution" not in given:
        raise InputError("--check_samples needs --distribution lognormal, normal or uniform")
    if given.get("fail_on", ["accuracy"]) != ["accuracy"]:
        raise InputError("--check_samples can only --fail_on accuracy")
    parameters = {name: given[name] for name in SAMPLER_PARAMETERS if name in given}
    with as_input_error():
        result = check_saved_samples([Path(path) for path in given["check_samples"]], given["distribution"], parameters)
    print(result)
    return _GATE_FAILED if "fail_on" in given and not result.passed else 0
