"""Finds what is alive at a trace's peak, and the module, operator and pass that allocated it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from compare_backend.model.columns import Interner, members, pick
from compare_backend.model.model_memory import ModelMemory
from compare_backend.model.trace import NEVER, Allocations, Role, Steps, Trace
from compare_backend.parsers.names.python_frames import PythonFunction, python_function
from compare_backend.profiles.building.sources import user_frames_at
from compare_backend.profiles.memory.growth import growth_of
from compare_backend.profiles.memory.history import STILL_ALIVE, History, curve_of, owners_of
from compare_backend.profiles.memory.tables import MemoryOwners, MemoryTotals, MemoryUse, Purpose, StepPass
from compare_backend.profiles.memory.unseen import Unseen, backward_ends, optimizer_name, unseen_in
from compare_backend.profiles.profile import Profile
from compare_backend.trees.modules import NO_MODULE
from compare_backend.trees.tree import Tree


def with_memory(profile: Profile, tree: Tree, model: dict[str, ModelMemory], is_one_step: bool = False) -> Profile:
    """Fills the profile's memory tables. `model` is by device; `is_one_step` if the trace was cut down to a step."""
    trace, on_cpu = tree.trace, tree.trace.capture.platform == "CPU"
    blocks = _of_fullest_device(trace.allocations)
    if not len(blocks):
        return profile
    # A CPU's total counts only what some profiler saw, so it starts from whatever earlier recordings left in it.
    history = History(blocks.time, _releases(blocks, trace.steps), blocks.size, None if on_cpu else blocks.total)
    peak, moment = int(history.totals[history.peak]), int(history.time[history.peak])
    alive = history.alive(moment)
    alive[history.peak] = True
    # A recording can begin above anything that it reaches later.
    if began_higher := not (on_cpu or is_one_step) and (trace.capture.peak_allocated_bytes or 0) > peak:
        peak, alive = trace.capture.peak_allocated_bytes or 0, np.zeros_like(alive)

    steps = trace.steps.take(profile.steps.typical) if len(trace.steps) else trace.steps
    longest = max((rows for _, rows in members(steps.recording)), key=len, default=np.zeros(0, int))
    growth = growth_of(history, steps.end[longest] - 1)
    text = Interner(*profile.text)
    describe = partial(_owners, tree, blocks, history, moment, text)
    owners, tensors = owners_of(history, describe, alive, peak, growth.gains)
    held = _on_device(model, on_cpu, int(blocks.device[0]))
    left = describe(np.flatnonzero(history.release == STILL_ALIVE)) if held or on_cpu else MemoryOwners.of()
    totals = MemoryTotals.of(
        1,
        peak=peak,
        reserved=blocks.reserved.max() if is_one_step else trace.capture.peak_reserved_bytes,
        step_pass=StepPass.UNKNOWN if began_higher else describe(np.array([history.peak])).step_pass,
        growth=growth.rate,
        **(_unseen_part(held, left) if held else {}),
        **(_inferred(unseen_in(tree, blocks, history.release), left, text) if on_cpu else {}),
    )
    return replace(
        profile,
        text=np.array(text.values(), object),
        memory_totals=totals,
        memory_owners=owners,
        largest_tensors=tensors,
        memory_curve=curve_of(history, *_fullest_step(history, steps)),
    )


def memory_of(profile: Profile) -> MemoryUse | None:
    """Gather a profile's memory tables, or return None if it has no peak.

    Some captures, and profiles that an early release saved, have a peak but no owners.
    """
    capture = profile.capture
    if len(profile.memory_totals):
        tables = profile.memory_totals, profile.memory_owners, profile.largest_tensors, profile.memory_curve
        return MemoryUse(profile.text, *tables, on_cpu=capture.platform == "CPU")
    if not capture.peak_allocated_bytes:
        return None
    names = sorted(set(filter(None, map(optimizer_name, profile.text))))
    totals = MemoryTotals.of(1, peak=capture.peak_allocated_bytes, reserved=capture.peak_reserved_bytes, optimizer=1)
    text = np.array(["", " and ".join(names)], object)
    return MemoryUse(text, totals, MemoryOwners.of(), on_cpu=capture.platform == "CPU")


def _of_fullest_device(allocations: Allocations) -> Allocations:
    counted = allocations.take(allocations.total >= 0)
    return counted.take(counted.device == counted.device[counted.total.argmax()]) if len(counted) else counted


def _releases(blocks: Allocations, steps: Steps) -> np.ndarray:
    """Return when each block was freed.

    If that was not recorded, the block is gone once its address is used again, or another recording begins.
    """
    release = np.where(blocks.release == NEVER, STILL_ALIVE, np.maximum(blocks.release, blocks.time))
    order = np.argsort(blocks.address, kind="stable")
    reused = np.flatnonzero((np.diff(blocks.address[order]) == 0) & (blocks.address[order[1:]] > 0))
    release[order[reused]] = np.minimum(release[order[reused]], blocks.time[order[reused + 1]])
    restarts = np.append(steps.start[1:][np.diff(steps.recording) != 0], STILL_ALIVE)
    return np.minimum(release, restarts[np.searchsorted(restarts, blocks.time, "right")])


def _fullest_step(history: History, steps: Steps) -> tuple[int, int]:
    """The start and end of the typical step that needs most memory, or else of all the allocations."""
    step = np.searchsorted(steps.start, history.time, "right") - 1
    inside = np.flatnonzero((step >= 0) & (history.time <= pick(steps.end, step)))[::-1]
    if not len(inside):
        return int(history.time[0]), int(history.release[history.release < STILL_ALIVE].max(initial=history.time[-1]))
    fullest = step[inside[history.totals[inside].argmax()]]
    return int(steps.start[fullest]), int(steps.end[fullest])


def _owners(
    tree: Tree, blocks: Allocations, history: History, peak_time: int, text: Interner[str], rows: np.ndarray
) -> MemoryOwners:
    """Describe who made each of the allocations `rows`: the module, operator, pass, purpose and Python function."""
    host, steps = tree.trace.host, tree.trace.steps
    asked, thread, release = blocks.requested[rows], blocks.thread[rows], history.release[rows]
    span = tree.spans_at(asked, thread, tree.is_operator | (tree.call == np.arange(len(host))))
    call, module = pick(tree.call, span), pick(tree.module, span, NO_MODULE)
    operator = pick(tree.module_operators.of_span, span)
    operator = np.where(operator >= 0, operator, pick(tree.innermost_operator, span))
    backward, in_optimizer = pick(tree.backward, span, False), pick(host.role, call) == Role.OPTIMIZER
    recomputed = backward & (call >= 0) & ~pick(tree.is_machinery, call, False)
    step_pass = np.select(
        [in_optimizer, recomputed, backward, span >= 0],
        [StepPass.OPTIMIZER, StepPass.RECOMPUTATION, StepPass.BACKWARD, StepPass.FORWARD],
    )
    peak_step_start = steps.start[steps.start <= peak_time].max(initial=0)
    by_purpose = {
        Purpose.OPTIMIZER_STATE: in_optimizer & (release > pick(tree.end, call)),
        Purpose.GRADIENTS: (step_pass == StepPass.BACKWARD) & (release >= backward_ends(tree, asked)),
        Purpose.TEMPORARIES: step_pass >= StepPass.BACKWARD,
        Purpose.EARLIER_STEPS: asked < peak_step_start,
        Purpose.ACTIVATIONS: span >= 0,
    }
    return MemoryOwners.of(
        len(rows),
        size=blocks.size[rows],
        frame=np.where(module == NO_MODULE, 0, text.ids(tree.modules.frames)[module]),
        operator=pick(host.name, operator, blocks.name[rows]),
        step_pass=step_pass,
        purpose=np.select(list(by_purpose.values()), list(by_purpose)),
        **_sources(tree.trace, asked, thread, text),
    )


def _sources(trace: Trace, times: np.ndarray, threads: np.ndarray, text: Interner[str]) -> dict[str, np.ndarray]:
    """The file, line and name of the user's innermost function at each time."""
    frames, place = np.unique(user_frames_at(trace, times, threads), return_inverse=True)
    functions = [python_function(frame) or PythonFunction("", 0, "") for frame in trace.text[frames]]
    return {
        "file": text.ids(function.file.rpartition("/")[2] for function in functions)[place],
        "line": np.array([function.line for function in functions], np.int64)[place],
        "function": text.ids(function.name for function in functions)[place],
    }


def _on_device(model: dict[str, ModelMemory], on_cpu: bool, number: int) -> ModelMemory | None:
    """Pick the model's sizes on the traced device. Ascend does not number its device, but then there is only one."""
    of_kind = {device: held for device, held in model.items() if (device == "cpu") == on_cpu}
    fitting = [held for device, held in of_kind.items() if len(of_kind) == 1 or device.endswith(f":{number}")]
    return fitting[0] if fitting else None


def _inferred(unseen: Unseen, left: MemoryOwners, text: Interner[str]) -> dict[str, int]:
    """Turn what a CPU's trace reveals into columns of `MemoryTotals`."""
    sizes = _unseen_part(unseen.held, left) | {"gradients": unseen.held.gradients}
    hints = {name: text.id(value) if isinstance(value, str) else value for name, value in unseen._asdict().items()}
    del hints["held"]
    return {f"inferred_{name}": size for name, size in sizes.items()} | hints


def _unseen_part(held: ModelMemory, left: MemoryOwners) -> dict[str, int]:
    """The bytes that the model `held` at the end, less those that the trace saw allocated and `left` alive."""
    return {
        "weights": held.weights,
        "gradients": max(held.gradients - left.size[left.purpose == Purpose.GRADIENTS].sum(), 0),
        "optimizer_state": max(held.optimizer_state - left.size[left.purpose == Purpose.OPTIMIZER_STATE].sum(), 0),
    }
