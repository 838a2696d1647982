"""Makes the findings on modules whose own time changed, or in which an error begins.

They are made for each *unit*: a module together with those submodules that count as a part of it, because only one run
calls them or fuses them into it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from compare_backend.findings.accuracy_join import AccuracyJoin
from compare_backend.findings.explain.explanation import explain
from compare_backend.findings.explain.module_names import name_modules, whereabouts
from compare_backend.findings.finding import Finding, Link, Timing
from compare_backend.findings.reasons import Absorbs, Fused, Instances, NewClass, OneSided, Recomputed, Routed
from compare_backend.findings.work.levels import Level, Levels
from compare_backend.findings.work.module_times import ModuleTimes
from compare_backend.model.columns import members
from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.module_pairs import ModulePairs
from compare_backend.statistics.instances import changed_alike, is_most
from compare_backend.statistics.thresholds import INSTANCES_FOR_CLASS


class ModuleFindings(Frozen):
    """The timing and accuracy of every module pair, and the findings that follow from them."""

    times: ModuleTimes
    accuracy: AccuracyJoin

    @property
    def pairs(self) -> ModulePairs:
        return self.times.pair.module_pairs

    @cached_property
    def groups(self) -> list[tuple[Timing, list[int]]]:
        """The units that changed, each with its timing. Instances of one class that changed alike form one group."""
        pairs, units, by_class = self.pairs, self.times.units, defaultdict(list)
        for row in np.flatnonzero(np.maximum(*units.means) > 0).tolist():
            presence = "added" if pairs.modules[0][row] < 0 else "removed" if pairs.modules[1][row] < 0 else ""
            by_class[pairs.classes[0][row], presence].append(row)
        groups: list[tuple[Timing, list[int]]] = []
        for (_, presence), rows in by_class.items():
            alike = (
                (rows if len(rows) >= INSTANCES_FOR_CLASS else []) if presence else changed_alike(units, np.array(rows))
            )
            for part in [alike, *([row] for row in sorted(set(rows) - set(alike)))]:
                together = units.summed(part) if len(part) > 1 else units
                if part and together.matters[item := 0 if len(part) > 1 else part[0]]:
                    groups.append((presence or together.answer(item), part))  # type: ignore[arg-type]
        return groups

    @cached_property
    def timing(self) -> list[Timing]:
        """The answer for each module pair. A module that only one run has is added or removed, however small it is."""
        modules = self.pairs.modules
        cases = [modules[0] < 0, modules[1] < 0, self.times.units.unknown]
        timing = np.select(cases, ["added", "removed", "unknown"], "same").astype(object)
        for change, rows in self.groups:
            timing[rows] = change
        timing[self.times.levels.ignored_modules | self.times.levels.unsure_modules | self._fused] = "unknown"
        return timing.tolist()

    @cached_property
    def remaining_levels(self) -> Levels:
        """The levels, with the work of inferred layers that did not change handed down to be compared by kernel.

        A layer is so large that one kernel can change in it unnoticed.
        """
        levels, pair = self.times.levels, self.times.pair
        if not pair[0].layers:
            return levels
        quiet = self.pairs.inferred & ((np.array(self.timing) == "same") | self.times.units.unknown)
        left = both(lambda side: (levels.of_site[side] == Level.MODULE) & quiet[pair.module_rows[side]])
        return replace(levels, of_site=both(lambda side: np.where(left[side], Level.KERNEL, levels.of_site[side])))

    @cached_property
    def _fused(self) -> np.ndarray:
        return self.times.fused_into != np.arange(len(self.pairs))

    def findings(self) -> Iterator[Finding]:
        """Yield a finding for each group whose time changed, and then for the remaining origins of error."""
        origins = {row for row, module in self.accuracy.by_row.items() if module.verdict == "origin"}
        timed = {row for _, rows in self.groups for row in rows}
        for timing, rows in self.groups:
            shared = len(origins.intersection(rows)) > len(rows) / 2
            yield self._finding(rows, timing, shared, True)
            origins -= set(rows) if shared else set()
        by_class = defaultdict(list)
        for row in sorted(origins):
            by_class[self.pairs.classes[0][row], self.timing[row], row in timed].append(row)
        for (name, timing, counted), rows in by_class.items():
            parts = [rows] if is_most(len(rows), self._instances[name]) else [[row] for row in rows]
            yield from (self._finding(part, timing, True, not counted) for part in parts)

    @cached_property
    def _instances(self) -> Counter[str]:
        return Counter(self.pairs.classes[0])

    def _finding(self, rows: list[int], timing: Timing, is_origin: bool, owns_its_sites: bool) -> Finding:
        """Make the finding on these modules. `owns_its_sites` is False if another finding already counts their time."""
        pairs, verdict, many = self.pairs, self.accuracy.verdict, len(rows) > 1
        names = both(lambda side: pairs.classes[side][rows[0]] if many else pairs.name(rows[0], side))
        reasons: list[Notice] = []
        if many:
            reasons.append(Instances(len(rows), self._instances[names[0]], name_modules(pairs, rows)))
        else:
            reasons += whereabouts(pairs, rows[0])
        origin = next((self.accuracy.by_row[row] for row in rows if is_origin and verdict([row]) == "origin"), None)
        if origin:
            reasons += filter(None, [origin.reason])
        sites = both(lambda side: np.concatenate([self._sites[side].get(row, np.empty(0, np.int64)) for row in rows]))
        if timing not in ("same", "unknown"):
            reasons += self._timing_reasons(rows, timing, sites)
        subject, base_subject = names if many else names[::-1]
        finding = Finding(
            "module_class" if many else "module",
            subject,
            timing,
            tuple(reasons),
            self.times.units.summed(rows).times(),
            accuracy=verdict(row for row in rows if is_origin or verdict([row]) != "origin"),
            phase=(origin.phase or "forward") if origin else None,
            link=Link("modules", pairs.name(rows[0])),
            base_subject=base_subject,
        ).of_sites(self.times.pair, sites)
        return finding if owns_its_sites else replace(finding, sites=None)

    def _timing_reasons(self, rows: list[int], timing: Timing, sites: Both[np.ndarray]) -> Iterator[Notice]:
        pairs, unit = self.pairs, self.times.unit
        if timing in ("added", "removed"):
            yield OneSided(int(timing == "added"))
        elif pairs.classes[0][rows[0]] != pairs.classes[1][rows[0]]:
            yield NewClass(pairs.classes[1][rows[0]])
        joined = np.isin(unit, rows) & (unit != np.arange(len(unit)))
        if len(fused := np.flatnonzero(joined & self._fused)):
            yield Fused(len(fused), tuple(sorted({pairs.classes[0][row] for row in fused})))
        absorbed = np.flatnonzero(joined & ~self._fused)
        if len(absorbed) and timing in ("slower", "faster"):
            gone, new = (sorted({pairs.classes[0][row] for row in absorbed if own[row] >= 0}) for own in pairs.modules)
            yield Absorbs(len(absorbed), tuple(gone), tuple(new))
        recomputed = [bool(marks[rows].any()) for marks in pairs.column("recomputed", False)]
        if recomputed[0] != recomputed[1]:
            yield Recomputed(int(recomputed[1]))
        if any(marks[rows].any() for marks in pairs.column("routed", False)):
            yield Routed()
        yield from explain(self.times.pair, sites)

    @cached_property
    def _sites(self) -> Both[dict[int, np.ndarray]]:
        return both(lambda side: dict(members(self.times.site_unit[side])))
