"""Adds up a trace's device time by kind of work and by what launched it, to show that none is lost on the way."""

import numpy as np

from compare_backend.model.columns import pick, sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import Kind
from compare_backend.trees.tree import Tree

KINDS = tuple(kind.name.lower() for kind in Kind)
ORIGINS = ("operator", "graph_replay", "outside_operators", "no_launch_recorded")


class Ledger(Frozen):
    """A trace's device time in nanoseconds. Both breakdowns add up to the total."""

    events: int
    total: int
    by_kind: dict[str, int]
    by_origin: dict[str, int]
    queued_before_recording: int  # part of no_launch_recorded


EMPTY_LEDGER = Ledger(0, 0, dict.fromkeys(KINDS, 0), dict.fromkeys(ORIGINS, 0), 0)


def ledger_of(tree: Tree) -> Ledger:
    work = tree.trace.work
    in_operator = pick(tree.innermost_operator, work.launch) >= 0
    origin = np.select([work.replayed, in_operator, work.launch >= 0], [1, 0, 2], 3)
    return Ledger(
        len(work),
        int(work.duration.sum()),
        dict(zip(KINDS, sum_by(work.kind, work.duration, len(KINDS)).tolist(), strict=True)),
        dict(zip(ORIGINS, sum_by(origin, work.duration, len(ORIGINS)).tolist(), strict=True)),
        int(work.duration[work.queued_before].sum()),
    )
