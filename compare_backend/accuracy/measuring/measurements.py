"""Gathers everything that is known about two runs of a model into `Measurements`, the judge's only input."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property

from compare_backend.accuracy.checks.comparison import TensorComparison
from compare_backend.accuracy.checks.precision import EXACT, Precision, coarsest
from compare_backend.accuracy.dumps.dump import CallNode, Key, ModuleCall, TensorRole
from compare_backend.accuracy.dumps.step_facts import OwnError, StepFacts, fingerprint
from compare_backend.accuracy.measuring.generation import Generation, measure_generation
from compare_backend.accuracy.measuring.quality import measure_quality
from compare_backend.accuracy.measuring.quantised_layers import QuantisedLayer, find_quantised_layers
from compare_backend.accuracy.measuring.routing import Routing, find_routings
from compare_backend.accuracy.measuring.updates import Updates, measure_updates
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.outcome import Quality
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.accuracy.pairing.pairs import Pair
from compare_backend.model.frozen import Frozen

Rows = Mapping[Key, TensorComparison]
_HALF = coarsest("bfloat16")


class Measurements(Frozen):
    """Both runs' figures and facts. Modules have the comparison's names, except in the base's facts and classes."""

    options: AccuracyOptions
    tree: CallNode
    rows: Rows  # the model's tensors in execution order, before any limit on the error
    base_keys: Mapping[Key, Key]
    rename: Callable[[str], str]  # from the base's names
    base_classes: Mapping[str, str]
    classes: Mapping[str, str]
    facts: tuple[StepFacts, StepFacts]
    recorded: tuple[bool, bool]  # whether each side has facts of its own
    own: Mapping[Key, OwnError]  # from isolation
    effects: Mapping[str, float]
    isolated_against_another: bool
    routings: list[Routing]
    quantised: Mapping[str, QuantisedLayer]
    updates: Updates
    generation: Generation | None
    quality: Quality | None

    @cached_property
    def precision(self) -> Precision:
        """The coarsest format that either side computes in. FP8 only ever stores, so it loosens no other tensor."""
        crossing = (
            row for key, row in self.rows.items() if key.role in (TensorRole.INPUT, TensorRole.OUTPUT) and row.judged
        )
        dtypes = {dtype for row in crossing for dtype in row.dtypes}
        return max((precision for precision in map(coarsest, dtypes) if precision <= _HALF), default=EXACT)

    @cached_property
    def modules_with_routing(self) -> set[str]:
        """The modules that hold a router of a mixture of experts, and all modules inside those."""
        return {call.module for routing in self.routings for call in routing.calls}


def measure_model(paired: PairedDumps, rows: Rows, options: AccuracyOptions) -> Measurements:
    """Measure what concerns the model as a whole. `rows` are its measured tensors; plain files give none."""
    tree = paired.tree or CallNode(ModuleCall(""))
    pairs = {pair.key: pair for pair in paired.pairs if pair.key in rows}
    base, comparison = paired.base.step, paired.comparison.step
    facts = base.facts if base else StepFacts(), comparison.facts if comparison else StepFacts()
    isolation, folder = facts[1].isolation, paired.base.folder
    against_another = isolation is not None and (folder is None or fingerprint(folder) != isolation.base)
    isolation = None if against_another else isolation
    own = _own_errors(isolation.errors if isolation else [], pairs)
    return Measurements(
        options=options,
        tree=tree,
        rows=rows,
        base_keys={key: pair.base_key for key, pair in pairs.items() if pair.base_key},
        rename=paired.rename,
        base_classes=paired.base.classes,
        classes=paired.classes,
        facts=facts,
        recorded=(base is not None, comparison is not None),
        own=own,
        effects=isolation.effects if isolation else {},
        isolated_against_another=against_another,
        routings=list(find_routings(tree, pairs, rows, paired.classes)),
        quantised=find_quantised_layers(facts, paired.rename, pairs, rows, own),
        updates=measure_updates(paired, pairs),
        generation=measure_generation(paired),
        quality=measure_quality(paired, isolation),
    )


def key_of(figures: OwnError) -> Key:
    return Key(ModuleCall(figures.module, figures.number), TensorRole(figures.role), figures.slot)


def _own_errors(errors: list[OwnError], pairs: Mapping[Key, Pair]) -> dict[Key, OwnError]:
    """Index the own errors by tensor. Drop any that was measured against another base tensor than it now pairs with."""
    paired = ((figures, pairs.get(key_of(figures))) for figures in errors)
    return {pair.key: own for own, pair in paired if pair and pair.base_key and pair.base_key.name == own.reference}
