"""Everything the user can set. Field names are the flags, and the keywords of `compare()`. Imports nothing heavy."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from compare_backend.accuracy.options import AccuracyOptions, checked_names
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen

SHEET_GROUPS = ("profiling", "operator", "memory", "communication", "api", "kernel")
_NUMBER = r"(\d{1,9}(\.\d*)?|\.\d+)"
_GATE = re.compile(rf"slower|accuracy|(step|device|memory|perplexity):{_NUMBER}%?|kl:{_NUMBER}([eE]-\d\d?)?")
_NO_KEYWORDS = ("accuracy", "timing_decides", "most_kl", "most_perplexity_growth")
_LONGEST_MAP = 1_000_000
_LEAST = {"base_step": 0, "comparison_step": 0, "rank": 0, "jobs": 1, "max_kernel_num": 4}


class Options(Frozen):
    enable_profiling_compare: bool = False
    enable_operator_compare: bool = False
    enable_memory_compare: bool = False
    enable_communication_compare: bool = False
    enable_api_compare: bool = False
    enable_kernel_compare: bool = False
    disable_details: bool = False
    all_details: bool = False
    disable_module: bool = False
    max_kernel_num: int | None = None
    op_name_map: Mapping[str, str] = field(default_factory=dict)
    use_input_shape: bool = False
    use_kernel_type: bool = False
    kernel_classes: Path | None = None
    gpu_flow_cat: str = ""
    base_step: int | None = None
    comparison_step: int | None = None
    min_change: float | None = None  # percent; None: by device
    min_step_share: float | None = None
    fail_on: tuple[str, ...] = ()
    base_repeats: tuple[Path, ...] = ()
    comparison_repeats: tuple[Path, ...] = ()
    module_source: Path | None = None
    save: Path | None = None  # for one run
    peak_tflops: float | None = None
    peak_gbps: float | None = None
    base_tensors: Path | None = None
    comparison_tensors: Path | None = None
    golden_tensors: Path | None = None
    rank: int | None = None
    jobs: int | None = None
    scheduler: str | None = None
    force: bool = False
    debug: bool = False
    timing_decides: bool = True  # no keyword; otherwise times are shown, but only the tensors are judged
    accuracy: AccuracyOptions = field(default_factory=AccuracyOptions)

    @classmethod
    def from_keywords(cls, given: Mapping[str, Any]) -> Options:
        """Takes values as Python gives them or as the command line does. None is the default."""
        for_accuracy = {entry.name for entry in fields(AccuracyOptions)}.difference(_NO_KEYWORDS)
        if unknown := given.keys() - for_accuracy - {entry.name for entry in fields(cls)}.difference(_NO_KEYWORDS):
            raise TypeError(f"compare() got an unexpected keyword argument {min(unknown)!r}")
        values = {name: _converted(name, value) for name, value in given.items() if value not in (None, "")}
        accuracy = AccuracyOptions(**{name: values.pop(name) for name in for_accuracy & values.keys()})
        gates = values.get("fail_on", ())
        accuracy = replace(
            accuracy, most_kl=_budget(gates, "kl", 1), most_perplexity_growth=_budget(gates, "perplexity", 0.01)
        )
        if ("base_step" in values) != ("comparison_step" in values):
            raise InputError("--base_step and --comparison_step go together: give both or neither")
        return cls(accuracy=accuracy, **values)

    @property
    def inputs(self) -> list[tuple[str, Path]]:
        """What is read besides the runs, each with the name of its flag."""
        given = ((entry.name, getattr(self, entry.name)) for entry in fields(self) if entry.name != "save")
        return [
            (name.upper(), path)
            for name, value in given
            for path in (value if isinstance(value, tuple) else [value])
            if isinstance(path, Path)
        ]

    def wants(self, group: str) -> bool:
        """Whether a group of sheets is wanted. If the user named no group, all are."""
        enabled = {name for name in SHEET_GROUPS if getattr(self, f"enable_{name}_compare")}
        return not enabled or group in enabled


def _converted(name: str, value: Any) -> Any:
    if name in _LEAST:
        whole = isinstance(value, Integral) or (isinstance(value, str) and value.isdecimal())
        if not whole or int(value) < _LEAST[name]:
            raise InputError(f"--{name} must be a whole number of at least {_LEAST[name]}, not {value!r}")
        return int(value)
    if name in ("min_change", "min_step_share") and not (isinstance(value, Real) and 0 <= float(value) < float("inf")):
        raise InputError(f"--{name} must be a percentage of at least 0, not {value!r}")
    if name.startswith("peak_") and not (isinstance(value, Real) and 0 < float(value) < float("inf")):
        raise InputError(f"--{name} must be a number above 0, not {value!r}")
    if name.endswith("_repeats"):
        return tuple(Path(path).expanduser() for path in ([value] if isinstance(value, str | os.PathLike) else value))
    if name == "ignore":
        return (value,) if isinstance(value, str) else tuple(map(str, value))
    if name.endswith("_name_map"):
        return _name_map(name, value)
    if name.endswith("_tensors") or name in ("kernel_classes", "module_source", "save"):
        return Path(value).expanduser()
    return _gates(value) if name == "fail_on" else value


def _name_map(name: str, value: Any) -> dict[str, str]:
    """Reads a mapping of names. Text is parsed as a literal, and never evaluated."""
    try:
        names = ast.literal_eval(value[:_LONGEST_MAP].strip()) if isinstance(value, str) else value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        names = None
    return checked_names(name, names, as_given=value)


def _budget(gates: Iterable[str], kind: str, unit: float) -> float | None:
    given = (gate.removeprefix(f"{kind}:").removesuffix("%") for gate in gates if gate.startswith(f"{kind}:"))
    return min((float(number) * unit for number in given), default=None)


def _gates(value: str | Iterable[str]) -> tuple[str, ...]:
    gates = tuple(gate.strip() for part in ([value] if isinstance(value, str) else value) for gate in part.split(","))
    if unknown := [gate for gate in gates if not _GATE.fullmatch(gate)]:
        known = "slower and accuracy, and budgets such as step:3%, device:2%, memory:5%, kl:0.01 and perplexity:1%"
        raise InputError(f"--fail_on takes {known}, separated by commas, not {unknown[0]!r}")
    return gates
