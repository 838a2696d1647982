"""Finds the experts of a mixture-of-experts model, and pools them into one module.

The router decides which expert gets how much work, so comparing them one by one would only report chance.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Interner, count_by, group, pick, sum_by
from compare_backend.model.trace import Role
from compare_backend.profiles.profile import Profile
from compare_backend.trees.modules import class_of
from compare_backend.trees.tree import Tree

_LEAST_EXPERTS = 3  # fewer siblings than this are not taken for experts
_ROUTED_SHARE = 0.5  # of the siblings, which must show a sign of routing
_HOLDS_EXPERTS = re.compile(r"(moe(block|layer)?|experts)$", re.IGNORECASE)

SiblingKey = tuple[str, str]  # the class of a parent, and of its routed children


def routed_modules(tree: Tree, typical: np.ndarray) -> np.ndarray:
    """For each module, whether it is an expert.

    Siblings of one class are experts if they take turns from step to step, or share out a varying number of rows, or
    are named as experts. With a single step, only the names can tell.
    """
    classes, parents = Interner[str](), np.array(tree.modules.parents)
    kind = classes.ids(map(class_of, tree.modules.frames))
    siblings, first = group(parents, kind)
    sizes = count_by(siblings, len(first))
    if sizes.max() < _LEAST_EXPERTS:
        return np.zeros(len(parents), bool)
    calls = tree.calls[(tree.trace.host.role[tree.calls] == Role.MODULE) & ~tree.backward[tree.calls]]
    calls = calls[pick(typical, tree.step[calls], False) & (sizes >= _LEAST_EXPERTS)[siblings[tree.module[calls]]]]
    calls = calls[group(tree.module[calls], tree.step[calls])[1]]
    module, step = tree.module[calls], tree.step[calls]

    def distinct(owner: np.ndarray, size: int, *values: np.ndarray) -> np.ndarray:
        return count_by(owner[group(owner, *values)[1]], size)

    def most_siblings(holds: np.ndarray) -> np.ndarray:
        return sum_by(siblings, holds, len(sizes)) > _ROUTED_SHARE * sizes

    steps = distinct(siblings[module], len(sizes), step)
    take_turns = most_siblings(count_by(module, len(parents)) < steps[siblings])
    rows, rest = _first_input(tree, calls)
    share_rows = (distinct(siblings[module], len(sizes), rest) == 1) & (
        distinct(siblings[module], len(sizes), step, rows) > steps * _LEAST_EXPERTS / 2
    )
    share_rows &= most_siblings(distinct(module, len(parents), rows) > 1)
    is_expert = np.array([name.endswith("Expert") for name in classes.values()])
    holds_experts = np.array([bool(_HOLDS_EXPERTS.search(name)) for name in classes.values()])
    by_name = (is_expert[kind] | pick(holds_experts[kind], parents, False))[first]
    return ((take_turns | share_rows | by_name) & (sizes >= _LEAST_EXPERTS))[siblings]


def _first_input(tree: Tree, calls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each module call, return the first dimension of its first input tensor, and an id for the others."""
    host, rests = tree.trace.host, Interner[object](())
    rows, rest = np.zeros((2, len(tree.trace.text)), np.int64)
    for text, dims in tree.trace.dims.items():
        if dims and dims[0]:
            rows[text], rest[text] = dims[0][0], rests.id(dims[0][1:])
    shaped = np.flatnonzero(rest[host.shapes])
    following = np.append(shaped, -1)[np.searchsorted(shaped, calls)]
    shapes = np.where(pick(host.start, following) < host.end[calls], pick(host.shapes, following, 0), 0)
    return rows[shapes], rest[shapes]


def routed_families(profile: Profile) -> set[SiblingKey]:
    """The classes of a profile's experts, each with the class of their parent."""
    modules = profile.modules
    classes = profile.map_text(modules.frame, class_of, object)
    return set(zip(pick(classes, modules.parent[modules.routed], ""), classes[modules.routed], strict=True))


def pooled(profile: Profile, families: set[SiblingKey]) -> tuple[Profile, np.ndarray]:
    """Merge each family's experts into one module, and likewise their submodules. Also return each module's new row."""
    modules, text = profile.modules, Interner(*profile.text)
    classes = [*profile.map_text(modules.frame, class_of, object), ""]
    places, seen = Interner[object](), Counter[tuple[int, str]]()
    new: list[int] = []
    inside = [False] * len(classes)
    for module, parent in enumerate(modules.parent.tolist()):
        routed = (classes[parent], classes[module]) in families
        inside[module] = routed or inside[parent]
        seen[parent, classes[module]] += not routed
        new.append(places.id((new[parent] if parent >= 0 else -1, classes[module], seen[parent, classes[module]])))
    row = np.array(new)
    first, size = group(row)[1], len(places)
    kept = modules.take(first)
    routed = np.array(inside)[first]
    numbered = np.flatnonzero(routed & kept.named)
    kept.dotted[numbered] = text.ids(re.sub(r"\d+(?=\D*$)", "*", name) for name in profile.text[kept.dotted[numbered]])
    summed = {
        name: sum_by(row, getattr(modules, name), size) for name in ("forward_calls", "backward_calls", "instances")
    }
    recomputed = sum_by(row, modules.recomputed, size) > 0
    kept = replace(kept, parent=pick(row, kept.parent), routed=routed, recomputed=recomputed, **summed)
    return with_modules(replace(profile, text=np.array(text.values(), object), modules=kept), row), row


def with_modules(profile: Profile, row: np.ndarray) -> Profile:
    """Renumber the modules in every table that refers to them. `row` gives each module's new number."""
    tables = {name: getattr(profile, name) for name in ("sites", "idle", "host_times", "operator_calls", "graphs")}
    return replace(profile, **{name: replace(t, module=row[t.module].astype(np.int32)) for name, t in tables.items()})
