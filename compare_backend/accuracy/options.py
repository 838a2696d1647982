"""What the user can set about an accuracy check. Field names are the flags and the keywords of `compare()`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from fnmatch import fnmatchcase
from numbers import Integral, Real

from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen

_SETTINGS_OF_MODE = {
    "abs": ("abs_tol",),
    "rel": ("rel_tol", "rel_eps"),
    "combined": ("abs_tol", "rel_tol"),
    "mere_mare": ("mere_threshold", "mare_multiplier"),
    "exact": (),
    "integer": (),
}
VERIFY_MODES = tuple(_SETTINGS_OF_MODE)
_TOLERANCES = ("abs_tol", "rel_tol", "rel_eps", "mere_threshold", "mare_multiplier")
DEFAULT_COSINE_THRESHOLD = 0.95
_BELOW = ("", "[.:#/]*")
_BY_DTYPE = ("mere_threshold", "max_relative_error")


def checked_names(option: str, names: object, as_given: object = None) -> dict[str, str]:
    """Return the value of a flag as a dict of names, or refuse it. `as_given` is the text that the user typed."""
    if not isinstance(names, Mapping) or not all(isinstance(name, str) for name in (*names, *names.values())):
        given = str(names if as_given is None else as_given)[:80]
        raise InputError(f"--{option} must be a dict of names, such as \"{{'old': 'new'}}\", not {given!r}")
    return dict(names)


class AccuracyOptions(Frozen):
    verify_mode: str | None = None  # None: the gate that allows for rounding
    abs_tol: float = 1e-4
    rel_tol: float = 1e-5
    rel_eps: float = 1e-7
    mere_threshold: float | None = None  # None: by dtype
    mare_multiplier: float = 10.0
    stride: int = 1
    cosine_threshold: float | None = None  # None: see least_cosine
    max_relative_error: float | None = None  # None: by dtype
    tensor_name_map: Mapping[str, str] = field(default_factory=dict)  # base prefix -> comparison prefix
    ignore: tuple[str, ...] = ()  # patterns of modules and tensors that no verdict or gate looks at
    # No keywords. The gates `kl:` and `perplexity:` set them, in place of the default for a quantised model.
    most_kl: float | None = None
    most_perplexity_growth: float | None = None

    def __post_init__(self) -> None:
        if self.verify_mode is not None:
            if str(self.verify_mode).lower() not in VERIFY_MODES:
                raise InputError(f"unknown verify mode {self.verify_mode!r}: choose from {', '.join(VERIFY_MODES)}")
            object.__setattr__(self, "verify_mode", self.verify_mode.lower())
        for name in (*_TOLERANCES, "max_relative_error"):
            value = getattr(self, name)
            if not (value is None and name in _BY_DTYPE) and not (isinstance(value, Real) and float(value) >= 0):
                raise InputError(f"{name} must be a number of at least 0, not {value!r}")
        if not isinstance(self.stride, Integral) or self.stride < 1:
            raise InputError(f"stride must be a whole number of at least 1, not {self.stride!r}")
        if not isinstance(self.least_cosine, Real) or not -1 <= self.least_cosine <= 1:
            raise InputError(f"cosine_threshold must be between -1 and 1, not {self.cosine_threshold!r}")
        for old, new in checked_names("tensor_name_map", self.tensor_name_map).items():
            if new.count("*") > old.count("*"):
                raise InputError(f"--tensor_name_map: {new!r} has more wildcards than {old!r} can fill")

    @property
    def least_cosine(self) -> float:
        """The cosine that a pair must reach. Under a verify mode there is none, unless the user set one."""
        if self.cosine_threshold is not None:
            return self.cosine_threshold
        return -1.0 if self.verify_mode else DEFAULT_COSINE_THRESHOLD

    @property
    def by_default(self) -> bool:
        """Whether the user set no limit and no verify mode. Only then may the judge excuse an error as rounding."""
        return not self.verify_mode and self.max_relative_error is None and self.cosine_threshold is None

    def ignores(self, name: str) -> bool:
        """Tell whether a pattern of `--ignore` matches this name or a module above it, in any file."""
        patterns = (above + pattern + below for pattern in self.ignore for above in ("", "*/") for below in _BELOW)
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    def mode_settings(self) -> tuple[str, ...]:
        """The tolerances that the chosen mode reads."""
        return _SETTINGS_OF_MODE[self.verify_mode] if self.verify_mode else ()

    def unused_settings(self) -> list[str]:
        """Return the tolerances that the user changed, but the chosen mode does not read."""
        used = (*self.mode_settings(), "stride") if self.verify_mode else ()
        changed = (name for name in (*_TOLERANCES, "stride") if getattr(self, name) != getattr(AccuracyOptions, name))
        return [name for name in changed if name not in used]
