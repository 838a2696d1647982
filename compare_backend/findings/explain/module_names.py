"""Names many modules as a person would: `layers.{0-11}.mlp.fc1`, or the Linears in Qwen2MLP."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from compare_backend.findings.reasons import CalledBy, ModuleGroup, ModuleNames
from compare_backend.profiles.pairing.module_pairs import ModulePairs

_LISTED_SINGLY = 4
_NUMBER = re.compile(r"(?<![^. ])\d+(?![^.])")


def name_modules(pairs: ModulePairs, rows: Sequence[int]) -> ModuleNames:
    """Name these module pairs in a few groups, which keep the order of `rows`."""
    names = [pairs.name(row) for row in rows]
    if len(rows) <= _LISTED_SINGLY or all(pairs.dotted_name(row) for row in rows):
        return dotted_names(names)
    classes = [*pairs.classes[0], ""]  # the last is for a root's parent
    places = [(classes[row], classes[_telling_parent(pairs, row)]) for row in range(len(pairs))]
    chosen, existing = Counter(places[row] for row in rows), Counter(places)
    return ModuleNames(tuple(ModuleGroup(*place, count, existing[place]) for place, count in chosen.items()))


def whereabouts(pairs: ModulePairs, row: int) -> Iterator[CalledBy]:
    """Name a module's parent, unless the module's own name says where it is or the parent is the whole model."""
    parent = _telling_parent(pairs, row)
    if not pairs.dotted_name(row) and parent >= 0 and pairs.parent[parent] >= 0:
        yield CalledBy(pairs.name(parent))


def dotted_names(names: Sequence[str]) -> ModuleNames:
    """Merge names that differ only in their first number, as in `layers.{0-11}.mlp`."""
    numbers: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for name in names:
        found = _NUMBER.search(name) if len(names) > _LISTED_SINGLY else None
        numbers[(name[: found.start()], name[found.end() :]) if found else (name,)] += [int(found[0])] if found else []
    return ModuleNames(tuple(_ranges(sorted(set(own))).join(around) for around, own in numbers.items()))


def _telling_parent(pairs: ModulePairs, row: int) -> int:
    """Return the nearest ancestor that is not a Sequential, whose name would tell the reader nothing."""
    parent = pairs.parent[row]
    while parent >= 0 and pairs.classes[0][parent] == "Sequential" and pairs.parent[parent] >= 0:
        parent = pairs.parent[parent]
    return int(parent)


def _ranges(numbers: list[int]) -> str:
    """Write sorted numbers as ranges, such as `{0-3,7}`."""
    present = set(numbers)
    firsts, lasts = ([number for number in numbers if number + way not in present] for way in (-1, 1))
    text = ",".join(
        str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)
    )
    return f"{{{text}}}" if len(numbers) > 1 else text
