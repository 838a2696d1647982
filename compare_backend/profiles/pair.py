"""Two profiles side by side: the ids under which their sites meet, and the steps that stand for each."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from compare_backend.model.columns import Interner, sum_by
from compare_backend.model.shapes import Dims, tensor_shapes
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind, Phase
from compare_backend.parsers.names.equivalents import match_keys
from compare_backend.profiles.kernel_ids import kernel_ids
from compare_backend.profiles.module_pairs import ModulePairs, pair_modules
from compare_backend.profiles.profile import Costs, Profile
from compare_backend.profiles.strata import by_batch, by_work, odd_among
from compare_backend.profiles.workload_pairs import WorkloadPairs
from compare_backend.statistics.parts import Changes, evened_out
from compare_backend.statistics.sampling import Sampling, median
from compare_backend.statistics.thresholds import (
    CPU_FLOORS,
    CPU_FLOORS_FOR_OTHER_WORK,
    DEVICE_FLOORS,
    FAR_MORE_CALLS,
    MANY,
    MOSTLY,
    UNEVEN_STEPS,
    FloorChoice,
    Floors,
)

NO_LAUNCH_NAME = "[ NO LAUNCH RECORDED ]"


@dataclass(frozen=True)
class ProfilePair:
    profiles: Both[Profile]
    name_map: Mapping[str, str]
    chosen_floors: FloorChoice
    phase: Phase = Phase.NONE  # if given, only the steps of this one are compared
    _names: dict[str, Both[np.ndarray]] = field(default_factory=dict, init=False)

    def __iter__(self) -> Iterator[Profile]:
        return iter(self.profiles)

    def __getitem__(self, side: int) -> Profile:
        return self.profiles[side]

    @property
    def has_modules(self) -> bool:
        """Of one kind: the user's ranges never pair with a model's modules."""
        return all(profile.has_model for profile in self) and self[0].has_ranges == self[1].has_ranges

    @property
    def on_cpu(self) -> bool:
        return all(profile.capture.platform == "CPU" for profile in self)

    @property
    def floors(self) -> Floors:
        return self.chosen_floors.instead_of(CPU_FLOORS if self.on_cpu else DEVICE_FLOORS)

    @property
    def memory_floors(self) -> Floors:
        return self.chosen_floors.instead_of(DEVICE_FLOORS)

    @property
    def least_change(self) -> float:
        """No part's change under this matters."""
        return (
            self.step_time
            * self.chosen_floors.instead_of(CPU_FLOORS_FOR_OTHER_WORK if self.on_cpu else DEVICE_FLOORS).whole
        )

    @cached_property
    def module_pairs(self) -> ModulePairs:
        return pair_modules(self.profiles, self.name_map)

    @cached_property
    def workloads(self) -> WorkloadPairs:
        return WorkloadPairs(self.profiles, self.name_map)

    @cached_property
    def module_rows(self) -> Both[np.ndarray]:
        """Per site."""
        return both(lambda side: self.module_pairs.rows[side][self[side].sites.module])

    @cached_property
    def operator_keys(self) -> Both[np.ndarray]:
        """Per text id, an id that is equal for operators that match. 0 is kept for work without a launch."""
        names = both(lambda side: self[side].text[self[side].call_names].tolist())
        keys = match_keys(set(names[0]), set(names[1]), self.name_map)
        ids = Interner(NO_LAUNCH_NAME, *sorted(set(keys.values())))

        def table(side: int) -> np.ndarray:
            by_text = np.zeros(len(self[side].text), np.int64)
            by_text[self[side].call_names] = ids.ids(keys[name] for name in names[side])
            return by_text

        return both(table)

    def operators(self, column: str) -> Both[np.ndarray]:
        """Per site, the key of an operator column."""
        return both(lambda side: self.operator_keys[side][getattr(self[side].sites, column)])

    def names(self, column: str) -> Both[np.ndarray]:
        """Per site, an id that is equal for equal text on both sides. 0 is empty."""
        if column not in self._names:
            texts = both(lambda side: getattr(self[side].sites, column))
            self._names[column] = (
                kernel_ids(self.profiles, Interner("")) if column == "label" else self.shared_ids(texts)
            )
        return self._names[column]

    @cached_property
    def kernel_column(self) -> str:
        """What kernels meet by. Two profilers may spell the same templates differently, which leaves the family."""

        def met(column: str) -> float:
            keys = self.names(column)
            return sum(self.site_time[side][np.isin(keys[side], keys[1 - side])].sum() for side in SIDES)

        return "type" if met("label") < MOSTLY * met("type") else "label"

    def shared_ids(self, texts: Both[np.ndarray]) -> Both[np.ndarray]:
        known = Interner("")
        return both(lambda side: self[side].map_text(texts[side], known.id, np.int64))

    def shape_ids(self, key: Callable[[Dims], Hashable] = tensor_shapes) -> Both[np.ndarray]:
        """Per text id of recorded shapes, an id that is equal where `key` is. 0 is for none."""
        known = Interner(key(()))

        def table(side: int) -> np.ndarray:
            by_text = np.zeros(len(self[side].text), np.int64)
            by_text[list(self[side].dims)] = known.ids(map(key, self[side].dims.values()))
            return by_text

        return both(table)

    @cached_property
    def shapes(self) -> Both[np.ndarray]:
        return self.shape_ids()

    @property
    def serves(self) -> bool:
        return all(profile.steps.phase.any() for profile in self)

    def by_phase(self) -> list[ProfilePair]:
        """A pair for each serving phase in which batches meet."""
        pairs = [replace(self, phase=phase) for phase in list(Phase)[1:] if self.serves]
        for pair in pairs:
            vars(pair).update(module_pairs=self.module_pairs, operator_keys=self.operator_keys)
        return [pair for pair in pairs if pair.batches_meet]

    @cached_property
    def batches_meet(self) -> bool:
        return self.serves and bool(len(by_batch(self.profiles, self.phase).steps[0]))

    @cached_property
    def sampling(self) -> Sampling:
        return by_batch(self.profiles, self.phase) if self.batches_meet else by_work(self.profiles)

    @cached_property
    def odd_steps(self) -> Both[list[int]]:
        return both(lambda side: odd_among(self.sampling, side, self[side].steps.duration))

    @cached_property
    def usual_sampling(self) -> Sampling:
        """Without the odd steps, for means."""
        return self.sampling.only(both(lambda side: ~np.isin(np.arange(len(self[side].steps)), self.odd_steps[side])))

    @cached_property
    def site_time(self) -> Both[np.ndarray]:
        """Per site, its mean device time a step."""
        return both(lambda side: self._mean(side, self.sampling, self[side].costs.busy))

    @cached_property
    def site_kernels(self) -> Both[np.ndarray]:
        return both(lambda side: self._mean(side, self.sampling, self[side].costs.kernels))

    @cached_property
    def site_calls(self) -> Both[np.ndarray]:
        return both(lambda side: self._mean(side, self.sampling, self[side].costs.calls))

    @cached_property
    def site_wall(self) -> Both[np.ndarray]:
        """Per site, its share of the mean step."""
        return both(lambda side: self._mean(side, self.usual_sampling, self[side].costs.wall))

    def _mean(self, side: int, sampling: Sampling, values: np.ndarray) -> np.ndarray:
        return sampling.mean_by(side, self[side].costs.step, self[side].costs.site, values, len(self[side].sites))

    @cached_property
    def step_time(self) -> float:
        """The device time of the lighter side's median step, which the floors are shares of."""
        if not len(self.sampling.steps[0]):
            return 0
        every = both(lambda side: np.zeros(len(self[side].sites), np.int64))
        totals = Changes(self.tables(every, 1, "busy"), self.sampling, self.chosen_floors, 0)
        return float(np.minimum(*totals.medians)[0])

    @cached_property
    def unequal_work(self) -> bool:
        """A window without steps, in which most of the kernels that both sides run are called more or less often."""
        if all(profile.has_steps for profile in self):
            return self._cut_differently
        calls, time = self._by_kernel(self.site_kernels), np.add(*self._by_kernel(self.site_time))
        shared = np.minimum(*calls) > 0
        return bool(time[(np.minimum(*calls) >= MANY) & (calls[0] != calls[1])].sum() > MOSTLY * time[shared].sum())

    @property
    def _cut_differently(self) -> bool:
        """Two traces are cut alike when they are read, but a saved profile keeps the steps that were guessed for it."""
        if not any(profile.steps.guessed.any() for profile in self):
            return False
        per_step, whole = sorted(map(np.sum, self.site_kernels)), sorted(profile.site_kernels.sum() for profile in self)
        return bool(per_step[1] >= FAR_MORE_CALLS * per_step[0] and whole[1] < UNEVEN_STEPS * whole[0])

    @cached_property
    def _per_call_scale(self) -> Both[np.ndarray]:
        """Per site, what makes both sides call its kernel equally often."""
        calls, labels = self._by_kernel(self.site_kernels), self.names(self.kernel_column)
        return both(lambda side: (np.minimum(*calls) / np.maximum(calls[side], 1))[labels[side]])

    def _by_kernel(self, values: Both[np.ndarray]) -> Both[np.ndarray]:
        labels = self.names(self.kernel_column)
        size = max(int(ids.max(initial=0)) for ids in labels) + 1
        computes = both(lambda side: self[side].sites.kind == Kind.COMPUTE)
        return both(lambda side: sum_by(labels[side], values[side] * computes[side], size))

    def tables(self, items: Both[np.ndarray], size: int, column: str) -> Both[np.ndarray]:
        """Samples x items of a column of the costs. `items` gives each site's, or -1 to leave it out."""

        def table(side: int) -> np.ndarray:
            costs: Costs = self[side].costs
            item = items[side][costs.site]
            rows = np.flatnonzero(item >= 0)
            values = getattr(costs, column)[rows]
            if self.unequal_work:
                values = values * self._per_call_scale[side][costs.site[rows]]
            return self.sampling.table(side, costs.step[rows], item[rows], values, size)

        return both(table)

    def changes(self, items: Both[np.ndarray], size: int) -> Changes:
        """Of the device time of groups of sites."""
        samples = self.tables(items, size, "busy")
        calls = [median(table) for table in self.tables(items, size, "kernels")] if self.on_cpu else None
        samples = samples if self.serves or self.sampling.common_mix else evened_out(samples)
        return Changes(
            samples, self.sampling, self.chosen_floors, self.step_time, calls[1] - calls[0] if calls else None
        )
