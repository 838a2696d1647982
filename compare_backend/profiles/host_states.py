"""What each thread that feeds the device was doing at every moment, and where in the model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compare_backend.model.columns import count_by, pick
from compare_backend.model.nesting import nearest, nest, own_pieces
from compare_backend.model.trace import Activity, Role
from compare_backend.parsers.names.compiled_code import is_compiled_region
from compare_backend.profiles.profile import Idle, IdleCause
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.tree import Tree

CAUSES = {  # a later one covers whatever it calls
    Activity.ALLOCATOR: IdleCause.ALLOCATOR,
    Activity.COPY: IdleCause.COPY,
    Activity.SYNCHRONISATION: IdleCause.SYNCHRONISATION,
    Activity.COMPILATION: IdleCause.COMPILATION,
    Activity.DATA_LOADING: IdleCause.DATA_LOADING,
}


@dataclass(frozen=True)
class HostStates:
    """Stretches of time, by thread and start, and what they stand for. The last state is that outside every span."""

    start: np.ndarray
    end: np.ndarray
    thread: np.ndarray
    state: np.ndarray
    states: Idle
    span: np.ndarray  # per state
    thread_of_span: np.ndarray
    main_thread: int  # -1 if no launch is recorded


def host_states(tree: Tree) -> HostStates:
    host = tree.trace.host
    threads, main = _threads(tree)
    is_call = tree.call == np.arange(len(host))
    # Most spans lie in an operator and say nothing that it does not.
    in_operator = pick(host.role, tree.parent, Role.STEP) >= Role.AUTOGRAD
    spans = np.flatnonzero(~in_operator | is_call | np.isin(host.activity, list(CAUSES)))
    times = host.start[spans], tree.end[spans], threads[spans]
    parent = nest(*times)  # unlike in the tree, ranges are parents here
    start, end, state = own_pieces(*times, parent)

    def around(marked: np.ndarray) -> np.ndarray:
        return np.append(pick(spans, nearest(parent, marked)), -1)

    role = host.role[spans]
    between = IdleCause.PYTHON if tree.is_operator.any() else IdleCause.UNRECORDED
    cause = np.where(around(role >= Role.AUTOGRAD) >= 0, IdleCause.LAUNCHING, between)
    for activity, its_cause in CAUSES.items():
        if (marked := host.activity[spans] == activity).any():
            cause[around(marked) >= 0] = its_cause
    # A range has no module of its own, and one around a module says less than the module.
    is_label = (host.role == Role.ANNOTATION) & ~is_call & (host.activity == Activity.OTHER)
    is_label &= ~tree.trace.map_text(host.name * is_label, is_compiled_region, bool)
    place, span = around((is_label | is_call)[spans]), np.append(spans, -1)
    operator = pick(tree.module_operators.of_span, span)
    asks = np.isin(cause, (IdleCause.SYNCHRONISATION, IdleCause.COPY, IdleCause.ALLOCATOR))
    states = Idle.of(
        len(span),
        step=pick(tree.step, span),
        cause=cause,
        module=pick(tree.module, around(tree.call[spans] >= 0), NO_MODULE),
        label=pick(host.name * is_label, place, 0) * (cause != IdleCause.DATA_LOADING),
        asker=pick(host.name, np.where(operator >= 0, operator, span), 0) * asks,
    )
    return HostStates(start, end, times[2][state], state, states, span, threads, main)


def _threads(tree: Tree) -> tuple[np.ndarray, int]:
    """Each span's thread, and the main one. It waits while autograd's threads work, so they count as part of it."""
    thread, launch = tree.trace.host.thread, tree.trace.work.launch
    launch = launch[launch >= 0]
    if not len(launch):
        return thread, -1
    size = int(thread.max()) + 1
    forward, backward = (count_by(thread[launch[tree.backward[launch] == wanted]], size) for wanted in (False, True))
    of_autograd = backward > forward
    main = int(np.argmax(forward * ~of_autograd if (forward * ~of_autograd).any() else forward + backward))
    return np.where(of_autograd[thread], main, thread), main
