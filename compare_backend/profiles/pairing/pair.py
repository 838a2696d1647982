"""Two profiles side by side: the ids under which their sites meet, and the steps that stand for each."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import field, replace
from functools import cached_property

import numpy as np

from compare_backend.model.columns import Interner, group
from compare_backend.model.frozen import Frozen
from compare_backend.model.shapes import Dims, tensor_shapes
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind, Phase
from compare_backend.parsers.names.equivalents import match_keys
from compare_backend.profiles.pairing.kernel_ids import kernel_ids
from compare_backend.profiles.pairing.module_pairs import ModulePairs, pair_modules
from compare_backend.profiles.pairing.strata import by_batch, by_work
from compare_backend.profiles.pairing.workload_pairs import WorkloadPairs
from compare_backend.profiles.profile import Costs, Profile
from compare_backend.statistics.parts import Changes, CpuEvidence
from compare_backend.statistics.sampling import Sampling, median
from compare_backend.statistics.thresholds import (
    CPU_FLOORS,
    CPU_FLOORS_FOR_OTHER_WORK,
    DEVICE_FLOORS,
    FloorChoice,
    Floors,
)

_NAMES_MEET = 0.5  # of the time that pairs by kernel type; where full names pair less, types are used
_REPEATED_CALLS = 3  # the fewest calls of a kernel whose count says how long a capture is
_UNEQUAL_SHARE = 0.5  # of the shared time, in kernels whose counts differ, above which the work is unequal
NO_LAUNCH_NAME = "[ NO LAUNCH RECORDED ]"
_SLICES = 2  # times the most by which one operator varies between steps; under load a class gained 1.2 times that
_KERNELS_FOR_FACTOR = 3  # the fewest whose median is not moved by a change in one


class ProfilePair(Frozen):
    """The base's and the comparison's profile, with everything that is derived from both.

    Each profile numbers its own text and modules. This class gives their sites ids that both sides share, chooses the
    steps to compare, and hands the device time of any grouping of sites to the estimator (`changes`).
    """

    profiles: Both[Profile]
    name_map: Mapping[str, str]
    chosen_floors: FloorChoice
    phase: Phase = Phase.NONE  # if given, only the steps of this one are compared
    ranks: int = 1  # of the job, which are all judged at once
    _names: dict[str, Both[np.ndarray]] = field(default_factory=dict, init=False)

    def __iter__(self) -> Iterator[Profile]:
        return iter(self.profiles)

    def __getitem__(self, side: int) -> Profile:
        return self.profiles[side]

    @property
    def has_modules(self) -> bool:
        """Whether both sides have modules of the same kind. The user's ranges never pair with a model's modules."""
        return all(profile.has_model for profile in self) and self[0].has_ranges == self[1].has_ranges

    @property
    def on_cpu(self) -> bool:
        return all(profile.capture.platform == "CPU" for profile in self)

    @property
    def floors(self) -> Floors:
        """The smallest changes in time that matter: the user's, or else the defaults for this kind of device."""
        return self.chosen_floors.instead_of(CPU_FLOORS if self.on_cpu else DEVICE_FLOORS)

    @property
    def memory_floors(self) -> Floors:
        return self.chosen_floors.instead_of(DEVICE_FLOORS)

    @property
    def least_change(self) -> float:
        """The time below which no part's change matters."""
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
        """Each site's row in `module_pairs`."""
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
        """For each site, the id in `operator_keys` of the operator in this column of `Sites`."""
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
        """The column of `Sites` by which kernels pair.

        It is their name, unless the two profilers spell so many names differently that only their family pairs.
        """

        def met(column: str) -> float:
            keys = self.names(column)
            return sum(self.site_time[side][np.isin(keys[side], keys[1 - side])].sum() for side in SIDES)

        return "type" if met("label") < _NAMES_MEET * met("type") else "label"

    def shared_ids(self, texts: Both[np.ndarray]) -> Both[np.ndarray]:
        """Translate each side's text ids into ids that are equal for equal text."""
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
        """Whether both runs are of a serving engine, whose steps have phases."""
        return all(profile.steps.phase.any() for profile in self)

    def by_phase(self) -> list[ProfilePair]:
        """Return a pair for each serving phase, such as decode, in which both runs have a batch of the same size."""
        pairs = [replace(self, phase=phase) for phase in list(Phase)[1:] if self.serves]
        for pair in pairs:
            vars(pair).update(module_pairs=self.module_pairs, operator_keys=self.operator_keys)
        return [pair for pair in pairs if pair.batches_meet]

    @cached_property
    def batches_meet(self) -> bool:
        """Whether both runs serve, and have some batch size in common."""
        return self.serves and bool(len(by_batch(self.profiles, self.phase).steps[0]))

    @cached_property
    def sampling(self) -> Sampling:
        """Which steps are compared with which."""
        alike = by_batch(self.profiles, self.phase) if self.batches_meet else by_work(self.profiles)
        return replace(alike, ranks=self.ranks)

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
        return both(lambda side: self._mean(side, self.sampling, self[side].costs.wall))

    def _mean(self, side: int, sampling: Sampling, values: np.ndarray) -> np.ndarray:
        return sampling.mean_by(side, self[side].costs.step, self[side].costs.site, values, len(self[side].sites))

    @cached_property
    def step_time(self) -> float:
        """The device time of the lighter side's mean step, which the floors are shares of."""
        if not len(self.sampling.steps[0]):
            return 0
        every = both(lambda side: np.zeros(len(self[side].sites), np.int64))
        return float(np.minimum(*self.sampling.means(self.tables(every, 1, "busy")))[0])

    @cached_property
    def unequal_work(self) -> bool:
        """Whether the captures are windows of different lengths, so that only times per call can be compared.

        That is so if a side has no steps, and most kernels that both sides run are called more often on one of them.
        """
        if all(profile.has_steps or profile.is_one_pass for profile in self):
            return False
        calls, time = self._by_kernel(self.site_kernels), np.add(*self._by_kernel(self.site_time))
        shared = np.minimum(*calls) > 0
        often = np.minimum(*calls) >= _REPEATED_CALLS
        differ = often & ~np.isclose(*calls)  # a change of precision adds casts, and calls the rest as before
        return bool(2 * differ.sum() > often.sum() and time[differ].sum() > _UNEQUAL_SHARE * time[shared].sum())

    @cached_property
    def _per_call_scale(self) -> Both[np.ndarray]:
        """For each site, the factor that scales its time to the number of calls of the side that has fewer.

        A kernel that only one side runs gets that side's median factor.
        """
        calls, labels = self._by_kernel(self.site_kernels), self.names(self.kernel_column)
        shared = np.minimum(*calls) > 0
        scales = both(lambda side: np.minimum(*calls) / np.maximum(calls[side], 1))
        usual = both(lambda side: np.median(scales[side][np.minimum(*calls) >= _REPEATED_CALLS]))
        return both(lambda side: np.where(shared, scales[side], usual[side])[labels[side]])

    def _by_kernel(self, values: Both[np.ndarray]) -> Both[np.ndarray]:
        """Sum a value of each compute site by kernel."""
        labels = self.names(self.kernel_column)
        size = max(int(ids.max(initial=0)) for ids in labels) + 1
        computes = both(lambda side: self[side].sites.kind == Kind.COMPUTE)
        return both(lambda side: np.bincount(labels[side], values[side] * computes[side], size))

    def tables(self, items: Both[np.ndarray], size: int, column: str) -> Both[np.ndarray]:
        """Sum a column of `Costs` into a table for each side, with a row for each compared step and `size` columns.

        `items` gives each site's column, or -1 to leave the site out.
        """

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
        """Estimate how the device time of each of `size` groups of sites changed. `items` gives each site's group."""
        cpu = CpuEvidence(self._cpu_factor, self._other_work(items, size), self.interruption) if self.on_cpu else None
        return Changes(self.tables(items, size, "busy"), self.sampling, self.chosen_floors, self.step_time, cpu)

    @cached_property
    def interruption(self) -> tuple[float, float]:
        """The time that a part can lose, and gain, because other programs interrupt the CPU. 0 with a device.

        Their time slices can fall into the same part in every step, and into another in the next recording. That
        leaves the step as it was, so it explains nothing in a direction in which the step is shown to have changed.
        """
        if not self.on_cpu:
            return 0, 0
        by_site = self.tables(
            both(lambda side: np.arange(len(self[side].sites))), max(len(one.sites) for one in self), "busy"
        )[0]
        longest = _SLICES * float(np.ptp(by_site, axis=0).max(initial=0))
        steps = both(lambda side: self[side].steps.duration[self.sampling.steps[side]])
        floor = (abs(self._cpu_factor - 1) + self.chosen_floors.of_totals) * self.step_time
        sign = self.sampling.estimate(steps, floor).signs[0]
        return longest * (sign >= 0), longest * (sign <= 0)

    @cached_property
    def _cpu_factor(self) -> float:
        """The median ratio of time over the operators that both runs call equally often."""
        calls, time = self._by_kernel(self.site_kernels), self._by_kernel(self.site_time)
        alike = np.isclose(*calls) & (np.minimum(*time) > 0)
        return float(median(time[1][alike] / time[0][alike])) if alike.sum() >= _KERNELS_FOR_FACTOR else 1

    def _other_work(self, items: Both[np.ndarray], size: int) -> np.ndarray:
        """Per item, the time that the comparison adds by calling operators more often, or with other shapes."""
        shapes = both(lambda side: self.shapes[side][self[side].sites.leaf_shapes] * all(map(np.any, self.shapes)))
        rows, first = group(*map(np.concatenate, (items, self.names("label"), shapes)))
        cells = np.split(rows, [len(items[0])])
        calls, time = (
            [np.bincount(cells[side], values[side], len(first)) for side in SIDES]
            for values in (self.site_kernels, self.site_time)
        )
        added = (time[1] - time[0]) * ~np.isclose(calls[0], calls[1])
        return np.bincount(np.concatenate(items)[first] + 1, added, size + 1)[1:]
