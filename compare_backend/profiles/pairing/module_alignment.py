"""Pairs the modules of two runs. One inserted `Linear` renumbers every later one, so numbers are never used."""

from __future__ import annotations

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from compare_backend.model.columns import Interner, group, inverse
from compare_backend.model.ordered_pairs import best_ordered_pairs
from compare_backend.model.shapes import Dims, tensor_shapes
from compare_backend.profiles.profile import Profile
from compare_backend.trees.modules import NO_MODULE, bare, class_of, is_range
from compare_backend.trees.sequences import align

_LARGEST_SCORE_TABLE = 4_000_000
_CLASS, _SHAPES, _STRUCTURE, _NAME, _CHILDREN = range(5)
_STAND_IN = 8
_WEIGHTS = (16, 4, 2, 1)


@dataclass(frozen=True)
class _Side:
    classes: list[str]
    children: dict[int, list[int]]
    traits: np.ndarray  # per module, ids of its class, shapes, structure, name and children; negative if unknown


def align_modules(profiles: Sequence[Profile], name_map: Mapping[str, str]) -> np.ndarray:
    """For each module of the base, its partner or -1."""
    ids: Interner[object] = Interner()
    base, comparison = (_describe(profiles[side], name_map, ids, -1 - side) for side in (0, 1))
    # Several alignments can be equally good. Which is chosen must not depend on which run is the base.
    order = [(profile.text[profile.modules.frame].tolist(), profile.modules.parent.tolist()) for profile in profiles]
    return (
        _partners(base, comparison) if order[0] <= order[1] else inverse(_partners(comparison, base), len(base.classes))
    )


def _partners(base: _Side, comparison: _Side) -> np.ndarray:
    partner = np.full(len(base.classes), -1)
    partner[NO_MODULE] = NO_MODULE
    waiting = [(base.children[-1], comparison.children[-1])]
    while waiting:
        left, right = waiting.pop()
        pairs = _pair_siblings(base, left, comparison, right)
        for first, second in pairs:
            partner[first] = second
            waiting.append((base.children[first], comparison.children[second]))
    return partner


def _describe(profile: Profile, name_map: Mapping[str, str], ids: Interner, unknown: int) -> _Side:
    modules, calls = profile.modules, profile.operator_calls
    # The number in a range's name is the user's, and does not shift.
    classes = [frame if is_range(frame) else class_of(frame) for frame in profile.text[modules.frame]]
    classes = [name_map.get(name, bare(name)) for name in classes]
    classes = [bare(name_map.get(name, name)) for name in classes]
    children: dict[int, list[int]] = defaultdict(list)
    for module, parent in enumerate(modules.parent.tolist()[1:], 1):
        children[parent].append(module)

    shapes: dict[int, set[Dims]] = defaultdict(set)
    for module, recorded in zip(
        calls.module[~calls.backward].tolist(), calls.shapes[~calls.backward].tolist(), strict=True
    ):
        shapes[module].add(tensor_shapes(profile.dims.get(recorded, ())))

    traits = np.full((len(modules), 5), unknown)
    for module in reversed(range(len(modules))):
        below = traits[children[module]]
        traits[module, _CLASS] = ids.id(classes[module])
        traits[module, _SHAPES] = ids.id((frozenset(shapes[module]), *below[:, _SHAPES].tolist()))
        traits[module, _STRUCTURE] = ids.id((classes[module], *below[:, _STRUCTURE].tolist()))
        if len(below) > 1:
            traits[module, _CHILDREN] = ids.id(("children", *below[:, _CLASS].tolist()))
        if modules.named[module]:
            traits[module, _NAME] = ids.id(("name", profile.text[modules.dotted[module]]))
    return _Side(classes, children, traits)


def _pair_siblings(base: _Side, left: list[int], comparison: _Side, right: list[int]) -> list[tuple[int, int]]:
    # Unwrapping comes first, or the sibling after a wrapped one would take its place.
    left, right = _unwrapped(base, left, comparison, right, True), _unwrapped(comparison, right, base, left, True)
    pairs = _unmistakable(base.traits, left, comparison.traits, right)
    left, right = _without(left, pairs, 0), _without(right, pairs, 1)
    while left and right:
        found = _in_order(base.traits[left], left, comparison.traits[right], right)
        pairs += (found := _plausible(found, pairs, base.traits, comparison.traits))
        left, right = _without(left, found, 0), _without(right, found, 1)
        if found:
            continue  # what is left over may only have moved
        # A wrapper such as DistributedDataParallel stays one-sided, and what it holds takes its place.
        opened = _unwrapped(base, left, comparison, right), _unwrapped(comparison, right, base, left)
        replaced = _replaced(base, left, comparison, right, by_structure=True)
        if not replaced and opened != (left, right):
            left, right = (opened[0], right) if opened[0] != left else (left, opened[1])
            continue
        if not (replaced := replaced or _replaced(base, left, comparison, right, by_structure=False)):
            break
        pairs += replaced
        left, right = _without(left, replaced, 0), _without(right, replaced, 1)
    return pairs


def _unmistakable(base: np.ndarray, left: list[int], comparison: np.ndarray, right: list[int]) -> list[tuple[int, int]]:
    """Siblings that only moved: each is the one of its class and shapes, or of those and its name, on both sides.

    They must be the majority. Where most shapes changed, one that matches does so by chance.
    """
    found: dict[int, int] = {}
    for traits in ([_CLASS, _SHAPES], [_CLASS, _SHAPES, _NAME]):
        holders: dict[tuple[int, ...], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, (table, modules) in enumerate(((base, left), (comparison, right))):
            for module, key in zip(modules, table[modules][:, traits].tolist(), strict=True):
                holders[tuple(key)][side].append(module)
        found |= {first[0]: second[0] for first, second in holders.values() if len(first) == len(second) == 1}
    alike = Counter(map(tuple, base[left][:, :_STRUCTURE].tolist())) & Counter(
        map(tuple, comparison[right][:, :_STRUCTURE].tolist())
    )
    if 2 * len(found) <= min(len(left), len(right)) or alike.total() > len(found):
        return []  # among look-alikes, the others are needed as landmarks
    return list(found.items())


def _plausible(
    found: list[tuple[int, int]], earlier: list[tuple[int, int]], base: np.ndarray, comparison: np.ndarray
) -> list[tuple[int, int]]:
    """A module may change its place among those already paired, or its shapes. If both differ, it is another."""
    landmarks = sorted(pair[0] for pair in earlier), sorted(pair[1] for pair in earlier)
    return [
        (first, second)
        for first, second in found
        if bisect(landmarks[0], first) == bisect(landmarks[1], second)
        or (base[first] == comparison[second])[[_SHAPES, _NAME]].any()
    ]


def _without(modules: list[int], pairs: list[tuple[int, int]], side: int) -> list[int]:
    taken = {pair[side] for pair in pairs}
    return [module for module in modules if module not in taken]


def _in_order(first: np.ndarray, left: list[int], second: np.ndarray, right: list[int]) -> list[tuple[int, int]]:
    """As many pairs of one class as keep their order; shapes, structure and names decide among equals."""
    if np.array_equal(first[:, _CLASS], second[:, _CLASS]):
        return list(zip(left, right, strict=True))
    if len(left) * len(right) > _LARGEST_SCORE_TABLE:
        shaped = group(*np.concatenate([first, second])[:, [_CLASS, _SHAPES]].T)[0]
        partner = align([(shaped[: len(left)], shaped[len(left) :]), (first[:, _CLASS], second[:, _CLASS])])
        return [(module, right[other]) for module, other in zip(left, partner.tolist(), strict=True) if other >= 0]
    score = sum(weight * (first[:, [trait]] == second[:, trait]) for trait, weight in enumerate(_WEIGHTS))
    # A block of another class with the same children holds its place, so that its siblings do not shift.
    stands_in = first[:, [_CHILDREN]] == second[:, _CHILDREN]
    score = np.where(first[:, [_CLASS]] == second[:, _CLASS], score, stands_in * _STAND_IN)
    return [(left[row], right[column]) for row, column in best_ordered_pairs(score)]


def _unwrapped(own: _Side, modules: list[int], other: _Side, wanted: list[int], sure: bool = False) -> list[int]:
    """`modules`, with each one that holds a module of a wanted class replaced by its children.

    To be `sure`, it must be of no wanted class itself, and the other side's module must not just be renamed.
    """
    classes = {other.classes[module] for module in wanted}

    inside = {other.classes[child] for module in wanted for child in other.children[module]}

    def holds_wanted(module: int) -> bool:
        if sure and (own.classes[module] in classes or any(own.classes[c] in inside for c in own.children[module])):
            return False
        while len(below := own.children[module]) == 1 and own.classes[below[0]] not in classes:
            module = below[0]
        return any(own.classes[child] in classes for child in below)

    return [inner for module in modules for inner in (own.children[module] if holds_wanted(module) else [module])]


def _replaced(
    base: _Side, left: list[int], comparison: _Side, right: list[int], by_structure: bool
) -> list[tuple[int, int]]:
    """Modules of another class in the same role, such as `LlamaSdpaAttention` for `LlamaAttention`."""

    def marks(side: _Side, module: int) -> list[object]:
        if by_structure:
            below = tuple(side.classes[child] for child in side.children[module])
            named = side.traits[module, _NAME]
            return [*([int(named)] if named >= 0 else []), *([below] if len(below) > 1 else [])]
        name = side.classes[module]
        if name.lower().startswith("optimizer"):
            return [name.partition("#")[0]]
        return re.findall(r"[A-Z][a-z]+(?:\dd)?|[A-Z]{2,}(?![a-z])", name)[-1:]

    offered: dict[object, list[int]] = defaultdict(list)
    for module in reversed(right):
        for mark in marks(comparison, module):
            offered[mark].append(module)
    pairs, taken = [], set()
    for module in left:
        for mark in marks(base, module):
            while offered[mark] and offered[mark][-1] in taken:
                offered[mark].pop()
            if offered[mark] and comparison.classes[offered[mark][-1]] != base.classes[module]:
                taken.add(offered[mark][-1])
                pairs.append((module, offered[mark].pop()))
                break
    return pairs
