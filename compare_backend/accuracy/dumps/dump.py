"""Defines `Dump`, which every reader returns: one run's tensors with their place in the model, in execution order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from compare_backend.accuracy.dumps.step_facts import RecordedStep
from compare_backend.accuracy.tensors import Tensor
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice

ROOT_KEY = "<root>"


class TensorRole(Enum):
    """What a tensor is to its module."""

    INPUT = "input"
    PARAMETER = "parameter"
    OUTPUT = "output"
    OUTPUT_GRADIENT = "output gradient"
    INPUT_GRADIENT = "input gradient"
    GRADIENT = "gradient"
    UPDATE = "update"

    @property
    def forward(self) -> bool:
        return self in (TensorRole.INPUT, TensorRole.PARAMETER, TensorRole.OUTPUT)

    @property
    def of_parameter(self) -> bool:
        return self in (TensorRole.PARAMETER, TensorRole.GRADIENT, TensorRole.UPDATE)


class ModuleCall(NamedTuple):
    """One call of a module, or of an operator in that module's own code."""

    module: str
    number: int = 0
    operator: str = ""


class Key(NamedTuple):
    """Identifies a tensor by its call, role and slot. Tensors of two dumps pair if their keys are equal."""

    call: ModuleCall
    role: TensorRole
    slot: str = ""  # which argument, result or parameter; empty for a call's first tensor

    @property
    def name(self) -> str:
        """The name that the user sees, such as `blocks.0.attn#1:mask` or `head.weight`."""
        module, number, operator = self.call
        if self.role.of_parameter and not number:
            return f"{module}.{self.slot}" if module else self.slot
        call = (module or ROOT_KEY) + (f"#{number}" if number else "") + (f"/{operator}" if operator else "")
        return f"{call}:{self.slot}" if self.slot else call


class Statistics(Frozen):
    """The few numbers that msprobe stores about a tensor."""

    maximum: float | None
    minimum: float | None
    mean: float | None
    norm: float | None
    checksum: str | None = None


class Record(Frozen):
    """One tensor of a dump. It has values, statistics or both."""

    dtype: str
    shape: tuple[int, ...]  # of the whole tensor, even if only a sample is stored
    load: Callable[[], Tensor] | None = None
    statistics: Statistics | None = None
    sampled: bool = False
    problem: str = ""  # why its stored values cannot be read
    scaled: bool = False  # stored in FP8; it loads multiplied by its scales

    @staticmethod
    def of(tensor: Tensor) -> Record:
        return Record(tensor.dtype, tensor.shape, lambda: tensor, problem=tensor.problem)


class CallNode(Frozen):
    """A call with the calls that it made, which together form the tree of a forward pass."""

    call: ModuleCall
    children: list[CallNode] = field(default_factory=list)  # in execution order
    placed: bool = True  # whether its place among its siblings is known

    def walk(self) -> Iterator[tuple[CallNode, bool]]:
        """Every call twice: (node, False) as it starts and (node, True) as it ends."""
        yield self, False
        for child in self.children:
            yield from child.walk()
        yield self, True


class Dump(Frozen):
    """One run's tensors for one step. Their values stay on disk until a record is loaded."""

    records: Mapping[Key, Record | None]  # None where the file holds None
    tree: CallNode | None = None  # the forward pass; None for tensors that belong to no model
    classes: dict[str, str] = field(default_factory=dict)  # by dotted name, in order of first call
    warnings: list[Notice] = field(default_factory=list)
    unnamed: bool = False  # one bare tensor, which pairs with any other lone tensor
    from_loose_files: frozenset[Key] = frozenset()  # from plain files in a recorded run's folder, so not in `tree`
    sharded: frozenset[str] = frozenset()  # the files that came in shards, such as "sub/model"
    step: RecordedStep | None = None  # what `record()` noted besides the tensors
    folder: Path | None = None  # a run folder's `tensors/`
    title: str = ""  # a lone file's stem, which is no part of its tensors' names


def in_execution_order(records: dict[Key, Record], tree: CallNode) -> dict[Key, Record]:
    """Sort the records: a call's inputs when it starts, its outputs when it ends, and gradients last, as they came."""
    moments = {(node.call, ended): moment for moment, (node, ended) in enumerate(tree.walk())}

    def moment_of(key: Key) -> int:
        return moments[key.call, key.role is TensorRole.OUTPUT] if key.role.forward else len(moments) + 1

    return {key: records[key] for key in sorted(records, key=moment_of)}


def lineage(name: str) -> list[str]:
    """Return a module's ancestors and itself, outermost first: "a.b" gives ["", "a", "a.b"]."""
    parts = name.split(".") if name else []
    return [".".join(parts[:depth]) for depth in range(len(parts) + 1)]
