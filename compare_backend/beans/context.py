"""What every timing sheet is made from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compare_backend.beans.figures import Floors
from compare_backend.model.columns import pick
from compare_backend.trees.operator_alignment import AlignedOperators, OperatorAligner
from compare_backend.trees.pair import NO_LAUNCH_NAME, Both, TreePair, both
from compare_backend.trees.tree import Operators
from compare_backend.trees.typical_steps import median_step, typical_steps

MAX_DETAILED_CALLS = 10_000
LEFT_OUT = -2


@dataclass(frozen=True)
class Context:
    pair: TreePair
    floors: Floors
    use_input_shape: bool = False
    max_kernel_num: int | None = None
    all_details: bool = False

    @cached_property
    def step_counts(self) -> Both[int]:
        return both(lambda side: max(len(typical_steps(self.pair[side])), 1))

    @cached_property
    def step_device_time(self) -> float:
        return float(self.pair[0].trace.work.duration.sum()) / self.step_counts[0]

    def tones(self, sums: Both[np.ndarray]) -> np.ndarray:
        """For device times summed over the capture."""
        return self.floors.tones(sums, self.step_device_time, self.step_counts)

    def call_tones(self, durations: Both[np.ndarray], spans: Both[np.ndarray]) -> np.ndarray:
        """For single calls. A step that only one run has is no change. A row of no call sums the listed steps."""
        steps = np.maximum(*both(lambda side: pick(self.detail_scope(side, self.pair[side].step), spans[side])))
        shared = steps < min(max(len(tree.trace.steps), 1) for tree in self.pair)
        pooled = (np.maximum(*spans) < 0) & (self.detailed_step is None)
        return np.where(pooled, self.tones(durations), self.floors.tones(durations, self.step_device_time) * shared)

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
        """Steps -> the scopes within which calls pair, or `LEFT_OUT`."""
        if self.detailed_step is not None:
            return np.where(steps == self.detailed_step[side], 0, LEFT_OUT)
        return self._scope(steps)

    def _scope(self, steps: np.ndarray) -> np.ndarray:
        return steps if all(len(tree.trace.steps) for tree in self.pair) else np.zeros_like(steps)

    @cached_property
    def listed_calls(self) -> AlignedOperators:
        scopes = both(lambda side: self.detail_scope(side, self.pair[side].step))
        return self.aligner.top_level(scopes, self.max_kernel_num)

    @cached_property
    def compared_operators(self) -> Both[Operators]:
        """The calls that the operator and memory statistics sum."""
        if self.max_kernel_num is None:
            return both(lambda side: self.pair[side].top_operators)
        every = self.aligner.top_level(both(lambda side: self._scope(self.pair[side].step)), self.max_kernel_num)
        calls = both(lambda side: np.sort(every.spans[side][every.spans[side] >= 0]))
        return both(lambda side: Operators(calls[side], every.operators[side].of_span, every.operators[side].of_work))

    def names(self, side: int, spans: np.ndarray, missing: str | None = NO_LAUNCH_NAME) -> np.ndarray:
        trace = self.pair[side].trace
        return np.where(spans >= 0, trace.text[pick(trace.host.name, spans, 0)], np.array(missing, object))
