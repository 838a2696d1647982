"""Notices that a program whose training loop has ended is about to overwrite or remove an existing file.

Nobody knows how many steps a script has until it has run out of them, and what follows the loop is usually the saving
of the model. Checkpoints inside the loop are let through, since their cost is a part of what is measured.
"""

from __future__ import annotations

import ast
import functools
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

# Python's audit events that destroy a file, each with the position of that file among its arguments.
_DESTROYING_EVENTS = {"open": 0, "os.remove": 0, "os.rename": 1, "shutil.rmtree": 0}
# These write in native code, which raises no audit event: the module, the function, and the position of the path.
_NATIVE_WRITERS = (
    ("torch.serialization", "_open_zipfile_writer", 0),
    *((module, "serialize_file", 1) for module in ("safetensors", "safetensors.torch", "safetensors.numpy")),
)


class LoopEndGuard:
    """Calls `stop(path)` before such a file is touched. The loop is the outermost one around the latest step."""

    def __init__(self, stop: Callable[[str], None], began: float) -> None:
        """Only files that were last changed before the time `began` are protected."""
        self._stop, self._began = stop, began
        self._stack: list[tuple[FrameType, int]] = []  # each frame and its line at the latest step, innermost first
        self._stepping: tuple[int, int] | None = None  # the process and the thread that run the loop

    def note_step(self) -> None:
        if self._stepping is None:
            self._install()
        self._stack, self._stepping = list(traceback.walk_stack(sys._getframe(1))), (os.getpid(), threading.get_ident())

    def _install(self) -> None:
        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _DESTROYING_EVENTS and (event != "open" or arguments[2] & os.O_TRUNC):
                self._before_destroying(arguments[_DESTROYING_EVENTS[event]])

        def checked(write: Callable[..., Any], position: int, *args: Any, **kwargs: Any) -> Any:
            self._before_destroying(args[position])
            return write(*args, **kwargs)

        sys.addaudithook(audit)
        with suppress(ImportError):  # a script may import it only when it saves
            import safetensors  # noqa: F401
        for module, name, position in _NATIVE_WRITERS:
            if write := getattr(sys.modules.get(module), name, None):
                setattr(sys.modules[module], name, functools.partial(checked, write, position))

    def _before_destroying(self, path: object) -> None:
        """Files that the program has made itself, such as temporary ones, are its own affair."""
        if self._stepping != (os.getpid(), threading.get_ident()) or not isinstance(path, (str, bytes, os.PathLike)):
            return
        is_stored = os.path.isfile(path) or os.path.isdir(path)
        if is_stored and os.path.getmtime(path) < self._began and self._loop_has_ended():
            self._stop(os.fsdecode(path))

    def _loop_has_ended(self) -> bool:
        lines_now = dict(traceback.walk_stack(sys._getframe()))
        for frame, line in reversed(self._stack):
            for loop in _loops_in(frame.f_code.co_filename):
                if line in loop and loop.start >= frame.f_code.co_firstlineno:
                    return lines_now.get(frame) not in loop
        return False


@functools.lru_cache(maxsize=None)  # noqa: UP033 (`functools.cache` needs Python 3.9)
def _loops_in(file: str) -> list[range]:
    """The lines of each `for` and `while` statement in a source file, outer ones first."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except SyntaxError:
        return []
    return [range(one.lineno, (one.end_lineno or 0) + 1) for one in nodes if isinstance(one, (ast.For, ast.While))]
