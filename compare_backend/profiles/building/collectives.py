"""Lists a run's collectives, and sums their time into waiting for other ranks and transfer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import members, pick, sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import Kind, Phase
from compare_backend.profiles.profile import Collectives, Profile, StepTimes
from compare_backend.statistics.sampling import median
from compare_backend.trees.tree import Tree


class CollectiveSplit(Frozen):
    """How the time of some collectives divides. Each sum skips those that lack the figure, and is NaN if all do."""

    wait: float
    transfer: float
    rest: float  # of calls that no other rank has, or what the vendor counts as neither
    size: float  # bytes of the mean call
    bandwidth: float  # GB/s


StepSplits = dict[tuple[str, Phase], CollectiveSplit]  # of the median step, by kind; `Phase.NONE` is of all steps
ALL_KINDS = "*"


class RankCollectives(Frozen):
    """The part of a profile that is needed to match its collectives with those of other ranks."""

    calls: Collectives
    names: list[str]
    steps: StepTimes

    @classmethod
    def of(cls, profile: Profile) -> RankCollectives:
        used = np.zeros(len(profile.text), bool)
        used[profile.collectives.collective] = used[profile.collectives.group] = True
        return cls(profile.collectives.translated(np.cumsum(used) - 1), profile.text[used].tolist(), profile.steps)


def collectives_of(tree: Tree) -> Collectives:
    """List a recording's collectives in the order of their launches."""
    work, messages = tree.trace.work, tree.trace.messages
    rows = np.flatnonzero(work.kind == Kind.COMMUNICATION)
    launched = np.where(work.launch[rows] >= 0, pick(tree.trace.host.start, work.launch[rows]), work.start[rows])
    rows = rows[np.argsort(launched, kind="stable")]
    message = work.message[rows]
    recorded = {name: pick(getattr(messages, name), message) for name in ("size", "serial", "link_bytes", "link_time")}
    return Collectives.of(
        len(rows),
        step=tree.work_step[rows],
        collective=work.collective[rows],
        group=pick(messages.group, message, 0),
        end=np.where(work.mistimed[rows], -1, work.end[rows]),
        duration=work.duration[rows],
        wait=pick(messages.wait, message),
        transfer=pick(messages.transit, message),
        **recorded,
    )


def with_transfers(calls: Collectives, transfers: np.ndarray) -> Collectives:
    """Set the transfer times that matching the ranks found, and count the rest as waiting. -1 changes nothing."""
    known = transfers >= 0
    return replace(
        calls,
        wait=np.where(known, calls.duration - transfers, calls.wait),
        transfer=np.where(known, transfers, calls.transfer),
    )


def split_of(calls: Collectives) -> CollectiveSplit:
    """Sum some collectives. The bandwidth is the links' own if recorded, and else the size over the transfer time."""
    known, sized, on_links = calls.wait >= 0, calls.size >= 0, calls.link_time > 0
    if on_links.any():
        moved, time = (values[on_links].sum(dtype=float) for values in (calls.link_bytes, calls.link_time))
    else:
        moved, time = (values[sized & (calls.transfer > 0)].sum(dtype=float) for values in (calls.size, calls.transfer))
    wait, transfer = (float(values[known].sum()) if known.any() else np.nan for values in (calls.wait, calls.transfer))
    return CollectiveSplit(
        wait,
        transfer,
        float(np.maximum(calls.duration.sum() - wait - transfer, 0)),
        float(calls.size[sized].mean()) if sized.any() else np.nan,
        float(moved / time) if time else np.nan,
    )


def step_splits(rank: RankCollectives) -> StepSplits:
    """Split the median step's communication, for each kind of collective and each serving phase."""
    steps, splits = rank.steps, {}
    typical = steps.typical & (steps.recording == 0)
    for phase in {Phase.NONE, *map(Phase, steps.phase.tolist())}:
        chosen = typical & ((steps.phase == phase) | (phase == Phase.NONE))
        calls = rank.calls.take(pick(chosen, rank.calls.step, False))
        kinds = {rank.names[kind]: calls.take(rows) for kind, rows in members(calls.collective)}
        for kind, some in (kinds | {ALL_KINDS: calls} if kinds else {}).items():
            splits[kind, phase] = _in_median_step(some, chosen)
    return splits


def _in_median_step(calls: Collectives, steps: np.ndarray) -> CollectiveSplit:
    """Take each figure's median over the steps.

    A mean would mislead: ranks begin to record at different times, so the first step can hold any amount of waiting.
    """
    split = split_of(calls)
    if np.isnan(split.wait):
        return split
    wait, transfer = (np.maximum(part, 0) for part in (calls.wait, calls.transfer))
    parts = {"wait": wait, "transfer": transfer, "rest": np.maximum(calls.duration - wait - transfer, 0)}
    return replace(
        split, **{name: float(median(sum_by(calls.step, part, len(steps))[steps])) for name, part in parts.items()}
    )
