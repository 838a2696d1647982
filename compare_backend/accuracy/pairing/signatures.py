"""Describes each module by its place, its shapes and a few values, so that renamed ones can be paired."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compare_backend.accuracy.dumps.dump import CallNode, Dump, Key, ModuleCall, Record, TensorRole
from compare_backend.accuracy.dumps.sampling import every, stride_of
from compare_backend.accuracy.tensors import BLOCK, without_leading_ones

GLIMPSE = 512  # elements


@dataclass(eq=False)
class ModuleSignature:
    """What identifies a module in a port that renamed it, taken from its first call."""

    name: str
    class_name: str
    given: Record | None
    made: Record | None
    place: int  # in the order in which calls end
    first_inside: int  # the place of its first descendant
    strides: dict[int, int]  # by a tensor's size, where either dump holds only a sample of such tensors
    parent: ModuleSignature | None = None

    @property
    def leaf(self) -> bool:
        return self.first_inside == self.place

    def ancestor_among(self, modules: Container[ModuleSignature]) -> ModuleSignature | None:
        above = self.parent
        return above if above is None or above in modules else above.ancestor_among(modules)

    @cached_property
    def shapes(self) -> tuple[tuple[int, ...] | None, ...]:
        return tuple(without_leading_ones(side.shape) if side else None for side in (self.given, self.made))

    @cached_property
    def seen(self) -> np.ndarray:
        """A few values of its input and of its output, each as a unit vector, or zeros if that tensor is not stored."""
        return np.stack([_glimpse(record, self.strides) for record in (self.given, self.made)])

    @cached_property
    def passes_through(self) -> bool:
        """Whether it returns its input unchanged, as an Identity or an idle Dropout does."""
        return bool(self.seen.any()) and np.array_equal(*self.seen)


def sampled_strides(*dumps: Dump) -> dict[int, int]:
    """Return the sampling stride for each size of tensor that either dump stores only a sample of."""
    sampled = {math.prod(r.shape): r for dump in dumps for r in dump.records.values() if r and r.sampled}
    return {size: stride_of(size, record.load().size) or 1 for size, record in sampled.items() if record.load}


def signatures(dump: Dump, rename: Callable[[str], str], strides: dict[int, int]) -> list[ModuleSignature]:
    """Return a signature for each module's first call, in the order in which those calls end."""
    found: list[ModuleSignature] = []

    def visit(node: CallNode) -> list[ModuleSignature]:
        first = len(found)
        children = [signature for child in node.children for signature in visit(child)]
        name = node.call.module
        given, made = (dump.records.get(Key(node.call, role)) for role in (TensorRole.INPUT, TensorRole.OUTPUT))
        if node.call != ModuleCall(name) or not made:
            return children
        found.append(ModuleSignature(rename(name), dump.classes.get(name, ""), given, made, len(found), first, strides))
        for child in children:
            child.parent = found[-1]
        return found[-1:]

    if dump.tree:
        visit(dump.tree)
    return found


def _glimpse(record: Record | None, strides: dict[int, int]) -> np.ndarray:
    """Return up to `GLIMPSE` values from the start of a tensor as a unit vector, from the same places on both sides."""
    values = np.zeros(GLIMPSE)
    if record and record.load:
        tensor = record.load()
        stride = 1 if record.sampled else strides.get(tensor.size, 1)
        block = next(every(stride, tensor).blocks(), values)
        spread = block[:: max(1, len(block) * 15 // BLOCK)][:GLIMPSE].real.astype(np.float64)
        values[: len(spread)] = np.where(np.abs(spread) < 1e9, spread, 0.0)  # neither masks nor NaN
    return (values / (np.linalg.norm(values) or 1.0)).astype(np.float32)
