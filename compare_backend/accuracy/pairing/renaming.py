"""Works out what the comparison calls each module or tensor of the base, where the user has not said."""

from __future__ import annotations

from collections.abc import Collection

from compare_backend.accuracy.dumps.dump import Dump, lineage
from compare_backend.accuracy.notices import PairedAcrossPrefix, PairedByStructure
from compare_backend.accuracy.pairing.name_map import NameMap
from compare_backend.accuracy.pairing.signatures import sampled_strides, signatures
from compare_backend.accuracy.pairing.structure import by_structure
from compare_backend.accuracy.pairing.wrappers import across_a_prefix, across_wrappers, unwrapped
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice


class Renaming(Frozen):
    """How names were paired by inference. `by_structure` holds the modules that were paired without their names."""

    notices: list[Notice]
    doubles: frozenset[str]  # a wrapper and what it wraps are recorded as two modules, of which one pairs
    by_structure: frozenset[str]


def extend_names(rename: NameMap, base: Dump, comparison: Dump) -> Renaming:
    """Add inferred pairs to `rename`: names that differ by a wrapper or a prefix, then modules alike in structure."""
    (ours, our_owners), (theirs, their_owners) = _names(base, rename), _names(comparison, NameMap({}))
    models = bool(base.tree and comparison.tree)
    wrapped, owners = across_wrappers(ours, theirs), across_wrappers(our_owners, their_owners)
    if not models and not wrapped and not ours.keys() & theirs.keys():
        wrapped = across_a_prefix(ours, theirs)
    paired = {name: name for name in ours if name in theirs} | wrapped
    plain = set(map(unwrapped, paired))
    unpaired = (ours.keys() | theirs.keys()) - {*paired, *paired.values()}
    doubles = frozenset(name for name in unpaired if models and unwrapped(name) in plain)

    structural = {}
    if models and all((unpaired - doubles) & side.keys() for side in (ours, theirs)):
        strides = sampled_strides(base, comparison)
        first = signatures(base, lambda name: wrapped.get(told := rename(name), told), strides)
        second = signatures(comparison, str, strides)
        structural = by_structure(first, second, doubles | {*paired.values()})
        paired |= structural
        paired |= _following_parents(ours, theirs, paired)
    inherited = {name: paired[name] for name in our_owners if name in paired and name not in their_owners} | owners
    rename.extend(paired, inherited | _following_parents(our_owners, their_owners, paired | inherited))

    notices: list[Notice] = []
    if prefixed := wrapped or owners:
        notices.append(PairedAcrossPrefix(len(prefixed), *next(iter(prefixed.items()))))
    if structural:
        notices.append(PairedByStructure(len(structural), *next(iter(structural.items()))))
    return Renaming(notices, doubles, frozenset(structural.values()))


def _names(dump: Dump, rename: NameMap) -> tuple[dict[str, None], dict[str, None]]:
    """Return the names of a dump's modules or plain tensors, and those of the modules that own parameters."""
    keys = list(map(rename.key, dump.records))
    modules = [key.call.module for key in keys if not key.role.of_parameter]
    return dict.fromkeys(modules), dict.fromkeys(key.call.module for key in keys if key.role.of_parameter)


def _following_parents(ours: Collection[str], theirs: Collection[str], paired: dict[str, str]) -> dict[str, str]:
    """Pair the leftover modules that have the same name relative to two parents that are already paired."""
    found, taken = {}, set(paired.values())
    for name in (name for name in ours if name not in paired and name not in theirs):
        above = next((above for above in reversed(lineage(name)[1:]) if above in paired), None)
        if above and (new := paired[above] + name[len(above) :]) in theirs and new not in taken and new not in ours:
            found[name] = new
            taken.add(new)
    return found
