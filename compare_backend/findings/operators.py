"""Findings on work that no module answers for: by operator, by kernel, or by kind of collective."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from compare_backend.beans import communication, kernels, module_statistic, operators
from compare_backend.beans.figures import Joined
from compare_backend.findings.changes import Changes, StepSamples, is_replacement
from compare_backend.findings.finding import Finding, Link, Subject, Timing, milliseconds
from compare_backend.findings.levels import Level, Levels
from compare_backend.findings.reasons import cause, short_name
from compare_backend.model.columns import pick
from compare_backend.trees.modules import NO_MODULE_NAME
from compare_backend.trees.pair import Both, both

_NAMED = 3


@dataclass(frozen=True)
class _Named:
    """The work of one level, grouped by name."""

    samples: StepSamples
    work: Both[np.ndarray]
    joined: Joined
    names: np.ndarray
    changes: Changes
    calls: Both[np.ndarray]  # per piece of work, the call that it is part of; -1 if it is a call by itself

    def reason(self, item: int) -> str:
        own = both(lambda side: self.work[side][self.joined.rows[side] == item])
        why, detail = cause(self.samples, own, self.calls, self.changes.diff[item] > 0)
        phrases = {"adds": "added: only the comparison runs it", "drops": "removed: only the base runs it"}
        return phrases.get(why, why.rpartition(" ")[0]) + (f" ({detail} per step)" if detail else "")

    def timing(self, item: int) -> Timing:
        first = self.joined.first
        return "added" if first[0][item] < 0 else "removed" if first[1][item] < 0 else self.changes.direction(item)

    def listed(self, items: np.ndarray) -> str:
        named = [
            f"{short_name(self.names[item], 40)} ({milliseconds(self.changes.diff[item])})" for item in items[:_NAMED]
        ]
        return ", ".join(named) + (f" and {len(items) - _NAMED} more" if len(items) > _NAMED else "")


def operator_findings(samples: StepSamples, levels: Levels) -> Iterator[Finding]:
    pair, in_modules = samples.pair, levels.finest == Level.MODULE
    calls = both(lambda side: (pair[side].module_operators if in_modules else pair[side].top_operators).of_work)
    keys = both(lambda side: pick(pair.operator_keys[side], calls[side], 0))
    names = both(lambda side: pick(pair[side].trace.host.name, calls[side], 0))

    def link(name: str) -> Link:
        outside = Link(module_statistic.NAME, "Module Name", NO_MODULE_NAME)
        return outside if in_modules else Link(operators.STATISTIC, "Operator Name", name)

    return _findings("operator", _by_name(samples, levels, Level.OPERATOR, names, keys, calls), link)


def kernel_findings(samples: StepSamples, levels: Levels) -> Iterator[Finding]:
    labels = both(lambda side: samples.pair[side].trace.work.label)
    named = _by_name(samples, levels, Level.KERNEL, labels, samples.pair.shared_ids(labels.__getitem__))
    yield from _findings("kernel", named, lambda name: Link(kernels.BY_SHAPE, "Kernel", name))
    copies = samples.changes(both(lambda side: np.where(levels.of_work[side] == Level.COPIES, 0, -1)), 1)
    if copies.matters[0]:
        reason = "all copies together, since a capture does not say which operator asked for them"
        yield copies.finding("kernel", "copying", copies.direction(), reason, None)


def communication_findings(samples: StepSamples, levels: Levels) -> Iterator[Finding]:
    kinds = both(lambda side: samples.pair[side].trace.work.collective)
    named = _by_name(samples, levels, Level.COMMUNICATION, kinds, samples.pair.shared_ids(kinds.__getitem__))
    base, comparison = named.changes.samples
    # Waiting makes collectives jumpy, so every step must agree.
    apart = (comparison.min(axis=0) > base.max(axis=0)) | (comparison.max(axis=0) < base.min(axis=0))
    for item in np.flatnonzero(named.changes.matters & apart).tolist():
        name, timing = named.names[item], named.timing(item)
        link = Link(communication.NAME, f"{'Comparison' if timing == 'added' else 'Base'} Communication OP Name", name)
        reason = f"{named.reason(item)}; a collective's time includes waiting for other ranks"
        yield named.changes.summed([item]).finding("communication", name, timing, reason, link)


def _by_name(
    samples: StepSamples,
    levels: Levels,
    level: Level,
    names: Both[np.ndarray],
    keys: Both[np.ndarray],
    calls: Both[np.ndarray] | None = None,
) -> _Named:
    work = both(lambda side: np.flatnonzero((levels.of_work[side] == level) & (samples.work_sample[side] >= 0)))
    joined = Joined.by(both(lambda side: keys[side][work[side]]))
    texts = joined.either(both(lambda side: samples.pair[side].trace.text[names[side][work[side]]]))
    calls = calls or both(lambda side: np.full(len(names[side]), -1))
    return _Named(samples, work, joined, texts, samples.changes(joined.rows, joined.size, work), calls)


def _findings(kind: Subject, named: _Named, link: Callable[[str], Link]) -> Iterator[Finding]:
    changes = named.changes
    by_size = np.argsort(-np.abs(changes.diff), kind="stable")
    by_size = by_size[changes.diff[by_size] != 0]
    added, removed = (by_size[named.joined.first[side][by_size] < 0] for side in (0, 1))
    gained, lost = changes.diff[added].sum(), -changes.diff[removed].sum()
    if is_replacement(gained, lost):
        lone = np.append(added, removed)
        by_size, together = by_size[~np.isin(by_size, lone)], changes.summed(lone)
        if together.matters[0]:
            name = " -> ".join(
                short_name(named.names[items[0]], 40) if len(items) == 1 else f"{len(items)} {kind}s"
                for items in (removed, added)
            )
            reason = f"other {kind}s do the work: adds {named.listed(added)}; drops {named.listed(removed)}"
            yield together.finding(kind, name, together.direction(), reason, link(named.names[added[0]]))
    for item in by_size[changes.matters[by_size]].tolist():
        name = named.names[item]
        yield changes.summed([item]).finding(kind, name, named.timing(item), named.reason(item), link(name))
