"""Ties the NPU tasks that a graph replayed to the call that launched the graph.

This was written from the exporter's format and users' reports, and has not met a real capture.
"""

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import count_by, extreme_by, find, group, members, occurrence, pick
from compare_backend.model.trace import Activity, DeviceWork, HostSpans, Role, map_text
from compare_backend.parsers.names.host_activities import runtime_activity


def graph_launches(host: HostSpans, strings: list[str]) -> np.ndarray:
    calls = np.flatnonzero(host.role == Role.RUNTIME)
    calls = calls[map_text(strings, host.name[calls], runtime_activity, np.int8) == Activity.GRAPH_LAUNCH]
    return calls[np.argsort(host.start[calls], kind="stable")]


def with_replays(
    work: DeviceWork, models: np.ndarray, connections: np.ndarray, host: HostSpans, calls: np.ndarray, ids: np.ndarray
) -> DeviceWork:
    """Mark the replayed tasks and set their launches.

    `models` (-1 outside a graph) and `connections` have a value for each task. `calls` are the graph launches, and
    `ids` their connection ids.
    """
    rows = np.flatnonzero(models >= 0)
    rows = rows[np.argsort(work.start[rows], kind="stable")]
    call = np.where(connections[rows] >= 0, find(ids, connections[rows]), -1)
    # Tasks may keep the id of their capture. So an id counts only if its call precedes one replay, not several.
    replay = _replays(models[rows], work.stream[rows], work.task_id[rows], work.name[rows])
    first = group(call, replay)[1]
    if (call < 0).any() or (count_by(call[first], len(calls)) > 1).any():
        starts = extreme_by(np.minimum, replay, work.start[rows], replay.max(initial=-1) + 1, 0)
        call = _in_turn(host.start[calls], starts)[replay]
    launch = work.launch.copy()
    launch[rows] = pick(calls, call, launch[rows])
    return replace(work, launch=launch, replayed=models >= 0)


def _replays(models: np.ndarray, *task: np.ndarray) -> np.ndarray:
    """Number the replays in order of time. A new one begins where a task of its graph runs once more than any has."""
    turn = occurrence(group(models, *task)[0])
    for _, rows in members(models):
        turn[rows] = np.maximum.accumulate(turn[rows])
    return group(models, turn)[0]


def _in_turn(call_times: np.ndarray, replay_times: np.ndarray) -> np.ndarray:
    """Give each replay the earliest call that precedes it and has no replay yet.

    The host may be several calls ahead.
    """
    called, answered = np.full(len(replay_times), -1), 0
    for replay, made in enumerate(np.searchsorted(call_times, replay_times, "right").tolist()):
        if answered < made:
            called[replay], answered = answered, answered + 1
    return called
