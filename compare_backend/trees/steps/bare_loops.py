"""Finds the iterations of a loop that nothing marks, from the sequence of its calls.

repetition.py finds what repeats. This file decides whether those repeats are iterations, since a model's layers repeat
too, and where exactly each begins. They count if they do what only a script does (load a batch, pick a token, wait for
the device), if each is a whole pass through a model, or if nothing else is computed around them. A model shows itself
by a stem and a head: the work before its first layer and after its last.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import comb, log

import numpy as np

from compare_backend.model.columns import pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import Activity, Role, Steps, Trace
from compare_backend.parsers.names.script_parts import multiplies, names_layer, opens_pass, waits_for_device
from compare_backend.trees.steps.call_sequence import CallSequence, call_sequence
from compare_backend.trees.steps.launches import Launches
from compare_backend.trees.steps.notices import StepSign
from compare_backend.trees.steps.repetition import (
    ALIKE,
    Repeats,
    common_start,
    follows,
    layer_count,
    repeats_in,
    signatures,
)
from compare_backend.trees.steps.warm_up import warm_since

HEAD_SHARE = 0.05  # of one repeat's time; a final norm and a head take more than this of a layer's
_STEM_SHARE = 0.01  # likewise, for the embedding or the first convolution before the layers
AFTER_LOOP_SHARE = 0.1  # of the loop's time; more than this after it, as a VAE after denoising, must not go unjudged
_SURELY_LAYERS = 3  # two alike halves also make up one layer, or a pair of layers that alternate
_NORMS_IN_LAYER = 2  # at least, in a layer that has any
_PRODUCTS_IN_LAYER = 4  # at least, in a transformer's
_MOST_LAYERS = 128  # in a pass that only the host's pauses show
NORMS_IN_PASS = 12  # the layers with most have 8, and ResNet-18 has 20
_NAMES_IN_PASS = 50  # distinct ones that compute
_ALIKE_TAKE = 0.25  # of the loop's time, at least; an evaluation between two epochs may take the rest
_FORWARD_SHARE = 0.1  # of an iteration with a backward pass
_REPLAYED_SHARE = 0.9
_LOGGING_CALLS = 8  # that some iterations make and others do not
_STRAY_SHARE = 0.01  # of its calls or its time, which an iteration may lack and still be whole
_LEAST_CALLS = 1 / 3  # the share of the usual calls that even an iteration that differs, as a prefill does, must have
_FIRST_LONGEST = 2  # times the calls of the others
_NEARLY_ALL = 0.75  # of the calls; a loop that holds less may be a part of one whose kernels change
_DWARFS = 4  # times as many calls as another loop, which then is autotuning
_LONGER_PAUSE = 1.1  # times the pause before; between passes of nn.TransformerEncoder it was 1.13 to 1.36
_PAUSED_PASSES, _BY_CHANCE = 0.8, 0.005  # the share of passes that must follow one, and how likely that may be


def bare_loop(trace: Trace, launches: Launches) -> tuple[Steps, StepSign] | None:
    """Return the loop's steps and how sure they are, or None if there is no loop.

    Operators are tried first, since they stay the same when shapes and kernels change, and then launches. Without
    operators, kernels are also tried by family, since a growing sequence makes a library pick other kernels.
    """
    on_device, warm = trace.capture.platform != "CPU", warm_since(trace)
    has_operators = on_device and bool((trace.host.role == Role.OPERATOR).any())
    loop = _loop_in(trace, call_sequence(trace, launches, with_operators=True), warm)
    if has_operators and not loop:
        loop = _loop_in(trace, call_sequence(trace, launches, with_operators=False), warm)
    if on_device and not has_operators and _share_in_steps(loop) < _NEARLY_ALL:
        other = _loop_in(trace, call_sequence(trace, launches, with_operators=False, by_family=True), warm)
        loop = other if other and other.is_scripted and _share_in_steps(other) > _share_in_steps(loop) else loop
    return loop.steps() if loop and loop.sign else None


def _share_in_steps(loop: _Loop | None) -> float:
    """Return the share of all calls that lies in the loop's iterations."""
    return float(loop.cuts[-1] - loop.cuts[0]) / len(loop.calls) if loop and loop.sign else 0


def _loop_in(trace: Trace, calls: CallSequence, warm: int | None) -> _Loop | None:
    """Find the loop in these calls. `warm` is when the one-off work of a cold capture ends.

    Autotuning repeats too, and may compute for longer than the loop. So if the loop found is small, the search is made
    again with only the work after `warm` counted.
    """
    loop = _outermost(trace, calls, warm is not None)
    if (
        warm is None
        or _share_in_steps(loop) * _DWARFS >= 1
        or not (computing := calls.computing * (calls.start > warm)).any()
    ):
        return loop
    later = _outermost(trace, replace(calls, computing=computing), starts_cold=False)
    return later if later and later.is_sure and _share_in_steps(later) > _DWARFS * _share_in_steps(loop) else loop


def _outermost(trace: Trace, calls: CallSequence, starts_cold: bool) -> _Loop | None:
    """Return the outermost repeats that are a loop of their own.

    Logging in every tenth iteration makes ten iterations repeat as one, so inner repeats may replace outer ones.
    """
    found = None
    for repeats in repeats_in(calls.name, calls.computing, calls.detail):
        inner = _Loop(trace, calls, repeats, starts_cold)
        if found is None or inner.replaces(found):
            found = inner
        elif found.sign and not inner.is_whole_pass:
            break  # anything smaller is a part of one pass
    return found


class _Loop(Frozen):
    """One level of repetition, examined as a possible loop. Positions are rows of `calls`."""

    trace: Trace
    calls: CallSequence
    repeats: Repeats
    starts_cold: bool  # uncut, the capture could not be judged at all, so more may be set aside

    @cached_property
    def sign(self) -> StepSign | None:
        """Return "sequence" for sure iterations, "block" for what may be iterations or layers, and None for layers."""
        if not self._holds_the_work:
            return None
        usual = self.repeats.usual
        if (
            self._does_what_scripts_do
            or self._has_call(usual, opens_pass)
            or (self._is_between_models and self._are_identical)
        ):
            return "sequence"
        if self._in_named_layers or self._has_call(slice(self._extent[0]), opens_pass) or self._are_two_halves:
            return None
        has_stem, has_head = self._stem_and_head()
        if self.calls.concludes[usual].any():
            is_layer = 0 < self.calls.normalises[usual].sum() <= _NORMS_IN_LAYER  # a router picks too, in each layer
            return None if has_stem and (has_head or is_layer) else "sequence"
        if self.is_whole_pass:
            return None if has_stem and (has_head or not self._are_identical) else "sequence"
        if (has_stem or has_head) and not self._is_prepared_benchmark:
            return None
        if self._layers or self._waits:
            return "sequence"
        return "block" if len(self.cuts) > 3 and self._are_identical else None

    @cached_property
    def _times(self) -> tuple[int, int, int]:
        """The time spent computing before the loop, in its whole repeats, and after it."""
        elapsed, (begin, end) = self.calls.elapsed, self._extent
        return elapsed[begin], elapsed[self.cuts[-1]] - elapsed[self.cuts[0]], elapsed[-1] - elapsed[end]

    @property
    def _holds_the_work(self) -> bool:
        """Whether there are two repeats or more, and little is computed after them or between them."""
        if len(self.cuts) < 3:
            return False
        _, within, after = self._times
        between = np.diff(self.calls.elapsed[self.repeats.marks])
        most_after = 1 if self.starts_cold else AFTER_LOOP_SHARE
        in_alike = between[self.repeats.likeness > ALIKE].sum()
        return bool(after < most_after * within and in_alike > _ALIKE_TAKE * between.sum())

    def _stem_and_head(self) -> tuple[bool, bool]:
        """Whether enough is computed before the repeats, and after them, to be the two ends of a model."""
        (before, _, after), one = self._times, self.calls.computing[self.repeats.usual].sum()
        return before > _STEM_SHARE * one, before > 0 and after > HEAD_SHARE * one

    @property
    def _are_identical(self) -> bool:
        """Whether most repeats compute with the same shapes and kernels. The stages of a convolutional net do not."""
        rows = np.flatnonzero(self.calls.computing)
        count, repeat = len(self.cuts) - 1, np.searchsorted(self.cuts, rows, "right") - 1
        kinds = signatures(np.where(repeat < count, repeat, -1), self.calls.detail[rows], count)
        return bool(2 * np.unique(kinds, return_counts=True)[1].max() > count)

    @property
    def is_sure(self) -> bool:
        """Whether the repeats are iterations by what they hold, whatever lies around them."""
        return bool(self.sign and (self._does_what_scripts_do or self.is_whole_pass))

    @property
    def is_scripted(self) -> bool:
        """Whether each repeat shows a script at work, as by picking a token or loading a batch."""
        return bool(self.sign and (self._does_what_scripts_do or self.calls.concludes[self.repeats.usual].any()))

    @property
    def _is_between_models(self) -> bool:
        """Whether each repeat is a deep model and another one runs before or after, as in a diffusion pipeline."""
        parts = slice(self._extent[0]), self.repeats.usual, slice(self._extent[1], None)
        before, one, after = (self.calls.normalises[part].sum() for part in parts)
        return bool(min(one, max(before, after)) >= NORMS_IN_PASS and not self._in_named_layers)

    @cached_property
    def is_whole_pass(self) -> bool:
        """Whether one repeat is a pass through a model, and so cannot be a layer."""
        calls, usual = self.calls, self.repeats.usual
        is_graph = calls.replayed[usual].sum() > _REPLAYED_SHARE * calls.computing[usual].sum()
        is_varied = len(np.unique(calls.name[usual][calls.computing[usual] > 0])) >= _NAMES_IN_PASS
        is_deep = calls.normalises[usual].sum() >= NORMS_IN_PASS or self._layers >= _SURELY_LAYERS
        return bool(is_graph or is_varied or is_deep or self._trains or self._has_call(usual, opens_pass))

    def replaces(self, outer: _Loop) -> bool:
        """Whether these repeats are the real loop, and `outer` only several of them or a chance part of them."""
        marks, period = self.repeats.marks, self.repeats.period
        (begin, end), (outer_begin, outer_end) = self._extent, outer._extent
        goes_further = end - begin > outer_end - outer_begin + 2 * period
        if not outer.sign and goes_further and 2 * (outer_end - outer_begin) < end - begin:
            return True
        if not outer.sign and len(outer.repeats.marks) == 2 and end - begin >= outer_end - outer_begin and self.is_sure:
            return True  # something happened twice during the loop, such as a report
        unlike = (1 - self.repeats.likeness) * np.maximum(np.diff(marks), period)
        covers = begin - period <= outer.repeats.marks[0] and end + period >= outer.repeats.marks[-1]
        is_even = covers and unlike[1:].max(initial=0) <= max(_LOGGING_CALLS, _STRAY_SHARE * period)
        return bool(is_even and (goes_further or self.is_whole_pass) and self.sign)

    def steps(self) -> tuple[Steps, StepSign]:
        """Return the steps and their sign.

        Each lasts until the next begins, and the last is followed by the usual pause.
        """
        depth = self._layers_between_pauses()
        calls, cuts = self.calls, self.cuts[::depth]
        ends = np.maximum.reduceat(calls.end[: cuts[-1]], cuts[:-1])
        starts = calls.start[cuts[:-1]]
        last = ends[-1] + max(int(np.median(starts[1:] - ends[:-1])), 0)
        if cuts[-1] < len(calls) and calls.computing[cuts[-1] :].any():
            last = min(last, calls.start[cuts[-1] + (calls.computing[cuts[-1] :] > 0).argmax()] - 1)
        steps = Steps.of(len(starts), number=np.arange(len(starts)), start=starts, end=np.append(starts[1:], last))
        return steps, "block" if self.sign == "block" and depth == 1 else "sequence"

    def _layers_between_pauses(self) -> int:
        """Return how many repeats make one pass through a bare stack of equal layers, or 1 if nothing shows that.

        Only the host shows it, by pausing longer between passes. A depth counts if nearly every pass at that depth
        follows a longer pause, and chance is unlikely to have put them there.
        """
        calls, cuts, count = self.calls, self.cuts, len(self.cuts) - 1
        if self.sign != "block" or not calls.normalises[self.repeats.usual].any():
            return 1
        pauses = calls.start[cuts[1:-1]] - calls.end[cuts[1:-1] - 1]
        is_longer, repeat = pauses[1:] > _LONGER_PAUSE * np.maximum(pauses[:-1], 0), np.arange(2, count)
        for depth in (one for one in range(2, min(count // 2, _MOST_LAYERS) + 1) if count % one == 0):
            opens = repeat % depth == 0
            passes, missed = int(opens.sum()), int((opens & ~is_longer).sum())
            usual = (is_longer[~opens].sum() + 1) / ((~opens).sum() + 2)
            if passes - missed >= _PAUSED_PASSES * passes and (
                log(comb(passes, missed)) + (passes - missed) * log(usual) < log(_BY_CHANCE)
            ):
                return depth
        return 1

    @cached_property
    def cuts(self) -> np.ndarray:
        """The first call of each whole iteration, and the call after the last."""
        names, marks, period = self.calls.name, self.repeats.marks, self.repeats.period
        closing = self._closing_calls()
        cuts = marks + closing
        usual = names[self.repeats.usual]
        for odd in np.flatnonzero(np.diff(marks) != period).tolist():
            if common_start(usual, names[marks[odd] : marks[odd + 1]]) < closing:
                cuts[odd] = max(marks[odd + 1] - (period - closing), marks[odd] + 1)
        cuts = np.minimum(cuts, np.append(marks[1:], cuts[-1]))
        end = self._extent[1]
        if not self._computes_nothing(end - marks[-1], closing):
            cuts = cuts[:-1]
        elif end < cuts[-1]:  # the last iteration ends in a way of its own
            cuts[-1] = len(names) if len(names) - end <= _LOGGING_CALLS else end
        # A few calls between two runs of the loop, as `generate()` makes to prepare, join the iteration after them.
        follows_stub = np.append(False, np.diff(cuts[:-1]) < _LEAST_CALLS * period)[: len(cuts) - 1]
        cuts = np.delete(cuts, np.flatnonzero(follows_stub))
        return np.append(self._first_calls(int(cuts[0])), cuts).astype(np.int64)

    @cached_property
    def _extent(self) -> tuple[int, int]:
        """The first call that follows the loop's pattern, and the call after the last.

        Both may lie beyond the marks.
        """
        names, marks = self.calls.name, self.repeats.marks
        usual = names[self.repeats.usual]
        before, after = follows(usual[::-1], names[: marks[0]][::-1]), follows(usual, names[marks[-1] :])
        return int(marks[0] - before), int(marks[-1] + after)

    def _closing_calls(self) -> int:
        """Return how many calls an iteration has from its mark to its end.

        The end of the last iteration shows that. If the recording begins or ends midway, the longest pause does.
        """
        calls, marks, period = self.calls, self.repeats.marks, self.repeats.period
        begin, end = self._extent
        before, after = int(marks[0] - begin), int(end - marks[-1])
        if before + after < period and self._computes_nothing(after, period - before):
            return period - before
        if before + after >= period and (end < len(calls) or begin == 0) and before < period:
            return after if begin or before + after <= (1 + _STRAY_SHARE) * period else self._after_longest_pause()
        return self._after_longest_pause() if begin == 0 and end == len(calls) else after

    def _after_longest_pause(self) -> int:
        calls, marks, period = self.calls, self.repeats.marks, self.repeats.period
        places = marks[:-1][np.diff(marks) == period][:, None] + np.arange(period)
        pauses = calls.start[places + 1] - calls.start[places]
        return int(np.median(pauses, axis=0).argmax()) + 1

    def _computes_nothing(self, start: int, stop: int) -> bool:
        """Whether this part of a usual repeat takes a negligible share of its computing time."""
        time = self.calls.computing[self.repeats.usual]
        return bool(time[start:stop].sum() <= _STRAY_SHARE * time.sum())

    def _first_calls(self, cut: int) -> list[int]:
        """Return the first call of each whole iteration before `cut`. The very first may differ, as a prefill does."""
        calls, period, begin = self.calls, self.repeats.period, self._extent[0]
        found = [max(cut - period, begin)] if cut - begin >= (1 - _STRAY_SHARE) * period else []
        cut, first = min([cut, *found]), int((calls.computing > 0).argmax())
        if begin <= first or cut <= first:  # nothing precedes the loop, or the recording began in an iteration
            return found
        ends_alike = begin < cut and calls.name[cut - 1] in calls.name[cut:][:period][-2:]
        if not ends_alike and not self._trains:  # a prefill ends as the others do, and an encoder does not
            return found
        first = first if cut - first <= _FIRST_LONGEST * period else cut - period
        held, usual = (
            np.bincount(calls.name[part], minlength=len(calls)) for part in (slice(first, cut), self.repeats.usual)
        )
        return [first, *found] if np.minimum(held, usual).sum() >= _LEAST_CALLS * period else found

    @property
    def _are_two_halves(self) -> bool:
        """Whether there are only two repeats and they differ. Any deep model's two halves are much alike."""
        names, cuts = self.calls.name, self.cuts
        return len(cuts) == 3 and not np.array_equal(
            np.sort(names[cuts[0] : cuts[1]]), np.sort(names[cuts[1] : cuts[-1]])
        )

    @cached_property
    def _layers(self) -> int:
        """How many layers one repeat holds.

        A layer has two norms or none. Parts with one each are the halves of a transformer's layer, or the
        convolutions of a residual block.
        """
        count, norms = layer_count(self.calls.name[self.repeats.usual]), self.calls.normalises[self.repeats.usual].sum()
        return 0 if 0 < norms < _NORMS_IN_LAYER * count else count

    @property
    def _spans(self) -> np.ndarray:
        return self.calls.span[self.repeats.usual]

    @property
    def _trains(self) -> bool:
        """Whether each repeat has a forward and a backward pass."""
        time = self.calls.computing[self.repeats.usual]
        backward = pick(self.trace.host.role, self._spans, Role.LAUNCH) == Role.AUTOGRAD
        return bool(backward.any() and time[~backward].sum() > _FORWARD_SHARE * time.sum())

    @property
    def _does_what_scripts_do(self) -> bool:
        """Whether each repeat loads a batch, trains, or synchronises the device."""
        loads = (pick(self.trace.host.activity, self._spans, Activity.OTHER) == Activity.DATA_LOADING).any()
        return bool(loads or self._trains or self._has_call(self.repeats.usual, waits_for_device))

    @property
    def _waits(self) -> bool:
        """Whether the host waits for the device in each repeat, as `item()` does."""
        host, usual = self.trace.host, self.repeats.usual
        since, until = np.searchsorted(host.start, self.calls.start[[usual.start, usual.stop]])
        return bool((host.activity[since:until] == Activity.SYNCHRONISATION).any())

    @property
    def _is_prepared_benchmark(self) -> bool:
        """Whether the little work before the repeats only prepares inputs, since they cannot be a model's layers.

        They cannot if each is a single operator, or if each has no norm and few matrix products and nothing follows.
        """
        calls, usual, (before, within, after) = self.calls, self.repeats.usual, self._times
        are_no_layers = np.count_nonzero(calls.computing[usual]) == 1 or (
            not after and not calls.normalises[usual].any() and self._products < _PRODUCTS_IN_LAYER
        )
        return bool(are_no_layers and before <= AFTER_LOOP_SHARE * within)

    @property
    def _products(self) -> int:
        """How many matrix products and convolutions one repeat launches."""
        trace, usual, asked = self.trace, self.repeats.usual, self.trace.asked_at()
        within = (asked >= self.calls.start[usual.start]) & (asked < self.calls.start[usual.stop])
        return int(trace.map_text(trace.work.name[within], multiplies, bool).sum())

    @property
    def _in_named_layers(self) -> bool:
        """Whether each repeat has a module or a range of its own, such as `layer 3`."""
        host, count = self.trace.host, len(self.repeats.marks)
        labels, calls = np.unique(host.name[np.isin(host.role, (Role.ANNOTATION, Role.MODULE))], return_counts=True)
        return sum(map(names_layer, self.trace.text[labels[2 * calls <= count]])) >= max(count - 1, 2)

    def _has_call(self, calls: slice, test: Callable[[str], bool]) -> bool:
        """Whether the name of any of these calls passes the test."""
        names = np.unique(pick(self.trace.host.name, self.calls.span[calls], 0))
        return any(map(test, self.trace.text[names]))
