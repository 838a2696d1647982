"""Starts, freezes and ends a command with everything that it has started, and cleans up even if we are killed.

Run as a script, this file is the guardian: it reads which process groups exist, and when its input closes, for
whatever reason, it kills those that are left and removes the scratch folders that its arguments name.
"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import IO

import psutil

_LONGEST_SOCKET_FOLDER = 80  # a Unix socket's whole path has at most 103 bytes on macOS
_LONGEST_EXIT_SECONDS = 30  # a killed process can take this long to give a device's memory back


class Scratch:
    """The temporary folders of one comparison, and the pipe to the guardian process that will remove them."""

    def __init__(self, folder: Path, sockets: Path, guardian: IO[bytes]) -> None:
        self.folder, self.sockets, self._guardian = folder, sockets, guardian

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.folder))

    def tell_guardian(self, group: int) -> None:
        """Name a process group for the guardian to kill when we end.

        A negative number takes back a group that has ended, since the system may give its number to another process.
        """
        self._guardian.write(b"%d\n" % group)


@contextmanager
def guarded_scratch() -> Iterator[Scratch]:
    """Make the temporary folders and start the guardian, which cleans up when the block or this process ends."""
    folder = sockets = Path(mkdtemp(prefix="msprof-compare-")).resolve()
    if len(os.fsencode(folder)) > _LONGEST_SOCKET_FOLDER:
        sockets = Path(mkdtemp(prefix="msprof-compare-", dir="/tmp"))
    # In a session of its own, the guardian outlives a Ctrl-C or a kill of our whole group.
    command = [sys.executable, __file__, str(folder), str(sockets)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as guardian:
        assert guardian.stdin
        try:
            yield Scratch(folder, sockets, guardian.stdin)
        finally:
            guardian.stdin.write(b"0\n")  # a process that we forked may hold the pipe open
            guardian.wait()


class ProcessTree:
    """A command and its descendants. `torchrun` gives each rank a process group of its own, so there can be several."""

    def __init__(
        self, words: Sequence[str], cwd: Path | None, environment: Mapping[str, str], stderr: Path, scratch: Scratch
    ) -> None:
        with stderr.open("wb") as errors:
            self._root = subprocess.Popen(
                words,
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        self._scratch, self._groups = scratch, {self._root.pid}
        scratch.tell_guardian(self._root.pid)

    @property
    def exit_status(self) -> int | None:
        return self._root.poll()

    def look_for_groups(self) -> None:
        """Find the process groups that the command has started or ended since the last look, and tell the guardian."""
        found = _with_descendants(self._groups)
        for group in (*(found - self._groups), *(-group for group in self._groups - found)):
            self._scratch.tell_guardian(group)
        self._groups = found

    def freeze(self) -> None:
        _signal(self._groups, signal.SIGSTOP)

    def thaw(self) -> None:
        _signal(self._groups, signal.SIGCONT)

    def kill(self) -> None:
        _kill(self._groups)
        self._root.wait()
        while self._groups:
            self._scratch.tell_guardian(-self._groups.pop())

    def usage(self) -> tuple[float, int]:
        """Return the processor seconds used so far, and the bytes of memory that the command holds."""
        seconds, largest = 0.0, dict.fromkeys(self._groups, 0)
        for process, group in _members(self._groups):
            with suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
                largest[group] = max(largest[group], process.memory_info().rss)  # forked workers share most of theirs
        return seconds, sum(largest.values())


def _members(groups: set[int]) -> Iterator[tuple[psutil.Process, int]]:
    """Yield each living process that is in one of the groups, with its group."""
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid and (group := os.getpgid(pid)) in groups:
                yield psutil.Process(pid), group


def _with_descendants(groups: set[int]) -> set[int]:
    """Return the groups that still have a member, and the groups of those members' descendants."""
    found, seen = set(), set()
    for process, group in _members(groups):
        found.add(group)
        with suppress(psutil.Error):
            for child in () if process.pid in seen else process.children(recursive=True):
                seen.add(child.pid)
                with suppress(OSError):
                    found.add(os.getpgid(child.pid))
    return found


def _signal(groups: Iterable[int], number: int) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _kill(groups: set[int]) -> None:
    """Kill the groups and their descendants, and wait until they are gone.

    All are frozen first, so that no launcher restarts a rank and no shell script goes on to its next line.
    """
    frozen: set[int] = set()
    while new := groups - frozen:
        _signal(new, signal.SIGSTOP)
        frozen |= new
        groups = _with_descendants(frozen)
    _signal(frozen, signal.SIGKILL)
    deadline = time.monotonic() + _LONGEST_EXIT_SECONDS
    for process, _ in _members(frozen):
        with suppress(psutil.Error):
            while (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1) and (
                time.monotonic() < deadline
            ):
                time.sleep(0.005)


def _guard(folders: Sequence[str]) -> None:
    groups: set[int] = set()
    while group := int(sys.stdin.buffer.readline() or 0):
        groups.add(group) if group > 0 else groups.discard(-group)
    _kill(groups)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard(sys.argv[1:])
