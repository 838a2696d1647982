"""The series behind the page's charts: each step's time, memory, training curves, error by layer, and ranks by step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from compare_backend.accuracy.outcome import ModuleAccuracy
from compare_backend.beans.figures import MS
from compare_backend.findings.outcome import Outcome
from compare_backend.model.frozen import Frozen

_MOST_POINTS = 200
_IN_ORDER = "step, in the order of recording"
_LAYERS = "module, in the order of their outputs"
_STRONGEST = 1.25  # the strongest colour needs this multiple of the lowest value, so that like ranks look alike


class ChartLine(Frozen):
    """One line of a chart. `side` is 0 for the base and 1 for the comparison."""

    side: int
    x: np.ndarray
    y: np.ndarray
    apart: np.ndarray  # points that are not judged, which the line skips
    names: Sequence[str] | None = None  # of the points


class LineChart(Frozen):
    title: str
    x_title: str
    series: Sequence[ChartLine]
    note: str = ""
    logarithmic: bool = False
    marks: Sequence[tuple[float, str]] = ()  # places along x, with a label
    by_side: bool = True  # each series is one run's


class Heatmap(Frozen):
    """A grid of coloured cells for each run, with a row for each rank and a column for each step."""

    title: str
    note: str
    rows: Sequence[str]
    values: Sequence[np.ndarray]  # for each side, rows x steps; NaN is blank

    @cached_property
    def _range(self) -> tuple[float, float]:
        known = np.concatenate([side[np.isfinite(side)] for side in self.values])
        return float(known.min()), float(max(known.max(), _STRONGEST * known.min(), 1e-9))

    def strength(self, value: float) -> float:
        """How opaque the cell of this value is, from faint for the lowest to strong for the highest."""
        low, high = self._range
        return 0.08 + 0.55 * (value - low) / (high - low)


def line_charts(outcome: Outcome, sides: Sequence[int]) -> Iterator[LineChart]:
    """Yield the charts for which there are data. If accuracy failed, those about accuracy come first."""
    costs = [*_unprofiled_times(outcome, sides), *_step_times(outcome, sides), *_memory(outcome, sides)]
    numbers = [*_errors(outcome), *_training(outcome)]
    for chart in numbers + costs if outcome.inaccurate else costs + numbers:
        if any(np.isfinite(series.y).sum() > 1 for series in chart.series):
            yield chart


def _series(
    side: int, x: np.ndarray, y: np.ndarray, apart: np.ndarray | None = None, names: Sequence[str] = ()
) -> ChartLine:
    """Make a line. A long one is thinned to the highest and lowest point of each stretch, so that no spike is lost."""
    kept = np.arange(len(x))
    if len(x) > _MOST_POINTS:
        stretches, known = np.array_split(kept, _MOST_POINTS // 2), np.nan_to_num(y, nan=np.inf)
        kept = np.unique([rows[find(known[rows])] for rows in stretches for find in (np.argmin, np.argmax)])
    return ChartLine(
        side,
        x[kept],
        y[kept],
        np.zeros(len(kept), bool) if apart is None else apart[kept],
        [names[row] for row in kept.tolist()] if names else None,
    )


def _unprofiled_times(outcome: Outcome, sides: Sequence[int]) -> Iterator[LineChart]:
    if evidence := outcome.evidence:
        times = [np.array([ns for one in evidence.pair[side].unprofiled for ns in one.step_ns]) for side in sides]
        series = [_series(side, np.arange(len(own)) + 1, own / MS) for side, own in enumerate(times) if len(own)]
        yield LineChart("Each step's time without the profiler (ms)", _IN_ORDER, series)


def _step_times(outcome: Outcome, sides: Sequence[int]) -> Iterator[LineChart]:
    if evidence := outcome.evidence:
        steps = [evidence.pair[side].steps for side in sides]
        # The profiler's own numbers, which the timeline gives too, serve only if they line the two runs up.
        numbered = all(np.array_equal(own.number, steps[0].number[0] + np.arange(len(own))) for own in steps)
        series = [
            _series(side, own.number if numbered else np.arange(len(own)) + 1, own.duration / MS, ~own.typical)
            for side, own in enumerate(steps)
        ]
        note = "" if all(own.typical.all() for own in steps) else "A hollow point is warm-up or a partial step."
        yield LineChart("Each profiled step's time (ms)", "step" if numbered else _IN_ORDER, series, note)


def _memory(outcome: Outcome, sides: Sequence[int]) -> Iterator[LineChart]:
    known = {side: one for side in sides if outcome.memory and (one := outcome.memory.sides[side]) and len(one.curve)}
    series = [
        _as_stairs(_series(side, one.curve.position * 100, one.curve.allocated / 2**20)) for side, one in known.items()
    ]
    whole = "the recorded history" if any(one.is_snapshot for one in known.values()) else "a typical step"
    yield LineChart("Allocated memory (MiB)", f"% of {whole}", series)


def _as_stairs(series: ChartLine) -> ChartLine:
    """Turn a line into steps, for an amount that holds from each point until the next."""
    x, y = np.repeat(series.x, 2)[1:], np.repeat(series.y, 2)[:-1]
    return ChartLine(series.side, x, y, np.zeros(len(x), bool))


def _as_they_finish(modules: Sequence[ModuleAccuracy]) -> list[ModuleAccuracy]:
    """Order modules by when their output is ready. A parent listed first would show an error before its origin."""
    ends: dict[str, int] = {}
    for place, module in enumerate(modules):
        parts = module.name.split(".")
        ends |= {".".join(parts[:depth]): place for depth in range(len(parts) + 1)}
    return sorted(modules, key=lambda module: (ends[module.name], -len(module.name)))


def _errors(outcome: Outcome) -> Iterator[LineChart]:
    modules = [module for module in _as_they_finish(outcome.tensors.modules) if module.relative_error is not None]
    errors, names = (
        np.array([module.relative_error for module in modules], float),
        [one.name or "model" for one in modules],
    )
    marks = [(place + 1.0, f"◆ {names[place]}") for place, module in enumerate(modules) if module.verdict == "origin"]
    if (errors > 0).any():
        series = _series(1, np.arange(len(modules)) + 1, errors, names=names)
        yield LineChart("Relative error by layer", _LAYERS, [series], "", True, marks[:3], False)
    effects = np.array([module.effect or np.nan for module in modules], float)
    if len(known := np.flatnonzero(effects > 0)):
        series = _series(1, known + 1, effects[known], names=[names[place] for place in known])
        worst = int(np.nanargmax(effects))
        note = "An estimate of what each layer's own error does to the model's output."
        yield LineChart("Effect by layer", _LAYERS, [series], note, True, [(worst + 1.0, names[worst])], False)


def _training(outcome: Outcome) -> Iterator[LineChart]:
    if (training := outcome.training) is None:
        return
    marks = [(float(training.departure.step), "the runs part")] if training.departure else []
    for label in training.curves[0]:
        curves = [curves.get(label, np.zeros(0)) for curves in training.curves]
        every = np.concatenate(curves)
        finite_alike = np.array_equal(np.isfinite(curves[0]), np.isfinite(curves[1]))
        if len(np.unique(every[np.isfinite(every)])) <= 1 and finite_alike:
            continue  # one flat line, such as a constant learning rate
        yield LineChart(
            label, "training step", [_series(side, np.arange(len(y)), y) for side, y in enumerate(curves)], marks=marks
        )


def ranks_by_step(outcome: Outcome, sides: Sequence[int]) -> Heatmap | None:
    """Map each rank's time in each step, without the time in which it only communicates.

    Whole steps would tell nothing, since every rank's step is as long as the slowest one's.
    """
    ranks = [rank for rank in outcome.ranks if len(rank.own_times[0])]
    if len(ranks) < 2:
        return None

    def table(side: int) -> np.ndarray:
        values = np.full((len(ranks), min(max(len(rank.own_times[side]) for rank in ranks), _MOST_POINTS // 4)), np.nan)
        for row, rank in zip(values, ranks, strict=True):
            row[: len(rank.own_times[side])] = np.divide(rank.own_times[side][: len(row)], MS)
        return values

    note = "Time spent only communicating is left out. In each step, the others wait for the rank with the most."
    return Heatmap("Ranks by step (ms)", note, [f"rank {rank.rank}" for rank in ranks], [table(side) for side in sides])
