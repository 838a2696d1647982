"""Splits one run's idle time by the function or range that the host was in meanwhile."""

from __future__ import annotations

from collections import Counter

import numpy as np

from compare_backend.findings.host.paired_calls import WHOLE_CAUSES, without_counters
from compare_backend.findings.subjects import IdlePlace
from compare_backend.model.columns import group
from compare_backend.parsers.names.python_frames import function_name
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import IdleCause, Profile

_WORTH_A_NAME = 0.05  # of the step
_THE_CALLERS_OWN = (IdleCause.PYTHON, IdleCause.CPU_OPERATOR, IdleCause.SYNCHRONISATION, IdleCause.COPY)


def idle_by_caller(profile: Profile) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return four columns for the idle time: its step, its cause, the caller's name and its length.

    A saved profile of format 1 has no functions, so it gives only ranges.
    """
    if not len(host := profile.host_times):
        return profile.idle.step, profile.idle.cause, profile.idle.label, profile.idle.wall
    host = host.take(host.wall > 0)
    name = np.where(host.caller > 0, host.caller, host.call * (host.cause == IdleCause.CPU_OPERATOR))
    name = np.where(np.isin(host.cause, WHOLE_CAUSES), host.source * (host.cause != IdleCause.GARBAGE_COLLECTION), name)
    return host.step, host.cause, name, host.wall


def idle_places_of_one_run(pair: ProfilePair) -> Counter[IdlePlace]:
    """Sum the mean step's idle time by cause, and list apart each function that has much of it.

    `pair` has the same run on both sides.
    """
    profile, sampling = pair[0], pair.sampling
    step, cause, name, wall = idle_by_caller(profile)
    rows, first = group(cause, name * np.isin(cause, _THE_CALLERS_OWN))
    named = Counter[tuple[IdleCause, str]]()
    for row, time in zip(first, sampling.mean_by(0, step, rows, wall, len(first)).tolist(), strict=True):
        caller = without_counters(profile.text[name[row]]) * (cause[row] in _THE_CALLERS_OWN)
        named[IdleCause(cause[row]), caller] += time
    least = _WORTH_A_NAME * float(sampling.weights[0] @ profile.steps.duration[sampling.steps[0]])
    places = Counter[IdlePlace]()
    for (its_cause, caller), time in named.items():
        places[IdlePlace(its_cause, function_name(caller) if time > least else "")] += time
    return places
