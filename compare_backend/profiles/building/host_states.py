"""Works out what each host thread was doing at every moment, and in which of the user's functions and modules.

`idle.py` uses this to say why the device waited.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Columns, column, count_by, group, members, order_by, pick, sum_by, text_column
from compare_backend.model.frozen import Frozen
from compare_backend.model.intervals import Intervals
from compare_backend.model.nesting import nearest, nest, own_pieces
from compare_backend.model.trace import Activity, Kind, Role
from compare_backend.parsers.names.compiled_code import is_compiled_region
from compare_backend.parsers.names.python_frames import frame_activity, is_user_frame, releases_gil
from compare_backend.profiles.building.wall import cut_at
from compare_backend.profiles.profile import IdleCause
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.tree import Tree

CAUSES = {  # a later one covers whatever it calls
    Activity.ALLOCATOR: IdleCause.ALLOCATOR,
    Activity.COPY: IdleCause.COPY,
    Activity.SYNCHRONISATION: IdleCause.SYNCHRONISATION,
    Activity.COMPILATION: IdleCause.COMPILATION,
    Activity.DATA_LOADING: IdleCause.DATA_LOADING,
    Activity.GARBAGE_COLLECTION: IdleCause.GARBAGE_COLLECTION,
}
LONG_STRETCH_NS = 1_000_000  # a hundred times what a launch takes, and a fifth of Python's turn with the GIL
_WORKS_NS = 200_000  # an operator that only makes a view or allocates takes a tenth of this under the profiler
_OUTLASTS_LAUNCH_NS = 20_000  # a shorter kernel can be over before an ordinary launch returns


class Doing(Columns):
    """What the host did for a while. The columns are those of a profile's `Idle` and `HostTimes`."""

    cause: np.ndarray = column(np.int8)
    module: np.ndarray = column(np.int32)
    label: np.ndarray = text_column()
    asker: np.ndarray = text_column()
    caller: np.ndarray = text_column()
    outer: np.ndarray = text_column()
    call: np.ndarray = text_column()
    before: np.ndarray = text_column()
    source: np.ndarray = text_column()
    frame: np.ndarray = text_column()


class QuietSpans(Columns):
    """Stretches in which a thread neither entered nor left a call, sorted by thread and start.

    Those of the main thread leave no gaps.
    """

    start: np.ndarray = column(np.int64)
    end: np.ndarray = column(np.int64)
    thread: np.ndarray = column(np.int32)
    state: np.ndarray = column(np.int32)  # a row of `HostStates.states`
    span: np.ndarray = column(np.int32, -1)  # the innermost, unless that is a Python frame


class HostStates(Frozen):
    """The distinct things that the host did, and when each thread did which."""

    states: Doing
    stretches: QuietSpans
    calls: QuietSpans  # every call of an operator, a range or a user's function, whole
    outside: int  # the state of a thread that is in no call
    thread_of_span: np.ndarray
    main_thread: int  # -1 if no launch is recorded


class _Calls(Frozen):
    """Host spans and Python frames in one tree, in which ranges are parents too. Role -1 is a frame."""

    start: np.ndarray
    end: np.ndarray
    thread: np.ndarray
    name: np.ndarray
    role: np.ndarray
    activity: np.ndarray
    span: np.ndarray
    parent: np.ndarray

    def around(self, marked: np.ndarray) -> np.ndarray:
        """For each call, the innermost marked call around it, or itself. A last entry is for the time outside all."""
        return np.append(nearest(self.parent, marked), -1)


def host_states(tree: Tree) -> HostStates:
    """Cut each thread's time into stretches, and describe what it did in each."""
    threads, main = _threads(tree)
    blocking = _blocking_launches(tree)
    calls = _calls(tree, threads, blocking)
    start, end, call = own_pieces(calls.start, calls.end, calls.thread, calls.parent)
    doing, is_counted = _doing(tree, calls, blocking, sum_by(call, end - start, len(calls.start)))
    state, first = group(*vars(doing).values())
    stretches = QuietSpans.of(
        len(call), start=start, end=end, thread=calls.thread[call], state=state[call], span=calls.span[call]
    )
    states = doing.take(first)
    if main >= 0:
        stretches = _without_gaps(tree, stretches, main, int(state[-1]))
        states, stretches = _with_other_threads(tree, states, stretches, main)
    states, stretches = _with_next_calls(tree, states, stretches)
    whole = QuietSpans.lean(start=calls.start, end=calls.end, thread=calls.thread, state=state[:-1]).take(is_counted)
    return HostStates(states, stretches, whole, int(state[-1]), threads[tree.trace.host.thread], main)


def _threads(tree: Tree) -> tuple[np.ndarray, int]:
    """Return the thread that each thread counts as, and the main thread, which launches most forward work.

    The main thread waits while autograd's threads work, so they count as part of it.
    """
    trace = tree.trace
    thread, launch = trace.host.thread, trace.work.launch[trace.work.launch >= 0]
    every = np.arange(max(thread.max(initial=0), trace.frames.track.max(initial=0)) + 1, dtype=np.int32)
    if not len(launch):
        return every, -1
    forward, backward = (count_by(thread[launch[tree.backward[launch] == way]], len(every)) for way in (False, True))
    of_autograd = backward > forward
    main = int(np.argmax(forward * ~of_autograd if (forward * ~of_autograd).any() else forward + backward))
    return np.where(of_autograd, main, every), main


def _blocking_launches(tree: Tree) -> np.ndarray:
    """Per span, whether it is a launch that returned only once its kernel had run."""
    host, work = tree.trace.host, tree.trace.work
    rows = np.flatnonzero((work.launch >= 0) & (work.kind != Kind.COPY) & (work.duration >= _OUTLASTS_LAUNCH_NS))
    launch = work.launch[rows]
    blocking = np.zeros(len(host), bool)
    blocking[launch[(work.start[rows] >= host.start[launch]) & (work.end[rows] <= host.end[launch])]] = True
    return blocking & (host.activity == Activity.LAUNCH) & (host.role == Role.RUNTIME)


def _calls(tree: Tree, threads: np.ndarray, blocking: np.ndarray) -> _Calls:
    """Nest the Python frames and the host spans that matter into one tree."""
    trace = tree.trace
    host, frames = trace.host, trace.frames
    # Most spans lie in an operator and say nothing that it does not.
    in_operator = pick(host.role, tree.parent, Role.STEP) >= Role.AUTOGRAD
    names_a_cause = (tree.call == np.arange(len(host))) | np.isin(host.activity, list(CAUSES)) | blocking
    spans = np.flatnonzero((~in_operator | names_a_cause) & (host.role != Role.STEP))
    start, end = np.append(frames.start, host.start[spans]), np.append(frames.end, tree.end[spans])
    order = order_by(start, -end) if len(frames) else np.arange(len(start))

    def merged(of_frames: np.ndarray | int, of_spans: np.ndarray) -> np.ndarray:
        return np.append(np.broadcast_to(of_frames, len(frames)).astype(of_spans.dtype), of_spans)[order]

    start, end, thread = start[order], end[order], threads[merged(frames.track, host.thread[spans])]
    return _Calls(
        start,
        end,
        thread,
        merged(frames.name, host.name[spans]),
        merged(-1, host.role[spans]),
        merged(trace.map_text(frames.name, frame_activity, np.int8), host.activity[spans]),
        merged(-1, spans),
        nest(start, end, thread),
    )


def _doing(tree: Tree, calls: _Calls, blocking: np.ndarray, own: np.ndarray) -> tuple[Doing, np.ndarray]:
    """Describe each call, and in a last row the time outside all calls.

    Also return which calls count in `HostTimes.calls`. `own` is each call's self time.
    """
    trace, role, name = tree.trace, calls.role, calls.name
    is_user = trace.map_text(name * (role < 0), is_user_frame, bool)
    is_library = (role < 0) & ~is_user
    # Only long library frames are read, so their time must count as their caller's, like that of short ones.
    innermost = calls.around(~is_library)
    operator = np.where(pick(role, innermost) >= Role.AUTOGRAD, innermost, -1)
    span = pick(calls.span, calls.around(role >= 0))

    between = IdleCause.PYTHON if tree.is_operator.any() else IdleCause.UNRECORDED
    cause = np.where(operator >= 0, IdleCause.LAUNCHING, between)
    cause[np.append(_works_on_cpu(tree, calls, own), False)] = IdleCause.CPU_OPERATOR
    cause[pick(blocking, np.append(calls.span, -1), False)] = IdleCause.BLOCKING_LAUNCH
    for activity, its_cause in CAUSES.items():
        if (marked := calls.activity == activity).any():
            cause[calls.around(marked) >= 0] = its_cause

    # A range has no module of its own, and one around a module says less than the module.
    module_call = pick(tree.call, calls.span)
    opens_module = (module_call == calls.span) & (role >= 0)
    is_range = (role == Role.ANNOTATION) & ~trace.map_text(name * (role == Role.ANNOTATION), is_compiled_region, bool)
    is_label = is_range & ~opens_module & (calls.activity == Activity.OTHER)
    is_caller = is_user | is_range | (role == Role.OPTIMIZER)
    asking = pick(tree.module_operators.of_span, span)
    asks = np.isin(cause, (IdleCause.SYNCHRONISATION, IdleCause.COPY, IdleCause.ALLOCATOR))
    caller = calls.around(is_caller)
    doing = Doing.of(
        len(span),
        cause=cause,
        module=pick(tree.module, pick(calls.span, calls.around(module_call >= 0)), NO_MODULE),
        label=pick(name * is_label, calls.around(is_label | opens_module), 0) * (cause != IdleCause.DATA_LOADING),
        asker=pick(trace.host.name, np.where(asking >= 0, asking, span), 0) * asks,
        caller=pick(name, caller, 0),
        outer=pick(name, caller[pick(calls.parent, caller)], 0),
        call=pick(name, operator, 0),
        source=pick(name, calls.around(is_user), 0),
        frame=np.append(name * is_library, 0),
    )
    return doing, is_caller | (role >= Role.AUTOGRAD) | (calls.activity == Activity.GARBAGE_COLLECTION)


def _works_on_cpu(tree: Tree, calls: _Calls, own: np.ndarray) -> np.ndarray:
    """Per call, whether it is an operator that takes long and launches no kernel."""
    trace = tree.trace
    long = np.flatnonzero((own >= _WORKS_NS) & (calls.role == Role.OPERATOR))
    launched = np.sort(trace.asked_at()[trace.work.kind != Kind.COPY]) if len(long) else np.empty(0)
    works = np.zeros(len(own), bool)
    works[long] = np.searchsorted(launched, calls.end[long]) == np.searchsorted(launched, calls.start[long])
    return works


def _without_gaps(tree: Tree, stretches: QuietSpans, main: int, outside: int) -> QuietSpans:
    """Give the main thread's time outside every call the state `outside`."""
    own, steps = stretches.thread == main, tree.trace.steps
    first = min(stretches.start[own].min(initial=tree.trace.host.start[0]), steps.start.min(initial=2**62))
    last = max(stretches.end[own].max(initial=first), steps.end.max(initial=first))
    gaps = Intervals(stretches.start[own], stretches.end[own]).gaps(int(first), int(last))
    return _in_order(
        stretches, QuietSpans.of(len(gaps.start), start=gaps.start, end=gaps.end, thread=main, state=outside)
    )


def _in_order(*parts: QuietSpans) -> QuietSpans:
    every = QuietSpans.concat(parts)
    return every.take(np.lexsort((every.start, every.thread)))


def _with_other_threads(tree: Tree, states: Doing, stretches: QuietSpans, main: int) -> tuple[Doing, QuietSpans]:
    """Find where the main thread waited for the GIL: it stood still in Python while another ran Python."""
    trace = tree.trace
    innermost = np.where(states.frame > 0, states.frame, states.source)
    blocked = trace.map_text(innermost, releases_gil, bool)
    in_python = np.isin(states.cause, (IdleCause.PYTHON, IdleCause.GARBAGE_COLLECTION))
    # A thread that was blocked before the recording began shows its Python frames, but not the call that blocks it.
    runs = (in_python & ~blocked & (innermost > 0))[stretches.state] & (stretches.start > trace.host.start[0])
    runs &= stretches.thread != main
    # Inside an operator the GIL is free, and the thread waits for it again once the operator has returned.
    can_wait = (states.cause == IdleCause.PYTHON) & ~(blocked & (states.frame > 0))
    for _, rows in members(stretches.thread[runs]):
        others = stretches.take(np.flatnonzero(runs)[rows])
        still = (stretches.thread == main) & (stretches.end - stretches.start >= LONG_STRETCH_NS)
        waiting = np.flatnonzero(
            still & pick(can_wait, np.where(stretches.state < len(can_wait), stretches.state, -1), False)
        )
        windows = Intervals(stretches.start[waiting], stretches.end[waiting])
        other, window, start, end = cut_at(windows, others.start, others.end)
        held = 2 * sum_by(window, end - start, len(waiting)) > windows.end - windows.start
        # The whole stretch goes to what the other thread did for longest in it.
        longest_first = np.argsort(start - end, kind="stable")
        longest = longest_first[group(window[longest_first])[1]]
        longest = longest[held[window[longest]]]
        theirs = states.take(others.state[other[longest]])
        named = Doing.of(len(longest), cause=IdleCause.OTHER_THREAD, source=theirs.source, frame=theirs.frame)
        stretches.state[waiting[window[longest]]] = len(states) + np.arange(len(named))
        states = Doing.concat([states, named])
    return states, stretches


def _with_next_calls(tree: Tree, states: Doing, stretches: QuietSpans) -> tuple[Doing, QuietSpans]:
    """Label Python time that lies in no known function or range with the call that follows it."""
    is_nameless = (
        (states.caller == 0) & (states.call == 0) & np.isin(states.cause, (IdleCause.PYTHON, IdleCause.UNRECORDED))
    )
    call = states.call[stretches.state]
    nameless, named = np.flatnonzero(is_nameless[stretches.state]), np.flatnonzero(call)
    following = np.append(named, -1)[np.searchsorted(named, nameless)]
    if len(steps := tree.trace.steps):  # the last step is taken to be followed by one that begins as it does
        last = (stretches.end[nameless] > steps.start[-1]) & (pick(stretches.start, following, 2**62) >= steps.end[-1])
        opening = named[stretches.start[named] >= steps.start[-1]]
        following[last] = np.append(opening, -1)[
            np.searchsorted(stretches.thread[opening], stretches.thread[nameless[last]])
        ]
    before = pick(call, following, 0) * (pick(stretches.thread, following) == stretches.thread[nameless])
    added, first = group(stretches.state[nameless], before)
    more = replace(states.take(stretches.state[nameless[first]]), before=before[first])
    stretches.state[nameless] = len(states) + added
    return Doing.concat([states, more]), stretches
