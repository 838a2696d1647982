"""Sums up the memory of one side. Of several recordings, the one that peaks highest gives the owners."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from enum import Enum, auto
from statistics import median_high

from compare_backend.model.frozen import Frozen
from compare_backend.profiles.memory.tables import MemoryCurve, MemoryOwners, MemoryUse, Purpose, StepPass
from compare_backend.trees.modules import bare, class_of

_MODEL_PARTS = {"weights": Purpose.WEIGHTS, "gradients": Purpose.GRADIENTS, "optimizer_state": Purpose.OPTIMIZER_STATE}


class Owner(Frozen):
    """Some memory and who allocated it. This is a row of `MemoryOwners`, with text in place of ids."""

    size: int
    purpose: Purpose
    tensors: int = 0
    growth: int = 0
    module: str = ""  # the name that the instance has in both runs
    module_class: str = ""
    operator: str = ""
    file: str = ""
    line: int = 0
    function: str = ""
    callee: str = ""
    step_pass: StepPass = StepPass.UNKNOWN

    @property
    def was_seen(self) -> bool:
        """Whether the recording shows it being allocated."""
        return (self.tensors > 0 or self.growth != 0) and self.purpose is not Purpose.BEFORE_RECORDING


class OutOfMemory(Frozen):
    """An allocation that failed, with the state of the allocator at that moment. Sizes are bytes."""

    requested: int
    device_free: int | None
    allocated: int
    reserved: int
    owners: list[Owner]


class Hints(Frozen):
    """What a CPU's trace suggests about memory from before the recording. `MemoryTotals` explains the fields."""

    is_inferred: bool  # or else only the optimizer is known, as in a saved profile of format 1
    optimizer: str
    unsized_update: str
    weights: int
    state: int
    copies_weights: bool
    uncounted_weights: int | None
    frozen_layers: int
    layer_outputs: int


class ModelSource(Enum):
    """Where the sizes of the weights, the gradients and the optimizer's state come from."""

    NONE = auto()
    RECORDED = auto()
    INFERRED = auto()


class SideMemory(Frozen):
    """One side's peak memory, its owners and its growth. Sizes are bytes."""

    peaks: list[int]  # of each recording
    reserved: int
    growth: int | None  # bytes a step; None if there are too few steps to tell
    step_pass: StepPass  # in which the peak falls
    owners: list[Owner]  # their sizes sum to the peak; empty if only the peak was recorded
    growing: list[Owner]
    tensors: list[Owner]  # the largest at the peak
    curve: MemoryCurve = field(compare=False)
    is_snapshot: bool
    model_source: ModelSource
    hints: Hints | None  # only on a CPU, whose trace lacks what was allocated before it began
    out_of_memory: OutOfMemory | None
    rank: int | None = None  # in a job

    @property
    def peak(self) -> int:
        return max(self.peaks)

    @property
    def has_modules(self) -> bool:
        return any(owner.module and owner.step_pass is not StepPass.OPTIMIZER for owner in self.owners)


def model_source(uses: Sequence[MemoryUse]) -> ModelSource:
    """Choose where the model's sizes come from, for all recordings alike.

    If only one recording knew the size of its model, that would look like a change. Inferred sizes are used only if
    they differ between the recordings; otherwise the peaks stay as the profiler measured them.
    """
    if all(use.totals.weights[0] >= 0 for use in uses):
        return ModelSource.RECORDED
    inferred = {tuple(part.size for part in _model_parts(use, ModelSource.INFERRED)) for use in uses}
    return ModelSource.INFERRED if len(inferred) > 1 and min(map(min, inferred)) >= 0 else ModelSource.NONE


def side_memory(recordings: Sequence[MemoryUse], names: Mapping[str, str], source: ModelSource) -> SideMemory:
    """Combine one side's recordings. `names` maps a trace's module frames to their names."""
    each = [_of_recording(use, names, source) for use in recordings]
    highest = max(each, key=lambda one: one.peak)
    rates = [one.growth for one in each if one.growth is not None]
    growth = median_high(rates) if rates else None
    return replace(
        highest,
        peaks=[one.peak for one in each],
        reserved=max(one.reserved for one in each),
        growth=growth,
        growing=next(one.growing for one in each if one.growth == growth),
        out_of_memory=next((one.out_of_memory for one in each if one.out_of_memory), None),
    )


def _of_recording(use: MemoryUse, names: Mapping[str, str], source: ModelSource) -> SideMemory:
    totals, owners = use.totals, _spelt_out(use, use.owners, names)
    tensors = [
        replace(owners[owner], size=size, tensors=1)
        for size, owner in zip(use.tensors.size.tolist(), use.tensors.owner.tolist(), strict=True)
    ]
    growing, added = [owner for owner in owners if owner.growth], 0
    if source is not ModelSource.NONE:
        model = _model_parts(use, source)
        # A device's total counts the model already. A CPU's lacks all that was there before the recording.
        added = sum(part.size for part in model) * use.on_cpu
        owners = [*owners, *model] if use.on_cpu else _with_model_named(owners, model)
    return SideMemory(
        peaks=[int(totals.peak[0]) + added],
        reserved=int(totals.reserved[0]),
        growth=int(totals.growth[0]) if totals.growth[0] >= 0 else None,
        step_pass=StepPass(totals.step_pass[0]),
        owners=[owner for owner in owners if owner.size],
        growing=growing,
        tensors=tensors,
        curve=replace(use.curve, allocated=use.curve.allocated + added),
        is_snapshot=use.is_snapshot,
        model_source=source,
        hints=_hints(use, source) if use.on_cpu else None,
        out_of_memory=_out_of_memory(use, names),
    )


def _model_parts(use: MemoryUse, source: ModelSource) -> list[Owner]:
    prefix = "" if source is ModelSource.RECORDED else "inferred_"
    return [Owner(int(getattr(use.totals, prefix + name)[0]), purpose) for name, purpose in _MODEL_PARTS.items()]


def _hints(use: MemoryUse, source: ModelSource) -> Hints:
    totals = use.totals
    weights, _, state = (part.size for part in _model_parts(use, source))
    possible = int(totals.possible_weights[0])
    return Hints(
        is_inferred=weights >= 0,
        optimizer=use.text[totals.optimizer[0]],
        unsized_update="" if source is ModelSource.RECORDED else use.text[totals.unsized_update[0]],
        weights=weights,
        state=state,
        copies_weights=bool(totals.copies_weights[0]),
        uncounted_weights=max(possible - weights, 0) if possible >= 0 else None,
        frozen_layers=int(totals.frozen_layers[0]),
        layer_outputs=int(totals.layer_outputs[0]),
    )


def _out_of_memory(use: MemoryUse, names: Mapping[str, str]) -> OutOfMemory | None:
    if (failed := use.failed) is None:
        return None
    owners = _spelt_out(use, failed.owners, names)
    return OutOfMemory(failed.requested, failed.device_free, failed.allocated, failed.reserved, owners)


def _with_model_named(owners: list[Owner], model: list[Owner]) -> list[Owner]:
    """Name the weights, gradients and optimizer state within the memory that predates the recording."""
    named = [owner for owner in owners if owner.purpose is not Purpose.BEFORE_RECORDING]
    left = sum(owner.size for owner in owners) - sum(owner.size for owner in named)
    for part in model:
        named.append(replace(part, size=min(part.size, max(left, 0))))
        left -= named[-1].size
    return [*named, Owner(left, Purpose.BEFORE_RECORDING)]


def _spelt_out(use: MemoryUse, table: MemoryOwners, names: Mapping[str, str]) -> list[Owner]:
    frames = use.text[table.frame].tolist()
    columns = {
        **{name: getattr(table, name).tolist() for name in ("size", "tensors", "growth", "line")},
        **{name: use.text[getattr(table, name)].tolist() for name in ("operator", "file", "function", "callee")},
        "purpose": map(Purpose, table.purpose.tolist()),
        "step_pass": map(StepPass, table.step_pass.tolist()),
        "module": [names.get(frame) or bare(frame) for frame in frames],
        "module_class": [bare(class_of(frame)) for frame in frames],
    }
    return [Owner(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
