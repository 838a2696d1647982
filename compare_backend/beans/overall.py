"""OverallMetrics: how each run's time splits into computing, communication and free time, side by side."""

from __future__ import annotations

import numpy as np

from compare_backend.beans.calls.context import Context
from compare_backend.beans.figures import MS, diff, per_side, ratio
from compare_backend.beans.kernel_classes import Keywords
from compare_backend.beans.time_split import END_TO_END, FREE, Path, TimeSlice, split_time
from compare_backend.beans.tones import tones_of
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind, Trace
from compare_backend.statistics.parts import signs_of
from compare_backend.statistics.totals import Change
from compare_backend.trees.pair import TreePair

NAME = "OverallMetrics"
_NOTE = (
    "Sums as msprof-analyze counts them, from the first kernel to the last, or over the judged steps of a run that has "
    "warm-up. StepBridge has the verdict's figures."
)


def overall(context: Context, keywords: Keywords, step: Change | None, device: Change | None) -> Sheet:
    labels = _group_labels(context.pair)
    splits = both(lambda side: split_time(context.pair[side], context.profiles[side], keywords, labels[side]))
    rank = {path: place for place, path in enumerate(_merged(*map(list, splits)))}
    paths = [path for path in rank if any(split.get(path, TimeSlice()).nanoseconds for split in splits)]
    paths.sort(key=lambda path: [rank[path[: depth + 1]] for depth in range(len(path))])
    duration = both(
        lambda side: np.array([splits[side].get(path, TimeSlice()).nanoseconds for path in paths], np.int64)
    )
    whole = both(lambda side: max(splits[side][END_TO_END,].nanoseconds, 1))

    def kernels(side: int) -> np.ndarray:
        counted = [any(split.get(path, TimeSlice()).kernels is not None for split in splits) for path in paths]
        numbers = [splits[side].get(path, TimeSlice()).kernels or 0 for path in paths]
        return np.array([number if has else "/" for number, has in zip(numbers, counted, strict=True)], object)

    tones = _tones(context, paths, duration, step, device) if step and device else None
    columns = [
        Column("Index", Format.TEXT, ["\t" * (len(path) - 1) + path[-1] for path in paths]),
        *per_side(
            lambda side: [
                ("Duration(ms)", Format.MILLISECONDS, duration[side] / MS),
                ("Duration Ratio", Format.PERCENT, duration[side] / whole[side]),
                ("Number", Format.COUNT, kernels(side)),
            ]
        ),
        Column("Diff Duration(ms)", Format.MILLISECONDS, diff(duration) / MS, tones=tones),
        Column("Diff Ratio", Format.PERCENT, ratio(duration), tones=tones),
    ]
    depth = np.array([len(path) - 1 for path in paths])
    return Sheet(NAME, columns, _NOTE, outline=depth, headings=depth == 0)


def _tones(context: Context, paths: list[Path], duration: Both[np.ndarray], step: Change, device: Change) -> np.ndarray:
    """Colour the rows whose change matters.

    Free and end-to-end time depend on the host, so they are coloured only if the step is shown to have changed the same
    way. Other rows are not coloured in the direction of a change in device time that could not be confirmed.
    """
    pair = context.profiles
    host_bound = np.array([path[0] in (FREE, END_TO_END) for path in paths], bool)
    per_step = both(lambda side: duration[side] / pair[side].judged_steps)
    signs = signs_of(per_step, pair.floors, pair.step_time, np.where(host_bound, step.noise, device.noise))
    doubted = (signs * device.diff > 0) & (device.answer == "unknown")
    return tones_of(signs * np.where(host_bound, (signs * step.diff > 0) & step.is_shown, ~doubted))


def _merged(base: list[Path], comparison: list[Path]) -> list[Path]:
    """The base's rows, with each row that only the comparison has after the one it follows there."""
    place = 0
    for path in comparison:
        if path not in base:
            base.insert(place, path)
        place = base.index(path) + 1
    return base


def _group_labels(pair: TreePair) -> Both[dict[str, str]]:
    """Label each side's process groups so that corresponding ones share a row.

    Their ids can differ between runs, so they pair by role, or else by id, or else by order.
    """
    groups = both(lambda side: _groups(pair[side].trace))
    roles = both(lambda side: [pair[side].trace.capture.group_roles.get(name, "") for name in groups[side]])
    shared = {role for role in roles[0] if role and roles[0].count(role) == roles[1].count(role) == 1}

    def label(name: str, role: str) -> str:
        return f"{role}: Communication" if role in shared else f"{role and role + ': '}Group {name} Communication"

    labels = both(lambda side: {name: label(name, role) for name, role in zip(groups[side], roles[side], strict=True)})
    lone = both(lambda side: [name for name, text in labels[side].items() if text not in labels[1 - side].values()])
    if len(lone[0]) == len(lone[1]):
        labels[1].update({other: labels[0][name] for name, other in zip(*lone, strict=True)})
    return labels


def _groups(trace: Trace) -> list[str]:
    named = trace.work.group[(trace.work.kind == Kind.COMMUNICATION) & (trace.work.group > 0)]
    return list(dict.fromkeys(trace.text[named]))
