"""OperatorCompareStatistic and MemoryCompareStatistic: the time and the allocations of each outermost operator."""

from dataclasses import replace

import numpy as np

from compare_backend.beans.figures import MS, Joined, diff, order_id, per_side, ratio, reordered, where_different
from compare_backend.beans.tones import device_tones, total_tones
from compare_backend.model.columns import find, pick, sum_by
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.sides import Both, both
from compare_backend.profiles.pairing.pair import NO_LAUNCH_NAME, ProfilePair

STATISTIC, MEMORY_STATISTIC = "OperatorCompareStatistic", "MemoryCompareStatistic"
ADDS_UP_ALLOCATIONS = "Sizes add up every allocation and subtract no frees. PeakMemory shows what is alive at once."
_MB = 2**20


def operator_statistic(pair: ProfilePair) -> Sheet:
    tops = both(lambda side: pair[side].top_operators.take(pair[side].top_operators.name > 0))
    # Work without a launch has a row too, which counts its kernels as calls.
    unlaunched = both(lambda side: int(pair[side].site_kernels[pair[side].sites.top_operator == 0].sum()))
    names = both(lambda side: np.append(tops[side].name, np.zeros(int(unlaunched[side] > 0), np.int32)))
    joined, shown = _by_name(pair, names, NO_LAUNCH_NAME)
    rows = both(lambda side: pick(joined.rows[side], find(names[side], pair[side].sites.top_operator)))
    duration = both(lambda side: sum_by(rows[side], pair[side].site_device, joined.size))
    calls = joined.sums(both(lambda side: np.append(tops[side].calls, unlaunched[side])[: len(names[side])]))
    tones = device_tones(pair, rows, joined.size) * operators_recorded_alike(pair)
    columns = [
        Column("Operator Name", Format.NAME, joined.either(shown)),
        *per_side(
            lambda side: [
                ("{side} Device Duration(ms)", Format.MILLISECONDS, duration[side] / MS),
                ("{side} Operator Number", Format.COUNT, calls[side]),
            ]
        ),
        Column("Diff Duration(ms)", Format.MILLISECONDS, diff(duration) / MS, tones=tones),
        Column("Diff Ratio", Format.PERCENT, ratio(duration), tones=tones),
        Column("Comparison Operator Name", Format.TEXT, where_different(joined.either(shown), joined.firsts(shown)[1])),
    ]
    return _largest_first(STATISTIC, columns, diff(duration))


def memory_statistic(pair: ProfilePair) -> Sheet:
    tops = both(lambda side: pair[side].top_operators)
    joined, shown = _by_name(pair, both(lambda side: tops[side].name), "[ NO OPERATOR ]")
    size, held = joined.sums(both(lambda side: tops[side].allocated)), joined.sums(both(lambda side: tops[side].held))
    calls = joined.sums(both(lambda side: np.where(tops[side].name > 0, tops[side].calls, tops[side].allocations)))
    tones = total_tones(pair, size, pair.memory_floors) * all(map(np.any, size))
    columns = [
        Column("Operator Name", Format.NAME, joined.either(shown)),
        *per_side(
            lambda side: [
                ("{side} Allocated Duration(ms)", Format.MILLISECONDS, held[side] / MS),
                ("{side} Allocated Memory(MB)", Format.DECIMAL, size[side] / _MB),
                ("{side} Operator Number", Format.COUNT, calls[side]),
            ]
        ),
        Column("Diff Memory(MB)", Format.DECIMAL, diff(size) / _MB, tones=tones),
        Column("Diff Ratio", Format.PERCENT, ratio(size), tones=tones),
    ]
    return replace(_largest_first(MEMORY_STATISTIC, columns, diff(size)), note=ADDS_UP_ALLOCATIONS)


def operators_recorded_alike(pair: ProfilePair) -> bool:
    """Whether both runs recorded operators, or neither did. If only one did, a difference is no change."""
    return pair[0].has_operators == pair[1].has_operators


def _by_name(pair: ProfilePair, names: Both[np.ndarray], unnamed: str) -> tuple[Joined, Both[np.ndarray]]:
    """Join both sides' operators by equivalent name. Also return the names to show."""
    shown = both(lambda side: np.where(names[side] > 0, pair[side].text[names[side]], np.array(unnamed, object)))
    return Joined.by(both(lambda side: pair.operator_keys[side][names[side]])), shown


def _largest_first(name: str, columns: list[Column], sizes: np.ndarray) -> Sheet:
    order = np.argsort(-sizes, kind="stable")
    return Sheet(name, [order_id(len(order), "Top"), *reordered(columns, order)], frozen_columns=2)
