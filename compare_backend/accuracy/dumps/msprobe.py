"""Reads dumps of msprobe (mindstudio-probe) for PyTorch and MindSpore: its tensor, statistics and md5 tasks."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from compare_backend.accuracy.dumps.call_tree import ROOT, tree_from_names, tree_from_order
from compare_backend.accuracy.dumps.dump import (
    CallNode,
    Dump,
    Key,
    ModuleCall,
    Record,
    Statistics,
    TensorRole,
    in_execution_order,
)
from compare_backend.accuracy.dumps.files import read_only_tensor
from compare_backend.accuracy.dumps.storage import reading
from compare_backend.accuracy.notices import DumpEntriesUnknown, DumpOrderLost, DumpValuesLost
from compare_backend.accuracy.tensors import Tensor, dtype_name
from compare_backend.model.errors import InputError
from compare_backend.model.notice import Notice

_VALUES = "dump_tensor_data"
_MODULE = re.compile(
    r"(?:Module|Cell)\.(?:(?P<name>.*)\.)?(?P<cls>[^.]+)\.(?P<phase>forward|backward|parameters_grad)(?:\.(?P<number>\d+))?"
)
_API = re.compile(r"(?P<name>.+)\.(?P<number>\d+)\.(?P<phase>forward|backward)")


def read_msprobe(index: Path) -> Dump:
    """Read the dump whose `dump.json` is `index`. That file lists the calls in the order in which they ended."""
    parents = _read_parents(index.with_name("construct.json"))
    with reading(index, "msprobe dump"):
        content = json.loads(index.read_bytes())
        entries = content["data"]
        calls, classes = _forward_calls(list(entries), parents)
        records, skipped = {}, []
        for name, entry in entries.items():
            module, api = _MODULE.fullmatch(name), _API.fullmatch(name)
            if module:
                call, phase = ModuleCall(module["name"] or "", int(module["number"] or 0)), module["phase"]
                if phase == "parameters_grad":  # each entry is the sum over the backward passes so far: the last counts
                    call = ModuleCall(call.module)
            elif api:
                call = calls.get(f"{api['name']}.{api['number']}.forward", ModuleCall(f"{api['name']}.{api['number']}"))
                phase = api["phase"]
            else:
                skipped.append(name)
                continue
            for role, slot, tensor in _tensors_of(entry, phase):
                records[Key(call, role, slot)] = _record(tensor, index)
        places = {name: place for place, name in enumerate(calls)}
        shuffled = any(places.get(parents.get(name) or "", math.inf) <= place for name, place in places.items())
        shuffled |= "task" in content and next(iter(content)) == "data"  # msprobe writes its header first
        tree = tree_from_names(list(calls.values()), []) if shuffled else _tree(calls, parents)
        called = (node.call.module for node, _ in tree.walk())
        classes = {name: classes[name] for name in called if name in classes and not shuffled}
        records = in_execution_order(records, tree)
    warnings: list[Notice] = [DumpOrderLost(str(index))] if shuffled else []
    if skipped:
        warnings.append(DumpEntriesUnknown(str(index), len(skipped), skipped[0]))
    if content.get("task") == "tensor" and (lost := sum(not record.load for record in records.values())):
        warnings.append(DumpValuesLost(str(index.parent / _VALUES), lost))
    return Dump(records, tree, classes, warnings)


def _read_parents(path: Path) -> dict[str, str | None]:
    """Read `construct.json`, which gives each call's caller."""
    if not path.is_file():
        return {}
    with reading(path, "msprobe call structure"):
        # Under Megatron the value is [parent, micro-batch].
        return {key: up[0] if isinstance(up, list) else up for key, up in json.loads(path.read_bytes()).items()}


def _forward_calls(names: list[str], parents: dict[str, str | None]) -> tuple[dict[str, ModuleCall], dict[str, str]]:
    """Return the call for each forward entry, and each module's class.

    Operators' calls are numbered afresh within their module, since one extra call shifts all of msprobe's later
    numbers.
    """
    calls, classes = {}, {}
    seen: Counter[tuple[ModuleCall, str]] = Counter()
    for name in names:
        if module := _MODULE.fullmatch(name):
            if module["phase"] == "forward":
                calls[name] = ModuleCall(module["name"] or "", int(module["number"] or 0))
                classes[calls[name].module] = module["cls"]
        elif (api := _API.fullmatch(name)) and api["phase"] == "forward":
            if parent := _MODULE.fullmatch(parents.get(name) or ""):
                owner = ModuleCall(parent["name"] or "", int(parent["number"] or 0))
                calls[name] = owner._replace(operator=f"{api['name']}.{seen[owner, api['name']]}")
                seen[owner, api["name"]] += 1
            else:
                calls[name] = ModuleCall(f"{api['name']}.{api['number']}")
    return calls, classes


def _tree(calls: dict[str, ModuleCall], parents: dict[str, str | None]) -> CallNode:
    if not parents or ROOT in calls.values():
        return tree_from_order([], list(calls.values()), starts_known=False)
    root, nodes = CallNode(ROOT), {name: CallNode(call) for name, call in calls.items()}
    for name, node in nodes.items():
        nodes.get(parents.get(name) or "", root).children.append(node)
    return root


def _tensors_of(entry: dict[str, Any], phase: str) -> Iterator[tuple[TensorRole, str, dict[str, Any]]]:
    """Yield an entry's tensors with their roles and slots, named as in a run folder so that the two can be compared."""
    if phase == "parameters_grad":
        yield from ((TensorRole.GRADIENT, slot.removesuffix(".0"), tensor) for slot, tensor in _nested(entry))
        return
    if phase == "forward":
        yield from ((TensorRole.PARAMETER, slot, tensor) for slot, tensor in _nested(entry.get("parameters")))
        arguments = {**dict(enumerate(entry.get("input_args") or ())), **(entry.get("input_kwargs") or {})}
        groups = {TensorRole.INPUT: arguments, TensorRole.OUTPUT: entry.get("output")}
    else:
        groups = {TensorRole.OUTPUT_GRADIENT: entry.get("input"), TensorRole.INPUT_GRADIENT: entry.get("output")}
    for role, values in groups.items():
        yield from ((role, slot if place else "", tensor) for place, (slot, tensor) in enumerate(_nested(values)))


def _nested(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each description of a tensor inside nested lists and dicts, with the dotted path that leads to it."""
    if isinstance(value, dict) and isinstance(value.get("dtype"), str) and "shape" in value:
        yield ".".join(keys), value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _nested(item, (*keys, str(key)))


def _record(tensor: dict[str, Any], index: Path) -> Record:
    figures = (None if tensor.get(name) is None else float(tensor[name]) for name in ("Max", "Min", "Mean", "Norm"))
    maximum, minimum, mean, norm = figures
    file = tensor.get("data_name")
    if file and PureWindowsPath(file).name != file:  # Windows' rules know both kinds of slash
        raise InputError(f"{index}: the tensor file {file!r} is outside the dump's folder")
    return Record(
        dtype_name(tensor["dtype"]),
        tuple(map(int, tensor["shape"])),
        partial(_load, index.parent / _VALUES, file) if file and (index.parent / _VALUES / file).is_file() else None,
        Statistics(maximum, minimum, mean, norm, tensor.get("md5") or None),
    )


def _load(folder: Path, name: str) -> Tensor:
    with reading(folder / name, "tensor file"):
        if (folder / name).resolve().parent != folder.resolve():
            raise InputError(f"{folder / name}: a link that leads outside the dump's folder")
    return read_only_tensor(folder / name)
