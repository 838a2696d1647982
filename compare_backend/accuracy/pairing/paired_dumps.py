"""Opens the dumps of a comparison and pairs what is in them, one step at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compare_backend.accuracy.dumps.dump import CallNode, Dump
from compare_backend.accuracy.dumps.files import named_as_shards
from compare_backend.accuracy.dumps.opening import open_dump
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.pairs import NameMap, Pair, pair_up, tree_source
from compare_backend.model.errors import InputError


@dataclass(frozen=True)
class PairedDumps:
    base: Dump
    comparison: Dump
    golden: Dump | None
    pairs: list[Pair]  # in execution order
    rename: NameMap  # from the base's names to the comparison's
    classes: dict[str, str]  # by the comparison's names
    tree: CallNode | None


def paired_steps(base: Path, comparison: Path, golden: Path | None, options: AccuracyOptions) -> Iterator[PairedDumps]:
    paired = pair_dumps(open_dump(base), open_dump(comparison), open_dump(golden) if golden else None, options)
    if golden and not any(pair.truth for pair in paired.pairs):
        raise InputError(f"{golden}: none of its tensors has the name of one in the base or the comparison")
    yield paired


def pair_dumps(base: Dump, comparison: Dump, golden: Dump | None, options: AccuracyOptions) -> PairedDumps:
    if sharded := {stem for dump in (base, comparison, golden) if dump for stem in dump.sharded}:
        base, comparison = named_as_shards(base, sharded), named_as_shards(comparison, sharded)
        golden = golden and named_as_shards(golden, sharded)
    rename = NameMap(options.tensor_name_map)
    pairs = pair_up(base, comparison, golden, rename)
    classes = {**{rename(name): kind for name, kind in base.classes.items()}, **comparison.classes}
    tree = rename.tree(base.tree) if base.tree and tree_source(base, comparison) is base else comparison.tree
    return PairedDumps(base, comparison, golden, pairs, rename, classes, tree)
