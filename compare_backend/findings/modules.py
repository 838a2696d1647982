"""Findings on modules whose own time or own error changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compare_backend.findings.accuracy_join import AccuracyJoin
from compare_backend.findings.changes import StepSamples
from compare_backend.findings.finding import Finding, Link, Subject, Timing, as_clause
from compare_backend.findings.module_times import ModuleTimes
from compare_backend.findings.reasons import explain
from compare_backend.model.columns import members, pick
from compare_backend.model.trace import Role
from compare_backend.trees.modules import class_of
from compare_backend.trees.pair import Both, both

SHEET = "TimingVsAccuracy"
_MANY = 3
_CLEARLY = 0.15  # among many small modules, some always move by the floor
_STANDS_OUT = 3  # an instance that changed this many times more than its class is a finding of its own


@dataclass(frozen=True)
class ModuleFindings:
    samples: StepSamples
    times: ModuleTimes
    accuracy: AccuracyJoin

    @cached_property
    def groups(self) -> list[tuple[Timing, list[int]]]:
        """The units that changed; several together where they are instances of one class that changed alike."""
        pairs, by_class = self.samples.pair.module_pairs, defaultdict(list)
        timed = (self.times.units.medians[0] > 0) | (self.times.units.medians[1] > 0)
        for row in np.flatnonzero(timed).tolist():
            presence = "added" if pairs.modules[0][row] < 0 else "removed" if pairs.modules[1][row] < 0 else ""
            by_class[self.class_name(row), presence].append(row)
        groups: list[tuple[Timing, list[int]]] = []
        for (_, presence), rows in by_class.items():
            alike = (rows if len(rows) >= _MANY else []) if presence else self._changed_alike(np.array(rows))
            for part in [alike, *([row] for row in sorted(set(rows) - set(alike)))]:
                together = self.times.units.summed(part) if len(part) > 1 else self.times.units
                if part and (direction := together.direction(0 if len(part) > 1 else part[0])) != "same":
                    groups.append((presence or direction, part))  # type: ignore[arg-type]
        return groups

    @cached_property
    def timing(self) -> list[Timing]:
        """Per module pair. A module that only one run has is added or removed however little it costs."""
        modules = self.samples.pair.module_pairs.modules
        timing = np.select([modules[0] < 0, modules[1] < 0], ["added", "removed"], "same").astype(object)
        for change, rows in self.groups:
            timing[rows] = change
        return timing.tolist()

    def findings(self) -> Iterator[Finding]:
        origins = {row for row, module in self.accuracy.by_row.items() if module.verdict == "origin"}
        for timing, rows in self.groups:
            shared = len(origins.intersection(rows)) > len(rows) / 2
            yield self._finding(rows, timing, shared)
            origins -= set(rows) if shared else set()
        by_class = defaultdict(list)
        for row in sorted(origins):
            by_class[self.class_name(row), self.timing[row]].append(row)
        for (name, timing), rows in by_class.items():
            alike = len(rows) > max(self._instances(name) / 2, 2)
            yield from (self._finding(part, timing, True) for part in ([rows] if alike else [[row] for row in rows]))

    def class_name(self, row: int) -> str:
        return class_of(self.samples.pair.frame_name(row, prefer=0))

    def _instances(self, name: str) -> int:
        return self._classes.count(name)

    @cached_property
    def _classes(self) -> list[str]:
        return [self.class_name(row) for row in range(len(self.times.unit))]

    def _changed_alike(self, rows: np.ndarray) -> list[int]:
        units = self.times.units
        for sign in (1, -1):
            moved = rows[units.moved[rows] & (np.sign(units.diff[rows]) == sign)]
            if len(moved) > max(len(rows) / 2, 1):
                growth = np.abs(units.diff[moved]) / np.maximum(np.minimum(*units.medians)[moved], 1)
                diff = np.abs(units.diff[moved])
                usual_growth, usual_diff = np.quantile([growth, diff], 0.5, axis=1, method="lower")
                unusual = (growth > _STANDS_OUT * usual_growth) & (diff > _STANDS_OUT * usual_diff)
                return moved[~(unusual & units.matters[moved])].tolist()
        # A minority, such as every down projection, counts if it moved clearly and the rest do not cancel it out.
        small = rows[~units.matters[rows]]
        net = units.diff[small].sum()
        clear = np.abs(units.diff[small]) > _CLEARLY * units.medians[0][small]
        moved = small[units.moved[small] & clear & (units.diff[small] * net > 0)]
        return moved.tolist() if len(moved) >= _MANY and abs(net) > abs(units.diff[moved].sum()) / 2 else []

    def _finding(self, rows: list[int], timing: Timing, is_origin: bool) -> Finding:
        pair = self.samples.pair
        kind: Subject = "module_class" if len(rows) > 1 else "module"
        name = self.class_name(rows[0]) if len(rows) > 1 else pair.module_name(rows[0])
        parts = [f"{len(rows)} of {self._instances(name)} instances"] if len(rows) > 1 else []
        accuracy = self.accuracy.verdict(row for row in rows if is_origin or self.accuracy.verdict([row]) != "origin")
        if is_origin:
            origin = next(row for row in rows if self.accuracy.verdict([row]) == "origin")
            parts.append(as_clause(self.accuracy.by_row[origin].reason))
        if timing != "same":
            parts += self._timing_reasons(rows, timing)
        link = Link(SHEET, "Module", pair.module_name(rows[0]))
        changes = self.times.units.summed(rows)
        return changes.finding(kind, name, timing, "; ".join(filter(None, parts)), link, accuracy)

    def _timing_reasons(self, rows: list[int], timing: Timing) -> Iterator[str]:
        pair = self.samples.pair
        if timing in ("added", "removed"):
            yield f"{timing}: only the {'comparison' if timing == 'added' else 'base'} has it"
        elif class_of(pair.frame_name(rows[0])) != self.class_name(rows[0]):
            yield f"now a {class_of(pair.frame_name(rows[0]))}"
        absorbed = np.isin(self.times.unit, rows) & (self.times.unit != np.arange(len(self.times.unit)))
        if absorbed.any() and timing in ("slower", "faster"):
            gone, new = (
                sorted({self._classes[row] for row in np.flatnonzero(absorbed & (modules >= 0))})
                for modules in pair.module_pairs.modules
            )
            if gone and new:
                yield f"replaces {', '.join(gone[:_MANY])} with {', '.join(new[:_MANY])}"
            else:
                yield f"counts {absorbed.sum()} submodule(s) that only one run calls, as after compiling or fusing"
        recomputed = both(lambda side: bool(self._recomputed[side][rows].any()))
        if recomputed[0] != recomputed[1]:
            yield f"{'now' if recomputed[1] else 'no longer'} recomputed in the backward pass"
        work = both(lambda side: np.concatenate([self._work[side].get(row, np.empty(0, np.int64)) for row in rows]))
        yield explain(self.samples, work, both(lambda side: pair[side].module_operators.of_work))

    @cached_property
    def _work(self) -> Both[dict[int, np.ndarray]]:
        return both(lambda side: dict(members(pick(self.times.unit, self.times.work_row[side]))))

    @cached_property
    def _recomputed(self) -> Both[np.ndarray]:
        def marks(side: int) -> np.ndarray:
            tree = self.samples.pair[side]
            frames = tree.module[tree.backward & (tree.trace.host.role == Role.MODULE)]
            return np.isin(np.arange(len(self.times.unit)), self.samples.pair.module_pairs.rows[side][frames])

        return both(marks)
