"""Finds what is alive at the peak of an allocator snapshot, and the line of Python that allocated it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

import numpy as np

from compare_backend.model.columns import Interner, members
from compare_backend.model.trace import NEVER
from compare_backend.parsers.names.python_frames import is_user_frame
from compare_backend.parsers.side_files.snapshots import BEFORE_HISTORY, DeviceSnapshot, StackFrame
from compare_backend.profiles.memory.growth import STEPS_TO_TELL_GROWTH, growth_of
from compare_backend.profiles.memory.history import STILL_ALIVE, History, curve_of, owners_of
from compare_backend.profiles.memory.tables import (
    FailedAllocation,
    MemoryOwners,
    MemoryTotals,
    MemoryUse,
    Purpose,
    StepPass,
)

_PYTHON_FILE = re.compile(r"\.py$|^<.*>$")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]|(^|[/\\])torch(_npu)?[/\\]")
_OPTIMIZER_FILE = re.compile(r"(^|[/\\])torch(_npu)?[/\\]optim[/\\]")
_OPERATOR = re.compile(r"at::_ops::(\w+)::call")
_EVEN_PERIOD = 0.1  # how far the number of events between two steps may be from the median
_SPANNED_BY_STEPS = 0.5  # the share of the history that a loop must cover to be the steps


def memory_in_snapshot(devices: Sequence[DeviceSnapshot]) -> MemoryUse:
    """Describe the memory of the device that ran out of it, or else of the fullest device."""
    return max(map(_memory_of, devices), key=lambda use: (use.failed is not None, use.totals.peak[0]))


def _memory_of(device: DeviceSnapshot) -> MemoryUse:
    # The empty first block stands for the start, so that a history of nothing but a failed request has a peak.
    history = History(
        np.append(BEFORE_HISTORY, device.time),
        np.append(STILL_ALIVE, np.where(device.release == NEVER, STILL_ALIVE, device.release)),
        np.append(0, device.size),
    )
    stack, text = np.append(0, device.stack), Interner("")

    def describe(rows: np.ndarray) -> MemoryOwners:
        used, place = np.unique(stack[rows], return_inverse=True)
        each = MemoryOwners.concat([_owner(device.stacks[one], text) for one in used.tolist()]).take(place)
        each.purpose[(history.time[rows] == BEFORE_HISTORY) & (stack[rows] == 0)] = Purpose.BEFORE_RECORDING
        return each

    peak, moment = int(history.totals[history.peak]), int(history.time[history.peak])
    growth = growth_of(history, _step_ends(device))
    owners, tensors = owners_of(history, describe, history.alive(moment), peak, growth.gains)
    step_pass = describe(np.array([history.peak])).step_pass if moment != BEFORE_HISTORY else StepPass.UNKNOWN
    totals = MemoryTotals.of(1, peak=peak, reserved=device.reserved.max(), step_pass=step_pass, growth=growth.rate)
    failed = None
    if oom := device.oom:
        allocated = int(history.size[alive := history.alive(oom.time)].sum())
        held = owners_of(history, describe, alive, allocated)[0]
        failed = FailedAllocation(oom.requested, oom.device_free, allocated, int(device.reserved[oom.time]), held)
    curve = curve_of(history, BEFORE_HISTORY, len(device.reserved) - 1)
    return MemoryUse(np.array(text.values(), object), totals, owners, tensors, curve, is_snapshot=True, failed=failed)


def _owner(stack: tuple[StackFrame, ...], text: Interner[str]) -> MemoryOwners:
    """Name the owner of an allocation from its call stack.

    It is the innermost Python frame outside installed packages. Failing that, it is the innermost outside PyTorch and
    the standard library, and failing that the innermost of all.
    """
    python = [frame for frame in stack if _PYTHON_FILE.search(frame[0])]
    outside_torch = [frame for frame in python if is_user_frame("{}({}): {}".format(*frame))]
    own = [frame for frame in outside_torch if not _INSTALLED.search(frame[0])] or outside_torch
    file, line, function = (own or python or [("", 0, "")])[0]
    callee = python[0][2] if own and python[0] != own[0] else ""
    operators = [found[1] for _, _, name in stack if (found := _OPERATOR.match(name))]
    if any(_OPTIMIZER_FILE.search(frame[0]) for frame in python):
        step_pass = StepPass.OPTIMIZER
    elif any("autograd::Engine" in name or name in ("backward", "_engine_run_backward") for _, _, name in stack):
        step_pass = StepPass.BACKWARD
    else:
        step_pass = StepPass.FORWARD if _is_forward(stack) else StepPass.UNKNOWN
    return MemoryOwners.of(
        1,
        operator=text.id(f"aten::{operators[-1]}" if operators else callee),
        file=text.id(PureWindowsPath(file).name),  # which splits at either kind of slash
        line=line,
        function=text.id(function),
        callee=text.id(callee),
        step_pass=step_pass,
    )


def _step_ends(device: DeviceSnapshot) -> np.ndarray:
    """Guess where a snapshot's steps end, since it marks none.

    A step begins with the call stack that allocates at the longest even interval.
    """
    made, last = device.time != BEFORE_HISTORY, len(device.reserved) - 2
    made_at = device.time[made]
    times = {stack: made_at[rows] for stack, rows in members(device.stack[made])}
    loops = (own for own in times.values() if _is_loop(own, last))
    starts = min(loops, key=lambda own: (len(own), own[0]), default=None)
    # If a forward call began before the loop and never again, the loop is over its layers.
    if starts is None or any(own[-1] < starts[0] and _is_forward(device.stacks[one]) for one, own in times.items()):
        return np.zeros(0, np.int64)
    period = starts[-1] - starts[-2]
    is_whole = last - starts[-1] >= (1 - _EVEN_PERIOD) * period
    return np.append(starts[1:] - 1, np.array([min(starts[-1] + period - 1, last)] * bool(is_whole), np.int64))


def _is_loop(times: np.ndarray, events: int) -> bool:
    """Whether these times recur evenly over most of the history. The first round may be longer, as it sets up."""
    if len(times) < STEPS_TO_TELL_GROWTH:
        return False
    first, period = times[1] - times[0], np.median(gaps := np.diff(times[1:]))
    is_even = np.abs(gaps - period).max() <= _EVEN_PERIOD * period and 1 - _EVEN_PERIOD <= first / period <= 2
    return bool(is_even and len(times) * period >= _SPANNED_BY_STEPS * events)


def _is_forward(stack: tuple[StackFrame, ...]) -> bool:
    return any(name == "forward" for _, _, name in stack)
