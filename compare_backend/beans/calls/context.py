"""Holds what the sheets of single calls share: both trees, how their calls pair, and which steps are listed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.beans.tones import heavy_changes, tones_of
from compare_backend.model.columns import pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import Both, both
from compare_backend.placement.caution import is_placed
from compare_backend.profiles.pairing.pair import NO_LAUNCH_NAME, ProfilePair
from compare_backend.statistics.parts import signs_of
from compare_backend.trees.operator_alignment import AlignedOperators, OperatorAligner
from compare_backend.trees.pair import TreePair
from compare_backend.trees.steps.typical import median_step
from compare_backend.trees.tree import Operators, Tree

MAX_DETAILED_CALLS = 10_000
LEFT_OUT = -2


class Context(Frozen):
    """The two runs and the user's options, with what is derived from them once for all these sheets."""

    trees: Both[Tree]
    profiles: ProfilePair
    modules: Both[np.ndarray]  # for each module of a tree, that of its profile
    use_input_shape: bool = False
    max_kernel_num: int | None = None
    all_details: bool = False

    @cached_property
    def pair(self) -> TreePair:
        """Both trees, with ids for operators, shapes and modules that the sides share."""
        profiles, trees = self.profiles, self.trees
        in_trees = profiles.has_modules and not any(is_placed(profiles))
        rows = both(lambda side: profiles.module_pairs.rows[side][self.modules[side]] * in_trees)
        return TreePair(
            trees,
            both(lambda side: profiles.operator_keys[side][trees[side].trace.host.name]),
            both(lambda side: profiles.shapes[side][trees[side].trace.host.shapes]),
            both(lambda side: rows[side][trees[side].module]),
        )

    def call_tones(
        self,
        durations: Both[np.ndarray],
        spans: Both[np.ndarray],
        site_kinds: Both[np.ndarray],
        kinds_of: Callable[[int], np.ndarray],
    ) -> np.ndarray:
        """Colour the rows whose call changed by more than all calls of its kind vary from step to step.

        A kind is what calls are grouped by, such as their operator: `site_kinds` gives each site's, and `kinds_of` each
        row's on a side. Calls in a step that only one run has are not coloured. A row without a call on either side
        sums all the listed steps, and is judged by its mean.
        """
        profiles = self.profiles
        kinds = np.where(spans[0] >= 0, kinds_of(0), kinds_of(1))
        joined = Joined.by((site_kinds[0], np.append(site_kinds[1], kinds)))
        size = len(site_kinds[1])
        item, changes = heavy_changes(profiles, (joined.rows[0], joined.rows[1][:size]), joined.size)
        noise = pick(np.where(changes.unknown, np.inf, changes.noise), item[joined.rows[1][size:]], 0) if changes else 0
        steps = np.maximum(*both(lambda side: pick(self.detail_scope(side, self.pair[side].step), spans[side])))
        shared = steps < min(max(len(tree.trace.steps), 1) for tree in self.pair)
        summed = (np.maximum(*spans) < 0) & (self.detailed_step is None)
        per_step = both(lambda side: durations[side] / np.where(summed, profiles[side].captured_steps, 1))
        return tones_of(signs_of(per_step, profiles.floors, profiles.step_time, noise)) * shared

    @cached_property
    def aligner(self) -> OperatorAligner:
        return OperatorAligner(self.pair, self.use_input_shape)

    @cached_property
    def detailed_step(self) -> Both[int] | None:
        """The one step of each side that the per-call sheets cover, if they do not cover everything."""
        calls = max(len(tree.calls) + len(tree.module_operators.spans) for tree in self.pair)
        if self.all_details or calls <= MAX_DETAILED_CALLS or max(len(tree.trace.steps) for tree in self.pair) < 2:
            return None
        return both(lambda side: median_step(self.pair[side]))

    @property
    def detail_note(self) -> str:
        if self.detailed_step is None:
            return ""
        numbers = [
            tree.trace.steps.number[[step]][0] if len(tree.trace.steps) else "whole"
            for tree, step in zip(self.pair, self.detailed_step, strict=True)
        ]
        return (
            f"Only the median step is listed (base: {numbers[0]}, comparison: {numbers[1]}), as a run has more than "
            f"{MAX_DETAILED_CALLS:,} calls. --all_details lists every step."
        )

    def detail_scope(self, side: int, steps: np.ndarray) -> np.ndarray:
        """Map each step to a number that is equal where calls may pair, or to `LEFT_OUT` if it is not listed."""
        if self.detailed_step is not None:
            return np.where(steps == self.detailed_step[side], 0, LEFT_OUT)
        return self._scope(steps)

    def _scope(self, steps: np.ndarray) -> np.ndarray:
        return steps if all(len(tree.trace.steps) for tree in self.pair) else np.zeros_like(steps)

    @cached_property
    def listed_calls(self) -> AlignedOperators:
        """The outermost operator calls of the listed steps, paired."""
        scopes = both(lambda side: self.detail_scope(side, self.pair[side].step))
        return self.aligner.top_level(scopes, self.max_kernel_num)

    @cached_property
    def compared_operators(self) -> Both[Operators]:
        """The calls of every step, split as far as `max_kernel_num` asks."""
        every = self.aligner.top_level(both(lambda side: self._scope(self.pair[side].step)), self.max_kernel_num)
        calls = both(lambda side: np.sort(every.spans[side][every.spans[side] >= 0]))
        return both(lambda side: Operators(calls[side], every.operators[side].of_span, every.operators[side].of_work))

    def names(self, side: int, spans: np.ndarray, missing: str | None = NO_LAUNCH_NAME) -> np.ndarray:
        trace = self.pair[side].trace
        return np.where(spans >= 0, trace.text[pick(trace.host.name, spans, 0)], np.array(missing, object))
