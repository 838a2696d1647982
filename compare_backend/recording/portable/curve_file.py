"""Brings each step's numbers from the device to the host, and writes them as the lines of `curves.jsonl`.

They leave the device in batches, by a copy that does not block, and are read one batch later, when it has finished.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from .blocks import BlockMeter
from .run_folder import CURVES, FORMAT_VERSION


@dataclass
class StepNumbers:
    """What was noted in one step. Tensors in it become lists of numbers once they have reached the host."""

    losses: list[Any] = field(default_factory=list)
    inputs: list[Any] = field(default_factory=list)  # (slot, sums)
    groups: list[Any] = field(default_factory=list)  # (blocks, settings)
    gradients: list[Any] = field(default_factory=list)  # (parameters, norms)
    updates: list[Any] = field(default_factory=list)
    overflows: list[Any] = field(default_factory=list)  # a fused optimizer decides on the device whether to skip
    generator_before: int | None = None
    generator_after: int | None = None
    scaled: bool = False
    stepped: bool = False


class CurveFile:
    """Takes the steps that are appended to `waiting`, and writes them to a folder once they have reached the host."""

    def __init__(self, meter: BlockMeter, first_weights: list[torch.Tensor]) -> None:
        self._meter, self._first_weights = meter, _to_host(first_weights)
        self._shards = distributed.get_world_size() if meter.is_sharded and distributed.is_initialized() else 1
        self.waiting: list[StepNumbers] = []  # still on the device
        self._in_transit: Callable[[], list[StepNumbers]] = list
        self._lines: list[str] = []
        self._encoded = 0
        self._latest_groups: object = None
        self._moved = self._exists = False

    def send_to_host(self) -> None:
        """Read the batch that was sent before, and send the steps that are waiting."""
        arrived, self._in_transit = self._in_transit(), list
        self._lines += map(self._encode, arrived)
        self._in_transit, self.waiting = _read_later(self.waiting), []

    @property
    def has_lines(self) -> bool:
        """Whether there is anything to write. A loop that has not yet moved any weight has no curves."""
        return bool(self._lines) and self._moved

    def append_to(self, folder: Path) -> None:
        with (folder / CURVES).open("a" if self._exists else "w", encoding="utf-8") as file:
            file.writelines(self._lines if self._exists else [self._header(), *self._lines])
        self._lines, self._exists = [], True

    def _header(self) -> str:
        blocks = self._meter.describe()
        for place, weights in enumerate(self._first_weights):
            blocks[place]["first_weights"] = list(map(_number, weights.tolist()))
        return json.dumps({"format_version": FORMAT_VERSION, "shards": self._shards, "blocks": blocks}) + "\n"

    def _encode(self, step: StepNumbers) -> str:
        meter = self._meter
        row: dict[str, object] = {"step": self._encoded}
        self._encoded += 1
        if step.losses:
            row["loss"] = _number(sum(loss for (loss,) in step.losses))
        if (step.scaled and not step.stepped) or any(map(any, step.overflows)):
            row["skipped"] = True
        elif step.gradients:
            places, norms = _joined(step.gradients)
            row["gradient_norm"] = _roots(meter.by_block(places, (norm * norm for norm in norms)))
            row["non_finite"] = list(map(int, meter.by_block(places, (not math.isfinite(norm) for norm in norms))))
        if step.updates:
            places, norms = _joined(step.updates)
            row["update_norm"] = _roots(meter.by_block(places, (norm * norm for norm in norms)))
        self._moved |= step.stepped or any(any(norms) for _, norms in step.updates)
        groups = [
            {"blocks": blocks, **{name: _number(v[0] if isinstance(v, list) else v) for name, v in settings.items()}}
            for blocks, settings in step.groups
        ]
        if groups and groups != self._latest_groups:
            row["groups"] = self._latest_groups = groups
        if step.inputs:
            row["inputs"] = _summed_inputs(step.inputs)
        if step.generator_before is not None and step.generator_after not in (None, step.generator_before):
            row["random"] = step.generator_after
        return json.dumps(row, separators=(",", ":")) + "\n"


def _to_host(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor.to("cpu", non_blocking=True) for tensor in tensors]


def _read_later(steps: list[StepNumbers]) -> Callable[[], list[StepNumbers]]:
    """Start copying the steps' tensors to the host, in one copy for each device and dtype.

    Return a function to call once the copies are done, which gives the steps with lists of numbers for their tensors.
    """
    groups: dict[object, list[torch.Tensor]] = {}
    sizes: dict[object, int] = {}

    def locate(tensor: torch.Tensor) -> _Location:
        key = tensor.device, tensor.dtype
        groups.setdefault(key, []).append(tensor.reshape(-1))
        sizes[key] = sizes.get(key, 0) + tensor.numel()
        return _Location(key, sizes[key] - tensor.numel(), sizes[key])

    located = [_replaced(vars(step), torch.Tensor, locate) for step in steps]
    copies = {key: _to_host([torch.cat(tensors)])[0] for key, tensors in groups.items()}
    groups.clear()

    def read() -> list[StepNumbers]:
        numbers = {key: copy.tolist() for key, copy in copies.items()}
        return [
            StepNumbers(**_replaced(step, _Location, lambda at: numbers[at.key][at.start : at.stop]))
            for step in located
        ]

    return read


@dataclass
class _Location:
    """Where one tensor's numbers lie in the joined copy of its device and dtype."""

    key: object
    start: int
    stop: int


def _replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Copy nested dicts and lists, passing each member of type `kind` through `replace`."""
    if isinstance(value, kind):
        return replace(value)
    if isinstance(value, dict):
        return {name: _replaced(member, kind, replace) for name, member in value.items()}
    if isinstance(value, (tuple, list)) and value and not isinstance(value[0], int):
        return [_replaced(member, kind, replace) for member in value]
    return value


def _joined(parts: list[Any]) -> tuple[list[int], list[float]]:
    return [place for places, _ in parts for place in places], [norm for _, norms in parts for norm in norms]


def _summed_inputs(inputs: list[Any]) -> dict[str, list[object]]:
    """Add up each argument's sums over the step's micro-batches, so that it does not matter how a batch is split."""
    totals: dict[str, list[Any]] = {}
    for slot, sums in inputs:
        totals[slot] = [total + sums[place] for place, total in enumerate(totals.get(slot, [0] * len(sums)))]
    return {slot: list(map(_number, sums)) for slot, sums in totals.items()}


def _roots(squares: list[float]) -> list[object]:
    return [_number(math.sqrt(square)) for square in squares]


def _number(value: float) -> object:
    """Prepare a number for JSON: nine digits, which hold a float32 exactly, or text for a NaN or an infinity."""
    if isinstance(value, int):
        return value
    return float(f"{value:.9g}") if math.isfinite(value) else str(value)
