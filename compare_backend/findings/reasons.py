"""Why some work got slower or faster, in plain words, by the operators that account for it."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.findings.changes import StepSamples
from compare_backend.findings.finding import milliseconds
from compare_backend.model.columns import count_by, pick
from compare_backend.trees.operator_alignment import comparable_shapes
from compare_backend.trees.pair import NO_LAUNCH_NAME, Both, both

_BOILERPLATE = re.compile(r"^autograd::engine::evaluate_function: |^void |at::native::|\(anonymous namespace\)::")
_NAMED_OPERATORS = 4
_WORTH_NAMING = 0.1  # of the largest contribution


def short_name(name: str, limit: int = 60) -> str:
    name = _BOILERPLATE.sub("", name)
    if len(name) <= limit:
        return name
    # A dotted name is told from its neighbours by its end, and a kernel's signature by its start.
    return f"...{name[3 - limit :]}" if re.fullmatch(r"[\w.:]+", name) and "." in name else f"{name[: limit - 3]}..."


def explain(samples: StepSamples, work: Both[np.ndarray], operators: Both[np.ndarray]) -> str:
    """`work` are the rows to explain, and `operators` gives the operator call of every piece of work."""
    pair = samples.pair
    work = both(lambda side: work[side][samples.work_sample[side][work[side]] >= 0])
    calls = both(lambda side: operators[side][work[side]])
    joined = Joined.by(both(lambda side: pick(pair.operator_keys[side], calls[side], 0)))
    names = joined.either(both(lambda side: pair[side].trace.text[pick(pair[side].trace.host.name, calls[side], 0)]))
    diffs = samples.changes(joined.rows, joined.size, work).diff
    causes = defaultdict(list)
    for item in np.argsort(-np.abs(diffs), kind="stable")[:_NAMED_OPERATORS].tolist():
        if abs(diffs[item]) > _WORTH_NAMING * np.abs(diffs).max():
            own = work[0][joined.rows[0] == item], work[1][joined.rows[1] == item]
            why, detail = cause(samples, own, operators, diffs[item] > 0)
            name = short_name(names[item] or NO_LAUNCH_NAME)
            causes[why].append(f"{name} ({', '.join(filter(None, [detail, milliseconds(diffs[item])]))})")
    return "; ".join(f"{why} {', '.join(listed)}" for why, listed in causes.items())


def cause(samples: StepSamples, work: Both[np.ndarray], calls: Both[np.ndarray], slower: bool) -> tuple[str, str]:
    """For the work of one operator: a phrase that its name completes, and a detail."""
    if not len(work[0]) or not len(work[1]):
        return "adds" if len(work[1]) else "drops", ""
    traces = both(lambda side: samples.pair[side].trace)

    def calls_per_step(side: int) -> float:
        own = calls[side][work[side]]
        first = np.unique(np.where(own >= 0, own, -1 - work[side]), return_index=True)[1]
        return float(np.median(count_by(samples.work_sample[side][work[side][first]], len(samples.steps[side]))))

    def texts(side: int, ids: np.ndarray) -> set[str]:
        return set(traces[side].text[np.unique(ids)]) - {""}

    counts = both(calls_per_step)
    times = both(lambda side: traces[side].work.duration[work[side]].sum() / len(samples.steps[side]))
    by_count = (counts[1] - counts[0]) * times[0] / max(counts[0], 1)
    if by_count and (by_count > 0) == slower and abs(by_count) >= abs(times[1] - times[0]) / 3:
        return f"{'more' if slower else 'fewer'} calls of", f"{counts[0]:g} to {counts[1]:g}"
    shapes = both(lambda side: texts(side, pick(traces[side].host.shapes, calls[side][work[side]], 0)))
    shapes = both(lambda side: set(map(comparable_shapes, shapes[side])))
    if all(shapes) and shapes[0] != shapes[1]:
        return "other shapes for", ""
    if texts(0, traces[0].work.label[work[0]]) != texts(1, traces[1].work.label[work[1]]):
        return "another kernel for", ""
    return f"{'slower' if slower else 'faster'} calls of", ""
