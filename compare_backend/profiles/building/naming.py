"""Gives a trace's `Linear_3` its dotted name, from a list of the model's modules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Interner, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.module_names import MODULE_PREFIX, dotted_names
from compare_backend.model.nesting import nearest
from compare_backend.profiles.building.notices import ModuleListDoesNotFit
from compare_backend.profiles.profile import Profile
from compare_backend.trees.modules import bare, class_of

_STRAY_SHARE = 0.5  # of the modules; if more are called from outside their owner, the list does not fit


class ModuleList(Frozen):
    """A run's modules as (dotted name, class), in order of first call."""

    calls: Sequence[tuple[str | None, str]]
    path: str = ""  # of a modules.json, which lists last the modules that never ran; empty for a dump's calls


def with_names(profile: Profile, listed: ModuleList) -> Profile:
    """Give the profile's modules their dotted names, or add a warning if the list is another model's.

    A trace numbers each class's modules in order of first call. A class is therefore named only if the list and the
    trace agree on how many there are, or if the list's extra ones may never have run.
    """
    frames = profile.text[profile.modules.frame].tolist()
    names = dotted_names(listed.calls)
    traced = Counter(class_of(frame) for frame in set(frames) if frame.startswith(MODULE_PREFIX))
    counts = Counter(map(class_of, names))
    agreed = {name for name, count in counts.items() if count == traced[name] or (listed.path and count > traced[name])}
    dotted = [names.get(frame) if class_of(frame) in agreed else None for frame in frames]
    named = np.array([name is not None for name in dotted])
    if listed.path and traced:
        strays = _strays(profile.modules.parent, dotted, named)
        unfit = [class_of(frame) for frame, name in names.items() if name and class_of(frame) not in agreed]
        for name, count in Counter(class_of(frames[module]) for module in strays).items():
            # A shared module is called from outside its owner, but most are not.
            if (
                counts[name] != traced[name]
                or len(strays) > _STRAY_SHARE * named.sum()
                or count > max(_STRAY_SHARE * counts[name], 2)
            ):
                unfit.append(name)
        if unfit or not (named.any() or traced.keys() <= agreed):  # compiled code may show only its wrapper
            warning = ModuleListDoesNotFit(listed.path, bare(min(unfit, default="")))
            return replace(profile, capture=replace(profile.capture, warnings=(*profile.capture.warnings, warning)))
    text, modules = Interner(*profile.text), profile.modules
    ids = np.where(named, text.ids(name or "" for name in dotted), modules.dotted)
    modules = replace(modules, dotted=ids, named=named | modules.named)
    return replace(profile, text=np.array(text.values(), object), modules=modules)


def _strays(parent: np.ndarray, dotted: list[str | None], named: np.ndarray) -> list[int]:
    """Return the modules whose dotted name does not begin with their caller's."""
    callers = pick(nearest(parent, named), parent).tolist()
    return [
        module
        for module, (name, caller) in enumerate(zip(dotted, callers, strict=True))
        if name is not None and caller >= 0 and dotted[caller] and not f"{name}.".startswith(f"{dotted[caller]}.")
    ]
