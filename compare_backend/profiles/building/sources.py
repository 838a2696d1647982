"""Finds which of the user's Python functions was running at a given time, such as when a kernel was launched."""

from __future__ import annotations

import numpy as np

from compare_backend.model.columns import order_by, pick
from compare_backend.model.nesting import covering, nearest, nest
from compare_backend.model.trace import Frames, Trace
from compare_backend.parsers.names.python_frames import is_user_frame
from compare_backend.trees.backward import forward_operators
from compare_backend.trees.tree import Tree


def user_frames_at(trace: Trace, times: np.ndarray, threads: np.ndarray) -> np.ndarray:
    """The name of the user's innermost frame at each time on its thread, or 0."""
    return _frames_at(trace, times, threads).name


def work_sources(tree: Tree) -> np.ndarray:
    """The user's innermost frame around each launch. Backward work gets that of its forward operator."""
    trace = tree.trace
    host, sources = trace.host, np.zeros(len(trace.work), np.int32)
    if not len(trace.frames):
        return sources
    linked = trace.work.launch >= 0
    launch = trace.work.launch[linked]
    is_node = tree.is_machinery & ~pick(tree.is_machinery, tree.parent, False)
    node = nearest(tree.parent, is_node)[launch]
    forward = pick(forward_operators(host, tree.parent, is_node), node)
    spans = np.append(launch, np.where(forward >= 0, forward, launch))
    frames = _frames_at(trace, host.start[spans], host.thread[spans])
    own, of_forward = np.split(frames.name, 2)
    # A frame that began inside the node is a hook or a recomputation, and says more than the forward operator.
    keeps_own = (of_forward == 0) | ((own > 0) & (frames.start[: len(launch)] >= pick(host.start, node)))
    sources[linked] = np.where(keeps_own, own, of_forward)
    return sources


def _frames_at(trace: Trace, times: np.ndarray, threads: np.ndarray) -> Frames:
    """The start and name of the user's innermost frame at each time on its thread."""
    frames = trace.frames.take(trace.map_text(trace.frames.name, is_user_frame, bool))
    frames = frames.take(order_by(frames.start, -frames.end))
    parent = nest(frames.start, frames.end, frames.track)
    found = covering(frames.start, frames.end, frames.track, parent, times, threads)
    return Frames.lean(start=pick(frames.start, found), name=pick(frames.name, found, 0))
