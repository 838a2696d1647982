"""Sums up a port, which is the same model on another device or in another precision.

A port changes nearly every kernel. So the report gives the time by kind of work, and names the operators that depart
from the overall trend.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.beans.kernel_classes import Keywords
from compare_backend.findings.subjects import Workload
from compare_backend.findings.work.levels import Level, Levels
from compare_backend.model.columns import pick
from compare_backend.model.notice import Notice
from compare_backend.model.problems import MATRIX_KINDS, WorkKind
from compare_backend.model.shapes import tensor_shapes
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind
from compare_backend.profiles.building.operator_formulas import kind_of
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.thresholds import OFF_THE_TREND

_SHARED_TIME = 0.5  # of compute time, which must pair for two runs to have the same kernels or problems
_FEW_PROBLEMS = 3  # sharing no more than this many says nothing about two runs
_LEAST_MENTIONED = 0.01  # of compute time; a smaller kind of work or outlier is not mentioned
_MAIN_OPERATOR = 0.1  # of the largest operator's time; a smaller one is left out of a workload's name
_WITHOUT_OPERATOR = 0.1  # of compute time; with more that has no operator, only matrix work is told apart
_NAMED_OUTLIERS = 2


class AgainstTheTrend(Notice, frozen=True):
    """The operators whose change is far from that of all work. Figures are the comparison's time over the base's."""

    trend: float
    outliers: tuple[tuple[Workload, float], ...]


class ByKindOfWork(Notice, frozen=True):
    """Both runs' time in each kind of work, such as matrix multiplications."""

    times: tuple[tuple[WorkKind, float, float], ...]


def is_port(pair: ProfilePair) -> bool:
    """Tell whether the runs are on different devices, or do the same work mostly with other kernels."""
    time = both(lambda side: pair.site_time[side] * (pair[side].sites.kind == Kind.COMPUTE))

    def mostly_shared(keys: Both[np.ndarray]) -> list[bool]:
        shared = both(lambda side: np.isin(keys[side], keys[1 - side]) & (keys[side] >= 0))
        return [time[side][shared[side]].sum() > _SHARED_TIME * time[side].sum() for side in SIDES]

    devices = {profile.capture.device for profile in pair}
    cores = {profile.capture.matrix_cores for profile in pair}
    if any(len(facts) > 1 and all(facts) for facts in (devices, cores)):
        return True
    if any(mostly_shared(pair.names(pair.kernel_column))):
        return False
    return all(mostly_shared(pair.workloads.of_site)) and len(np.intersect1d(*pair.workloads.problems)) > _FEW_PROBLEMS


def port_remarks(pair: ProfilePair, levels: Levels) -> Iterator[Notice]:
    judged = both(lambda side: ~np.isin(levels.of_site[side], (Level.COMMUNICATION, Level.IGNORED)))
    time = both(lambda side: pair.site_time[side] * judged[side])
    totals = both(lambda side: float(time[side].sum()))
    if not all(totals):
        return
    if outliers := _outliers(pair, time, totals[1] / totals[0]):
        yield AgainstTheTrend(totals[1] / totals[0], outliers)
    kinds = _kinds(pair, time)
    sums = both(lambda side: np.bincount(kinds[side], time[side], len(WorkKind)))
    shown = np.flatnonzero(np.maximum(sums[0] / totals[0], sums[1] / totals[1]) > _LEAST_MENTIONED)
    shown = shown[np.argsort(-np.abs(sums[1] - sums[0])[shown], kind="stable")].tolist()
    if len(shown) > 1:
        yield ByKindOfWork(tuple((WorkKind(kind), float(sums[0][kind]), float(sums[1][kind])) for kind in shown))


def workload_of(pair: ProfilePair, sites: Both[np.ndarray]) -> Workload:
    """Name the work of these sites by its operators and shapes, in a way that is the same if the runs are swapped."""
    found, names = {}, Counter[str]()
    for side, profile in enumerate(pair):
        table = profile.workloads
        time = np.bincount(profile.sites.workload[sites[side]], pair.site_time[side][sites[side]])
        for row in np.unique(profile.sites.workload[sites[side]]).tolist():
            size, inputs = profile.dims.get(table.size[row], ()), tensor_shapes(profile.dims.get(table.shapes[row], ()))
            found[pair.workloads.problems[side][row]] = int(table.work_kind[row]), size, () if size else inputs
            names[profile.text[table.operator[row]]] += time[row]
    kind, size, inputs = min(found.values())
    main = sorted(name for name, time in names.items() if time >= _MAIN_OPERATOR * max(names.values()))
    return Workload(tuple(main), len(found), kind, size, inputs)


def _outliers(pair: ProfilePair, time: Both[np.ndarray], trend: float) -> tuple[tuple[Workload, float], ...]:
    """Find the operators that lose or gain most against the trend, each with the ratio of its time per call.

    The one that loses most always comes first.
    """
    joined = Joined.by(pair.workloads.of_site)
    sums = joined.sums(both(lambda side: time[side] * (pair[side].sites.workload >= 0)))
    calls = joined.sums(both(lambda side: 1e3 * pair.site_kernels[side] * pair[side].sites.begins * (time[side] > 0)))
    shared = np.flatnonzero((np.minimum(*sums) > 0) & (np.minimum(*calls) > 0))
    ratio = (sums[1][shared] / calls[1][shared]) / (sums[0][shared] / calls[0][shared])
    excess = sums[1][shared] * (1 - trend / ratio)
    far = (np.maximum(ratio / trend, trend / ratio) > OFF_THE_TREND) & (
        np.abs(excess) > _LEAST_MENTIONED * time[1].sum()
    )
    order = [item for item in np.argsort(-np.abs(excess), kind="stable").tolist() if far[item]]
    order.sort(key=next((item for item in order if excess[item] > 0), -1).__ne__)

    def named(item: int) -> tuple[Workload, float]:
        sites = both(lambda side: np.flatnonzero(joined.rows[side] == shared[item]))
        return workload_of(pair, sites), float(ratio[item])

    return tuple(map(named, order[:_NAMED_OUTLIERS]))


def _kinds(pair: ProfilePair, time: Both[np.ndarray]) -> Both[np.ndarray]:
    """Give each site its kind of work. If much work has no operator, kernel names can only tell matrix work apart."""
    nameless = both(lambda side: (pair[side].sites.workload < 0) & (pair[side].sites.kind == Kind.COMPUTE))
    coarse = any(time[side][nameless[side]].sum() > _WITHOUT_OPERATOR * time[side].sum() for side in SIDES)

    def of(side: int) -> np.ndarray:
        profile, sites = pair[side], pair[side].sites
        by_call = profile.map_text(sites.counted, kind_of, np.int64)
        kind = np.where(by_call > 0, by_call, pick(profile.workloads.work_kind, sites.workload, WorkKind.OTHER))
        kind = np.where(kind > 0, kind, profile.map_text(sites.label * (kind == 0), _kind_by_name, np.int64))
        kind = np.where(np.isin(kind, MATRIX_KINDS) | (not coarse), kind, WorkKind.OTHER)
        return np.where((kind == WorkKind.CAST) | (sites.kind == Kind.COPY), WorkKind.COPY, kind)

    return both(of)


def _kind_by_name(kernel: str) -> WorkKind:
    name, words = kernel.lower().replace("convert", ""), Keywords()
    lists = {
        WorkKind.OTHER: ("elementwise", "triton_poi", "triton_per", "triton_red"),
        WorkKind.ATTENTION: (*words.fa_kernel, "attention"),
        WorkKind.CONVOLUTION: words.conv_kernel,
        WorkKind.MATMUL: words.matmul_kernel,
    }
    return next((kind for kind, some in lists.items() if any(word in name for word in some)), WorkKind.OTHER)
