"""Finds the tensors in a call's arguments or result, names each by its slot, and can put others in their place.

A slot is the path to a tensor, such as `1`, `mask` or `states.0`. The first tensor's slot is the empty string.
"""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

import torch
from torch import nn

from compare_backend.recording.portable.names import dotted

Substitute = Callable[[str, torch.Tensor], torch.Tensor]


class Swapper:
    """Replaces each tensor in a nested value by `swap(slot, tensor)`.

    A container is copied only if one of its tensors was replaced.
    """

    def __init__(self, swap: Substitute) -> None:
        self._swap, self._found = swap, False
        self._copies: list[tuple[Any, Any, list[tuple[Any, Any]]]] = []
        self.in_mutable = False  # whether the tensor at hand lies in a container that its receiver could change

    def arguments(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Swap a call's arguments. Keywords are visited in `forward`'s order, however the caller ordered them."""
        args = tuple(self._visit(value, str(place), (), False) for place, value in enumerate(args))
        order = dict.fromkeys([*_declared(module), *sorted(kwargs)]) if len(kwargs) > 1 else kwargs
        return args, kwargs | {name: self._visit(kwargs[name], name, (), False) for name in order if name in kwargs}

    def result(self, value: object) -> Any:
        return self._visit(value, "", (), False)

    def write_back(self) -> None:
        """If the module changed a list or dict that we had copied, make the same change in the caller's original."""
        for original, copied, given in self._copies:
            now = list(_members(copied))
            if [(label, id(member)) for label, member in now] != [(label, id(member)) for label, member in given]:
                original.clear()
                original.extend(copied) if isinstance(original, list) else original.update(copied)

    def _visit(self, value: Any, slot: str, enclosing: tuple[int, ...], in_mutable: bool) -> Any:
        if isinstance(value, torch.Tensor):
            slot, self._found, self.in_mutable = slot if self._found else "", True, in_mutable
            return self._swap(slot, value)
        if value is None or id(value) in enclosing:  # a container may refer back to itself
            return value
        changed = {}
        for label, member in list(_members(value)):
            inner = in_mutable or not isinstance(value, tuple)
            if (swapped := self._visit(member, dotted(slot, str(label)), (*enclosing, id(value)), inner)) is not member:
                changed[label] = swapped
        if not changed:
            return value
        rebuilt = _rebuilt(value, changed)
        if isinstance(value, list | MutableMapping):
            self._copies.append((value, rebuilt, list(_members(rebuilt))))
        return rebuilt


def tensors_in(value: object) -> dict[str, torch.Tensor]:
    """Return the tensors in a nested value, by slot."""
    found: dict[str, torch.Tensor] = {}
    Swapper(found.setdefault).result(value)
    return found


def _declared(module: nn.Module) -> list[str]:
    try:
        return list(inspect.signature(module.forward).parameters)
    except ValueError:  # a built-in function has no signature
        return []


def _members(value: object) -> Iterable[tuple[Any, Any]]:
    """Return the labels and members of a mapping, tuple, list or dataclass.

    Other objects are not searched: a key-value cache that is passed to every layer would be stored once per layer.
    """
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple | list):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return ()


def _rebuilt(value: Any, changed: dict[Any, Any]) -> Any:
    """Return a copy of a container in which the `changed` members are replaced."""
    if isinstance(value, tuple):
        members = [changed.get(place, member) for place, member in enumerate(value)]
        return getattr(value, "_make", type(value))(members)
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return {**value, **changed}
    rebuilt = copy.copy(value)
    for label, member in changed.items():
        if isinstance(rebuilt, list | MutableMapping):
            rebuilt[label] = member
        else:
            object.__setattr__(rebuilt, label, member)  # a dataclass may be frozen
    return rebuilt
