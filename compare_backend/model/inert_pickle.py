"""Unpickles without importing or calling anything that the file names."""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

_MOST_CLASSES = 10_000


class Inert:
    """Stands for an instance of any class, or the result of any function, and only keeps what it is given."""

    kind = ""
    arguments: tuple[Any, ...]
    items: dict[Any, Any]
    state: Any

    def __new__(cls, *arguments: Any, **_: Any) -> Inert:
        made = super().__new__(cls)
        made.arguments, made.items, made.state = arguments, {}, None
        return made

    def __call__(self, *arguments: Any) -> Inert:
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.items.update(enumerate(values, len(self.items)))


def _fixed_width_runs() -> re.Pattern[bytes]:
    """A pattern that skips a run of opcodes that have a fixed length and store no memo index.

    Nearly all of a memory snapshot is such opcodes, so this makes `_check_indices` fast.
    """
    widths = {
        opcode.code.encode("latin1"): opcode.arg.n if opcode.arg else 0
        for opcode in pickletools.opcodes
        if not opcode.name.endswith(("PUT", "STOP"))
    }
    kinds = [
        b"[%b].{%d}" % (re.escape(b"".join(code for code in widths if widths[code] == width)), width)
        for width in (1, 0, 4, 2, 8)
    ]
    addresses = [re.escape(pickle.LONG1 + bytes([width])) + b".{%d}" % width for width in (5, 6)]
    return re.compile(b"(?:%b)*" % b"|".join([*kinds, *addresses]), re.DOTALL)


_FIXED_WIDTH_RUN = _fixed_width_runs()


def _check_indices(stream: Any) -> None:
    """Refuse a memo index beyond the bytes read so far, because the unpickler would allocate that many slots."""
    ahead, start = io.BufferedReader(stream), stream.tell()
    try:
        for opcode, argument, position in pickletools.genops(ahead):
            if opcode.name.endswith("PUT") and (argument or 0) > (position or 0) - start + 1:
                raise ValueError("its index is damaged")
            while opcode.name != "STOP" and (run := _FIXED_WIDTH_RUN.match(ahead.peek())) and run.end():
                ahead.read(run.end())
    finally:
        ahead.detach()


def load_inert(
    stream: IO[bytes], known: Mapping[str, Any], persistent: Callable[[Any], Any], *, only_known: bool = False
) -> Any:
    """The stream's next pickle. A global is what `known` has under its dotted name, or else a subclass of `Inert`.

    With `only_known`, any other global is a ValueError.
    """
    start = stream.tell()
    _check_indices(stream)
    stream.seek(start)
    found = dict(known)

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            kind = f"{module}.{name}"
            if kind not in found:
                if only_known:
                    raise ValueError(f"it names the class or function {kind}")
                if len(found) > _MOST_CLASSES:
                    raise ValueError(f"it names more than the limit of {_MOST_CLASSES} classes")
                found[kind] = type("Inert", (Inert,), {"kind": kind})
            return found[kind]

        def persistent_load(self, identity: Any) -> Any:
            return persistent(identity)

    return Unpickler(stream, encoding="latin1").load()
