"""Stops the program between steps, reports to msprof-compare's own process, and carries out that process's orders.

Each report and order is a line of JSON on a Unix socket. The orders are "time" (run so many steps), "describe" (list
the imported files and the device's free memory), "save" (profile, and write the run folder) and "go_on" (this process
is not the one to measure). A measured program is killed while it waits for an order, so its `finally` blocks and exit
handlers never run.
"""

from __future__ import annotations

import atexit
import functools
import json
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from ...recording.portable.devices import is_capturing_graph, synchronize
from ...recording.portable.model_memory import save_model_memory
from ...recording.portable.names import unwrap
from ...recording.portable.run_folder import RecordingError
from ...recording.portable.run_writer import RunWriter
from ...recording.portable.settings import read_settings
from ...recording.portable.step_times import StepTimer, write_step_times
from .loop_end import LoopEndGuard
from .model_finder import find_models, name_further_models
from .step_finder import StepFinder, graphs_compiled

Message = dict  # of JSON values

_MOST_ELEMENTS = 65_536  # of a stored tensor, as by default in record()
_STEPS_FOR_AN_UPDATE = 3  # a learning rate that warms up from 0 leaves the first update empty


def start(task: Message) -> None:
    """Install the probe, once torch has been imported. `task` is the `task.json` that `program.py` wrote."""
    Path(task["folder"], "imported_torch").touch()
    probe = TensorProbe(task) if task["tensors"] else TimingProbe(task)
    probe.finder.install()
    os.register_at_fork(after_in_child=probe.forked)
    atexit.register(probe.leave_note)


class Probe:
    """What both kinds of probe share: a `StepFinder`, and the connection to msprof-compare's own process."""

    def __init__(self, task: Message) -> None:
        self.task = task
        self.finder = StepFinder(task["step_kind"], self._guarded(self.on_call), self._guarded(self.on_boundary))
        self._socket: socket.socket | None = None
        self._orders: Any = None
        self.boundaries = 0

    def on_call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Called before each outermost call of a model or a compiled function."""
        raise NotImplementedError

    def on_boundary(self) -> None:
        """Called between two steps."""

    def forked(self) -> None:
        """Switch the probe off in a child that was forked after the steps began. An earlier child may be a rank."""
        if self._socket:
            os.close(self._socket.detach())
            self._socket, self.boundaries = None, 0
            self.finder.stop()

    def leave_note(self) -> None:
        """As the program ends, leave a file that says how many steps it had, or which other kind of step to try."""
        with suppress(OSError):
            if self.boundaries:
                Path(self.task["folder"], f"steps_{self.boundaries - 1}").touch()
            elif step_kind := self.finder.kind_that_would_loop():
                Path(self.task["folder"], "other_step_kind").write_text(step_kind, encoding="ascii")

    def report(self, message: Message) -> Message:
        """Send a message, and wait for the next order."""
        for stream in (sys.stdout, sys.stderr):  # they will get no other chance
            with suppress(Exception):
                stream.flush()
        with suppress(OSError, ValueError):
            if self._socket is None:
                in_job = distributed.is_available() and distributed.is_initialized()
                rank, ranks = (distributed.get_rank(), distributed.get_world_size()) if in_job else (0, 1)
                message = {**message, "rank": rank, "ranks": ranks}
                self._socket = socket.socket(socket.AF_UNIX)
                self._socket.settimeout(None)
                self._socket.connect(self.task["socket"])
                self._orders = self._socket.makefile("rb")
            self._socket.sendall(json.dumps(message).encode() + b"\n")
            return json.loads(self._orders.readline())
        os.kill(os.getpid(), signal.SIGKILL)  # nobody is there to end this program
        raise SystemExit

    def _guarded(self, handler: Callable[..., None]) -> Callable[..., None]:
        """Wrap a handler so that it does nothing in a loader's worker or a graph's capture, and never raises."""

        def guarded(*arguments: Any) -> None:
            if torch.utils.data.get_worker_info() is not None:
                self.finder.stop()
            elif not is_capturing_graph():
                with self.reporting_errors():
                    handler(*arguments)

        return guarded

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Report an error of ours instead of raising it, which would run the program's `finally` blocks."""
        try:
            yield
        except Exception as error:
            self.report({"error": str(error) if isinstance(error, RecordingError) else repr(error)})


class TimingProbe(Probe):
    """Times and profiles steps as ordered, and collects training curves."""

    def __init__(self, task: Message) -> None:
        super().__init__(task)
        self._script = self._follow_orders()
        self._timer: Any = None
        self._curves: Any = None
        self._first_call_ns = self._first_steps_ns = 0
        self._accelerators: list[torch.device] = []
        self._watching = ExitStack()
        self._loop_end = LoopEndGuard(self._stop_before_saving, os.path.getmtime(f"{task['folder']}/probe"))

    def on_call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._first_call_ns = self._first_call_ns or time.perf_counter_ns()
        if self._curves is None and not self.boundaries and self.task["profiles"] and self._is_training_call():
            from ...recording.portable.curves import CurveCollector  # loads the compiler, which inference may not need

            model = find_models([callee], self.finder.optimizers)[0]
            self._curves = CurveCollector(model, aside=lambda: self._timer.aside() if self._timer else ExitStack())
            self._watching.enter_context(self._curves.watching())
        if self._curves:
            self._curves.note_inputs(args, kwargs)

    def _is_training_call(self) -> bool:
        return self.finder.expects_training and torch.is_grad_enabled()

    def on_boundary(self) -> None:
        self.boundaries += 1
        if self.finder.marks_training:
            self._loop_end.note_step()
        if self._curves:
            self._curves.end_step()
        next(self._script, None)

    def _stop_before_saving(self, path: str) -> None:
        """Report that the program has failed or run out of steps, and wait to be killed."""
        if self.finder.stopped:  # this process is not the one that is measured
            return
        error = sys.exc_info()[1]
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            traceback.print_exc()  # the program will get no chance to
            self.report({"error": f"its training loop raised {type(error).__name__}"})
        self.leave_note()
        self.report({"would_replace": path})

    def _follow_orders(self) -> Iterator[None]:
        """Carry out orders one after another. Each `yield` lets the program run one step."""
        self._first_steps_ns = time.perf_counter_ns() - self._first_call_ns if self._first_call_ns else 0
        models = find_models(self.finder.called.values(), self.finder.optimizers)
        run = RunWriter(models[0], Path(self.task["folder"], "run"), profiles=self.task["profiles"])
        run.modules.update(name_further_models(run.modules, models[1:]))
        accelerators = self._accelerators = run.accelerators
        synchronize(accelerators)
        order = self.report(self._state([]))
        while order["do"] != "go_on":
            if order["do"] == "time":
                self._timer = StepTimer(accelerators)
                for _ in range(order["steps"]):
                    self._timer.begin_step()
                    yield
                    self._timer.end_step()
                synchronize(accelerators)
                answer = self._state(self._timer.step_ns())
            elif order["do"] == "describe":
                answer = {"imported": _imported_files(), **_room_on(accelerators)}
            else:
                yield from self._save(run, order)
                answer = {}
            order = self.report(answer)
        self._watching.close()
        self.finder.stop()

    def _state(self, step_ns: list[int]) -> Message:
        """The report that follows timed steps: their times, and what the schedule needs to know of the program."""
        return {
            "step_ns": list(step_ns),
            "training": self.finder.marks_training,
            "accelerators": len(self._accelerators),
            "marker": _name_of(self.finder.marker),
            "graphs": graphs_compiled(),
            "workers": len(_workers()),
            "threads": threading.active_count(),
        }

    def _save(self, run: RunWriter, order: Message) -> Iterator[None]:
        settings = read_settings(run.accelerators)
        with run.staged():
            if order["profiled"]:
                yield from self._profile(run, order)
            if self._curves:
                self._curves.save(run.staging)
            step_ns = order["step_ns"][str(run.rank)]
            write_step_times(run.staging, step_ns, self._first_steps_ns + order["warm_up_ns"], settings, order["round"])

    def _profile(self, run: RunWriter, order: Message) -> Iterator[None]:
        """Run steps under the profiler, and write the trace, `modules.json` and the model's memory."""
        called = {name: run.modules[name] for name in order["with_tensors"] if name in run.modules}
        profiled = run.profiled_steps(order["profiled"], order["profiler_warm_up"])
        if self._curves:
            self._curves.profiled = True
        with _workers_paused():
            profiled.start()
        in_order: dict[int, nn.Module] = {}
        with ExitStack() as warming:
            if any(device.type == "npu" for device in run.accelerators):  # its trace does not tell modules apart
                warming.enter_context(register_module_forward_pre_hook(functools.partial(_note_call, in_order)))
            for _ in range(order["profiler_warm_up"]):
                yield
                synchronize(run.accelerators)
                with _workers_paused():
                    profiled.end_step()
        for _ in range(order["profiled"]):
            yield
            profiled.end_step()
        run.save_trace(profiled, {**in_order, **{id(module): module for module in called.values()}}.values())
        save_model_memory(run.model, run.staging)


class TensorProbe(Probe):
    """Stores the first step's tensors, using the copy of this package in the program's own environment."""

    def on_call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.finder.expects_training and not torch.is_grad_enabled():
            return
        try:
            from compare_backend.recording.loop_recorder import LoopRecorder
            from compare_backend.recording.recorded_steps import Plan
        except (ImportError, SyntaxError) as error:
            raise RecordingError(f"--tensors needs msprof-compare installed for {sys.executable}: {error}") from None
        self.finder.stop()
        model, plan = find_models([callee], self.finder.optimizers)[0], Plan(0, 0, _MOST_ELEMENTS)
        recorder = LoopRecorder(model, Path(self.task["folder"], "run"), plan)
        recorder.when_enough = self._after_step
        recorder.every_call_is_a_step = not self.finder.expects_training
        recorder.start()

    def _after_step(self) -> None:
        self.boundaries += 1
        if self.boundaries == _STEPS_FOR_AN_UPDATE:
            self.report({})


def _note_call(called: dict[int, nn.Module], module: nn.Module, _args: object) -> None:
    called.setdefault(id(module), module)


def _workers() -> list[int]:
    """The process numbers of the loaders' workers."""
    return [child.pid for child in multiprocessing.active_children() if child.daemon and child.pid]


@contextmanager
def _workers_paused() -> Iterator[None]:
    """Freeze the loaders' workers while the profiler starts, which is slow.

    They would otherwise fill their queue, and the trace would not show the steps waiting for data.
    """

    def send(number: int) -> None:
        for worker in workers:
            with suppress(ProcessLookupError):
                os.kill(worker, number)

    workers = _workers()
    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


def _imported_files() -> dict[str, str]:
    """The file of each imported module, by name.

    It reads `__dict__`, since asking for attributes wakes lazy modules.
    """
    files = {}
    for name, module in list(sys.modules.items()):
        is_module = issubclass(type(module), type(sys))
        file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
        if isinstance(file, str) and not name.startswith(__name__.split(".")[0]) and os.path.isfile(file):
            files[name] = os.path.realpath(file)
    return files


def _name_of(marker: Any) -> str:
    if isinstance(marker, nn.Module):
        return type(unwrap(marker)).__name__
    return getattr(marker, "__name__", type(marker).__name__)


def _room_on(accelerators: list[torch.device]) -> Message:
    """Say whether more than half of each device's memory is free, so that a second program would fit."""
    memory = [getattr(torch, device.type).mem_get_info(device) for device in accelerators]
    return {"device_has_room": all(2 * free > total for free, total in memory)}
