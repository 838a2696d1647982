"""Words what the host did while the device waited, and the warning on calls that changed in number."""

from __future__ import annotations

from collections.abc import Sequence

from compare_backend.findings import reasons, subjects
from compare_backend.findings.work.call_counts import WorkDiffers
from compare_backend.parsers.names.python_frames import function_name, python_function
from compare_backend.profiles.profile import IdleCause
from compare_backend.report.words.figures import SIDE_NAMES, amount, short_name, signed
from compare_backend.report.words.saying import say

IDLE_CAUSES = {
    IdleCause.DATA_LOADING: "data loading",
    IdleCause.COMPILATION: "compilation",
    IdleCause.SYNCHRONISATION: "synchronisation",
    IdleCause.COPY: "a copy",
    IdleCause.ALLOCATOR: "the allocator",
    IdleCause.LAUNCHING: "launching",
    IdleCause.PYTHON: "Python",
    IdleCause.QUEUED: "between queued kernels",
    IdleCause.UNRECORDED: "host not recorded",
    IdleCause.GARBAGE_COLLECTION: "garbage collection",
    IdleCause.OTHER_THREAD: "another thread",
    IdleCause.CPU_OPERATOR: "a CPU operator",
    IdleCause.BLOCKING_LAUNCH: "blocking launches",
}


def place_name(place: subjects.IdlePlace) -> str:
    """Return the name of a finding on idle time."""
    if place.spread:
        return _idle_place(place)
    return place.place or (f"before {short_name(place.before)}" if place.before else IDLE_CAUSES[place.cause])


def caller_name(caller: str) -> str:
    """Write a Python frame as `make_batch (train.py:41)`. A range keeps its name."""
    function = python_function(caller)
    return f"{function.name} ({function.source})" if function else short_name(caller)


@say.register
def _idle_place(place: subjects.IdlePlace) -> str:
    if place.spread:
        return {"calls": "other host calls", "pauses": "pauses at varying places"}[place.spread]
    if place.place and place.cause == IdleCause.CPU_OPERATOR:
        return f"{short_name(place.place)} on the CPU"
    where = f" in {short_name(place.place)}" if place.place else place.before and f" before {short_name(place.before)}"
    return IDLE_CAUSES[place.cause] + where


def _counts(counts: Sequence[reasons.CallCount]) -> str:
    return ", ".join(f"{short_name(one.name, 40)} {_count(one.base)} to {_count(one.comparison)}" for one in counts)


def _count(calls: float) -> str:
    return f"{calls:,.0f}" if calls >= 10 else f"{calls:.2g}"


def waited_for(delay: reasons.HostDelay) -> str:
    """Return the words that follow "the device waits for"."""
    call, caller = short_name(function_name(delay.call)), caller_name(delay.caller)
    in_caller, asker = caller and f" in {caller}", call and f" that {call} asks for"
    mostly = f", mostly in {call}" if call not in ("", function_name(delay.caller)) else ""
    return {
        IdleCause.PYTHON: (caller or "Python") + mostly,
        IdleCause.CPU_OPERATOR: f"{call or 'operators'} to compute on the CPU{in_caller}",
        IdleCause.LAUNCHING: f"the host to launch its work{in_caller}{mostly}",
        IdleCause.SYNCHRONISATION: f"the host after a synchronisation{asker}{in_caller}",
        IdleCause.COPY: f"a copy{asker}{in_caller}",
        IdleCause.OTHER_THREAD: f"another thread, which holds the GIL{call and f' in {call}'}{in_caller}",
        IdleCause.BLOCKING_LAUNCH: "the host: launches block until their kernels end, as with CUDA_LAUNCH_BLOCKING=1",
        IdleCause.GARBAGE_COLLECTION: "Python's garbage collection" + (caller and f", which {caller} asks for"),
        IdleCause.DATA_LOADING: f"data loading{in_caller}",
        IdleCause.QUEUED: "its next kernel, which is already queued",
        IdleCause.UNRECORDED: f"the host{in_caller}",
    }.get(delay.cause, IDLE_CAUSES[delay.cause] + in_caller)


@say.register
def _host_delay(delay: reasons.HostDelay) -> str:
    every = "in every step " if delay.of > 1 else ""
    when = every if delay.steps == delay.of else f"in {delay.steps} of {delay.of} steps "
    waits = f"the {'model' if delay.on_cpu else 'device'} {'waits' if delay.side else 'no longer waits'}"
    if not delay.side and delay.host_times[1] > 0:
        waits = waits.replace("no longer waits", "waits less")
    parts = [f"{when}{waits} for {waited_for(delay)}"]
    if delay.after_sync:
        parts[0] += f", after a synchronisation that {short_name(delay.after_sync)} asks for"
    if delay.is_new:
        parts.append(f"only the {SIDE_NAMES[delay.side]} calls it")
    elif delay.counts and delay.cause != IdleCause.BLOCKING_LAUNCH:
        parts.append(f"calls a step: {_counts(delay.counts)}")
    elif all(delay.host_times):
        parts.append(f"on the host it went from {amount(delay.host_times[0])} to {amount(delay.host_times[1])} ms")
    if delay.outer:
        parts.append(f"the call is in {caller_name(delay.outer)}")
    if delay.steps == 1 < delay.of:
        parts.append("it happened once, and may recur")
    if delay.lacks_frames:
        parts.append("record with with_stack=True to see the function")
    return "; ".join(parts)


@say.register
def _stray_pauses(pauses: reasons.StrayPauses) -> str:
    return (
        f"in {pauses.steps} of {pauses.of} steps the host of the {SIDE_NAMES[pauses.side]} stands still, "
        f"in {pauses.places} different calls, as it does on a busy machine, under garbage collection "
        "or while another thread holds the GIL"
    )


@say.register
def _other_calls(other: reasons.OtherCalls) -> str:
    totals = f"the host makes other calls, {_count(other.totals[0])} to {_count(other.totals[1])} a step"
    return totals + (f" ({_counts(other.counts)})" if other.counts else "")


@say.register
def _launching_it_costs(launching: reasons.LaunchingItCosts) -> str:
    return f"launching the changed work also leaves the device idle for {signed(launching.cost)}"


@say.register
def _work_differs(work: WorkDiffers) -> str:
    totals = f"{_count(work.totals[0])} to {_count(work.totals[1])} {'operators' if work.on_cpu else 'kernels'} a step"
    where = f", most of all at {work.source}" if work.source else ""
    return f"some calls changed in number, and have no finding of their own: {totals} ({_counts(work.counts)}){where}"
