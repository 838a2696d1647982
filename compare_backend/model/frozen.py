"""The base class of immutable values."""

from __future__ import annotations

from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from typing import Any, ClassVar

from typing_extensions import dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    """A subclass behaves as under `@dataclass(frozen=True)`, and `dataclasses.replace` works on it.

    That decorator compiles six methods for each class, which would add half to the time that our modules take to
    import. Subclasses share the methods here instead. The results of public functions are ordinary dataclasses, so
    that `help()` shows their signatures.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    _fields: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works one out, slowly
        cls._fields = {one.name: one for one in fields(dataclass(cls, init=False, repr=False, eq=False))}

    def __init__(self, /, *values: Any, **named: Any) -> None:
        given = dict(zip(self._fields, values, strict=False), **named)
        if len(given) < len(values) + len(named) or not given.keys() <= self._fields.keys():
            raise TypeError(f"{type(self).__name__} takes {list(self._fields)}, not {len(values)} and {list(named)}")
        vars(self).update({name: given[name] if name in given else self._default(name) for name in self._fields})
        self.__post_init__()

    def __post_init__(self) -> None:
        """A subclass may check its fields here."""

    def _default(self, name: str) -> Any:
        own = self._fields[name]
        if own.default_factory is not MISSING:
            return own.default_factory()
        if own.default is MISSING:
            raise TypeError(f"{type(self).__name__} needs a value for {name}")
        return own.default

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(name)

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(name)

    def _compared(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name, own in self._fields.items() if own.compare])

    def __eq__(self, other: object) -> bool:
        return self._compared() == other._compared() if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._compared())

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name, own in self._fields.items() if own.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"
