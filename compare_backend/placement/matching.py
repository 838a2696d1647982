"""Pairs the kernels of a step with those of a step of the source, or of a graph that the source captured.

An *anchor* is a kernel whose partner comes in the same order on both sides. A *gap* is what lies between two anchors.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from compare_backend.model.columns import count_by, find_rows, group, inverse, members, occurrence, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind
from compare_backend.placement.kernels import Kernels
from compare_backend.profiles.profile import GraphNodes
from compare_backend.statistics.sampling import median
from compare_backend.trees.sequences import align

LEAST_FIT = 0.5  # of the time must find a partner, for a source to be of the same model
_WITH_OPERATOR = 0.9  # of the kernels must have an operator, to match by operators
_LEAST_RECOGNISABLE = 0.1  # of the time must be in other kernels than the compiler's, to judge the fit by
_MISNAMED_NODES = 0.1  # of a graph's launches may name another kernel than the one replayed
_FEWEST_NODES = 3  # a shorter graph without kernel names could fit by chance
NEARBY = 48  # kernels; Inductor delays a weight's gradient by up to 20, and a graph's branches overtake each other


class Gap(Frozen):
    """The kernels of both sides that lie between two anchors and have no partner."""

    own: list[int]
    source: list[int]
    before: int  # the run's anchors on either side; -1 at an end of the step
    after: int


class Match(Frozen):
    """A step's kernels, the source's, and which are partners."""

    own: Kernels
    source: Kernels
    anchor: np.ndarray  # per kernel of the run, its partner if the two keep the order; else -1
    partner: np.ndarray  # like `anchor`, with the kernels that changed their order too
    fit: float = 1  # the share of time that pairs
    # Each side's extra calls of kernels that both sides run, as a share of its time in those kernels.
    surplus: Both[float] = (0, 0)
    same_shapes: bool = True

    @cached_property
    def anchors(self) -> np.ndarray:
        return np.flatnonzero(self.anchor >= 0)

    def gaps(self) -> Iterator[Gap]:
        return _gaps(self.anchor, self.partner < 0, inverse(self.partner, len(self.source)) < 0)


def match(own: Kernels, source: Kernels) -> Match:
    """Pair a step's kernels with the source's.

    They pair by operator and shapes if both sides recorded those, because a compiler may choose other kernels.
    Otherwise they pair by name.
    """
    source = _as_often_as(own, source)
    sides = own, source
    by_operator = all(side.call[side.kind == Kind.COMPUTE].astype(bool).mean() > _WITH_OPERATOR for side in sides)
    if not by_operator:
        return _by_keys(sides, [("label",)], True)
    shapeless: list[tuple[str, ...]] = [("label", "call"), ("call",)]
    if not all(side.size.any() for side in sides):
        return _by_keys(sides, shapeless, True)
    found = _by_keys(sides, [(*level, "size") for level in shapeless], True)
    return found if found.fit >= LEAST_FIT else max(found, _by_keys(sides, shapeless, False), key=lambda one: one.fit)


def _as_often_as(own: Kernels, source: Kernels) -> Kernels:
    """Repeat the source's kernels if the step runs the model several times.

    Unlike more layers, more passes also repeat the kernels that the source runs once.
    """
    size = max(own.label.max(), source.label.max()) + 1
    calls = [np.bincount(side.label[side.kind == Kind.COMPUTE], minlength=size) for side in (own, source)]
    shared = np.minimum(*calls) > 0
    times = round(float(median(calls[0][shared] / calls[1][shared]))) if shared.any() else 1
    repeats = times > 1 and (calls[0][calls[1] == 1] == times).any()
    return source.take(np.tile(np.arange(len(source)), times)) if repeats else source


def _by_keys(sides: Both[Kernels], levels: list[tuple[str, ...]], same_shapes: bool) -> Match:
    """Align both sides by these sets of columns, the strictest first, and measure how well they fit."""
    own, source = sides
    keys = [_shared_ids(sides, names) for names in levels]
    computes = both(lambda side: sides[side].kind == Kind.COMPUTE)
    anchor = _landmarks_first(sides, keys, computes) if own.compiled.any() else _aligned(keys, computes)
    partner = np.maximum(anchor, _out_of_order(anchor, keys[-1], computes))
    by_name, source_by_name = partner >= 0, inverse(partner, len(source)) >= 0
    _pair_matmuls(sides, anchor, partner)
    paired = by_name | (own.generated & (partner >= 0)), inverse(partner, len(source)) >= 0
    known = both(lambda side: computes[side] & np.isin(keys[-1][side], keys[-1][1 - side]))
    surplus = both(lambda side: _share(sides[side], known[side], ~paired[side]))
    # Fused kernels have no partner, so they say nothing about the fit. New work can dwarf the rest of the run, so it
    # is enough that most of either side's time pairs.
    recognisable = computes[0] & (~own.generated | own.matmul | by_name)
    fit = max(
        _share(own, recognisable, paired[0]),
        _share(source, computes[1], source_by_name) * paired[0][recognisable].any(),
    )
    if own.time[recognisable].sum() < _LEAST_RECOGNISABLE * own.time[computes[0] & ~own.wraps].sum():
        fit = 0
    _pair_copies(sides, anchor, partner)
    sends = both(lambda side: sides[side].kind == Kind.COMMUNICATION)
    partner = np.maximum(partner, _aligned([_shared_ids(sides, ("label",))], sends))
    return Match(own, source, anchor, partner, min(fit, 1 - surplus[1]), surplus, same_shapes)


def _share(kernels: Kernels, among: np.ndarray, chosen: np.ndarray) -> float:
    """The share of the time of the kernels `among` that is in the `chosen` ones."""
    return float(kernels.time[among & chosen].sum() / max(kernels.time[among].sum(), 1))


def _shared_ids(sides: Both[Kernels], names: tuple[str, ...]) -> Both[np.ndarray]:
    """Give each kernel an id that is equal, on both sides, where all the named columns are."""
    ids = group(*(np.concatenate([getattr(side, name) for side in sides]) for name in names))[0]
    return ids[: len(sides[0])], ids[len(sides[0]) :]


def _aligned(levels: list[Both[np.ndarray]], chosen: Both[np.ndarray]) -> np.ndarray:
    """For each chosen kernel its partner in an alignment that keeps the order, or -1."""
    own, source = map(np.flatnonzero, chosen)
    partner = np.full(len(chosen[0]), -1)
    if len(own) and len(source):
        partner[own] = pick(source, align([(keys[0][own], keys[1][source]) for keys in levels]))
    return partner


def _landmarks_first(sides: Both[Kernels], levels: list[Both[np.ndarray]], chosen: Both[np.ndarray]) -> np.ndarray:
    """Align matmuls, convolutions and attention first, and then the kernels between them.

    A compiler drops most small operators, and one alignment would sooner pair many of the rest than the few large.
    """
    first = _aligned(levels, both(lambda side: chosen[side] & sides[side].landmark))
    anchored = np.flatnonzero(first >= 0)
    gap = np.searchsorted(anchored, np.arange(len(first))), np.searchsorted(first[anchored], np.arange(len(sides[1])))
    ids = (group(np.concatenate(gap), np.concatenate(keys))[0] for keys in levels)
    rest = chosen[0] & (first < 0), chosen[1] & (inverse(first, len(sides[1])) < 0)
    return np.maximum(first, _aligned([(own[: len(first)], own[len(first) :]) for own in ids], rest))


def _out_of_order(anchor: np.ndarray, keys: Both[np.ndarray], chosen: Both[np.ndarray]) -> np.ndarray:
    """Pair kernels that only moved a little, where both sides have equally many of them left over."""
    partner, anchored = np.full(len(anchor), -1), np.flatnonzero(anchor >= 0)
    own, source = (
        np.flatnonzero(chosen[0] & (anchor < 0)),
        np.flatnonzero(chosen[1] & (inverse(anchor, len(keys[1])) < 0)),
    )
    if len(own) and len(source) and len(anchored):
        left, size = (keys[0][own], keys[1][source]), max(keys[0].max(), keys[1].max()) + 1
        found = pick(source, find_rows([left[1], occurrence(left[1])], [left[0], occurrence(left[0])]))
        near = np.abs(found - np.interp(own, anchored, anchor[anchored])) <= NEARBY
        as_many = (count_by(left[0], size) == count_by(left[1], size))[left[0]]
        partner[own] = np.where(near & as_many, found, -1)
    return partner


def _pair_matmuls(sides: Both[Kernels], anchor: np.ndarray, partner: np.ndarray) -> None:
    """Pair the matmuls of a gap that has equally many on both sides. A compiler may pad one, or write its own."""
    free = partner < 0, inverse(partner, len(sides[1])) < 0
    leads = both(lambda side: _leading_matmuls(sides[side]) & free[side])
    for gap in list(_gaps(anchor, *leads)):
        if len(gap.own) == len(gap.source):
            anchor[gap.own] = partner[gap.own] = gap.source


def _leading_matmuls(kernels: Kernels) -> np.ndarray:
    """Which kernels begin a matmul call, as opposed to finishing one, like the sum that ends a split matmul."""
    rows = np.flatnonzero(kernels.kind == Kind.COMPUTE)
    follows = np.zeros(len(kernels), bool)
    alike = [np.diff(column[rows]) == 0 for column in (kernels.call, kernels.size, kernels.module)]
    follows[rows[1:]] = np.all(alike, axis=0) & (np.diff(kernels.label[rows]) != 0)
    return kernels.matmul & (kernels.kind == Kind.COMPUTE) & (kernels.generated | ~follows)


def _pair_copies(sides: Both[Kernels], anchor: np.ndarray, partner: np.ndarray) -> None:
    """Pair copies by counting back from the next anchor. Memsets look alike, so an alignment would go astray."""
    anchored = np.flatnonzero(anchor >= 0)
    copies = both(lambda side: np.flatnonzero(sides[side].kind == Kind.COPY)[::-1])

    def keys(side: int) -> list[np.ndarray]:
        alike = [np.searchsorted((anchored, anchor[anchored])[side], copies[side]), sides[side].label[copies[side]]]
        return [*alike, occurrence(group(*alike)[0])]

    partner[copies[0]] = pick(copies[1], find_rows(keys(1), keys(0)))


def _gaps(anchor: np.ndarray, own: np.ndarray, source: np.ndarray) -> Iterator[Gap]:
    """Group the kernels that the masks `own` and `source` select by the two anchors that they lie between."""
    anchored = np.flatnonzero(anchor >= 0)
    ends, held = [-1, *anchored.tolist(), -1], []
    for places, chosen in ((anchored, np.flatnonzero(own)), (anchor[anchored], np.flatnonzero(source))):
        held.append({gap: chosen[rows].tolist() for gap, rows in members(np.searchsorted(places, chosen))})
    for gap in sorted(held[0].keys() | held[1].keys()):
        yield Gap(held[0].get(gap, []), held[1].get(gap, []), ends[gap], ends[gap + 1])


def match_graphs(own: Kernels, names: np.ndarray, replayed: np.ndarray, nodes: GraphNodes) -> Match:
    """Pair replayed kernels one for one with the launches that the source captured into its graphs.

    Each unbroken run of replayed kernels is one or more whole graphs. Graphs of equal length are taken in turn.
    """
    bounds = np.append(np.flatnonzero(np.diff(nodes.graph, prepend=-1)), len(nodes))
    partner, done = np.full(len(own), -1), 0
    for start, stop in np.flatnonzero(np.diff(replayed, prepend=False, append=False)).reshape(-1, 2).tolist():
        firsts = bounds[np.isin(bounds + stop - start, bounds)]
        for first in np.roll(firsts, -np.searchsorted(firsts, done)).tolist():
            asked = nodes.kernel[first : first + stop - start]
            if ((asked > 0) & (asked != names[start:stop])).mean() <= _MISNAMED_NODES:
                done = first + stop - start
                partner[start:stop] = np.arange(first, done)
                break
    paired = partner >= 0
    source = Kernels.of(
        len(nodes), **{name: getattr(nodes, name) for name in ("module", "backward", "operator", "calls")}
    )
    sure = paired.sum() >= _FEWEST_NODES or pick(nodes.kernel, partner, 0).any()
    fit = own.time[paired].sum() / max(own.time[replayed].sum(), 1) * sure
    return Match(own, source, np.full(len(own), -1), partner, float(fit))
