"""What a user can act on: the call that changed, with its shape, kernels and rates, and causes that have a name."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from msgspec import structs

from compare_backend.beans.figures import Joined
from compare_backend.beans.kernel_names import kernel_name
from compare_backend.findings.explain.reasons import Call, CallChange, Conversions, FallsBack, Unfused
from compare_backend.model.columns import pick
from compare_backend.model.notice import Notice
from compare_backend.model.problems import WorkKind
from compare_backend.model.shapes import tensor_shapes
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Unit
from compare_backend.parsers.ascend import kernel_formulas
from compare_backend.parsers.names.gpu_kernels import CHANGES_LAYOUT
from compare_backend.profiles.pair import ProfilePair
from compare_backend.statistics.thresholds import DEVICE_FLOORS, MANY, MOSTLY

_NAMED_CALLS = 2
_A_CAUSE = 0.2  # of the change
_PIECES = (WorkKind.ELEMENTWISE, WorkKind.REDUCTION, WorkKind.CAST)


@dataclass(frozen=True)
class Particulars:
    """Of some sites that hold whole calls. Arrays are per one of these sites."""

    pair: ProfilePair
    sites: Both[np.ndarray]

    def causes(self) -> Iterator[Notice]:
        yield from self._unfused()
        yield from self.fallbacks()
        yield from self._conversions()

    def calls(self, named: bool = True) -> Iterator[CallChange]:
        """Those that account for most, where a call itself changed and not only the number of calls."""
        joined = Joined.by(both(lambda side: self.pair.workloads.of_site[side][self.sites[side]]))
        times = joined.sums(both(lambda side: self._time[side] * (self._workload[side] >= 0)))
        diffs, shared = np.abs(times[1] - times[0]), np.minimum(*times) > 0
        met = [(float(diffs[item]), (item, item)) for item in np.flatnonzero(shared).tolist()]
        lone = both(lambda side: int(np.argmax(times[side] * ~shared)) if (times[side] * ~shared).any() else -1)
        if min(lone) >= 0 and self._is_reshaped(both(lambda side: joined.rows[side] == lone[side])):
            met.append((abs(float(times[1][lone[1]] - times[0][lone[0]])), lone))
        met.sort(reverse=True)
        for place, (diff, items) in enumerate(met[:_NAMED_CALLS]):
            if diff > (_A_CAUSE if place else _A_CAUSE / 2) * abs(self._diff):
                base, comparison = (self._call(side, joined.rows[side] == items[side]) for side in SIDES)
                if not base or not comparison or abs(comparison.time - base.time) <= DEVICE_FLOORS.own * base.time:
                    continue
                # With no rate and nothing else that differs, a call's time would only repeat its operator's.
                if not named or base.flops or base.bytes or structs.replace(base, time=comparison.time) != comparison:
                    yield CallChange((base, comparison), named)

    def fallbacks(self) -> Iterator[FallsBack]:
        def on_cpu(side: int) -> np.ndarray:
            chosen = self._column(side, "unit") == Unit.OTHER
            chosen[chosen] = ["CPU" in core for core in self.pair[side].text[self._column(side, "core")[chosen]]]
            return chosen

        side = int(self._diff > 0)
        types = both(lambda each: self.pair.names("type")[each][self.sites[each]])
        new = on_cpu(side) & ~np.isin(types[side], types[1 - side][on_cpu(1 - side)])
        # A capture that does not record cores cannot show that its kernels ran elsewhere.
        if self._time[side][new].sum() > _A_CAUSE * abs(self._diff) and self.pair[1 - side].sites.unit.any():
            site, text = np.argmax(self._time[side] * new), self.pair[side].text
            yield FallsBack(side, text[self._column(side, "type")[site]], text[self._column(side, "core")[site]])

    def _unfused(self) -> Iterator[Unfused]:
        """One operator on the faster side, and on the slower the pieces that it is made of."""
        side = int(self._diff > 0)
        fused, pieces = (~np.isin(self._operator[each], self._operator[1 - each]) for each in (1 - side, side))
        fused &= self._workload[1 - side] >= 0
        if not fused.any():
            return
        site = int(np.argmax(self._time[1 - side] * fused))
        kind, kinds = self._kind[1 - side][site], self._kind[side]
        if kind == WorkKind.ATTENTION:
            found = WorkKind.ATTENTION not in kinds and WorkKind.NORMALISATION in kinds and WorkKind.MATMUL in kinds
        else:
            small = pieces & np.isin(kinds, _PIECES)
            found = (
                kind in (WorkKind.NORMALISATION, WorkKind.ELEMENTWISE)
                and len(set(self._operator[1 - side][fused])) < MANY <= len(set(self._operator[side][small]))
                and self._time[side][small].sum() > MOSTLY * abs(self._diff)
            )
        if found:
            forward = fused & ~self._column(1 - side, "backward") & (self._kind[1 - side] == kind)
            site = int(np.argmax(self._time[1 - side] * forward)) if forward.any() else site
            profile = self.pair[1 - side]
            name = profile.text[profile.workloads.operator[self._workload[1 - side][site]]]
            yield Unfused(side, "attention" if kind == WorkKind.ATTENTION else name)

    def _conversions(self) -> Iterator[Conversions]:
        kind = both(lambda side: np.where(self._converts[side] > 0, self._converts[side], self._kind[side]))
        for each in (WorkKind.CAST, WorkKind.COPY):
            diff, more = (
                float(values[1][kind[1] == each].sum() - values[0][kind[0] == each].sum())
                for values in (self._time, both(lambda side: self.pair.site_kernels[side][self.sites[side]]))
            )
            if diff * more > 0 and abs(more) >= 1 / 2 and abs(diff) > _A_CAUSE / 2 * abs(self._diff):
                yield Conversions(each == WorkKind.CAST, round(more), diff)

    def _is_reshaped(self, chosen: Both[np.ndarray]) -> bool:
        """One operator, called as often, and each side's chosen sites are much of its time."""
        operator = both(lambda side: self._operator[side][chosen[side]][0])
        begun = both(lambda side: self.pair.site_kernels[side][self.sites[side]] * self._column(side, "begins"))
        return (
            operator[0] == operator[1]
            and bool(np.isclose(begun[0][chosen[0]].sum(), begun[1][chosen[1]].sum()))
            and all(
                time[chosen[side]].sum() > _A_CAUSE * time[self._operator[side] == operator[side]].sum()
                for side, time in enumerate(self._time)
            )
        )

    def _call(self, side: int, chosen: np.ndarray) -> Call | None:
        """The costliest workload among the chosen sites, as it ran there."""
        profile, table = self.pair[side], self.pair[side].workloads
        device = profile.site_device[self.sites[side]] * chosen
        row = self._workload[side][np.argmax(device)]
        main = device * (self._workload[side] == row) * (self._converts[side] == WorkKind.OTHER)
        site = int(np.argmax(main if main.any() else device))
        own = self.sites[side][chosen & (self._workload[side] == row)]
        calls = int(profile.site_kernels[own][profile.sites.begins[own]].sum())
        if not device[site] or not calls:
            return None
        label, family, layout = (profile.text[self._column(side, name)[site]] for name in ("label", "type", "layout"))
        return Call(
            profile.text[table.operator[row]],
            int(table.work_kind[row]),
            profile.dims.get(table.size[row], ()),
            tensor_shapes(profile.dims.get(table.shapes[row], ())),
            profile.text[table.dtype[row]],
            tuple(layout.split(";")),
            bool(table.is_kernel[row]),
            kernel_name(label, family),
            float(table.flops[row]),
            float(table.bytes[row]),
            float(table.median[row] if calls == table.calls[row] else profile.site_device[own].sum() / calls),
        )

    def _column(self, side: int, name: str) -> np.ndarray:
        return getattr(self.pair[side].sites, name)[self.sites[side]]

    @cached_property
    def _time(self) -> Both[np.ndarray]:
        return both(lambda side: self.pair.site_time[side][self.sites[side]])

    @cached_property
    def _diff(self) -> float:
        return float(self._time[1].sum() - self._time[0].sum())

    @cached_property
    def _workload(self) -> Both[np.ndarray]:
        return both(lambda side: self._column(side, "workload"))

    @cached_property
    def _operator(self) -> Both[np.ndarray]:
        return both(lambda side: pick(self.pair.workloads.operators[side], self._workload[side]))

    @cached_property
    def _converts(self) -> Both[np.ndarray]:
        return both(lambda side: self.pair[side].map_text(self._column(side, "type"), _conversion, np.int8))

    @cached_property
    def _kind(self) -> Both[np.ndarray]:
        return both(lambda side: pick(self.pair[side].workloads.work_kind, self._workload[side], WorkKind.OTHER))


@cache
def _conversion(kernel_type: str) -> WorkKind:
    """Libraries convert inside a matrix operator's call, where only the kernel shows it."""
    kind = WorkKind.COPY if CHANGES_LAYOUT.search(kernel_type) else kernel_formulas.kind_of(kernel_type)
    return kind if kind in (WorkKind.CAST, WorkKind.COPY) else WorkKind.OTHER
