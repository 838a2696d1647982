"""Chooses the user's ranges that stand in for modules in a trace that has no module frames."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np

from compare_backend.model.columns import Interner, count_by, group, pick, sum_by
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import nearest, nest_some, subtree_sums
from compare_backend.model.trace import Role, Trace
from compare_backend.parsers.names.range_names import forward_hook, module_in_range
from compare_backend.trees.steps.membership import step_at

_WHOLE_MODEL = 0.9  # of the forward pass's device time


class Ranges(Frozen):
    rows: np.ndarray  # host spans, in order
    names: np.ndarray  # of str
    end: np.ndarray  # for every host span; where a hook opens a range, the end of the hook that closes it


def module_ranges(trace: Trace) -> Ranges:
    host, names = trace.host, Interner("")
    rows = np.flatnonzero(host.role == Role.ANNOTATION)
    name = trace.map_text(host.name[rows], lambda text: names.id(module_in_range(text)), np.int64)
    if not name.any() or (host.role == Role.MODULE).any():
        return Ranges(rows[:0], trace.text[:0], host.end)
    rows, name = rows[name > 0], name[name > 0]
    end, closing = _joined_hooks(trace, rows, name)
    around_steps = np.searchsorted(trace.steps.start, end[rows]) - np.searchsorted(trace.steps.start, host.start[rows])
    rows, name = rows[kept := ~closing & (around_steps < 2)], name[kept]
    name_of = np.zeros(len(host), np.int64)
    name_of[rows] = _without_counters(name, step_at(trace.steps, host.start[rows]), names)
    rows = _telling(trace, end, name_of)
    return Ranges(rows, np.array(names.values(), object)[name_of[rows]], end)


def _telling(trace: Trace, end: np.ndarray, name: np.ndarray) -> np.ndarray:
    """Keep the ranges that say more about the work than its operators do.

    One inside an operator is a library's, and one that alone holds the whole forward pass would hide the operators.
    """
    host, launched = trace.host, trace.work.launch >= 0
    launch, duration = trace.work.launch[launched], trace.work.duration[launched]
    nested = (host.role > Role.ANNOTATION) | (name > 0)
    nested[launch] = True
    parent = nest_some(host.start, end, host.thread, nested)
    operator = (host.role == Role.OPERATOR) & trace.map_text(host.name, lambda text: "::" in text, bool)
    is_range = (name > 0) & (nearest(parent, operator) < 0)
    forward = nearest(parent, np.isin(host.role, (Role.AUTOGRAD, Role.OPTIMIZER)))[launch] < 0
    rows, innermost = np.flatnonzero(is_range), nearest(parent, is_range)
    place = np.full(len(host), -1)
    place[rows] = group(name[rows], pick(name, pick(innermost, parent[rows])))[0]
    own = sum_by(pick(place, innermost[launch[forward]]), duration[forward], len(rows))
    if own.max(initial=0) >= _WHOLE_MODEL * max(duration[forward].sum(), 1):
        return rows[:0]
    held = subtree_sums(parent, count_by(launch, len(host)))[rows]
    return rows[(np.bincount(name[rows], held) > 0)[name[rows]]]


def _joined_hooks(trace: Trace, rows: np.ndarray, name: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extend each of FSDP's opening hooks to the end of its closing one.

    Return all ends, and flag the closing hooks.
    """
    host = trace.host
    hook = trace.map_text(host.name[rows], forward_hook, np.int8)
    end, opened = host.end.copy() if hook.any() else host.end, {}
    for place in np.flatnonzero(hook).tolist():
        row, key = rows[place], (name[place], host.thread[rows[place]])
        if hook[place] > 0:
            opened[key] = row
        elif key in opened:
            end[opened.pop(key)] = host.end[row]
    return end, hook < 0


def _without_counters(name: np.ndarray, step: np.ndarray, names: Interner[str]) -> np.ndarray:
    """Drop the number from names like `image 17`, which never come back in another step. `layer 3` does, and stays."""
    texts, family = names.values(), defaultdict(list)
    name_in, step = name[step >= 0], step[step >= 0]
    firsts = group(name_in, step)[1]
    steps_of_name = count_by(name_in[firsts], len(texts))
    step_of_name = dict(zip(name_in[firsts].tolist(), step[firsts].tolist(), strict=True))
    for one in step_of_name:
        family[re.sub(r"[ _:=#-]*\d+", "", texts[one])].append(one)
    renamed = np.arange(len(texts))
    for stem, alike in family.items():
        if stem and steps_of_name[alike].max() == 1 and len({step_of_name[one] for one in alike}) > 1:
            renamed[alike] = names.id(stem)
    return renamed[name]
