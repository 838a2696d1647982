"""Finds the first step and quantity at which two training runs part."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from compare_backend.accuracy.training.conditions import mismatches
from compare_backend.accuracy.training.curves import Curves
from compare_backend.accuracy.training.limits import (
    Excess,
    Series,
    apart_at_the_end,
    first_drift,
    first_jump,
    jump_limits,
)
from compare_backend.accuracy.training.pairing import PairedBlock, PairedCurves, values_of
from compare_backend.accuracy.training.report import (
    GRADIENT_NORM,
    LEARNING_RATE,
    LOSS,
    NON_FINITE,
    UPDATE_NORM,
    BothNonFinite,
    Departure,
    EndsApart,
    HidesFaults,
    LengthsDiffer,
    Mismatch,
    OnlyLossCompared,
    TrainingReport,
)
from compare_backend.model.errors import InputError
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both

_IN_A_STEP = (LOSS, NON_FINITE, GRADIENT_NORM, LEARNING_RATE, "other settings", UPDATE_NORM)  # causes come first
_SAME_SETTING = 1e-4  # relative; a schedule may be computed in float32
_HIDES_FAULTS = math.log(3)  # a limit that wide lets a lost momentum pass


def judge_training(runs: Both[Curves], repeats: Sequence[Curves], ignores: Callable[[str], bool]) -> TrainingReport:
    """Find the first departure between two runs' curves, or the reason why they cannot be judged.

    `repeats` are further runs of the base, which show how far healthy runs differ. `ignores` tells the blocks to leave
    out.
    """
    paired = PairedCurves.of(runs, ignores)
    with_repeats = [_with_repeat(runs[0], repeat, ignores) for repeat in repeats]
    obstacle, steps_of_settings = _first_obstacle(paired, with_repeats)
    judged = obstacle.step if obstacle else paired.steps
    series = {
        quantity: _series(paired, repeats, quantity, judged)
        for quantity in (LOSS, GRADIENT_NORM, UPDATE_NORM)
        if judged and paired.parts_with(quantity)
    }
    limits = jump_limits(series)
    found = [
        *_non_finite(paired),
        *_settings(paired, with_repeats, steps_of_settings),
        *_jumps(paired, series, limits),
    ]
    departure = min(found, key=_order, default=None)
    # A drift's beginning is an estimate, so it leads only if it was plain before anything else happened.
    drifts = [one for one in _drifts(paired, series) if not departure or (one.shown_by or 0) < departure.step]
    departure = min(drifts, key=lambda one: one.shown_by or 0, default=departure)
    unfit: Notice | None = obstacle
    if not departure and series and (excess := apart_at_the_end(series[LOSS])):
        gradual = _departure(paired, LOSS, excess, is_drift=True)
        if any(len(repeat) >= judged for repeat in repeats):
            departure = gradual
        else:
            unfit = obstacle or EndsApart(gradual.step, gradual.values)

    warnings: list[Notice] = []
    if len(runs[0]) != len(runs[1]):
        warnings.append(LengthsDiffer(both(lambda side: len(runs[side]))))
    if not paired.parts_with(GRADIENT_NORM):
        warnings.append(OnlyLossCompared())
    if departure and obstacle and obstacle.step < departure.step:
        warnings.append(obstacle)
    elif not departure and (step := _hides_faults_from(limits)) is not None:
        warnings.append(HidesFaults(step, bool(repeats)))
    curves = both(lambda side: _shown(paired, side, departure))
    return TrainingReport(paired.steps, judged, departure, None if departure else unfit, warnings, curves, len(repeats))


def _with_repeat(base: Curves, repeat: Curves, ignores: Callable[[str], bool]) -> PairedCurves:
    if [block.name for block in repeat.blocks] != [block.name for block in base.blocks]:
        raise InputError(f"{repeat.path.parent}: not a repeat of {base.path.parent}: it trains another model")
    return PairedCurves.of((base, repeat), ignores)


def _first_obstacle(paired: PairedCurves, repeats: list[PairedCurves]) -> tuple[Mismatch | BothNonFinite | None, int]:
    """Return what first stops the curves from being compared, and for how many steps settings still can be.

    Another seed is no obstacle while a repeat with another seed runs too, since that shows what a seed does.
    """
    covered = {
        one.cause: repeat.steps for repeat in sorted(repeats, key=lambda r: r.steps) for one in mismatches(repeat)
    }
    left = [
        Mismatch(one.cause, step, one.subject)
        for one in mismatches(paired)
        if (step := max(one.step, covered.get(one.cause, 0))) < paired.steps
    ]
    broken = np.logical_and(*(_is_broken(run)[: paired.steps] for run in paired.runs))
    lasting = np.logical_and.accumulate(broken[::-1])[::-1]
    obstacles: list[Mismatch | BothNonFinite] = [*left]
    if lasting.any():
        obstacles.append(BothNonFinite(int(lasting.argmax())))
    steps_of_settings = min((one.step for one in left if one.cause != "random"), default=paired.steps)
    return min(obstacles, key=lambda one: one.step, default=None), steps_of_settings


def _is_broken(run: Curves) -> np.ndarray:
    return np.isinf(run.loss) | (run.non_finite > 0).any(axis=1) | np.isinf(run.update_norm).any(axis=1)


def _series(paired: PairedCurves, repeats: Sequence[Curves], quantity: str, steps: int) -> Series:
    def values(run: Curves, side: int) -> np.ndarray:
        rows = values_of(run, quantity, [part.columns[side] for part in paired.parts_with(quantity)])[:steps]
        return np.pad(rows, ((0, steps - len(rows)), (0, 0)), constant_values=np.nan)

    base, comparison = paired.runs
    return Series(quantity, values(base, 0), values(comparison, 1), tuple(values(one, 0) for one in repeats))


def _order(departure: Departure) -> tuple[int, int]:
    """A sort key that puts departures in order of step and, within a step, causes before their effects."""
    return departure.step, _IN_A_STEP.index(
        departure.quantity if departure.quantity in _IN_A_STEP else "other settings"
    )


def _non_finite(paired: PairedCurves) -> Iterator[Departure]:
    """Yield each quantity's first step in which only one run is NaN or Inf. Other data is no excuse for that."""
    for quantity in (LOSS, GRADIENT_NORM, UPDATE_NORM):
        parts = paired.parts[:1] if quantity == LOSS else paired.parts
        base, comparison = (
            values_of(run, quantity, [part.columns[side] for part in parts])[: paired.steps]
            for side, run in enumerate(paired.runs)
        )
        apart = (np.isinf(base) != np.isinf(comparison)) & ~np.isnan(base) & ~np.isnan(comparison)
        if apart.any():
            step = int(apart.any(axis=1).argmax())
            column = _where(apart[step].astype(float) * 2, parts, spreads=True)
            run = paired.runs[int(np.isinf(comparison[step, column]))]
            yield Departure(
                step,
                NON_FINITE if quantity == GRADIENT_NORM else quantity,
                parts[column].name,
                (float(base[step, column]), float(comparison[step, column])),
                "non-finite",
                in_input=_is_given_non_finite(run, step) and not (step and _is_given_non_finite(run, step - 1)),
            )


def _is_given_non_finite(run: Curves, step: int) -> bool:
    return not all(math.isfinite(sums[0]) for sums in run.inputs[step].values())


def _settings(paired: PairedCurves, repeats: list[PairedCurves], steps: int) -> Iterator[Departure]:
    """Yield the first step in which each of the optimizer's settings differs.

    A setting that also differs between repeats, as a rate that drops on a plateau may, is left out.
    """
    varying = {one.quantity for repeat in repeats for one in _settings(repeat, [], repeat.steps)}
    names = ({setting.name for setting in run.settings} for run in paired.runs)
    parts = paired.parts[1:] or paired.parts
    for name in sorted(set.intersection(*names)) if steps else ():
        quantity = LEARNING_RATE if name == "lr" else name.replace("_", " ")
        differing = [(found, part) for part in parts if (found := _setting_differs(paired, name, part, steps))]
        if differing and quantity not in varying:
            (step, values), part = min(differing, key=lambda one: one[0][0])
            alone = sum(found[0] == step for found, _ in differing) == 1 < len(parts)
            yield Departure(step, quantity, part.name if alone else None, values, "setting")


def _setting_differs(paired: PairedCurves, name: str, part: PairedBlock, steps: int) -> tuple[int, Both[float]] | None:
    """Return the first step in which one setting of one block differs, with both values, or None.

    The runs may group a block's parameters differently, so its highest and its lowest value are compared.
    """
    extremes = []
    for run, blocks in zip(paired.runs, part.columns, strict=True):
        groups = [one.values[:steps] for one in run.settings if one.name == name and set(blocks) & set(one.blocks)]
        if not groups:
            return None
        extremes.append(np.stack([np.fmax.reduce(groups), np.fmin.reduce(groups)], axis=1))
    base, comparison = extremes
    near_zero = _SAME_SETTING**2 * np.abs(np.nan_to_num(base)).max()
    apart = ~np.isclose(base, comparison, _SAME_SETTING, near_zero) & ~np.isnan(base) & ~np.isnan(comparison)
    if not apart.any():
        return None
    step, extreme = np.argwhere(apart)[0]
    return int(step), (float(base[step, extreme]), float(comparison[step, extreme]))


def _jumps(paired: PairedCurves, series: dict[str, Series], limits: dict[str, np.ndarray]) -> Iterator[Departure]:
    for quantity, one in series.items():
        if excess := first_jump(one, limits[quantity]):
            yield _departure(paired, quantity, excess)


def _drifts(paired: PairedCurves, series: dict[str, Series]) -> Iterator[Departure]:
    for quantity, one in series.items():
        if excess := first_drift(one, series[LOSS]):
            yield _departure(paired, quantity, excess, is_drift=True)


def _departure(paired: PairedCurves, quantity: str, excess: Excess, is_drift: bool = False) -> Departure:
    parts = paired.parts_with(quantity)
    column = _where(excess.over, parts)
    return Departure(
        excess.step,
        quantity,
        parts[column].name,
        both(lambda side: float(excess.values[side][column])),
        "drift" if is_drift else "jump",
        math.expm1(excess.limits[column]),
        excess.shown_by if is_drift else None,
    )


def _where(over: np.ndarray, parts: list[PairedBlock], spreads: bool = False) -> int:
    """Choose the part to name: the block furthest beyond its limit, or the whole model (0) if most blocks are beyond.

    `over` is each part's gap divided by its limit. A NaN gradient `spreads` backwards, so for that the last block that
    has it is named.
    """
    first = int(parts[0].name is None)
    beyond = first + np.flatnonzero(over[first:] > 1)
    everywhere = len(beyond) == len(parts) - first if spreads else len(beyond) > (len(parts) - first) / 2
    if not len(beyond) or (first and everywhere and over[0] > 1):
        return 0
    return int(beyond[-1] if spreads else beyond[over[beyond].argmax()])


def _hides_faults_from(limits: dict[str, np.ndarray]) -> int | None:
    """Return the step from which the limit on the whole model is mostly too wide to catch a fault, or None."""
    if not limits:
        return None
    wide = limits.get(UPDATE_NORM, limits[LOSS])[:, 0] > _HIDES_FAULTS
    return int(wide.argmax()) if wide.any() and wide[wide.argmax() :].mean() > 0.5 else None


def _shown(paired: PairedCurves, side: int, departure: Departure | None) -> dict[str, np.ndarray]:
    """Return one run's curves to chart: the whole model's, and the one in which the runs part if that is another."""
    run, whole = paired.runs[side], [paired.parts[0].columns[side]]

    def highest(name: str) -> np.ndarray:
        return np.fmax.reduce([np.full(len(run), np.nan), *(one.values for one in run.settings if one.name == name)])

    curves = {
        LOSS: run.loss,
        LEARNING_RATE: highest("lr"),
        GRADIENT_NORM: values_of(run, GRADIENT_NORM, whole)[:, 0],
        UPDATE_NORM: values_of(run, UPDATE_NORM, whole)[:, 0],
    }
    if departure and departure.kind == "setting" and departure.quantity not in curves:
        curves[departure.quantity] = highest(departure.quantity.replace(" ", "_"))
    elif departure and departure.block is not None and departure.quantity in (GRADIENT_NORM, UPDATE_NORM):
        columns = next(part.columns[side] for part in paired.parts if part.name == departure.block)
        curves[f"{departure.quantity} of {departure.block}"] = values_of(run, departure.quantity, [columns])[:, 0]
    curves[NON_FINITE] = run.non_finite.sum(axis=1)
    return {name[0].upper() + name[1:]: np.where(np.isfinite(row), row, np.nan) for name, row in curves.items()}
