"""Reports an operator that accounts for the change in many modules as one finding, in place of one for each module.

If a matrix multiplication of one shape got slower in twelve different modules, the user wants to hear of it once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.findings.explain.calls import changed_calls
from compare_backend.findings.explain.causes.implementations import implementation_changes
from compare_backend.findings.explain.changed_work import ChangedWork
from compare_backend.findings.explain.explanation import explain
from compare_backend.findings.explain.module_names import name_modules
from compare_backend.findings.finding import Finding, Link, Timing
from compare_backend.findings.reasons import Absorbs, InModules, NewClass, OneSided, Recomputed, Remainder
from compare_backend.findings.work.module_times import ModuleTimes
from compare_backend.findings.work.modules import ModuleFindings
from compare_backend.findings.work.ports import workload_of
from compare_backend.model.columns import inverse, members, pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.problems import MATRIX_KINDS
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.parts import Changes
from compare_backend.statistics.sampling import median
from compare_backend.statistics.thresholds import (
    ACCOUNTS_FOR,
    CLEARLY_MOVED,
    OFF_THE_TREND,
    REPLACES,
    STANDS_OUT,
)

_LEAST_MODULES = 3  # an operator must change in this many to become a finding of its own
_NET_SHARE = 0.5  # of its change in those modules, which must be left after all its other calls
_SAME_CALL_COUNT = 0.1  # the share by which two counts of calls may differ and be alike
_OWN_FINDING_SHARE = 0.1  # of all change; a shape with less is reported with the others of its operator
_OF_THE_MODULE_ITSELF = (OneSided, NewClass, Absorbs, Recomputed)
_TAKEN = -1  # in place of a level


def module_findings(modules: ModuleFindings, is_port: bool) -> list[Finding]:
    """Return the findings on operators that changed across modules, and then those on what is left in each module."""
    own = list(modules.findings())
    cells = _Cells(modules, own)
    shared = list(filter(None, map(cells.finding, cells.of_a_port() if is_port else cells.that_account())))
    if not shared:
        return own
    pair, levels, unit = modules.times.pair, modules.times.levels, modules.times.site_unit
    taken = both(lambda side: np.concatenate([finding.sites[side] for finding in shared if finding.sites]))
    left = both(lambda side: np.where(inverse(taken[side], len(unit[side])) >= 0, _TAKEN, levels.of_site[side]))
    lightened = np.append(unit[0][taken[0]], unit[1][taken[1]])

    def marked(finding: Finding) -> Finding:
        partial = any(np.isin(unit[side][sites], lightened).any() for side, sites in enumerate(finding.sites or ()))
        return replace(finding, reasons=(*finding.reasons, Remainder())) if partial else finding

    rest = replace(modules, times=ModuleTimes(pair, replace(levels, of_site=left)))
    return [*shared, *map(marked, rest.findings())]


class _Cells(Frozen):
    """Splits the modules' work into cells, and picks those that should be reported together.

    A *cell* is the work of one problem in one module, and a *problem* is one operator on one shape. The cells' times
    are plain means, which only decide what is grouped. The estimator then judges each group.
    """

    modules: ModuleFindings
    findings: list[Finding]

    @property
    def pair(self) -> ProfilePair:
        return self.modules.times.pair

    def that_account(self) -> Iterator[np.ndarray]:
        """For each problem, yield the cells that make up most of their module's change.

        Cells that a single finding on a class already covers are not yielded.
        """
        units, unit, diff = self.modules.times.units, self.unit, self.time[1] - self.time[0]
        finding = np.full(len(units.diff), -1)
        for number, (_, rows) in enumerate(self.modules.groups):
            finding[rows] = number
        whole, sizes = pick(units.diff, unit, 0), np.bincount(finding + 1)[1:]
        clear = units.moved & ((finding >= 0) | (np.abs(units.diff) > CLEARLY_MOVED * np.minimum(*units.means)))
        accounts = (diff * whole > 0) & (
            np.minimum(abs(diff), abs(whole)) > ACCOUNTS_FOR * np.maximum(abs(diff), abs(whole))
        )
        accounts &= ~self._replaces()
        chosen = np.flatnonzero(self.free & accounts & pick(clear, unit, False) & self._fact("shapes").astype(bool))
        for _, some in members(2 * self.problem[chosen] + (diff[chosen] > 0)):
            cells = chosen[some]
            cells = cells[abs(diff[cells]) <= STANDS_OUT * median(abs(diff[cells]))]
            found = finding[unit[cells]]
            # A class that changed alike is not broken up.
            cells = cells[(found < 0) | (np.bincount(found + 1)[found + 1] == pick(sizes, found))]
            found = set(finding[unit[cells]].tolist())
            if len(cells) >= _LEAST_MODULES and (len(found - {-1}) > 1 or -1 in found):
                everywhere = diff[self.problem == self.problem[cells[0]]].sum()
                if found != {-1} or everywhere / diff[cells].sum() > _NET_SHARE:  # else the rest cancels it out
                    yield cells

    def of_a_port(self) -> Iterator[np.ndarray]:
        """Group the cells of a port to another device, in which nearly everything changes.

        A shape that is much of all the change forms its own group. An operator's other shapes form two: those that got
        slower and those that got faster. A cell that is unlike its peers stays with its module.
        """
        calls = self._sums(both(lambda side: self.pair.site_kernels[side] * self.pair[side].sites.begins))
        alike = (np.abs(calls[1] - calls[0]) <= _SAME_CALL_COUNT * np.minimum(*calls)) & (np.minimum(*self.time) > 0)
        chosen, problems = np.flatnonzero(self.free & alike), []
        for _, some in members(self.problem[chosen]):
            ratio = self.time[1][chosen[some]] / self.time[0][chosen[some]]
            distance = np.abs(np.log(ratio) - median(np.log(ratio)))
            odd = (distance > 2 * np.log(OFF_THE_TREND)) & (len(some) >= _LEAST_MODULES)
            problems.append(chosen[some[~odd]])
        if not problems:
            return
        changes, kind = self._changes(problems), self._fact("work_kind")
        operator = self._joined.either(
            both(lambda side: pick(self.pair.workloads.operators[side], self.pair[side].sites.workload))
        )
        gross = np.abs(changes.diff).sum()
        together: dict[Hashable, list[np.ndarray]] = defaultdict(list)
        for cells, moved, diff in zip(problems, changes.moved, changes.diff, strict=True):
            first = cells[0]
            if moved and abs(diff) > _OWN_FINDING_SHARE * gross and len(cells) >= _LEAST_MODULES:
                yield cells
            elif moved:  # vendors differ in which matrix operator they call
                together[("kind", kind[first]) if kind[first] in MATRIX_KINDS else operator[first], diff > 0].append(
                    cells
                )
        yield from (
            cells for cells in map(np.concatenate, together.values()) if len(set(self.unit[cells])) >= _LEAST_MODULES
        )

    def finding(self, cells: np.ndarray) -> Finding | None:
        """Make one finding of these cells, or return None if their change is not shown or is too small."""
        pair, changes = self.pair, self._changes([cells])
        if not changes.matters[0]:
            return None
        sites = both(
            lambda side: np.flatnonzero(np.isin(self._joined.rows[side], cells) & (pair.site_kernels[side] > 0))
        )
        timing: Timing = "added" if not len(sites[0]) else "removed" if not len(sites[1]) else changes.answer()
        diffs = np.bincount(self.unit[cells], self.time[1][cells] - self.time[0][cells])
        rows = sorted(set(self.unit[cells].tolist()), key=lambda row: -abs(diffs[row]))
        subject, work = workload_of(pair, sites), ChangedWork(pair, sites)
        calls = list(changed_calls(work, named=subject.shapes > 1))
        why = [*implementation_changes(work), *calls] if calls else explain(pair, sites)
        side = int(not len(sites[0]))
        costliest = pair[side].sites.workload[sites[side][np.argmax(pair.site_time[side][sites[side]])]]
        table = pair[side].workloads
        operator, *further = (pair[side].text[ids[costliest]] for ids in (table.operator, table.shapes, table.dtypes))
        return Finding(
            "operator",
            subject,
            timing,
            (*why, InModules(len(rows), name_modules(self.modules.pairs, rows))),
            changes.times(),
            accuracy=self.modules.accuracy.verdict(rows),
            link=Link("workloads", operator, tuple(further)),
        ).of_sites(pair, sites)

    @cached_property
    def free(self) -> np.ndarray:
        """Mark the cells that may be taken out of their module's finding.

        A module keeps all its work if an error begins in it, or if it was added, replaced or is now recomputed.
        """
        pair, unit = self.pair, self.modules.times.site_unit
        kept = [row for row, module in self.modules.accuracy.by_row.items() if module.verdict == "origin"]
        for finding in self.findings:
            if finding.sites and any(isinstance(reason, _OF_THE_MODULE_ITSELF) for reason in finding.reasons):
                kept += [row for side, sites in enumerate(finding.sites) for row in unit[side][sites].tolist()]
        # Nor is a call taken apart where its kernels stand for it.
        parts = self._sums(
            both(
                lambda side: (
                    pick(pair[side].workloads.is_kernel, pair[side].sites.workload, False) * pair[side].sites.counted
                )
            )
        )
        return (self.unit >= 0) & (self.problem >= 0) & ~np.isin(self.unit, kept) & (np.add(*parts) == 0)

    @cached_property
    def unit(self) -> np.ndarray:
        return self._joined.either(self.modules.times.site_unit)

    @cached_property
    def problem(self) -> np.ndarray:
        return self._joined.either(self.pair.workloads.of_site)

    @cached_property
    def time(self) -> Both[np.ndarray]:
        return self._sums(self.pair.site_time)

    @cached_property
    def _joined(self) -> Joined:
        return Joined.by(self.modules.times.site_unit, self.pair.workloads.of_site)

    def _replaces(self) -> np.ndarray:
        """Mark the cells that only one run has and that replace other work in their module, which is one change."""
        lone = both(lambda side: self.time[side] * (self.time[1 - side] == 0))
        in_unit = both(lambda side: np.bincount(self.unit + 1, lone[side])[self.unit + 1])
        return (np.add(*lone) > 0) & (np.minimum(*in_unit) > REPLACES * np.maximum(*in_unit))

    def _sums(self, values: Both[np.ndarray]) -> Both[np.ndarray]:
        return both(lambda side: np.bincount(self._joined.rows[side], values[side], self._joined.size))

    def _fact(self, column: str) -> np.ndarray:
        """Return a column of the `Workloads` table for each cell."""
        pair = self.pair
        return self._joined.either(
            both(lambda side: pick(getattr(pair[side].workloads, column), pair[side].sites.workload, 0))
        )

    def _changes(self, groups: list[np.ndarray]) -> Changes:
        item = np.full(self._joined.size, -1)
        for number, cells in enumerate(groups):
            item[cells] = number
        return self.pair.changes(both(lambda side: item[self._joined.rows[side]]), len(groups))
