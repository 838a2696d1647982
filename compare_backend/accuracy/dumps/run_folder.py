"""Reads a run folder: each module's inputs and outputs, the gradients, and what `diagnosis/` adds about the step."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path

import msgspec

from compare_backend.accuracy.diagnosis.notices import OrderUnknown
from compare_backend.accuracy.discovery import natural_order
from compare_backend.accuracy.dumps import step_facts
from compare_backend.accuracy.dumps.call_tree import tree_from_names, tree_from_order
from compare_backend.accuracy.dumps.dump import ROOT_KEY, CallNode, Dump, Key, ModuleCall, Record, TensorRole
from compare_backend.accuracy.dumps.safetensors_file import read_safetensors
from compare_backend.accuracy.dumps.step_facts import LateCalls, RecordedStep, StepFacts
from compare_backend.accuracy.dumps.storage import reading
from compare_backend.accuracy.tensors import Tensor
from compare_backend.model.notice import Notice

FILE_OF_ROLE = {
    TensorRole.INPUT: "tensors/inputs.safetensors",
    TensorRole.OUTPUT: "tensors/activations.safetensors",
    TensorRole.GRADIENT: "tensors/gradients.safetensors",
    # Apart from the others, since the first release would judge any further file in `tensors/` as plain tensors.
    TensorRole.PARAMETER: f"{step_facts.FOLDER}/weights.safetensors",
    TensorRole.OUTPUT_GRADIENT: f"{step_facts.FOLDER}/output_gradients.safetensors",
    TensorRole.INPUT_GRADIENT: f"{step_facts.FOLDER}/input_gradients.safetensors",
    TensorRole.UPDATE: f"{step_facts.FOLDER}/updates.safetensors",
}
ROLE_OF_FILE = {Path(file).name: role for role, file in FILE_OF_ROLE.items() if file.startswith("tensors/")}
_KEY = re.compile(r"(?P<module>.*?)(?:#(?P<number>\d+))?(?::(?P<slot>.*))?", re.DOTALL)


def read_run(files: list[Path]) -> Dump:
    """Read some of the files in a run folder's `tensors/`. If there are several, read its `diagnosis/` too."""
    folder = files[0].absolute().parent
    classes = _read_classes(folder.parent / "modules.json")
    step = _read_step(folder.parent / step_facts.FOLDER) if len(files) > 1 and folder.name == "tensors" else None
    roles = {ROLE_OF_FILE[file.name]: file for file in files}
    if step:
        further = {role: folder.parent / file for role, file in FILE_OF_ROLE.items() if role not in roles}
        roles |= {role: file for role, file in further.items() if file.is_file()}
    records: dict[Key, Record] = {}
    ordered = set()
    for role, file in roles.items():
        tensors, metadata = read_safetensors(file)
        with reading(file, "list of tensors' order and samples"):
            order = {name: place for place, name in enumerate(json.loads(metadata.get("order", "[]")))}
            sampled = {
                name: tuple(map(int, shape)) for name, shape in json.loads(metadata.get("sampled", "{}")).items()
            }
        if order and tensors.keys() <= order.keys():
            ordered.add(role)
        for name in sorted(tensors, key=order.__getitem__ if role in ordered else natural_order):
            record = Record.of(tensors[name])
            if name in sampled:
                record = replace(record, shape=sampled[name], sampled=True)
            records[_key(name, role, classes)] = record

    started, ended = (
        [key.call for key in records if key.role is role] for role in (TensorRole.INPUT, TensorRole.OUTPUT)
    )
    warnings: list[Notice] = []
    if TensorRole.OUTPUT in ordered:
        tree = tree_from_order(started, ended, starts_known=TensorRole.INPUT in ordered)
    else:
        tree = tree_from_names(started + ended, list(classes))
        if not all(node.placed for node, _ in tree.walk()):
            warnings.append(OrderUnknown(str(files[0].parent)))
    return Dump(_in_step_order(records, tree), tree, classes, warnings, step=step, folder=folder)


def _in_step_order(records: dict[Key, Record], tree: CallNode) -> dict[Key, Record]:
    """Sort the records: forward pass, weights of uncalled modules, backward pass, parameters' gradients, updates."""
    moments = {(node.call, ended): moment for moment, (node, ended) in enumerate(tree.walk())}

    def place(key: Key) -> tuple[int, int]:
        moment = moments.get((key.call, key.role in (TensorRole.OUTPUT, TensorRole.OUTPUT_GRADIENT)), len(moments))
        if key.role.forward:
            return 0, moment
        return {TensorRole.GRADIENT: (2, 0), TensorRole.UPDATE: (3, 0)}.get(key.role, (1, -moment))

    return {key: records[key] for key in sorted(records, key=place)}


def _read_step(folder: Path) -> RecordedStep | None:
    def tensors_of(name: str) -> tuple[dict[str, Tensor], dict[str, str]]:
        return read_safetensors(folder / name) if (folder / name).is_file() else ({}, {})

    if not (folder / step_facts.FACTS).is_file():
        return None
    with reading(folder / step_facts.FACTS, "record of a step"):
        facts = msgspec.convert(json.loads((folder / step_facts.FACTS).read_bytes()), StepFacts)
    sketches, metadata = tensors_of(step_facts.LATE_CALLS)
    with reading(folder / step_facts.LATE_CALLS, "list of late calls"):
        series = msgspec.json.decode(metadata.get("series", "[]"), type=list[tuple[str, str, str, str]])
        late = LateCalls(series, sketches["index"], sketches["sketches"]) if sketches else None
        if late and (
            late.index.shape != (late.sketches.shape[0], 3) or not all(TensorRole(role) for _, role, *_ in series)
        ):
            raise ValueError("its index does not fit its sketches")
    others = (step_facts.UPDATED_WEIGHTS, step_facts.APPLIED_GRADIENTS, step_facts.LOGITS)
    weights, gradients, logits = (tensors_of(name)[0] for name in others)
    return RecordedStep(facts, weights, gradients, logits, late)


def _read_classes(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    with reading(path, 'list of {"name", "class"} objects'):
        return {str(module["name"]): str(module["class"]) for module in json.loads(path.read_bytes())}


def _key(name: str, role: TensorRole, classes: dict[str, str]) -> Key:
    """Parse a stored name such as `blocks.0.attn#1:mask` into its module, call number and slot."""
    if role.of_parameter:
        module, _, parameter = name.rpartition(".")
        return Key(ModuleCall(module), role, parameter)
    match = _KEY.fullmatch(name)
    if name in classes or not match:  # a ModuleDict's key may hold ":" or "#"
        return Key(ModuleCall(name), role)
    module = "" if match["module"] == ROOT_KEY else match["module"]
    return Key(ModuleCall(module, int(match["number"] or 0)), role, match["slot"] or "")
