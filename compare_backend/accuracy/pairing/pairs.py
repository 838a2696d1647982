"""Pairs the tensors of two dumps by name, and keeps those that only one side has."""

from __future__ import annotations

from collections import defaultdict

from compare_backend.accuracy.dumps.dump import Dump, Key, Record, TensorRole
from compare_backend.accuracy.pairing.name_map import NameMap
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen


class Pair(Frozen):
    """One tensor as the base, the comparison and the golden dump have it. A side that lacks it is None."""

    key: Key  # in the comparison's names
    base_key: Key | None
    base: Record | None
    comparison: Record | None
    truth: Record | None


def pair_up(base: Dump, comparison: Dump, golden: Dump | None, rename: NameMap) -> list[Pair]:
    """Pair the tensors by name, and list them in execution order. The golden dump may use either side's names."""
    dumps = [base, comparison, *([golden] if golden else [])]
    lone = all(len(dump.records) == 1 for dump in dumps) and any(dump.unnamed for dump in dumps)
    plain = any(dump.tree is None for dump in dumps)  # a plain file does not say what its tensors are
    roles_matter = not plain or any(len({key.role for key in dump.records}) > 1 for dump in dumps)

    def identity(key: Key) -> tuple[str, TensorRole | None]:
        return "" if lone else key.name, key.role if roles_matter else None

    renamed: dict[tuple[str, TensorRole | None], Key] = {}
    for key in base.records:
        if (taken := renamed.setdefault(identity(rename.key(key)), key)) != key:
            raise InputError(f"tensor_name_map gives {taken.name} and {key.name} the same name")
    truths = {identity(key): record for key, record in golden.records.items()} if golden else {}
    theirs = {identity(key): key for key in comparison.records}

    def pair(base_key: Key | None, own_key: Key | None) -> Pair:
        keys = [key for key in (own_key, base_key and rename.key(base_key), base_key) if key]
        return Pair(
            keys[1] if own_key and base_key and base.tree and not comparison.tree else keys[0],
            base_key,
            base.records[base_key] if base_key else None,
            comparison.records[own_key] if own_key else None,
            next((truths[identity(key)] for key in reversed(keys) if identity(key) in truths), None),
        )

    # Rows follow one side's order. What only the other side has comes after the last tensor that both have.
    leader, follower = (renamed, theirs) if tree_source(base, comparison) is base else (theirs, renamed)
    after, anchor = defaultdict(list), None
    for name in follower:
        if name in leader:
            anchor = name
        else:
            after[anchor].append(name)
    order = after[None] + [row for name in leader for row in (name, *after[name])]
    return [pair(renamed.get(name), theirs.get(name)) for name in order]


def tree_source(base: Dump, comparison: Dump) -> Dump:
    """Return the side that knows more about the order of calls, or the comparison if both know as much."""

    def ignorance(dump: Dump) -> tuple[bool, bool]:
        return dump.tree is None, dump.tree is not None and not all(node.placed for node, _ in dump.tree.walk())

    return min(comparison, base, key=ignorance)
