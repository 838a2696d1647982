"""The command line's flags. Imports nothing heavy."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from compare_backend.accuracy.options import VERIFY_MODES, AccuracyOptions
from compare_backend.model.errors import InputError
from compare_backend.pipeline.options import SHEET_GROUPS
from compare_interface import __version__

SAMPLER_PARAMETERS = ("mean", "std", "low", "high")
_MAIN_FLAGS = {
    *("output_path", "html", "timeline", "json", "markdown", "save", "fail_on", "ignore"),
    *("help", "help_all", "version"),
    *("record", "base_command", "comparison_command", "base_rev", "time_limit"),
    *("base_repeats", "comparison_repeats", "module_source", "rank"),
}
_FORMS = (
    "BASE CMP [options]",
    "RUN [--save FILE.profile]",
    "(--base_rev REV | --record DIR | BASE) -- COMMAND...",
    '--base_command "A" --comparison_command "B"',
)
_DESCRIPTION = """\
What got slower or less accurate between two runs of a model, where, and why; or where
one run's time goes.

A run is a PyTorch trace (.json, .json.gz), an Ascend capture (folder, .json, .db, .csv), an
Nsight Systems export (.sqlite), a folder made by record(), a folder of ranks, a saved
.profile, or a tensor file or dump."""
_EPILOG = """\
Long flags take _ or -. Exit status: 0 done, 1 a --fail_on condition holds,
2 bad usage, unusable input, or a gate that cannot be judged."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see --help)")


def parse_arguments(words: Sequence[str]) -> dict[str, Any]:
    """The flags that were given, by their long names, with `base`, `comparison` and `command`."""
    stop = words.index("--") if "--" in words else len(words)
    given = vars(build_parser(short_help=True).parse_intermixed_args([*map(_with_underscores, words[:stop])]))
    given = {name: value for name, value in given.items() if value is not None and value is not False}
    positional, rest = given.pop("runs", []), list(words[stop + 1 :])
    has_base = bool(positional) or "benchmark_profiling_path" in given
    if given.keys() & {"record", "base_rev"} or (has_base and _is_command(rest)):
        given["command"] = rest
    else:
        positional += rest
    for side, flag in (("base", "benchmark_profiling_path"), ("comparison", "profiling_path")):
        if flag in given or positional:
            given[side] = given.pop(flag) if flag in given else positional.pop(0)
    if positional:
        raise InputError(f"one path too many: {positional[0]} (see --help)")
    return given


def _is_command(words: Sequence[str]) -> bool:
    """Whether the words after `--` are a command. They may also be a run whose name begins with a dash."""
    if len(words) != 1:
        return bool(words)
    return not os.path.exists(words[0]) or (
        os.path.isfile(words[0]) and os.access(words[0], os.X_OK) and _is_program(words[0])
    )


def _is_program(path: str) -> bool:
    """Goes by the first bytes, since some disks mark every file as executable."""
    with open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))


def _with_underscores(word: str) -> str:
    name, equals, value = word[2:].partition("=")
    return f"--{name.replace('-', '_')}{equals}{value}" if word.startswith("--") else word


class _ShortHelp(argparse.RawDescriptionHelpFormatter):
    """Lists only the flags of the main jobs."""

    def add_arguments(self, actions: Iterable[argparse.Action]) -> None:
        super().add_arguments(action for action in actions if action.dest in _MAIN_FLAGS)

    def add_text(self, text: str | None) -> None:
        super().add_text(f"--help_all lists the other flags.\n{text}" if text == _EPILOG else text)


class _HelpAll(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        build_parser().print_help()
        parser.exit()


def build_parser(short_help: bool = False) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="msprof-compare",
        usage="\n       ".join(f"%(prog)s {form}" for form in _FORMS),
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=_ShortHelp if short_help else argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("runs", nargs="*", help=argparse.SUPPRESS)
    for add in (_main_flags, _command_flags, _sheet_flags, _timing_flags, _accuracy_flags, _sampler_flags, _job_flags):
        add(parser)
    return parser


def _main_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input and output").add_argument
    add("-bp", "--benchmark_profiling_path", metavar="BASE", help="the run to compare against")
    add("--benchmark_path", dest="benchmark_profiling_path", help=argparse.SUPPRESS)
    add("-d", "--profiling_path", metavar="CMP", help="the run to judge")
    add("-o", "--output_path", metavar="DIR|FILE.xlsx", help="where the workbook goes (default: this folder)")
    add("--json", metavar="FILE", help="also write a JSON report; - is standard output")
    add("--markdown", metavar="FILE", help="also write a comment for a pull request; - is standard output")
    add("--html", metavar="FILE", help="also write a page with a flame graph, a timeline and charts")
    add("--timeline", metavar="FILE.json.gz", help="also write a typical step of each run as one trace for Perfetto")
    add("--save", metavar="FILE.profile", help="with one run: store its profile, as a small baseline")
    add(
        "--fail_on",
        metavar="GATES",
        action="append",
        help="exit 1 on: slower, accuracy, step:3%%, device:2%%, memory:5%%, kl:0.01, perplexity:1%%",
    )
    add("--ignore", nargs="+", action="extend", metavar="PATTERN", help="modules and tensors that nothing judges")
    add("--force", action="store_true", help="lift the limit on how far a gzipped trace may expand")
    add("--debug", action="store_true", help="show tracebacks")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    add("-h", "-H", "--help", action="help", help="show the flags of the main jobs")
    add("--help_all", action=_HelpAll, nargs=0, help="show every flag")


def _command_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running unmodified programs, several times").add_argument
    add("--base_rev", metavar="REV", help="compare COMMAND at this git revision and in the working tree")
    add("--base_command", metavar='"A"', help="compare this shell command ...")
    add("--comparison_command", metavar='"B"', help="... with this one")
    add("--record", metavar="DIR", help="only make a run folder from COMMAND")
    add("--tensors", action="store_true", help="also record the first step's tensors")
    add("--time_limit", type=float, metavar="SECONDS", help="how long to go on running (default 300)")


def _sheet_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sheets (with no --enable flag, all are made)").add_argument
    for group in SHEET_GROUPS:
        add(f"--enable_{group}_compare", action="store_true")
    add("--disable_details", action="store_true", help="leave out the sheets that list every call")
    add("--all_details", action="store_true", help="list every call, also of very long captures")
    add("--disable_module", action="store_true", help="leave out the module sheets")
    add("--use_kernel_type", action="store_true", help="KernelTypeCompare in place of KernelCompare")
    add("--kernel_classes", metavar="FILE.ini", help="keyword lists that replace those of OverallMetrics")


def _timing_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("timing").add_argument
    add("--base_repeats", nargs="+", action="extend", metavar="RUN", help="further recordings of BASE's code ...")
    add(
        "--comparison_repeats", nargs="+", action="extend", metavar="RUN", help="... and of CMP's, to measure the noise"
    )
    add("--base_step", metavar="N", help="compare only this step of BASE ...")
    add("--comparison_step", metavar="N", help="... with this step of CMP")
    add("--min_change", type=float, metavar="PERCENT", help="floor, of a part's own time (default 5; CPU-only 100)")
    add("--min_step_share", type=float, metavar="PERCENT", help="floor, of the step's time (default 0.5; CPU-only 3)")
    add("--module_source", metavar="RUN", help="an eager run, or a graph capture's trace, that lends its modules")
    add("--peak_tflops", type=float, metavar="N", help="the device's peak, if OperatorEfficiency does not know it")
    add("--peak_gbps", type=float, metavar="N", help="its memory bandwidth, likewise")
    add("--op_name_map", metavar="DICT", help="operators or module classes to pair: \"{'old': 'new'}\"")
    add("--use_input_shape", action="store_true", help="pair operator calls only if their shapes agree")
    add("--max_kernel_num", metavar="N", help="split operators with more than N kernels (N > 3) into their children")
    add("--gpu_flow_cat", metavar="CATEGORY", help="the category of a GPU trace's launch flows, if unusual")


def _accuracy_flags(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument_group("accuracy").add_argument, AccuracyOptions()
    add("--base_tensors", metavar="PATH", help="BASE's tensors, if kept elsewhere")
    add("--comparison_tensors", metavar="PATH", help="CMP's tensors, if kept elsewhere")
    add("--golden_tensors", metavar="PATH", help="a high-precision truth; adds the three-way check")
    add("--tensor_name_map", metavar="DICT", help="renamed modules: \"{'old.prefix': 'new.prefix'}\"")
    add("--cosine_threshold", type=float, metavar="X", help=f"lowest cosine (default {default.least_cosine})")
    add("--max_relative_error", type=float, metavar="X", help="highest relative L2 error (default: by dtype)")
    add("--verify_mode", metavar="MODE", help=f"judge every element instead: {', '.join(VERIFY_MODES)}")
    for name in ("abs_tol", "rel_tol", "rel_eps", "mere_threshold", "mare_multiplier"):
        add(
            f"--{name}",
            type=float,
            metavar="X",
            help=f"for --verify_mode (default {getattr(default, name) or 'by dtype'})",
        )
    add("--stride", type=int, metavar="N", help="for --verify_mode: check every N-th element")


def _sampler_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("random operators (in place of BASE and CMP)").add_argument
    add(
        "--check_samples",
        nargs="+",
        metavar="FILE",
        help="saved samples, then optionally same-seed and other-seed draws",
    )
    add("--distribution", metavar="NAME", help="lognormal, normal or uniform")
    for name in SAMPLER_PARAMETERS:
        add(f"--{name}", type=float, metavar="X")


def _job_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("ranks and cores").add_argument
    add("--rank", metavar="N", help="compare only this rank of a job")
    add("--jobs", metavar="N", help="processes to use (default: every core)")
    add("--scheduler", metavar="ADDRESS", help="compare the ranks on this Dask scheduler's workers")
