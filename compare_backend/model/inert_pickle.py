"""Unpickles without importing or calling anything that the file names."""

from __future__ import annotations

import pickle
import pickletools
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


def load_inert(
    stream: IO[bytes], known: Mapping[str, Any], persistent: Callable[[Any], Any], *, only_known: bool = False
) -> Any:
    """The stream's next pickle. A global is what `known` has under its dotted name, or else a subclass of `Inert`.

    With `only_known`, any other global is a ValueError.
    """
    start = stream.tell()
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if opcode.name.endswith("PUT") and (argument or 0) > count + 1:  # the unpickler would allocate that many slots
            raise ValueError("its index is damaged")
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
