"""Lists the reasons of a finding: the causes that have a name, the operators that changed, and their single calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from compare_backend.findings.explain.calls import changed_calls
from compare_backend.findings.explain.causes.implementations import implementation_changes
from compare_backend.findings.explain.causes.settings import LAUNCHING, Found, setting_changes
from compare_backend.findings.explain.changed_work import WORTH_A_REASON, ChangedWork, side_with_more
from compare_backend.findings.explain.named_work import NamedWork, running
from compare_backend.findings.finding import Finding
from compare_backend.findings.reasons import Because, ByOperators
from compare_backend.findings.subjects import IdlePlace
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import ProfilePair

_NAMED_OPERATORS = 4
_WITHOUT_OPERATOR = 0.1  # of the time: with more, a list of operators would miss too much
_WORTH_NAMING = 0.1  # of the largest contribution


def explain(pair: ProfilePair, sites: Both[np.ndarray]) -> Iterator[Notice]:
    """Yield the reasons for the change in these sites. They name kernels if the operators are not known."""
    sites = running(pair, sites)
    blind = any(_is_blind(pair, side, own) for side, own in enumerate(sites))
    work = NamedWork(pair, sites, pair.kernel_column if blind else "operator")
    items, sizes = work.largest_first[:_NAMED_OPERATORS], np.abs(work.changes.diff)
    changed = ChangedWork(pair, sites)
    yield from () if blind else implementation_changes(changed)
    if len(items):
        yield ByOperators(
            tuple(work.change(item) for item in items.tolist() if sizes[item] > _WORTH_NAMING * sizes.max())
        )
    yield from () if blind else changed_calls(changed)


def _is_blind(pair: ProfilePair, side: int, own: np.ndarray) -> bool:
    """Tell whether the operators of these sites are unknown, because a graph replayed them or none was recorded."""
    sites, time = pair[side].sites, pair.site_time[side][own]
    return bool(sites.replayed[own].any() or time[sites.leaf[own] == 0].sum() > _WITHOUT_OPERATOR * time.sum())


def explain_named(kind: str, pair: ProfilePair, sites: Both[np.ndarray], reason: Notice) -> tuple[Notice, ...]:
    """Add causes and calls to the `reason` of a finding on an operator, a kernel or a collective.

    A kernel may be only part of an operator's call, so it gets no rate.
    """
    changed = ChangedWork(pair, sites)
    if kind == "operator":
        return *implementation_changes(changed), reason, *changed_calls(changed)
    return (*implementation_changes(changed, has_operators=False), reason) if kind == "kernel" else (reason,)


class ChangedSettings:
    """The settings of the whole run that are recognised to differ between two runs."""

    def __init__(self, pair: ProfilePair) -> None:
        self._work = ChangedWork.of_whole_runs(pair)
        self._found = list(setting_changes(self._work)) if all(map(len, self._work.sites)) else []
        self.causes: tuple[Notice, ...] = tuple(one.cause for one in self._found)

    def touched_sites(self) -> Iterator[Both[np.ndarray]]:
        """For each setting, yield the sites of both runs whose work it explains."""
        base, comparison = self._work.sites
        return ((base[one.rows[0]], comparison[one.rows[1]]) for one in self._found if one.rows)

    def added_to(self, findings: Sequence[Finding]) -> list[Finding]:
        """Put each setting first among the reasons of the findings that it touches."""

        def explained(finding: Finding) -> Finding:
            causes = (Because(one.cause) for one in self._found if _touches(self._work, one, finding))
            return replace(finding, reasons=(*causes, *finding.reasons))

        return list(map(explained, findings))


def _touches(work: ChangedWork, found: Found, finding: Finding) -> bool:
    """Tell whether a changed setting accounts for a good part of a finding."""
    if isinstance(finding.subject, IdlePlace):
        if found.host_range and found.host_range in finding.subject.place:
            return True
        waits_for = finding.subject.cause
        return waits_for in found.waits or (waits_for in LAUNCHING and _changes_launches(work, found, finding.diff))
    if (
        not (found.rows and finding.sites and finding.diff)
        or finding.timing == "same"
        or finding.kind == "communication"
    ):
        return False
    rows, sites = found.rows, finding.sites
    times = work.by_kernel.sums(
        both(lambda side: work.time[side] * rows[side] * np.isin(work.sites[side], sites[side]))
    )
    return bool(np.abs(times[1] - times[0]).sum() > WORTH_A_REASON * abs(finding.diff))


def _changes_launches(work: ChangedWork, found: Found, direction: float) -> bool:
    """Tell whether a setting accounts for most of a change in the number of kernels, in this direction."""
    own = work.kernels_in(found.rows) if found.rows else (0, 0)
    more, more_of_all = own[1] - own[0], work.kernels[1].sum() - work.kernels[0].sum()
    return bool(side_with_more(own) is not None and more * direction > 0 and abs(more) > abs(more_of_all - more))
