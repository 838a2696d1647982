"""Applies `--ignore`: takes the tensors that it names out of the verdict, with the errors that follow from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from compare_backend.accuracy.checks.comparison import Status, TensorComparison
from compare_backend.accuracy.diagnosis.result import Origin
from compare_backend.accuracy.dumps.dump import Key, TensorRole
from compare_backend.accuracy.notices import Circumstance
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.accuracy.pairing.pairs import Pair


def accepted_origins(paired: PairedDumps, origins: Mapping[str, Origin], options: AccuracyOptions) -> set[str]:
    """Return the modules in which an error begins that the user accepts, by naming the module or its wrong tensor.

    An error that first shows in a child's input was made by the parent, so ignoring the child does not accept it.
    """
    named = _named(paired, options)
    modules = {
        key.call.module for key in named if key.role is TensorRole.OUTPUT and not key.slot and not key.call.operator
    }
    return {
        module
        for module, origin in origins.items()
        if module in modules or (origin.key in named and origin.key.call.module == module)
    }


def set_aside_ignored(
    paired: PairedDumps, results: dict[Key, TensorComparison], origins: Mapping[str, Origin], options: AccuracyOptions
) -> dict[Key, TensorComparison]:
    """Mark as ignored the named tensors, and the failures that only inherit the error of an accepted origin.

    `results` are in execution order. A failure inherits that error until an origin that is not accepted appears.
    """
    if not options.ignore:
        return results
    named, accepted = _named(paired, options), accepted_origins(paired, origins, options)
    excused = {origin.key for module, origin in origins.items() if module in accepted}
    standing = {origin.key for origin in origins.values()} - excused
    from_loose_files = paired.base.from_loose_files | paired.comparison.from_loose_files
    # Gradients are not listed as they flow, so there one origin that stands may be behind any of them.
    backward_accepted = any(key.role is not TensorRole.UPDATE for key in excused) and not standing
    kept, after_accepted, after_standing = dict(results), False, False
    for key, result in results.items():
        after_accepted, after_standing = after_accepted or key in excused, after_standing or key in standing
        inherited = after_accepted and not after_standing if key.role.forward else backward_accepted
        if key in excused or (key in named and key not in standing):
            kept[key] = _ignored(result, Circumstance.IGNORED, "ignored")
        elif result.failed and inherited and key not in from_loose_files:
            kept[key] = _ignored(result, Circumstance.INHERITS_IGNORED, "follows an ignored error")
    return kept


def unused_patterns(paired: PairedDumps, options: AccuracyOptions) -> list[str]:
    """Return the patterns of `--ignore` that match no tensor."""
    alone = {pattern: replace(options, ignore=(pattern,)) for pattern in options.ignore}
    return [pattern for pattern in alone if not any(_is_named(pair, alone[pattern]) for pair in paired.pairs)]


def _ignored(result: TensorComparison, why: Circumstance, remark: str) -> TensorComparison:
    return replace(result, status=Status.IGNORED, reason=f"{remark}: {result.reason}", allowances=(why,))


def _named(paired: PairedDumps, options: AccuracyOptions) -> set[Key]:
    return {pair.key for pair in paired.pairs if options.ignore and _is_named(pair, options)}


def _is_named(pair: Pair, options: AccuracyOptions) -> bool:
    return any(options.ignores(key.name) for key in (pair.key, pair.base_key) if key)
