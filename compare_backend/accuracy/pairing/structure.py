"""Pairs the modules of a port with the original's: by call order, shapes and nesting, and by values where known.

A wrong pair would be reported as a fault, and a missing one is only listed, so doubtful pairs are dropped.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import product
from statistics import median

import numpy as np

from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.pairing.portraits import Portrait

_MOST_CELLS = 16_000_000  # modules of one side times those of the other, between two that have the same name
_ALIKE = 0.9  # a cosine
_NEIGHBOURS = 8
_NOISE = 1e-5
_UNDISTURBED, _OUTSTANDING = 3.0, 10.0  # multiples of the neighbours' distance

Matches = dict[Portrait, Portrait]


def by_structure(base: list[Portrait], comparison: list[Portrait], skipped: Collection[str] = ()) -> dict[str, str]:
    """The comparison's name for each base module that it lacks by name."""
    by_name = {module.name: module for module in comparison}
    named = {module: by_name[module.name] for module in base if module.name in by_name}
    ours, theirs = _stretches(base, set(named), skipped), _stretches(comparison, set(named.values()), skipped)
    found: Matches = {}
    for stretch, modules in ours.items():
        if 0 < len(modules) * len(theirs[stretch]) <= _MOST_CELLS:
            found |= _untangled(_aligned(modules, theirs[stretch]), modules, theirs[stretch])
    found = _with_consequences(found, named)
    found = _nested_alike(found, named)
    return {old.name: new.name for old, new in found.items()}


def _stretches(
    modules: list[Portrait], named: set[Portrait], skipped: Collection[str]
) -> dict[tuple[str, int], list[Portrait]]:
    """The unpaired modules, by the paired module that holds them and the number that ended before them."""
    stretches, passed = defaultdict(list), 0
    for module in modules:
        passed += module in named
        if module not in named and module.name not in skipped:
            above = module.parent
            while above and above not in named:
                above = above.parent
            stretches[above.name if above else "", passed].append(module)
    return stretches


def _aligned(ours: list[Portrait], theirs: list[Portrait]) -> Matches:
    """The pairs of highest total likeness that keep the order of calls."""
    likeness = _likeness(ours, theirs)
    best = np.zeros((len(ours) + 1, len(theirs) + 1))
    for row, scores in enumerate(likeness):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + scores))
    found, row, column = {}, len(ours), len(theirs)
    while row and column:
        if best[row, column] == best[row - 1, column]:
            row -= 1
        elif best[row, column] == best[row, column - 1]:
            column -= 1
        else:
            row, column = row - 1, column - 1
            found[ours[row]] = theirs[column]
    return dict(reversed(found.items()))


def _likeness(ours: list[Portrait], theirs: list[Portrait]) -> np.ndarray:
    """Zero for those that cannot be a pair."""

    def same(trait: Callable[[Portrait], Hashable]) -> np.ndarray:
        codes: dict[Hashable, int] = {}
        return np.equal.outer(*([codes.setdefault(trait(m), len(codes)) for m in side] for side in (ours, theirs)))

    def cosines(which: int) -> np.ndarray:
        first, second = (np.stack([module.seen[which] for module in side]) for side in (ours, theirs))
        return (first @ second.T).clip(0, 1)

    inputs_known = np.logical_and.outer(*([bool(module.given) for module in side] for side in (ours, theirs)))
    given, made, same_class = cosines(0), cosines(1), same(lambda module: module.class_name)
    possible = same(lambda module: module.shapes[1]) & (same(lambda module: module.shapes[0]) | ~inputs_known)
    possible &= same(lambda module: module.passes_through) | same_class | ~inputs_known
    possible &= same(lambda module: module.leaf) | (np.where(inputs_known, given, made) > _ALIKE)
    hints = (same_class, same(lambda m: m.name.rpartition(".")[2]), same(lambda m: op_type(m.name, m.class_name)))
    return possible * (sum(hints, np.float32(1)) / 4 + 2 * given**8 + 2 * made**8)


def _untangled(found: Matches, ours: list[Portrait], theirs: list[Portrait]) -> Matches:
    """Siblings that take the same input, as query, key and value do, may run in any order. Their values tell."""

    def siblings(modules: list[Portrait]) -> dict[Portrait, list[Portrait]]:
        groups = defaultdict(list)
        for module in modules:
            groups[module.parent, module.leaf, module.shapes, module.seen[0].tobytes()].append(module)
        return {module: group for group in groups.values() for module in group}

    our_siblings, their_siblings = siblings(ours), siblings(theirs)
    settled: Matches = {}
    taken = set()
    for first, second in dict.fromkeys((our_siblings[old][0], their_siblings[new][0]) for old, new in found.items()):
        options = product(our_siblings[first], their_siblings[second])
        alike = [(old, new) for old, new in options if old.seen[1] @ new.seen[1] > _ALIKE and old.seen[0].any()]
        for old, new in sorted(alike, key=lambda pair: float(np.linalg.norm(pair[0].seen[1] - pair[1].seen[1]))):
            if old not in settled and new not in taken:
                settled[old] = new
                taken.add(new)
    for old, new in found.items():  # the rest in the order of their calls
        free = [module for module in (new, *their_siblings[new]) if module not in taken]
        waiting = [module for module in (old, *our_siblings[old]) if module not in settled]
        if free and waiting:
            settled[waiting[0]] = free[0]
            taken.add(free[0])
    return settled


def _with_consequences(found: Matches, named: Matches) -> Matches:
    """A fault disturbs what follows it. A pair that differs without doing so is two different things."""
    every = {**named, **found}
    leaves = sorted((module for module in every if module.leaf), key=lambda module: module.place)
    places = [module.place for module in leaves]

    def distances(module: Portrait) -> Sequence[float]:
        first, second = module.seen, every[module].seen
        return np.where(first.any(axis=1) & second.any(axis=1), np.linalg.norm(first - second, axis=1), 0.0).tolist()

    def level(modules: list[Portrait]) -> float:
        return max(_NOISE, median([distances(module)[1] for module in modules] or [0.0]))

    def belongs(module: Portrait) -> bool:
        start, end = np.searchsorted(places, [module.place, module.place + 1])
        before, after = level(leaves[max(0, start - _NEIGHBOURS) : start]), leaves[end : end + _NEIGHBOURS]
        given, made = distances(module)
        # Two leaves that are given the same belong together, however little a fault in one of them matters.
        gap = given if module.leaf and every[module].leaf and module.given else max(given, made)
        return not after or level(after) > _UNDISTURBED * before or gap < _OUTSTANDING * max(before, level(after))

    return {old: new for old, new in found.items() if belongs(old)}


def _nested_alike(found: Matches, named: Matches) -> Matches:
    """Two modules that hold others belong together only if they hold the same ones."""
    leaves = [(old, new) for old, new in {**named, **found}.items() if old.leaf or new.leaf]
    ours, theirs = (np.array([pair[side].place for pair in leaves], int) for side in (0, 1))

    def inside(module: Portrait, places: np.ndarray) -> np.ndarray:
        return (module.first_inside <= places) & (places <= module.place)

    return {old: new for old, new in found.items() if np.array_equal(inside(old, ours), inside(new, theirs))}
