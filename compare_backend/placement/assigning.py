"""Gives each kernel a module: its partner's, or else one that follows from the kernels around it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import pick
from compare_backend.model.trace import Kind
from compare_backend.placement.fusion import Fusion
from compare_backend.placement.kernels import Kernels
from compare_backend.placement.matching import Gap, Match
from compare_backend.placement.module_tree import Ancestry
from compare_backend.placement.moving import STAYS, ModuleSets, Moves
from compare_backend.trees.modules import NO_MODULE

_SLIGHT = 1e-4  # a copy with less than this share of the step, such as a memset, goes with the next kernel


def moves_of(match: Match, text: np.ndarray, ancestry: Ancestry, module_sets: ModuleSets) -> Moves:
    """Decide to which of the source's modules each kernel of a step goes. The caller drops what may not move."""
    own, source, partner = match.own, match.source, match.partner
    moves = Moves.of(
        len(own),
        module=pick(source.module, partner, STAYS),
        backward=pick(source.backward, partner, own.backward),
        operator=pick(source.operator, partner, 0),
        calls=pick(source.calls, partner, 1),
    )
    if not len(match.anchors):  # a graph's capture, which leaves nothing to guess from
        return _with_own_operators(moves, match)
    fuses = (own.generated | own.compiled) & own.movable
    counted = _judged_alone(own) & own.movable, _judged_alone(source) & ~_ends_a_paired_call(match)
    fused = []
    for gap in match.gaps():
        gap = replace(gap, own=[k for k in gap.own if counted[0][k]], source=[k for k in gap.source if counted[1][k]])
        beside = [kernel for kernel in (gap.before, gap.after) if kernel >= 0]
        gap = _without_further_kernels(gap, beside, own, moves)
        if fuses[gap.own].any() or (not gap.own and fuses.any() and own.movable[beside].any()):
            fused.append(gap)
        elif gap.own:
            _place_plainly(gap, _neighbours(gap, beside, match), source, moves, module_sets)
    held = Fusion(match, text, ancestry).modules_by_kernel(fused)
    for gap in fused:
        beside = [kernel for kernel in (gap.before, gap.after) if kernel >= 0]
        # Work that eager code never did belongs to what encloses it.
        moves.module[gap.own] = ancestry.common_parent(moves.module[beside]) if len(beside) == 2 else NO_MODULE
        moves.module[[kernel for kernel in gap.own if moves.module[kernel] == NO_MODULE]] = STAYS
        passes = source.backward[gap.source] if gap.source else moves.backward[beside]
        moves.backward[gap.own] = np.where(own.call[gap.own], own.backward[gap.own], passes.mean() > 1 / 2)
    for kernel, modules in held.items():
        parent = ancestry.common_parent(modules)
        moves.module[kernel] = parent if parent != NO_MODULE or len(modules) == 1 else STAYS
        moves.possible[kernel] = module_sets.id(frozenset(modules - {NO_MODULE, parent}))
    _join_slight_copies(match, moves)
    return _with_own_operators(moves, match)


def _judged_alone(kernels: Kernels) -> np.ndarray:
    """Which kernels are placed in their own right: compute, and copies that take time."""
    weighs = kernels.time > _SLIGHT * kernels.time.sum()
    return (kernels.kind == Kind.COMPUTE) | ((kernels.kind == Kind.COPY) & weighs)


def _ends_a_paired_call(match: Match) -> np.ndarray:
    """Which of the source's kernels only finish a matmul whose first kernel has a partner."""
    source, paired = match.source, np.zeros(len(match.source), bool)
    paired[match.partner[match.partner >= 0]] = True
    same = [np.diff(column, prepend=-1) == 0 for column in (source.module, source.leaf, source.leaf_shapes)]
    return np.all(same, axis=0) & np.roll(paired, 1) & source.matmul & (source.calls == 0) & match.own.call.any()


def _without_further_kernels(gap: Gap, beside: list[int], own: Kernels, moves: Moves) -> Gap:
    """Give an unplaced kernel the module of another kernel from the same operator call, and return the rest."""
    rest = []
    for kernel in gap.own:
        of_call = (k for k in beside if (own.call[k], own.size[k]) == (own.call[kernel], own.size[kernel]))
        sibling = next((k for k in of_call if abs(k - kernel) == 1 and own.label[k] != own.label[kernel]), None)
        if sibling is None or not own.size[kernel]:
            rest.append(kernel)
        else:
            _copy(moves, sibling, kernel)
    return replace(gap, own=rest)


def _neighbours(gap: Gap, beside: list[int], match: Match) -> list[int]:
    """The anchors whose modules a gap may belong to.

    If the gap begins with the same kernel as follows it, either may be the new one, so the next anchor counts too.
    """
    label, anchors = match.own.label, match.anchors
    further = [
        np.searchsorted(anchors, anchor) + way
        for anchor, kernel, way in ((gap.after, gap.own[0], 1), (gap.before, gap.own[-1], -1))
        if anchor >= 0 and label[anchor] == label[kernel]
    ]
    return beside + [int(anchors[place]) for place in further if 0 <= place < len(anchors)]


def _place_plainly(gap: Gap, beside: list[int], source: Kernels, moves: Moves, module_sets: ModuleSets) -> None:
    """Place a gap of uncompiled kernels if only one answer is possible, or else record their possible modules."""
    inside, around = set(source.module[gap.source].tolist()), set(moves.module[beside].tolist())
    enclosed = min(gap.before, gap.after) >= 0
    if enclosed and len(gap.own) == len(gap.source):
        moves.module[gap.own], moves.backward[gap.own] = source.module[gap.source], source.backward[gap.source]
    elif len(owners := inside or around) == 1 and (enclosed or (inside == around and _is_most_of(gap, source))):
        (moves.module[gap.own],) = owners
        moves.backward[gap.own] = source.backward[gap.source[0]] if gap.source else moves.backward[gap.after]
    else:
        moves.possible[gap.own] = module_sets.id(frozenset((inside | around) - {NO_MODULE}))


def _is_most_of(gap: Gap, source: Kernels) -> bool:
    """Whether the source has at least half as many kernels here. At a step's ends, anything may have been added."""
    return 2 * len(gap.source) >= len(gap.own)


def _join_slight_copies(match: Match, moves: Moves) -> None:
    """Put each tiny copy, such as a memset, with the kernel that it prepares, unless both have partners."""
    own, paired = match.own, match.partner >= 0
    computes, copies = np.flatnonzero(own.kind == Kind.COMPUTE), np.flatnonzero(own.kind == Kind.COPY)
    copies = copies[~_judged_alone(own)[copies] & (copies < computes[-1])]
    following = computes[np.searchsorted(computes, copies)]
    loose = ~(paired[copies] & paired[following])
    _copy(moves, following[loose], copies[loose])


def _copy(moves: Moves, placed: np.ndarray | int, target: np.ndarray | int) -> None:
    """Send the target kernels where the placed ones go, without counting another call."""
    for column in (moves.module, moves.backward, moves.possible, moves.operator):
        column[target] = column[placed]
    moves.calls[target] = 0


def _with_own_operators(moves: Moves, match: Match) -> Moves:
    """Choose each kernel's operator.

    Eager work keeps its own. Replayed work takes its partner's, and so does compiled work that has a partner.
    """
    own = match.own
    shapes = pick(match.source.shapes, match.partner, 0) * (own.compiled & match.same_shapes)
    itself = own.compiled & (moves.operator == 0)
    operator = np.where(itself, np.where(own.generated, own.label, own.leaf), moves.operator)
    keeps = (own.call > 0) & ~own.compiled
    return replace(moves, operator=operator * ~keeps, shapes=np.where(itself, own.leaf_shapes, shapes))
