"""Each collective of a run, and how the time of each kind divides into waiting and transfer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compare_backend.model.columns import members, pick
from compare_backend.model.trace import Kind
from compare_backend.profiles.profile import Collectives, Profile
from compare_backend.trees.tree import Tree


@dataclass(frozen=True)
class CollectiveSplit:
    """Sums over some collectives, each over those for which it is known. NaN if it is known for none."""

    wait: float
    transfer: float
    size: float  # bytes of the mean call
    bandwidth: float  # GB/s
    share: float  # of their duration, in the calls for which waiting is known


def collectives_of(tree: Tree) -> Collectives:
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


def split_of(calls: Collectives, steps: int = 1) -> CollectiveSplit:
    """The bandwidth is that of the links where the capture has it, and else the messages' size over their transfer."""
    known, sized = calls.wait >= 0, calls.size >= 0
    if (calls.link_time > 0).any():
        moved, time = (values[calls.link_time > 0].sum() for values in (calls.link_bytes, calls.link_time))
    else:
        moved, time = (values[sized & (calls.transfer > 0)].sum() for values in (calls.size, calls.transfer))
    wait, transfer = (values[known].sum() / steps if known.any() else np.nan for values in (calls.wait, calls.transfer))
    return CollectiveSplit(
        float(wait),
        float(transfer),
        float(calls.size[sized].mean()) if sized.any() else np.nan,
        float(moved / time) if time else np.nan,
        float(calls.duration[known].sum() / max(calls.duration.sum(), 1)),
    )


def splits_by_kind(calls: Collectives, text: np.ndarray, steps: int = 1) -> dict[str, CollectiveSplit]:
    return {text[kind]: split_of(calls.take(rows), steps) for kind, rows in members(calls.collective)}


def in_typical_steps(profile: Profile) -> np.ndarray:
    return pick(profile.steps.typical, profile.collectives.step, False)
