"""Suggests a partner for each tensor that only one side has, to help the user write `--tensor_name_map`."""

from __future__ import annotations

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from compare_backend.accuracy.dumps.dump import Key, Record
from compare_backend.accuracy.pairing.pairs import Pair

_NEAREST = 10  # candidates on either hand, by place
_ALIKE = 0.3  # the share of their letter triples that two names must have in common, if their shapes differ


class _Lone(NamedTuple):
    """A tensor without a partner. `triples` are the three-letter pieces of its name, by which names are compared."""

    place: float  # from 0 to 1 among its side's
    key: Key
    name: str
    shape: tuple[int, ...]
    triples: frozenset[str]


def likeliest_matches(pairs: list[Pair]) -> dict[Key, str]:
    """Return, for each unpaired tensor, the name of the other side's unpaired tensor that resembles it most."""
    base = _lone([(pair.key, pair.base_key, pair.base) for pair in pairs if not pair.comparison])
    comparison = _lone([(pair.key, pair.key, pair.comparison) for pair in pairs if not pair.base])
    return dict((*_matches(base, comparison), *_matches(comparison, base)))


def _lone(tensors: list[tuple[Key, Key | None, Record | None]]) -> list[_Lone]:
    def triples(name: str) -> frozenset[str]:
        return frozenset(f"..{name.lower()}.."[start : start + 3] for start in range(len(name) + 2))

    return [
        _Lone(place / len(tensors), key, own.name, record.shape, triples(own.name))
        for place, (key, own, record) in enumerate(tensors)
        if own and record
    ]


def _traits(tensor: _Lone) -> list[Hashable]:
    """Return what a candidate should share with the tensor, best first: shape and layer number, shape, layer number."""
    layer, role = tuple(re.findall(r"(?<![^./])\d+(?![^.:#/])", tensor.name)), tensor.key.role
    return [(role, tensor.shape, layer), (role, tensor.shape, None), (role, None, layer)]


def _matches(ours: list[_Lone], theirs: list[_Lone]) -> Iterator[tuple[Key, str]]:
    groups = defaultdict(list)
    for other in theirs:
        for trait in _traits(other):
            groups[trait].append(other)
    for tensor in ours:
        group = next((groups[trait] for trait in _traits(tensor) if trait in groups), [])
        middle = bisect(group, tensor.place, key=lambda other: other.place)
        scored = [
            (alike, -abs(other.place - tensor.place), other.name)
            for other in group[max(0, middle - _NEAREST) : middle + _NEAREST]
            if (alike := len(tensor.triples & other.triples) / len(tensor.triples | other.triples)) >= _ALIKE
            or other.shape == tensor.shape
        ]
        if scored:
            yield tensor.key, max(scored)[2]
