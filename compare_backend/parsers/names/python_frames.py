"""Parses the names of Python frames. PyTorch writes `train.py(41): make_batch`, with the line of the `def`."""

from __future__ import annotations

import re
import sys
from functools import lru_cache
from typing import NamedTuple

from compare_backend.model.module_names import MODULE_PREFIX
from compare_backend.model.trace import Activity

_FUNCTION = re.compile(r"(.+)\((\d{1,9})\): (.*)", re.DOTALL)
_INSTALLED = re.compile(r".*/(?:(?:site|dist)-packages|lib/python\d[\d.]*t?|Lib)/")
_ABSOLUTE = re.compile(r"(/|[A-Za-z]:/|\.\./|~)")
_GENERATED = re.compile(r"<(?!ipython-input|stdin)|.*torchinductor_|(.*/)?c[a-z0-9]{51}\.py")
# A script is more often called profile.py or trace.py than those two modules run under the profiler.
_LIBRARIES = (sys.stdlib_module_names - {"profile", "trace"}) | {
    *("torch", "torch_npu", "functorch", "compare_backend", "compare_interface", "sitecustomize")
}
_BUILT_IN = re.compile(r"<built-in (?:function|method) (\w+)")
_BLOCKING = re.compile(
    r"_*(acquire|wait|sleep|poll|select|recv|send|read|write|flush|fsync|fdatasync|accept|connect|join|get|put"
    r"|synchronize|run_backward|enter)(_\w*|into|line|all|pid)?$"
)
_ACTIVITIES = {
    Activity.GARBAGE_COLLECTION: re.compile(r"Python GC$|<built-in function collect>"),
    Activity.DATA_LOADING: re.compile(r"(.*/)?torch/utils/data/dataloader\.py"),
}


class PythonFunction(NamedTuple):
    file: str  # never an absolute path, since reports get posted
    line: int
    name: str

    @property
    def source(self) -> str:
        return f"{self.file}:{self.line}"


@lru_cache(maxsize=16384)
def python_function(frame: str) -> PythonFunction | None:
    """Parse a frame's name. Return None for a built-in function, a module call or a range."""
    if not (parts := _FUNCTION.fullmatch(frame)):
        return None
    file = _INSTALLED.sub("", parts[1].replace("\\", "/"))
    if _ABSOLUTE.match(file):
        file = file.rpartition("/")[2]
    return PythonFunction(file, int(parts[2]), parts[3])


@lru_cache(maxsize=16384)
def is_user_frame(frame: str) -> bool:
    """Whether the frame lies outside PyTorch, the standard library, generated code and our own recorder."""
    function = python_function(frame)
    if function is None or _GENERATED.match(frame) or "/compare_backend/" in frame:
        return False
    return function.file.partition("/")[0].removesuffix(".py") not in _LIBRARIES


def source_of(frame: str) -> str | None:
    """Return a frame's place, such as `train.py:41`, or None if it is no Python function."""
    parsed = python_function(frame)
    return parsed.source if parsed else None


def only_calls_module(frame: str) -> bool:
    """Whether it is a module call, which is read as a host span, or PyTorch's wrapping around one."""
    return frame.startswith(MODULE_PREFIX) or "torch/nn/modules/" in frame


def function_name(frame: str) -> str:
    """Return `dumps` for `<built-in function dumps>` and for `json/__init__.py(183): dumps`."""
    if function := python_function(frame):
        return function.name
    return built_in[1] if (built_in := _BUILT_IN.match(frame)) else frame


def releases_gil(frame: str) -> bool:
    """Whether a thread that stays in this frame is blocked, and lets other threads run Python."""
    return bool(_BLOCKING.match(function_name(frame)))


def waits_for_other_threads(frame: str) -> bool:
    """Whether a long stay in this frame is only the time that autograd's or a process group's threads take."""
    return function_name(frame) == "run_backward"


def frame_activity(frame: str) -> Activity:
    return next((activity for activity, words in _ACTIVITIES.items() if words.match(frame)), Activity.OTHER)
