"""ModuleCompareStatistic: each module's total over the capture, then each of its operators'."""

from typing import Any

import numpy as np

from compare_backend.beans.figures import (
    MS,
    Joined,
    diff,
    lines_by_row,
    order_id,
    per_side,
    ratio,
    reordered,
    where_different,
)
from compare_backend.beans.module_rows import ModuleEntries, source_columns
from compare_backend.beans.tones import device_tones
from compare_backend.model.columns import group, inverse, sum_by
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.sides import both
from compare_backend.placement.caution import uncomparable
from compare_backend.profiles.pairing.pair import NO_LAUNCH_NAME, ProfilePair
from compare_backend.profiles.profile import OperatorCalls, Placement, Profile

NAME = "ModuleCompareStatistic"
TOTAL = "[ TOTAL ]"


def module_statistic(pair: ProfilePair) -> Sheet:
    pairs, entries = pair.module_pairs, ModuleEntries(pair.module_pairs)
    listed = both(lambda side: _calls_then_sites(pair[side]))
    sections = both(lambda side: entries.of(side, listed[side].module, listed[side].backward))
    operators = Joined.by(sections, both(lambda side: pair.operator_keys[side][listed[side].name]))
    section = operators.either(sections)
    site_row = both(lambda side: operators.rows[side][len(listed[side]) - len(pair[side].sites) :])
    duration = both(lambda side: sum_by(site_row[side], pair[side].site_device, operators.size))
    operator_calls = operators.sums(both(lambda side: listed[side].calls))
    names = both(
        lambda side: np.where(
            listed[side].name > 0, pair[side].text[listed[side].name], np.array(NO_LAUNCH_NAME, object)
        )
    )
    name = operators.either(names)

    own = both(lambda side: sum_by(section, duration[side], len(entries)))
    total = both(lambda side: entries.with_descendants(side, own[side]))
    forward, backward = pairs.column("forward_calls"), pairs.column("backward_calls")
    calls = both(lambda side: np.column_stack([forward[side], backward[side]]).ravel())
    occupied = both(lambda side: calls[side] + own[side] + sum_by(section, operator_calls[side], len(entries)))
    present = both(lambda side: entries.with_descendants(side, occupied[side]) > 0)
    heads = np.flatnonzero(present[0] | present[1])

    def rows(of_modules: Any, of_operators: Any) -> np.ndarray:
        parts = np.broadcast_to(of_modules, len(entries))[heads], np.broadcast_to(of_operators, operators.size)
        return np.concatenate(parts)

    entry, is_total = rows(np.arange(len(entries)), section), rows(True, False)
    self_time = both(lambda side: rows(own[side], duration[side]))
    total_time = both(lambda side: rows(total[side], np.nan))
    exists = both(lambda side: rows(present[side], operators.first[side] >= 0))
    compared = both(lambda side: np.where(is_total, total_time[side], self_time[side]))
    own_tones = device_tones(pair, both(lambda side: section[site_row[side]]), len(entries))
    self_tones = rows(own_tones, device_tones(pair, site_row, operators.size)) * ~uncomparable(pair)[entry // 2]
    # A parent's total is coloured for its own change alone, and only where that is most of it.
    total_tones = (
        self_tones
        * (2 * diff(self_time) * diff(compared) >= diff(compared) ** 2)
        * (np.abs(ratio(compared) - 1) > pair.floors.own)
    )
    kernels = both(lambda side: _kernel_totals(pair[side], site_row[side], operators.size))
    columns = [
        *entries.leading_columns(entry),
        Column("Operator Name", Format.TEXT, rows(np.array(TOTAL, object), name)),
        *per_side(
            lambda side: [
                ("Kernel Details", Format.LINES, rows(None, kernels[side])),
                ("Device Self Time(ms)", Format.MILLISECONDS, self_time[side] / MS),
                ("Number", Format.COUNT, rows(calls[side], operator_calls[side])),
                ("Device Total Time(ms)", Format.MILLISECONDS, total_time[side] / MS),
            ]
        ),
        Column("Device Total Time Diff(ms)", Format.MILLISECONDS, diff(total_time) / MS),
        Column("Device Self Time Diff(ms)", Format.MILLISECONDS, diff(self_time) / MS, tones=self_tones),
        Column("Diff Total Ratio", Format.PERCENT, ratio(compared), tones=total_tones),
        Column("Base Call Stack", Format.STACK, rows(entries.stacks(0), None)),
        Column("Comparison Call Stack", Format.STACK, rows(entries.stacks(1), None)),
        *entries.trailing_columns(entry),
        Column(
            "Comparison Operator Name",
            Format.TEXT,
            rows(None, where_different(name, operators.firsts(names)[1])),
        ),
        Column("Only In", Format.TEXT, np.array([None, "base", "comparison", None])[exists[0] + 2 * exists[1]]),
        *source_columns(pair, entry // 2),
    ]
    order = np.argsort(inverse(entries.reading_order())[entry], kind="stable")
    depth = np.repeat(pairs.depth, 2)[entry] + ~is_total
    columns = [order_id(len(order)), *reordered(columns, order)]
    return Sheet(NAME, columns, frozen_columns=5, outline=depth[order], headings=is_total[order])


def _calls_then_sites(profile: Profile) -> OperatorCalls:
    """List a profile's operator calls, and then a row for each site, so that both can be grouped at once.

    A site adds calls only if no recorded operator call covers it: when its module was borrowed or inferred, or when it
    has no launch, in which case each kernel counts as a call.
    """
    sites, costs = profile.sites, profile.captured
    moved = sum_by(costs.site, costs.calls, len(sites)) * (sites.placement >= Placement.BORROWED)
    of_sites = OperatorCalls.of(
        len(sites),
        module=sites.module,
        backward=sites.backward,
        name=sites.operator,
        calls=np.where(sites.operator == 0, profile.site_kernels, moved),
    )
    return OperatorCalls.concat([profile.operator_calls.take(profile.operator_calls.calls > 0), of_sites])


def _kernel_totals(profile: Profile, site_row: np.ndarray, size: int) -> np.ndarray:
    """The Kernel Details cell of each row: a line for each kernel, with its count and total time."""
    groups, first = group(site_row, profile.sites.kernel)
    counts, durations = (sum_by(groups, values, len(first)) for values in (profile.site_kernels, profile.site_device))
    lines = (
        f"{name}, [number: {count}], [duration_ms: {duration / MS:.3f}]"
        for name, count, duration in zip(
            profile.text[profile.sites.kernel[first]], counts.tolist(), durations.tolist(), strict=True
        )
    )
    return lines_by_row(site_row[first], lines, size)
