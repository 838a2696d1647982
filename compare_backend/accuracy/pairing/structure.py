"""Finds which module of a port is which module of the original, where their names differ.

The modules that share a name divide the others into stretches, and each stretch goes to `model/module_pairing.py`. The
evidence is each module's shapes and, where they were stored, the values of its input (`given`) and output (`made`).
A wrong pair would be reported as a fault, and a missing one is only listed, so doubtful pairs are dropped.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import product
from statistics import median

import numpy as np

from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.pairing.signatures import ModuleSignature
from compare_backend.model.module_pairing import only_matches, pair_in_order

_RELATED, _ALIKE, _EQUAL = 0.25, 0.9, 0.99  # cosines
_NEIGHBOURS = 8  # the leaves before or after a module that show how far apart the runs are there
_NOISE = 1e-5  # a distance between unit vectors that rounding alone can cause
_FITTING, _UNDISTURBED, _OUTSTANDING = 1.5, 3.0, 10.0  # multiples of the neighbours' distance

Matches = dict[ModuleSignature, ModuleSignature]


def by_structure(
    base: list[ModuleSignature], comparison: list[ModuleSignature], skipped: Collection[str] = ()
) -> dict[str, str]:
    """Return the comparison's name for each base module that it has under another name."""
    by_name = {module.name: module for module in comparison}
    known = {module: by_name[module.name] for module in base if module.name in by_name}
    unpaired = {module for module in (*base, *comparison) if module.name not in skipped}
    # Modules that change nothing, such as dropouts, resemble all their neighbours, so they wait until those are paired.
    for free in ({module for module in unpaired if not module.passes_through}, unpaired):
        ours, theirs = _stretches(base, known, free), _stretches(comparison, {m: m for m in known.values()}, free)
        found: Matches = {}
        for stretch, modules in ours.items():
            found |= _paired(modules, theirs[stretch])
        known |= _nested_alike(_with_consequences(found, known), known)
    return {old.name: known[old].name for old in base if old in known and old.name not in by_name}


def _stretches(
    modules: list[ModuleSignature], known: Matches, free: set[ModuleSignature]
) -> dict[Hashable, list[ModuleSignature]]:
    """Group the `free` modules by the paired module around them, and by how many paired ones ended before them."""
    stretches: dict[Hashable, list[ModuleSignature]] = defaultdict(list)
    passed = 0
    for module in modules:
        passed += module in known
        if module in free and module not in known:
            ancestor = module.ancestor_among(known)
            stretches[ancestor and known[ancestor], passed].append(module)
    return stretches


def _paired(ours: list[ModuleSignature], theirs: list[ModuleSignature]) -> Matches:
    """Pair the modules of one stretch."""
    pairs = pair_in_order(
        list(range(len(ours))),
        list(range(len(theirs))),
        lambda left, right: _likeness([ours[row] for row in left], [theirs[row] for row in right]),
        lambda left, right: _may_move([ours[row] for row in left], [theirs[row] for row in right]),
    )
    return _untangled({ours[row]: theirs[column] for row, column in pairs}, ours, theirs) if pairs else {}


def _likeness(ours: list[ModuleSignature], theirs: list[ModuleSignature]) -> np.ndarray:
    """Score each two modules by their values, class and name. It is 0 where shapes or nesting rule a pair out."""

    def same(trait: Callable[[ModuleSignature], Hashable]) -> np.ndarray:
        codes: dict[Hashable, int] = {}
        return np.equal.outer(*([codes.setdefault(trait(m), len(codes)) for m in side] for side in (ours, theirs)))

    inputs_known = np.logical_and.outer(*([bool(module.given) for module in side] for side in (ours, theirs)))
    given, made, same_class = _cosines(ours, theirs, 0), _cosines(ours, theirs, 1), same(lambda m: m.class_name)
    possible = same(lambda module: module.shapes[1]) & (same(lambda module: module.shapes[0]) | ~inputs_known)
    possible &= same(lambda module: module.passes_through) | same_class | ~inputs_known
    possible &= same(lambda module: module.leaf) | (np.where(inputs_known, given, made) > _ALIKE)
    hints = (same_class, same(lambda m: m.name.rpartition(".")[2]), same(lambda m: op_type(m.name, m.class_name)))
    return possible * (sum(hints, np.float32(1)) / 4 + 2 * given**8 + 2 * made**8)


def _may_move(ours: list[ModuleSignature], theirs: list[ModuleSignature]) -> np.ndarray:
    """Two leaves may run at different moments, as embeddings do, if their values match each other's and no others."""
    leaves = np.logical_and.outer(*([m.leaf and not m.passes_through for m in side] for side in (ours, theirs)))
    given, made = _cosines(ours, theirs, 0), _cosines(ours, theirs, 1)
    return only_matches(leaves & (_likeness(ours, theirs) > 0) & (made > np.where(given > _EQUAL, _RELATED, _EQUAL)))


def _cosines(ours: list[ModuleSignature], theirs: list[ModuleSignature], which: int) -> np.ndarray:
    """The cosine between each two modules' inputs if `which` is 0, or between their outputs if it is 1."""
    first, second = (np.stack([module.seen[which] for module in side]) for side in (ours, theirs))
    return (first @ second.T).clip(0, 1)


def _untangled(found: Matches, ours: list[ModuleSignature], theirs: list[ModuleSignature]) -> Matches:
    """Pair anew, by their outputs, the siblings that take the same input.

    Such siblings, like query, key and value, may run in any order, so an alignment can mix them up.
    """

    def siblings(modules: list[ModuleSignature]) -> dict[ModuleSignature, list[ModuleSignature]]:
        groups = defaultdict(list)
        for module in modules:
            groups[module.parent, module.leaf, module.class_name, module.shapes, module.seen[0].tobytes()].append(
                module
            )
        return {module: group for group in groups.values() for module in group}

    our_siblings, their_siblings = siblings(ours), siblings(theirs)
    settled: Matches = {}
    taken = set()
    for first, second in dict.fromkeys((our_siblings[old][0], their_siblings[new][0]) for old, new in found.items()):
        options = product(our_siblings[first], their_siblings[second])
        alike = [(old, new) for old, new in options if old.seen[1] @ new.seen[1] > _RELATED and old.seen[0].any()]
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
    """Drop each pair that differs widely while the modules after it agree as well as those before.

    A fault would disturb what follows it, so such a pair is two different things.
    """
    every = {**named, **found}
    leaves = sorted((module for module in every if module.leaf), key=lambda module: module.place)
    places = [module.place for module in leaves]

    def distances(module: ModuleSignature) -> Sequence[float]:
        first, second = module.seen, every[module].seen
        return np.where(first.any(axis=1) & second.any(axis=1), np.linalg.norm(first - second, axis=1), 0.0).tolist()

    def level(modules: list[ModuleSignature]) -> float:
        return max(_NOISE, median([distances(module)[1] for module in modules] or [0.0]))

    def belongs(module: ModuleSignature) -> bool:
        start, end = np.searchsorted(places, [module.place, module.place + 1])
        before, after = level(leaves[max(0, start - _NEIGHBOURS) : start]), leaves[end : end + _NEIGHBOURS]
        given, made = distances(module)
        if module.passes_through or every[module].passes_through:  # no evidence of its own, so it must fit in
            return given <= _FITTING * level(leaves[max(0, start - 1) : start])
        # Two leaves that are given the same belong together, however little a fault in one of them matters.
        gap = given if module.leaf and every[module].leaf and module.given else max(given, made)
        return not after or level(after) > _UNDISTURBED * before or gap < _OUTSTANDING * max(before, level(after))

    return {old: new for old, new in found.items() if belongs(old)}


def _nested_alike(found: Matches, named: Matches) -> Matches:
    """Drop each pair of containers that do not hold the same paired leaves."""
    leaves = [(old, new) for old, new in {**named, **found}.items() if old.leaf or new.leaf]
    ours, theirs = (np.array([pair[side].place for pair in leaves], int) for side in (0, 1))

    def inside(module: ModuleSignature, places: np.ndarray) -> np.ndarray:
        return (module.first_inside <= places) & (places <= module.place)

    def alike(old: ModuleSignature, new: ModuleSignature) -> bool:
        return (old.leaf and new.leaf) or np.array_equal(inside(old, ours), inside(new, theirs))

    return {old: new for old, new in found.items() if alike(old, new)}
