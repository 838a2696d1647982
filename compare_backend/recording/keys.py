"""Find the tensors in a module's arguments or result, and give each its key."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from compare_backend.recording.names import dotted

ROOT_KEY = "<root>"


def key_tensors(module_name: str, call: int, value: object) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor inside `value` as `<name>[#<call>][:<slot>]`; the first call and the first tensor are unmarked."""
    stem = (module_name or ROOT_KEY) + (f"#{call}" if call else "")
    for position, (slot, tensor) in enumerate(_find_tensors(value, "", ())):
        yield (f"{stem}:{slot}" if position else stem), tensor


def arguments_by_slot(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int | str, Any]:
    """Keywords follow the order of `forward`'s signature, so the first tensor does not depend on the call's wording."""
    try:
        declared = list(inspect.signature(module.forward).parameters) if kwargs else []
    except ValueError:  # a built-in function has no signature
        declared = []
    slots: dict[int | str, Any] = dict(enumerate(args))
    for keyword in declared + sorted(kwargs):
        if keyword in kwargs:
            slots[keyword] = kwargs[keyword]
    return slots


def _find_tensors(value: object, slot: str, enclosing: tuple[int, ...]) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield slot, value
    elif id(value) not in enclosing:  # a container may refer back to itself
        for label, member in _members(value):
            yield from _find_tensors(member, dotted(slot, str(label)), (*enclosing, id(value)))


def _members(value: object) -> Iterable[tuple[object, object]]:
    """Other objects stay closed: a key-value cache passed to every layer would be stored once per layer."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple | list):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return ()
