"""The `tensors/` of a run folder: each module's inputs and outputs, and each parameter's gradient."""

from __future__ import annotations

import json
import math
import re
from dataclasses import replace
from pathlib import Path

from compare_backend.accuracy.discovery import natural_order
from compare_backend.accuracy.dumps.call_tree import tree_from_names, tree_from_order
from compare_backend.accuracy.dumps.dump import ROOT_KEY, Call, Dump, Key, Record, Role, in_execution_order
from compare_backend.accuracy.dumps.safetensors_file import read_safetensors
from compare_backend.accuracy.dumps.storage import reading

ROLE_OF_FILE = {
    "inputs.safetensors": Role.INPUT,
    "activations.safetensors": Role.OUTPUT,
    "gradients.safetensors": Role.GRADIENT,
}
_KEY = re.compile(r"(?P<module>.*?)(?:#(?P<number>\d+))?(?::(?P<slot>.*))?", re.DOTALL)


def read_run(files: list[Path]) -> Dump:
    """`files` are some of one folder's `ROLE_OF_FILE`."""
    classes = _read_classes(files[0].absolute().parent.parent / "modules.json")
    records: dict[Key, Record] = {}
    ordered = set()
    for file in files:
        role = ROLE_OF_FILE[file.name]
        tensors, metadata = read_safetensors(file)
        with reading(file, "list of tensors' order and samples"):
            order = {name: place for place, name in enumerate(json.loads(metadata.get("order", "[]")))}
            sampled = {
                name: tuple(map(int, shape)) for name, shape in json.loads(metadata.get("sampled", "{}")).items()
            }
        if order and tensors.keys() <= order.keys():
            ordered.add(role)
        for name in sorted(tensors, key=lambda name: (order.get(name, math.inf), natural_order(name))):
            record = Record.of(tensors[name])
            if name in sampled:
                record = replace(record, shape=sampled[name], sampled=True)
            records[_key(name, role, classes)] = record

    started, ended = ([key.call for key in records if key.role is role] for role in (Role.INPUT, Role.OUTPUT))
    warnings = []
    if Role.OUTPUT in ordered:
        tree = tree_from_order(started, ended, starts_known=Role.INPUT in ordered)
    else:
        tree = tree_from_names(started + ended, list(classes))
        if not all(node.placed for node, _ in tree.walk()):
            warnings.append(f"{files[0].parent} does not record the order of every call, so an origin may be missed.")
    return Dump(in_execution_order(records, tree), tree, classes, warnings)


def _read_classes(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    with reading(path, 'list of {"name", "class"} objects'):
        return {str(module["name"]): str(module["class"]) for module in json.loads(path.read_bytes())}


def _key(name: str, role: Role, classes: dict[str, str]) -> Key:
    if role is Role.GRADIENT:
        module, _, parameter = name.rpartition(".")
        return Key(Call(module), role, parameter)
    match = _KEY.fullmatch(name)
    if name in classes or not match:  # a ModuleDict's key may hold ":" or "#"
        return Key(Call(name), role)
    module = "" if match["module"] == ROOT_KEY else match["module"]
    return Key(Call(module, int(match["number"] or 0)), role, match["slot"] or "")
