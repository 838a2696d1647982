"""Finds what repeats in a sequence of names, be it the iterations of a loop or the layers of a model.

A name that occurs once in each repeat marks it, and cuts the sequence into stretches that are alike. Likeness goes by
what a stretch holds, since an exact period is broken by one stray kernel, and doubled by attention that alternates.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from rapidfuzz.distance import LCSseq

from compare_backend.model.columns import sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.trees.sequences import align

ALIKE = 0.75  # of a stretch's names; gpt-oss's two kinds of layer share 83%, and the halves of Llama's layer under 45%
_ALIKE_STRETCHES = 0.7  # the share of them that must be alike
_PHRASE_LENGTHS = (2, 4, 16)  # where no name occurs only once a repeat, a run of names does
_MARKS_TRIED = 3  # of those that occur equally often
_IN_ORDER, _COMPARED_IN_ORDER = 0.5, 2000  # the share, and of how many names; streams shuffle a few
_LEAST_TIME = 0.2  # the share of the time that a loop must hold to be looked at
_LAYERS_HOLD = 0.5  # of a pass's names
NAMES_IN_LAYER = 3
_RESUMES = 8  # names that must agree after a difference; fewer do by chance
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Stretches(Frozen):
    """Compares each stretch between two marks with the usual stretch."""

    lengths: np.ndarray
    shared: np.ndarray  # how many of its names the usual stretch has too
    likeness: np.ndarray  # from 0 to 1
    held: tuple[np.ndarray, np.ndarray]  # each stretch with each of its distinct names

    @classmethod
    def of(cls, names: np.ndarray, marks: np.ndarray, usual: int) -> Stretches:
        lengths, kinds = np.diff(marks), int(names.max()) + 1
        template = np.bincount(names[marks[usual] : marks[usual + 1]], minlength=kinds)
        stretches = np.repeat(np.arange(len(lengths)), lengths)
        cells, calls = np.unique(stretches * kinds + names[marks[0] : marks[-1]], return_counts=True)
        stretch, name = np.divmod(cells, kinds)
        shared = np.bincount(stretch, np.minimum(calls, template[name]))
        return cls(lengths, shared, shared / np.maximum(lengths, lengths[usual]), (stretch, name))


class Repeats(Frozen):
    """One level of repetition in a sequence."""

    marks: np.ndarray  # one place in each repeat
    usual: slice  # a stretch of the usual length
    likeness: np.ndarray  # of each stretch to that one

    @property
    def period(self) -> int:
        return int(self.usual.stop - self.usual.start)


def repeats_in(names: np.ndarray, time: np.ndarray, details: np.ndarray | None = None) -> Iterator[Repeats]:
    """Yield each level of repetition, from the outermost inwards. `time` is the weight of each item.

    `details` tell equal names apart, as shapes do. They can mark a repeat, but do not make two stretches unlike.
    """
    spellings = [names, *([] if details is None else [details]), *_phrases(names)]
    spaced = sorted(filter(None, map(_Spacing.of, _possible_marks(spellings, time))), key=lambda one: -one.period)
    while spaced:
        level = [one for one in spaced if one.period > ALIKE * spaced[0].period]
        likeliest = sorted(level, key=lambda one: (-one.even, len(one.marks)))[: 2 * _MARKS_TRIED]
        if found := [repeats for one in likeliest if (repeats := _repeats_at(names, one))]:
            yield max(found, key=lambda one: ((one.likeness > ALIKE).sum(), one.likeness.mean()))
        spaced = spaced[len(level) :]


def layer_count(names: np.ndarray) -> int:
    """Return how many layers make up most of a sequence, as they do of a pass through a model, or 0 if none do."""
    counts = [0]
    for found in repeats_in(names, np.ones(len(names))):
        if len(np.unique(names[found.usual])) < NAMES_IN_LAYER:
            break
        counts += [len(found.marks)] * (len(found.marks) * found.period >= _LAYERS_HOLD * len(names))
    return max(counts)


def signatures(groups: np.ndarray, kernels: np.ndarray, size: int) -> np.ndarray:
    """Hash each group's kernels regardless of their order, since a graph's branches run side by side."""
    return sum_by(groups, (kernels.astype(np.int64) + 1) ** 3 % 1_000_003 + 1, size)


def common_start(one: np.ndarray, other: np.ndarray) -> int:
    """Return for how many names two sequences agree from their start."""
    size = min(len(one), len(other))
    return int(np.append(one[:size] != other[:size], True).argmax())


def follows(usual: np.ndarray, names: np.ndarray) -> int:
    """Return for how many items `names` goes on as `usual` does, give or take a stray or swapped one."""
    same = common_start(usual, names)
    size = min(len(usual), len(names)) - same
    if size < _RESUMES:
        return same
    partner = align([(names[same : same + size], usual[same : same + size])])
    met = np.flatnonzero(partner >= 0)
    agreement = 3 * np.arange(1, len(met) + 1) - (met + 1) - (partner[met] + 1)  # those that met, less the others
    return same + (int(met[agreement.argmax()]) + 1 if agreement.max(initial=0) >= _RESUMES else 0)


def _phrases(names: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each of a few lengths, a hash of the run of names that begins at each place."""
    hashes, length = names.astype(np.uint64), 1
    while length < min(max(_PHRASE_LENGTHS), len(hashes)):
        mixed = (hashes[:-length] + np.uint64(length)) * _HASH_MULTIPLIER
        hashes, length = (mixed ^ (mixed >> np.uint64(29))) + hashes[length:], 2 * length
        if length in _PHRASE_LENGTHS:
            yield hashes


def _possible_marks(spellings: list[np.ndarray], time: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the places of each key that recurs evenly over much of the time."""
    elapsed = np.append(0, np.cumsum(time))
    for keys in spellings:
        order = np.argsort(keys, kind="stable")
        opens = np.append(True, keys[order][1:] != keys[order][:-1])[: len(keys)]
        firsts = np.flatnonzero(opens)
        counts = np.diff(firsts, append=len(keys))
        begin, end, stretches = order[firsts], order[firsts + counts - 1], np.maximum(counts - 1, 1)
        squares = np.bincount(np.cumsum(opens) - 1, (np.diff(order, prepend=0) * ~opens) ** 2.0)
        uneven = squares * stretches / np.maximum(end - begin, 1) ** 2.0
        held = (elapsed[end] - elapsed[begin]) * counts / stretches
        chosen = np.flatnonzero((counts > 1) & (held >= _LEAST_TIME * elapsed[-1]))
        # Of two marks nothing shows whether they are evenly spaced, but a loop of two has them half the way apart.
        uneven = np.where(counts == 2, 1 + np.abs((end - begin) / max(len(keys), 1) - 0.5), uneven)
        chosen = chosen[np.lexsort((uneven[chosen], counts[chosen]))]
        chosen = chosen[np.arange(len(chosen)) - np.searchsorted(counts[chosen], counts[chosen]) < _MARKS_TRIED]
        yield from (order[firsts[key] : firsts[key] + counts[key]] for key in chosen.tolist())


class _Spacing(Frozen):
    """A possible mark, with how evenly it is spaced."""

    marks: np.ndarray
    period: int  # the median length of their stretches
    even: int  # how many stretches are about that long

    @classmethod
    def of(cls, marks: np.ndarray) -> _Spacing | None:
        lengths = np.diff(marks)
        period = int(np.sort(lengths)[(len(lengths) - 1) // 2])
        near = np.flatnonzero(np.minimum(lengths, period) > ALIKE * np.maximum(lengths, period))
        return cls(marks, period, len(near)) if len(near) >= _ALIKE_STRETCHES * (near[-1] + 1 - near[0]) else None


def _repeats_at(names: np.ndarray, spacing: _Spacing) -> Repeats | None:
    """Return the repeats that these marks cut out, or None if too few of the stretches are alike."""
    marks, lengths = spacing.marks, np.diff(spacing.marks)
    usual = int(np.flatnonzero(lengths == spacing.period)[-1])  # a late one, since the first may be a prefill
    neighbour = marks[usual - 1 if usual else 1]
    openings = (names[mark:][: min(spacing.period, _COMPARED_IN_ORDER)].tolist() for mark in (marks[usual], neighbour))
    if len(marks) > 2 and LCSseq.normalized_similarity(*openings) < _IN_ORDER:
        return None  # any long stretches of one mix of names hold much the same
    # A run of names that spans two repeats, as a perceptron's last and first layer do, is missing after the last.
    if np.array_equal(names[marks[-1] :][: spacing.period + 1], names[marks[usual] : marks[usual + 1] + 1]):
        marks = np.append(marks, marks[-1] + spacing.period)
    likeness = Stretches.of(names, marks, usual).likeness
    alike = np.flatnonzero(likeness > ALIKE)
    first, last = alike[0], alike[-1] + 1  # beyond these, the mark is part of the set-up or of what follows the loop
    if len(alike) < max(_ALIKE_STRETCHES * (last - first), len(lengths) / 2):
        return None
    found = Repeats(marks[first : last + 1], slice(marks[usual], marks[usual + 1]), likeness[first:last])
    return found if len(alike) > 2 or _ends_make_a_repeat(names, found) else None


def _ends_make_a_repeat(names: np.ndarray, found: Repeats) -> bool:
    """Whether the usual stretch is found again in what follows the last mark and what precedes the first."""
    usual, first, last = names[found.usual], found.marks[0], found.marks[-1]
    after, before = follows(usual, names[last:]), follows(usual[::-1], names[:first][::-1])
    return after + before > ALIKE * len(usual) or (len(found.marks) > 2 and after + first > ALIKE * len(usual))
