"""Which of the user's Python functions asked for each piece of device work."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import pick
from compare_backend.model.nesting import covering, nearest, nest
from compare_backend.parsers.names.python_frames import is_user_frame
from compare_backend.trees.backward import forward_operators
from compare_backend.trees.tree import Tree


def work_sources(tree: Tree) -> np.ndarray:
    """The name of the innermost such frame around each launch. Backward work gets that of its forward operator."""
    trace = tree.trace
    host, launch = trace.host, trace.work.launch
    frames = trace.frames.take(trace.map_text(trace.frames.name, is_user_frame, bool))
    if not len(frames):
        return np.zeros(len(launch), np.int32)
    frames = frames.take(np.lexsort((-frames.end, frames.start)))
    parent = nest(frames.start, frames.end, frames.track)

    def frame_around(spans: np.ndarray) -> np.ndarray:
        found, known = np.full(len(spans), -1), spans >= 0
        places = host.start[spans[known]], host.thread[spans[known]]
        found[known] = covering(frames.start, frames.end, frames.track, parent, *places)
        return found

    frame = frame_around(launch)
    if tree.backward.any():
        is_node = tree.is_machinery & ~pick(tree.is_machinery, tree.parent, False)
        node = pick(nearest(tree.parent, is_node), launch)
        # A frame that began inside the node is a hook or a recomputation, and says more than the forward operator.
        rows = np.flatnonzero((node >= 0) & (pick(frames.start, frame) < pick(host.start, node)))
        forward = frame_around(forward_operators(host, tree.parent, is_node)[node[rows]])
        frame[rows] = np.where(forward >= 0, forward, frame[rows])
    return pick(frames.name, frame, 0)
