"""Finds which module of one trace is which module of the other.

The two trees are walked from the top, and the children of each pair go to `model/module_pairing.py`. The evidence is
each module's class, shapes, submodules and dotted name. The number in `Linear_3` is never used, because one inserted
`Linear` renumbers every later one.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from compare_backend.model.columns import Interner, group, inverse
from compare_backend.model.frozen import Frozen
from compare_backend.model.module_pairing import Pairs, only_matches, pair_in_order, unpaired
from compare_backend.model.shapes import Dims, tensor_shapes
from compare_backend.profiles.profile import Profile
from compare_backend.trees.modules import NO_MODULE, bare, class_of, is_range
from compare_backend.trees.sequences import align

_LARGEST_SCORE_TABLE = 4_000_000  # cells; more siblings than this are first aligned in linear time
# A module's traits. Shapes and structure cover all its descendants, and `_CHILDREN` only its children's classes.
_CLASS, _SHAPES, _STRUCTURE, _NAME, _CHILDREN, _ROLE = range(6)
_WEIGHTS = {_CLASS: 16, _SHAPES: 4, _STRUCTURE: 2, _NAME: 1}  # each outweighs all those after it
_SAME_CHILDREN = 8  # the likeness of two modules of different classes whose children have the same classes
_WORD = re.compile(r"[A-Z][a-z]+(?:\dd)?|[A-Z]{2,}(?![a-z])")


class _Modules(Frozen):
    """One run's modules, by their rows in its `ModuleTree`."""

    classes: list[str]
    children: dict[int, list[int]]  # those of -1 are the outermost modules
    traits: np.ndarray  # modules x traits, as ids that both runs share; negative if unknown


def align_modules(profiles: Sequence[Profile], name_map: Mapping[str, str]) -> np.ndarray:
    """For each module of the base, return its partner in the comparison, or -1."""
    ids: Interner[object] = Interner()
    base, comparison = (_describe(profiles[side], name_map, ids, -1 - side) for side in (0, 1))
    # Several alignments can be equally good. Which is chosen must not depend on which run is the base.
    order = [(profile.text[profile.modules.frame].tolist(), profile.modules.parent.tolist()) for profile in profiles]
    if order[0] <= order[1]:
        return _TreePairing(base, comparison).partners()
    return inverse(_TreePairing(comparison, base).partners(), len(base.classes))


def _describe(profile: Profile, name_map: Mapping[str, str], ids: Interner, unknown: int) -> _Modules:
    """Collect the traits of a run's modules. Each run has its own `unknown`, so that two unknowns never match."""
    modules, calls = profile.modules, profile.operator_calls
    # The number in a range's name is the user's, and does not shift.
    classes = [frame if is_range(frame) else class_of(frame) for frame in profile.text[modules.frame]]
    classes = [name_map.get(name, bare(name)) for name in classes]
    classes = [bare(name_map.get(name, name)) for name in classes]
    roles = {name: _role(name) for name in set(classes)}
    children: dict[int, list[int]] = defaultdict(list)
    for module, parent in enumerate(modules.parent.tolist()[1:], 1):
        children[parent].append(module)

    shapes: dict[int, set[Dims]] = defaultdict(set)
    for module, recorded in zip(
        calls.module[~calls.backward].tolist(), calls.shapes[~calls.backward].tolist(), strict=True
    ):
        shapes[module].add(tensor_shapes(profile.dims.get(recorded, ())))

    traits = np.full((len(modules), _ROLE + 1), unknown)
    for module in reversed(range(len(modules))):
        below = traits[children[module]]
        traits[module, _CLASS] = ids.id(classes[module])
        traits[module, _SHAPES] = ids.id((frozenset(shapes[module]), *below[:, _SHAPES].tolist()))
        traits[module, _STRUCTURE] = ids.id((classes[module], *below[:, _STRUCTURE].tolist()))
        if len(below) > 1:
            traits[module, _CHILDREN] = ids.id(("children", *below[:, _CLASS].tolist()))
        if modules.named[module]:
            traits[module, _NAME] = ids.id(("name", profile.text[modules.dotted[module]]))
        if role := roles[classes[module]]:
            traits[module, _ROLE] = ids.id(role)
    return _Modules(classes, children, traits)


def _role(class_name: str) -> str:
    """The last word of a class's name, which says what it does: `Norm` for both `LayerNorm` and `FusedRMSNorm`."""
    if class_name.lower().startswith("optimizer"):
        return class_name.partition("#")[0]
    return "".join(_WORD.findall(class_name)[-1:])


class _TreePairing(Frozen):
    """Pairs two trees. Throughout, `left` are siblings in the first tree, and `right` siblings in the second."""

    first: _Modules
    second: _Modules

    def partners(self) -> np.ndarray:
        """For each module of the first tree, its partner in the second, or -1."""
        partner = np.full(len(self.first.classes), -1)
        partner[NO_MODULE] = NO_MODULE
        waiting = [(self.first.children[-1], self.second.children[-1])]
        while waiting:
            for one, other in self._pair_siblings(*waiting.pop()):
                partner[one] = other
                waiting.append((self.first.children[one], self.second.children[other]))
        return partner

    def _pair_siblings(self, left: list[int], right: list[int]) -> Pairs:
        """Pair siblings of the same class, then look inside wrappers, and then pair those whose class was replaced."""
        first, second = self.first, self.second
        if not (left and right):
            return []
        if np.array_equal(first.traits[left].clip(-1), second.traits[right].clip(-1)):  # the usual case, made fast
            return list(zip(left, right, strict=True))
        # Unwrapping comes first, or the sibling after a wrapped one would take its place.
        left, right = _unwrapped(first, left, second, right, True), _unwrapped(second, right, first, left, True)
        too_many = len(left) * len(right) > _LARGEST_SCORE_TABLE
        pairs = self._aligned_in_linear_time(left, right) if too_many else self._unmistakable(left, right)
        while True:
            pairs += pair_in_order(*unpaired(left, right, pairs), self._likeness, self._may_move, pairs)
            left, right = unpaired(left, right, pairs)
            # A wrapper such as DistributedDataParallel stays one-sided, and what it holds takes its place.
            opened = _unwrapped(first, left, second, right), _unwrapped(second, right, first, left)
            replaced = pair_in_order(left, right, self._replaced_in_structure)
            if not replaced and opened != (left, right):
                left, right = (opened[0], right) if opened[0] != left else (left, opened[1])
            elif replaced := replaced or pair_in_order(left, right, self._replaced_in_role):
                pairs += replaced
            else:
                return pairs

    def _same(self, trait: int, left: list[int], right: list[int]) -> np.ndarray:
        return np.equal.outer(self.first.traits[left, trait], self.second.traits[right, trait])

    def _likeness(self, left: list[int], right: list[int]) -> np.ndarray:
        """Modules of one class may pair, and their shapes, structure and names decide among several."""
        if np.array_equal(self.first.traits[left, _CLASS], self.second.traits[right, _CLASS]):
            return np.eye(len(left), dtype=bool)  # nothing was added or removed, so each keeps its place
        score = sum(np.int8(weight) * self._same(trait, left, right) for trait, weight in _WEIGHTS.items())
        # A block of another class with the same children holds its place, so that its siblings do not shift.
        stands_in = np.int8(_SAME_CHILDREN) * self._same(_CHILDREN, left, right)
        return np.where(self._same(_CLASS, left, right), score, stands_in)

    def _may_move(self, left: list[int], right: list[int]) -> np.ndarray:
        """A module in another place is the same module only if it kept its shapes or its name."""
        return self._same(_SHAPES, left, right) | self._same(_NAME, left, right)

    def _replaced_in_structure(self, left: list[int], right: list[int]) -> np.ndarray:
        """A module of another class is a replacement if it has the same dotted name, or else the same children."""
        score = np.int8(2) * self._same(_NAME, left, right) + self._same(_CHILDREN, left, right)
        return score * ~self._same(_CLASS, left, right)

    def _replaced_in_role(self, left: list[int], right: list[int]) -> np.ndarray:
        """So is one whose class ends in the same word, such as `LlamaSdpaAttention` for `LlamaAttention`."""
        return self._same(_ROLE, left, right) & ~self._same(_CLASS, left, right)

    def _unmistakable(self, left: list[int], right: list[int]) -> Pairs:
        """Pair, in any order, the siblings that their class and shapes, or those and their name, single out.

        They must be the majority. Where most shapes changed, one that matches does so by chance.
        """
        alike = self._same(_CLASS, left, right) & self._same(_SHAPES, left, right)
        found = np.argwhere(only_matches(alike) | only_matches(alike & self._same(_NAME, left, right))).tolist()
        keys = self.first.traits[left][:, [_CLASS, _SHAPES]], self.second.traits[right][:, [_CLASS, _SHAPES]]
        pairable = (Counter(map(tuple, keys[0].tolist())) & Counter(map(tuple, keys[1].tolist()))).total()
        if 2 * len(found) <= min(len(left), len(right)) or pairable > len(found):
            return []  # look-alikes can only be told apart by their place among the others
        return [(left[row], right[column]) for row, column in found]

    def _aligned_in_linear_time(self, left: list[int], right: list[int]) -> Pairs:
        first, second = self.first.traits[left], self.second.traits[right]
        shaped = group(*np.concatenate([first, second])[:, [_CLASS, _SHAPES]].T)[0]
        partner = align([(shaped[: len(left)], shaped[len(left) :]), (first[:, _CLASS], second[:, _CLASS])])
        return [(module, right[other]) for module, other in zip(left, partner.tolist(), strict=True) if other >= 0]


def _unwrapped(own: _Modules, modules: list[int], other: _Modules, wanted: list[int], sure: bool = False) -> list[int]:
    """Replace each wrapper in `modules` by its children. A wrapper holds a module of the class of a `wanted` one.

    With `sure`, a module is no wrapper if it could be a wanted module itself, by its class or by its children's.
    """
    classes = {other.classes[module] for module in wanted}
    inside = {other.classes[child] for module in wanted for child in other.children[module]}

    def holds_wanted(module: int) -> bool:
        if sure and (own.classes[module] in classes or any(own.classes[c] in inside for c in own.children[module])):
            return False
        while len(below := own.children[module]) == 1 and own.classes[below[0]] not in classes:
            module = below[0]
        return any(own.classes[child] in classes for child in below)

    return [inner for module in modules for inner in (own.children[module] if holds_wanted(module) else [module])]
