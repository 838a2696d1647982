"""Starts one run of a command with the probe in it, gives orders to its ranks, and explains why it failed."""

from __future__ import annotations

import json
import os
import re
import select
import shlex
import shutil
import signal
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import Any

from compare_backend.commands.processes import ProcessTree, Scratch
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.text import printable

Message = dict[str, Any]

_PACKAGE = Path(__file__).parents[1]
STEPS_TO_ASK_FOR = 10  # enough for `schedule.FEWEST_STEPS` and those in which the loop is found
_POLL_SECONDS = 0.2
_STDERR_LINES, _STDERR_BYTES = 15, 1 << 16
# A program that uses less than this share of a core for this long, while the other is frozen, is waiting for the other.
_STUCK_CORE_SHARE, _STUCK_SECONDS = 0.02, 15
# A shell script that sets PYTHONPATH drops the probe from it. These stand first on PATH, and put it back.
_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed")
_LAUNCHER_SCRIPT = """#!/bin/sh
probe={probe}
PATH="${{PATH%%"$probe/bin:"*}}${{PATH#*"$probe/bin:"}}"
export PYTHONPATH="$probe${{PYTHONPATH:+:$PYTHONPATH}}"
exec {name} "$@"
"""


class Command(Frozen):
    """A command line that is to be measured, and the folder and environment in which it runs."""

    label: str  # how a message names it, such as "the base command"
    words: tuple[str, ...]
    shown: str
    cwd: Path | None = None
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    check_imports: Callable[[Mapping[str, str]], None] | None = None  # is given the file of each imported module


class ProbeTask(Frozen):
    """What the probe is to do in one run. `step_kind` is explained in `probe/step_finder.py`."""

    step_kind: str = "auto"
    profiles: bool = False  # whether it will be asked for a trace; it then also collects training curves
    tensors: bool = False  # whether it stores the first step's tensors instead of timing steps


class CommandError(InputError):
    """The command failed, hung or had no steps. The notes are the end of its standard error."""

    def __init__(self, message: str, program: Program) -> None:
        super().__init__(message)
        self.program, self.__notes__ = program, program.end_of_stderr()


class EndedEarlyError(CommandError):
    """The program came to its end, without failing, while we still wanted steps of it."""


class OutOfTimeError(CommandError):
    """The time limit passed."""


class Program:
    """A running command. Between orders all of its processes are frozen."""

    def __init__(self, command: Command, task: ProbeTask, scratch: Scratch, deadline: Callable[[], float]) -> None:
        """`deadline` is called often while we wait, and gives the time at which to give up."""
        self.command, self.folder, self._deadline = command, scratch.new_folder(), deadline
        self.step_ns: dict[int, list[int]] = {}  # by rank, of every step after the first boundary
        self.states: dict[int, Message] = {}  # each rank's last report on its steps
        self.last_unsettled_step = 0  # the last step that compiled something, or in which training began
        self.start_seconds = 0.0
        self._lines: dict[int, socket.socket] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        address = str(scratch.sockets / f"{self.folder.name}.s")
        self._listener.bind(address)
        self._listener.listen(socket.SOMAXCONN)
        words, environment = self._plant_probe({**vars(task), "socket": address})
        self._started = time.monotonic()
        try:
            self._tree = ProcessTree(words, command.cwd, environment, self.folder / "stderr", scratch)
        except OSError as error:
            self._listener.close()
            raise InputError(f"{command.label} cannot be started: {command.words[0]}: {error.strerror}") from None

    def _plant_probe(self, task: Message) -> tuple[list[str], dict[str, str]]:
        """Write the files that load the probe, and return the command's words and environment, changed to use them."""
        probe, environment = self.folder / "probe", dict(self.command.environment)
        (probe / "bin").mkdir(parents=True)
        shutil.copyfile(_PACKAGE / "commands/probe/startup.py", probe / "sitecustomize.py")
        task |= {"package": str(_PACKAGE), "folder": str(self.folder)}
        (probe / "task.json").write_text(json.dumps(task), encoding="utf-8")
        path = environment.get("PATH", os.defpath)
        for name in (name for name in _LAUNCHERS if shutil.which(name, path=path)):
            script = _LAUNCHER_SCRIPT.format(probe=shlex.quote(str(probe)), name=name)
            (probe / "bin" / name).write_text(script, encoding="utf-8")
            (probe / "bin" / name).chmod(0o700)
        environment["PATH"] = f"{probe / 'bin'}:{path}"
        environment["PYTHONPATH"] = ":".join(filter(None, [str(probe), environment.get("PYTHONPATH")]))
        environment.setdefault("PET_MASTER_PORT", str(_free_port()))  # torchrun's default, which two jobs cannot share
        setting = re.compile(r"(?<![\w-])PYTHONPATH=")
        return [setting.sub(lambda found: f"{found[0]}{probe}:", word) for word in self.command.words], environment

    @property
    def steps(self) -> int:
        """How many steps every rank has been timed for, warm-up included."""
        return min(map(len, self.step_ns.values()), default=0)

    @property
    def loader_workers(self) -> int:
        return self._highest("workers")

    @property
    def works_ahead(self) -> bool:
        """Whether a device, a worker or a thread may be busy with one step while the program is in another."""
        return bool(self._highest("accelerators") or self.loader_workers or self._highest("threads") > 1)

    @property
    def step_marker(self) -> tuple[bool, str]:
        """Whether an optimizer marks the steps, and the name of what does."""
        state = self.states[min(self.states)]
        return state["training"], state["marker"]

    @property
    def steps_to_its_end(self) -> int:
        """How many steps the program had in all. Ask only after it has run out of them."""
        return min((int(note.name.partition("_")[2]) for note in self.folder.glob("steps_*")), default=self.steps)

    @property
    def memory_bytes(self) -> int:
        return self._tree.usage()[1]

    @property
    def run_folder(self) -> Path:
        return self.folder / "run"

    @property
    def other_step_kind(self) -> str | None:
        """If the program ended without a step, the kind of step that would have found its loop, or else None."""
        note = self.folder / "other_step_kind"
        return note.read_text(encoding="ascii") if note.exists() else None

    def await_first_report(self, beside_frozen: bool = False) -> None:
        """Wait until every rank has stopped at the end of its first step, and freeze the program.

        A process that has steps but is no rank of the job is told to go on. `beside_frozen` says that the other side is
        frozen meanwhile, so a program that sits idle for long is taken to be waiting for it.
        """
        ranks, checked, used = 1, time.monotonic(), 0.0
        while len(self._lines) < ranks:
            if select.select([self._listener], [], [], _POLL_SECONDS)[0]:
                line = self._listener.accept()[0]
                state = self._receive(line)
                if state["rank"] in self._lines or (self._lines and state["ranks"] != ranks):
                    with line:
                        line.sendall(b'{"do": "go_on"}\n')
                    continue
                rank, ranks = state["rank"], state["ranks"]
                self._lines[rank], self.states[rank], self.step_ns[rank] = line, state, []
                continue
            self._check()
            if beside_frozen and (waited := time.monotonic() - checked) > _STUCK_SECONDS:
                before, used, checked = used, self._tree.usage()[0], time.monotonic()
                if 0 <= used - before < _STUCK_CORE_SHARE * waited:
                    raise self._error(CommandError, "waits for something that the other command holds")
        self._tree.look_for_groups()
        self._tree.freeze()
        self.start_seconds = time.monotonic() - self._started

    def time_steps(self, steps: int) -> None:
        """Let the program run so many steps, and add their times to `step_ns`."""
        self._check_time()
        before = self._highest("graphs"), self._highest("training")
        self.states = self.order("time", steps=steps)
        for rank, state in self.states.items():
            self.step_ns[rank] += state["step_ns"]
        if (self._highest("graphs"), self._highest("training")) != before:
            self.last_unsettled_step = self.steps

    def _highest(self, fact: str) -> int:
        return max(state[fact] for state in self.states.values())

    def order(self, what: str, **details: Any) -> dict[int, Message]:
        """Send an order to every rank, let the program run until all have answered, and return the answers by rank."""
        for line in self._lines.values():
            with suppress(OSError):  # `_receive` says why the line is dead
                line.sendall(json.dumps({"do": what, **details}).encode() + b"\n")
        self._tree.thaw()
        answers: dict[int, Message] = {}
        while waiting := {line: rank for rank, line in self._lines.items() if rank not in answers}:
            ready = select.select(list(waiting), [], [], _POLL_SECONDS)[0]
            answers |= {waiting[line]: self._receive(line) for line in ready}
            if not ready:
                self._check(look_for_groups=False)  # the search would take a core from the timed steps
        self._tree.freeze()
        return answers

    def end(self) -> None:
        self._tree.kill()
        for line in (*self._lines.values(), self._listener):
            line.close()

    def end_of_stderr(self) -> list[str]:
        """The last lines that the command wrote to its standard error, indented and made safe to print."""
        with (self.folder / "stderr").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _STDERR_BYTES))
            text = file.read().decode(errors="replace")
        # A progress bar redraws its line after each carriage return.
        lines = [line.rstrip().rpartition("\r")[2] for line in re.sub(r"\x1b\[[\d;?]*\w", "", text).split("\n")]
        # torchrun ends on a long table of its own, which would push out the rank's traceback.
        summary = next((at for at, line in enumerate(lines) if "failed (exitcode:" in line and at), len(lines))
        return [f"  {printable(line[:300])}" for line in lines[: summary + 1] if line][-_STDERR_LINES:]

    def _receive(self, line: socket.socket) -> Message:
        """Read one rank's next report. Raise `CommandError` if it reports a failure, or if the rank is gone."""
        data = b""
        while not data.endswith(b"\n"):
            with suppress(ConnectionError):
                if more := line.recv(1 << 20):
                    data += more
                    continue
            while True:  # the process is gone, and the command's status will say how it ended
                self._check()
                if select.select([self._listener], [], [], _POLL_SECONDS / 4)[0]:
                    raise self._ended_early()
        message = json.loads(data)
        if "error" in message:
            raise self._error(CommandError, f"cannot be recorded: {message['error']}")
        if "would_replace" in message:
            raise self._ended_early(f"; it was stopped before it could replace {message['would_replace']}")
        return message

    def _check(self, look_for_groups: bool = True) -> None:
        """Raise `CommandError` if the command has ended, for whatever reason, or if the time limit has passed."""
        if look_for_groups:
            self._tree.look_for_groups()
        status = self._tree.exit_status
        if status is None:
            self._check_time()
        elif status < 0:
            raise self._error(CommandError, f"was killed by signal {-status} ({signal.strsignal(-status)})")
        elif status:
            raise self._error(CommandError, f"failed with exit status {status}")
        else:
            raise self._ended_early()

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline():
            state = f"had run only {self.steps + 1} steps" if self.steps else self._why_no_steps()
            raise self._error(OutOfTimeError, f"{state} when --time_limit passed; it hangs, or needs a higher limit")

    def _ended_early(self, remark: str = "") -> CommandError:
        how_far = f"ended too soon to be warmed up, timed and profiled: it needs {STEPS_TO_ASK_FOR} steps or more"
        return self._error(EndedEarlyError, how_far + remark if self._lines else f"ended, and {self._why_no_steps()}")

    def _why_no_steps(self) -> str:
        if not (self.folder / "imported_torch").exists():
            return "had not imported torch, in a Python that reads our PYTHONPATH"
        if self._lines:
            return "had not finished a step on every rank"
        return "had not run enough steps of an optimizer or calls of a model"

    def _error(self, kind: type[CommandError], cause: str) -> CommandError:
        return kind(f"{self.command.label} ({self.command.shown}) {cause}", self)


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
