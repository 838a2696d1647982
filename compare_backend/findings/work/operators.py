"""Makes the findings on work that is not compared by module: on operators, kernels and kinds of collective."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from compare_backend.findings.explain.explanation import explain_named
from compare_backend.findings.explain.named_work import NamedWork, running
from compare_backend.findings.finding import Finding, FindingKind, Link, Timing
from compare_backend.findings.reasons import CopiesWithoutOperators, IncludesWaiting, Itself, Replacements, WorkChange
from compare_backend.findings.subjects import AllCopies, Swap
from compare_backend.findings.work.levels import Level, Levels
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.parts import is_replacement
from compare_backend.trees.modules import NO_MODULE_NAME

_EXPOSED_SHARE = 0.1  # of a collective's change; if less reaches the step, compute hides it
_REMNANT = 0.01  # of a kernel's time in the other run


def operator_findings(pair: ProfilePair, levels: Levels) -> Iterator[Finding]:
    if levels.finest == Level.MODULE:
        work = NamedWork(pair, _sites(pair, levels, Level.OPERATOR), "operator")
        return _findings("operator", work, lambda name: Link("outside_modules", NO_MODULE_NAME, (name,)))
    work = NamedWork(pair, _sites(pair, levels, Level.OPERATOR), "top_operator")
    return _findings("operator", work, lambda name: Link("operators", name))


def kernel_findings(pair: ProfilePair, levels: Levels) -> Iterator[Finding]:
    work = NamedWork(pair, _sites(pair, levels, Level.KERNEL), pair.kernel_column)
    findings = (_linked_to_kernel(pair, one) for one in _findings("kernel", work, lambda name: Link("kernels", name)))
    if pair.unequal_work:
        yield from (finding for finding in findings if abs(finding.diff) > _by_mix_of_calls(pair, finding))
        return
    yield from findings
    copies = pair.changes(both(lambda side: np.where(levels.of_site[side] == Level.COPIES, 0, -1)), 1)
    if copies.matters[0]:
        finding = Finding("kernel", AllCopies(), copies.answer(), (CopiesWithoutOperators(),), copies.times())
        yield finding.of_sites(pair, _sites(pair, levels, Level.COPIES))


def _linked_to_kernel(pair: ProfilePair, finding: Finding) -> Finding:
    """Link a finding to its costliest row of KernelCompare, which has a row for each full name and shape."""
    assert finding.sites
    side = int(not len(finding.sites[0]))
    site, sites = finding.sites[side][np.argmax(pair.site_time[side][finding.sites[side]])], pair[side].sites
    label, shapes = pair[side].text[[sites.label[site], sites.kernel_shapes[site]]]
    return replace(finding, link=Link("kernels", label, (shapes,)))


def _by_mix_of_calls(pair: ProfilePair, finding: Finding) -> float:
    """Return how much of a kernel's change could come from the two captures having caught different calls of it."""
    assert finding.sites
    if isinstance(finding.subject, Swap) or finding.timing in ("added", "removed"):
        return 0
    sites = [pair[side].sites.take(own) for side, own in enumerate(finding.sites)]
    calls = [pair.site_kernels[side][own].sum() for side, own in enumerate(finding.sites)]
    spread = min(own.longest.max(initial=0) - own.shortest.min(initial=2**62) for own in sites)
    return float(max(abs(calls[1] - calls[0]), 1) * spread)


def communication_findings(pair: ProfilePair, levels: Levels) -> Iterator[Finding]:
    work = NamedWork(pair, _sites(pair, levels, Level.COMMUNICATION), "collective")
    # A collective waits for other ranks, whose hosts drift between recordings about as much as between steps.
    beyond_waiting = np.abs(work.changes.diff) > pair.sampling.scatter(work.changes.samples).deviation
    for item in np.flatnonzero(work.changes.matters & beyond_waiting).tolist():
        finding = _finding("communication", work, item, lambda name: Link("collectives", name))
        exposed = (finding.cost or 0) * np.sign(finding.diff)
        hidden = bool(exposed <= min(_EXPOSED_SHARE * abs(finding.diff), pair.least_change))
        yield replace(finding, reasons=(*finding.reasons, IncludesWaiting()), hidden=hidden)


def _sites(pair: ProfilePair, levels: Levels, level: Level) -> Both[np.ndarray]:
    return running(pair, both(lambda side: np.flatnonzero(levels.of_site[side] == level)))


def _findings(kind: FindingKind, work: NamedWork, link: Callable[[str], Link]) -> Iterator[Finding]:
    """Yield a finding for each name whose time changed. Names that replace each other form one finding, a swap."""
    changes, items = work.changes, work.largest_first
    added, dropped = (items[work.joined.first[side][items] < 0] for side in (0, 1))
    if kind == "kernel":  # a few copies or fills around a graph keep the name of a kernel that it replaced
        added, dropped = (
            items[changes.means[side][items] < _REMNANT * changes.means[1 - side][items]] for side in (0, 1)
        )
    if is_replacement(changes.diff[added].sum(), -changes.diff[dropped].sum()):
        lone = np.append(added, dropped)
        items, together = items[~np.isin(items, lone)], changes.summed(lone)
        if together.matters[0]:
            old, new = (tuple(work.names[0][some]) for some in (dropped, added))
            adds = tuple(
                WorkChange(name, "adds", diff) for name, diff in zip(new, changes.diff[added].tolist(), strict=True)
            )
            drops = tuple(
                WorkChange(name, "drops", diff) for name, diff in zip(old, changes.diff[dropped].tolist(), strict=True)
            )
            reasons = explain_named(kind, work.pair, work.sites_of(lone), Replacements(kind, adds, drops))
            finding = Finding(
                kind, Swap(kind, old, new), together.answer(), reasons, together.times(), link=link(new[0])
            )
            yield finding.of_sites(work.pair, work.sites_of(lone))
    yield from (_finding(kind, work, item, link) for item in items[changes.matters[items]].tolist())


def _finding(kind: FindingKind, work: NamedWork, item: int, link: Callable[[str], Link]) -> Finding:
    first, name = work.joined.first, work.names[0][item]
    timing: Timing = "added" if first[0][item] < 0 else "removed" if first[1][item] < 0 else work.changes.answer(item)
    sites, times = work.sites_of([item]), work.changes.times(item)
    reasons = explain_named(kind, work.pair, sites, Itself(work.change(item)))
    finding = Finding(kind, name, timing, reasons, times, link=link(name), base_subject=work.names[1][item])
    return finding.of_sites(work.pair, sites)
