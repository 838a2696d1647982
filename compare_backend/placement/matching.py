"""Finds each kernel's partner in a step of a run that has modules."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compare_backend.model.columns import count_by, find_rows, group, inverse, members, occurrence, pick
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind
from compare_backend.placement.kernels import Kernels
from compare_backend.statistics.sampling import median
from compare_backend.statistics.thresholds import MOSTLY, MUCH
from compare_backend.trees.sequences import align

NEARBY = 48  # kernels; Inductor delays a weight's gradient by up to 20, and a graph's branches overtake each other


@dataclass(frozen=True)
class Gap:
    """What has no partner between two anchors."""

    own: list[int]
    lent: list[int]
    before: int  # the borrower's anchors, or -1
    after: int


@dataclass(frozen=True)
class Match:
    own: Kernels
    lent: Kernels
    anchor: np.ndarray  # per kernel of the borrower, its partner if the two keep the order; else -1
    partner: np.ndarray
    fit: float = 1  # the share of time that pairs
    surplus: Both[float] = (0, 0)  # of the time in kernels that both run, the share in calls that the other lacks
    same_shapes: bool = True

    @cached_property
    def anchors(self) -> np.ndarray:
        return np.flatnonzero(self.anchor >= 0)

    def gaps(self) -> Iterator[Gap]:
        return _gaps(self.anchor, self.partner < 0, inverse(self.partner, len(self.lent)) < 0)


def match(own: Kernels, lent: Kernels) -> Match:
    """By operator and shapes where both sides have them, since a compiler may choose other kernels; else by name."""
    lent = _as_often_as(own, lent)
    sides = own, lent
    by_operator = all(side.call[side.kind == Kind.COMPUTE].astype(bool).mean() > 1 - MUCH for side in sides)
    if not by_operator:
        return _by_keys(sides, [("label",)], True)
    shapeless: list[tuple[str, ...]] = [("label", "call"), ("call",)]
    if not all(side.size.any() for side in sides):
        return _by_keys(sides, shapeless, True)
    found = _by_keys(sides, [(*level, "size") for level in shapeless], True)
    return found if found.fit >= MOSTLY else max(found, _by_keys(sides, shapeless, False), key=lambda one: one.fit)


def _as_often_as(own: Kernels, lent: Kernels) -> Kernels:
    """A step may run the model several times. Unlike more layers, that also repeats what the lender runs once."""
    size = max(own.label.max(), lent.label.max()) + 1
    calls = [np.bincount(side.label[side.kind == Kind.COMPUTE], minlength=size) for side in (own, lent)]
    shared = np.minimum(*calls) > 0
    times = round(float(median(calls[0][shared] / calls[1][shared]))) if shared.any() else 1
    repeats = times > 1 and (calls[0][calls[1] == 1] == times).any()
    return lent.take(np.tile(np.arange(len(lent)), times)) if repeats else lent


def _by_keys(sides: Both[Kernels], levels: list[tuple[str, ...]], same_shapes: bool) -> Match:
    own, lent = sides
    keys = [_shared_ids(sides, names) for names in levels]
    computes = both(lambda side: sides[side].kind == Kind.COMPUTE)
    anchor = _landmarks_first(sides, keys, computes) if own.compiled.any() else _aligned(keys, computes)
    partner = np.maximum(anchor, _out_of_order(anchor, keys[-1], computes))
    by_name, lent_by_name = partner >= 0, inverse(partner, len(lent)) >= 0
    _pair_matmuls(sides, anchor, partner)
    paired = by_name | (own.generated & (partner >= 0)), inverse(partner, len(lent)) >= 0
    known = both(lambda side: computes[side] & np.isin(keys[-1][side], keys[-1][1 - side]))
    surplus = both(lambda side: _share(sides[side], known[side], ~paired[side]))
    # The compiler's kernels have no like. New work can dwarf the rest, so either side may vouch.
    telling = computes[0] & (~own.generated | own.matmul | by_name)
    fit = max(_share(own, telling, paired[0]), _share(lent, computes[1], lent_by_name) * paired[0][telling].any())
    if own.time[telling].sum() < MUCH * own.time[computes[0] & ~own.wraps].sum():
        fit = 0
    _pair_copies(sides, anchor, partner)
    sends = both(lambda side: sides[side].kind == Kind.COMMUNICATION)
    partner = np.maximum(partner, _aligned([_shared_ids(sides, ("label",))], sends))
    return Match(own, lent, anchor, partner, min(fit, 1 - surplus[1]), surplus, same_shapes)


def _share(kernels: Kernels, among: np.ndarray, chosen: np.ndarray) -> float:
    return float(kernels.time[among & chosen].sum() / max(kernels.time[among].sum(), 1))


def _shared_ids(sides: Both[Kernels], names: tuple[str, ...]) -> Both[np.ndarray]:
    ids = group(*(np.concatenate([getattr(side, name) for side in sides]) for name in names))[0]
    return ids[: len(sides[0])], ids[len(sides[0]) :]


def _aligned(levels: list[Both[np.ndarray]], chosen: Both[np.ndarray]) -> np.ndarray:
    own, lent = map(np.flatnonzero, chosen)
    partner = np.full(len(chosen[0]), -1)
    if len(own) and len(lent):
        partner[own] = pick(lent, align([(keys[0][own], keys[1][lent]) for keys in levels]))
    return partner


def _landmarks_first(sides: Both[Kernels], levels: list[Both[np.ndarray]], chosen: Both[np.ndarray]) -> np.ndarray:
    """A compiler drops most small operators, and an alignment would sooner pair many of the rest than the few large."""
    first = _aligned(levels, both(lambda side: chosen[side] & sides[side].landmark))
    anchored = np.flatnonzero(first >= 0)
    gap = np.searchsorted(anchored, np.arange(len(first))), np.searchsorted(first[anchored], np.arange(len(sides[1])))
    ids = (group(np.concatenate(gap), np.concatenate(keys))[0] for keys in levels)
    rest = chosen[0] & (first < 0), chosen[1] & (inverse(first, len(sides[1])) < 0)
    return np.maximum(first, _aligned([(own[: len(first)], own[len(first) :]) for own in ids], rest))


def _out_of_order(anchor: np.ndarray, keys: Both[np.ndarray], chosen: Both[np.ndarray]) -> np.ndarray:
    """Kernels that only moved a little: both sides have as many of them left over."""
    partner, anchored = np.full(len(anchor), -1), np.flatnonzero(anchor >= 0)
    own, lent = (
        np.flatnonzero(chosen[0] & (anchor < 0)),
        np.flatnonzero(chosen[1] & (inverse(anchor, len(keys[1])) < 0)),
    )
    if len(own) and len(lent) and len(anchored):
        left, size = (keys[0][own], keys[1][lent]), max(keys[0].max(), keys[1].max()) + 1
        found = pick(lent, find_rows([left[1], occurrence(left[1])], [left[0], occurrence(left[0])]))
        near = np.abs(found - np.interp(own, anchored, anchor[anchored])) <= NEARBY
        as_many = (count_by(left[0], size) == count_by(left[1], size))[left[0]]
        partner[own] = np.where(near & as_many, found, -1)
    return partner


def _pair_matmuls(sides: Both[Kernels], anchor: np.ndarray, partner: np.ndarray) -> None:
    """A compiler may pad a matmul, or write its own. Where a gap has as many on both sides, they are the same."""
    free = partner < 0, inverse(partner, len(sides[1])) < 0
    leads = both(lambda side: _leading_matmuls(sides[side]) & free[side])
    for gap in list(_gaps(anchor, *leads)):
        if len(gap.own) == len(gap.lent):
            anchor[gap.own] = partner[gap.own] = gap.lent


def _leading_matmuls(kernels: Kernels) -> np.ndarray:
    """Without the further kernels of a call, such as the sum that ends a split matmul."""
    rows = np.flatnonzero(kernels.kind == Kind.COMPUTE)
    follows = np.zeros(len(kernels), bool)
    alike = [np.diff(column[rows]) == 0 for column in (kernels.call, kernels.size, kernels.module)]
    follows[rows[1:]] = np.all(alike, axis=0) & (np.diff(kernels.label[rows]) != 0)
    return kernels.matmul & (kernels.kind == Kind.COMPUTE) & (kernels.generated | ~follows)


def _pair_copies(sides: Both[Kernels], anchor: np.ndarray, partner: np.ndarray) -> None:
    """All memsets look alike, so they would lead an alignment astray. They count back from the next anchor."""
    anchored = np.flatnonzero(anchor >= 0)
    copies = both(lambda side: np.flatnonzero(sides[side].kind == Kind.COPY)[::-1])

    def keys(side: int) -> list[np.ndarray]:
        alike = [np.searchsorted((anchored, anchor[anchored])[side], copies[side]), sides[side].label[copies[side]]]
        return [*alike, occurrence(group(*alike)[0])]

    partner[copies[0]] = pick(copies[1], find_rows(keys(1), keys(0)))


def _gaps(anchor: np.ndarray, own: np.ndarray, lent: np.ndarray) -> Iterator[Gap]:
    anchored = np.flatnonzero(anchor >= 0)
    ends, held = [-1, *anchored.tolist(), -1], []
    for places, chosen in ((anchored, np.flatnonzero(own)), (anchor[anchored], np.flatnonzero(lent))):
        held.append({gap: chosen[rows].tolist() for gap, rows in members(np.searchsorted(places, chosen))})
    for gap in sorted(held[0].keys() | held[1].keys()):
        yield Gap(held[0].get(gap, []), held[1].get(gap, []), ends[gap], ends[gap + 1])
