"""Opens the dumps of a comparison and pairs what is in them, one step at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from compare_backend.accuracy.discovery import EVERY_STEP, step_of, steps_of, unused_tensors
from compare_backend.accuracy.dumps.dump import CallNode, Dump, ModuleCall, TensorRole
from compare_backend.accuracy.dumps.files import named_as_shards
from compare_backend.accuracy.dumps.opening import noting_choice, open_dump
from compare_backend.accuracy.notices import DumpStepsUnshared, UnusedTensorPattern
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.name_map import NameMap
from compare_backend.accuracy.pairing.pairs import Pair, pair_up, tree_source
from compare_backend.accuracy.pairing.renaming import Renaming, extend_names
from compare_backend.accuracy.tensors import without_leading_ones
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice


class PairedDumps(Frozen):
    """One step of both runs, with their tensors paired."""

    base: Dump
    comparison: Dump
    golden: Dump | None
    pairs: list[Pair]  # in execution order
    rename: NameMap  # from the base's names to the comparison's
    classes: dict[str, str]  # by the comparison's names
    tree: CallNode | None
    notices: list[Notice]
    step: int | None = None  # its number, if both sides are split by step


def paired_steps(base: Path, comparison: Path, golden: Path | None, options: AccuracyOptions) -> Iterator[PairedDumps]:
    """Open and pair each step that both sides have. If they share none, pair one step of each."""
    ours, theirs, truths = steps_of(base), steps_of(comparison), steps_of(golden) if golden else {}
    notices: list[Notice] = []
    for path, steps in ((base, ours), (comparison, theirs)):
        if steps and path.parent.name != EVERY_STEP:
            notices += unused_tensors(path, steps.values())
    chosen: dict[int | None, tuple[Path, Path]] = {n: (ours[n], theirs[n]) for n in ours if n in theirs}
    if not chosen:
        first, second = _one_step(base, ours, step_of(comparison)), _one_step(comparison, theirs, step_of(base))
        notices += noting_choice("step", [*ours.values()], first) + noting_choice("step", [*theirs.values()], second)
        chosen = {None: (first, second)}
    elif ours.keys() != theirs.keys():
        notices.append(DumpStepsUnshared(*(tuple(n for n in side if n not in chosen) for side in (ours, theirs))))

    for place, (number, (first, second)) in enumerate(chosen.items()):
        truth = None
        if golden and (number in truths or (not place and not truths.keys() & chosen.keys())):
            truth = _one_step(golden, truths, step_of(first))
        paired = pair_dumps(open_dump(first), open_dump(second), open_dump(truth) if truth else None, options)
        if truth and not any(pair.truth for pair in paired.pairs):
            raise InputError(f"{golden}: none of its tensors has the name of one in the base or the comparison")
        if golden and not truth:
            paired = replace(paired, golden=Dump({}))  # so that its lack is noted
        yield replace(paired, notices=notices + paired.notices, step=number)


def pair_dumps(base: Dump, comparison: Dump, golden: Dump | None, options: AccuracyOptions) -> PairedDumps:
    if sharded := {stem for dump in (base, comparison, golden) if dump for stem in dump.sharded}:
        base, comparison = named_as_shards(base, sharded), named_as_shards(comparison, sharded)
        golden = golden and named_as_shards(golden, sharded)
    rename = NameMap(options.tensor_name_map)
    renaming = extend_names(rename, base, comparison)
    pairs = list(_meaningful(pair_up(base, comparison, golden, rename), renaming))
    classes = {**{rename(name): kind for name, kind in base.classes.items()}, **comparison.classes}
    tree = rename.tree(base.tree) if base.tree and tree_source(base, comparison) is base else comparison.tree
    if tree and (renaming.by_structure or renaming.doubles):
        outputs = [pair for pair in pairs if pair.key.role is TensorRole.OUTPUT and pair.base and pair.comparison]
        tree = _through_unpaired(tree, {pair.key.call for pair in outputs})
    notices = [*renaming.notices, *(UnusedTensorPattern("tensor_name_map", name) for name in rename.unused)]
    return PairedDumps(base, comparison, golden, pairs, rename, classes, tree, notices)


def _through_unpaired(node: CallNode, paired: set[ModuleCall]) -> CallNode:
    """Replace each call that only one side has by its children, so that their errors are seen to reach its caller."""
    children = [_through_unpaired(child, paired) for child in node.children]
    levels = (child.children if child.children and child.call not in paired else [child] for child in children)
    return replace(node, children=[child for level in levels for child in level])


def _one_step(path: Path, steps: dict[int, Path], wanted: int | None) -> Path:
    return next((folder for number, folder in steps.items() if number == wanted), next(iter(steps.values()), path))


def _meaningful(pairs: Iterable[Pair], renaming: Renaming) -> Iterator[Pair]:
    """Drop the duplicate tensors of wrappers, and split the pairs that a port's other signature made by accident."""
    for pair in pairs:
        call, role, slot = pair.key
        shapes = {without_leading_ones(record.shape) for record in (pair.base, pair.comparison) if record}
        if role.of_parameter:
            yield pair
        elif slot and len(shapes) > 1 and call.module in renaming.by_structure:
            # A port's second argument or result need not be the original's.
            yield replace(pair, key=pair.key._replace(slot=f"{slot} (base)"), comparison=None)
            yield replace(pair, base_key=None, base=None)
        elif call.module not in renaming.doubles:
            yield pair
