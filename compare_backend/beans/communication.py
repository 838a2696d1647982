"""CommunicationCompare: a row per kind of collective, and under it a row per kind of task."""

from dataclasses import astuple

import numpy as np

from compare_backend.beans.figures import (
    US,
    Joined,
    averages,
    diff,
    order_id,
    per_side,
    per_side_at_end,
    ratio,
    reordered,
)
from compare_backend.beans.tones import device_tones
from compare_backend.model.columns import extreme_by, inverse, members, pick
from compare_backend.model.sheet import Column, Format, Sheet, Values
from compare_backend.model.sides import both
from compare_backend.model.trace import Kind
from compare_backend.profiles.building.collectives import split_of
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Profile, TaskTotals

NAME = "CommunicationCompare"


def communication(pair: ProfilePair) -> Sheet:
    sites = both(lambda side: np.flatnonzero(pair[side].sites.kind == Kind.COMMUNICATION))
    totals = both(lambda side: TaskTotals.concat([_collectives(pair[side], sites[side]), pair[side].tasks]))
    kind, task = both(lambda side: totals[side].collective), both(lambda side: totals[side].name)
    kind_ids = pair.shared_ids(kind)
    joined = Joined.by(kind_ids, pair.shared_ids(task))
    total, calls = (
        joined.sums(both(lambda side: totals[side].total)),
        joined.sums(both(lambda side: totals[side].calls)),
    )
    average = averages(total, calls)
    longest = joined.extremes(np.maximum, both(lambda side: totals[side].longest))
    shortest = joined.extremes(np.minimum, both(lambda side: totals[side].shortest))
    is_task = joined.either(task) > 0

    def cells(side: int) -> list[tuple[str, Format, Values]]:
        text = pair[side].text
        operation = np.where(task[side] > 0, np.array("|", object), text[kind[side]])
        names = pick(operation, joined.first[side], None)
        tasks = pick(np.where(task[side] > 0, text[task[side]], np.array(None)), joined.first[side], None)
        return [
            ("Communication OP Name", Format.NAME, names),
            ("Task Name", Format.TEXT, tasks),
            ("Calls", Format.COUNT, calls[side]),
            ("Total Duration(us)", Format.DECIMAL, total[side] / US),
            ("Avg Duration(us)", Format.DECIMAL, average[side] / US),
            ("Max Duration(us)", Format.DECIMAL, longest[side] / US),
            ("Min Duration(us)", Format.DECIMAL, shortest[side] / US),
        ]

    def split_cells(side: int) -> list[tuple[str, Format, Values]]:
        collectives, figures = pair[side].collectives, np.full((joined.size, 5), np.nan)
        for its_kind, rows in members(collectives.collective):
            figures[joined.rows[side][(kind[side] == its_kind) & (task[side] == 0)]] = astuple(
                split_of(collectives.take(rows))
            )
        wait, transfer, rest, size, bandwidth = figures.T
        return [
            ("Waiting(us)", Format.DECIMAL, wait / US),
            ("Transfer(us)", Format.DECIMAL, transfer / US),
            ("Unattributed(us)", Format.DECIMAL, rest / US),
            ("Avg Size(MB)", Format.MILLISECONDS, size / 1e6),
            ("Bandwidth(GB/s)", Format.DECIMAL, bandwidth),
        ]

    tones = device_tones(
        pair, both(lambda side: pick(joined.rows[side], inverse(sites[side], len(pair[side].sites)))), joined.size
    )
    columns = [
        *per_side(cells),
        Column("Diff Duration(us)", Format.DECIMAL, np.where(is_task, np.nan, diff(total) / US), tones=tones),
        Column("Diff Ratio", Format.PERCENT, np.where(is_task, np.nan, ratio(total)), tones=tones),
        *per_side_at_end(split_cells),
    ]
    kinds = joined.either(kind_ids)
    heading = extreme_by(np.minimum, kinds[~is_task], np.flatnonzero(~is_task), int(kinds.max()) + 1, -1)
    order = np.lexsort((is_task, heading[kinds]))
    columns = [order_id(joined.size), *reordered(columns, order)]
    return Sheet(NAME, columns, outline=is_task[order].astype(int), headings=~is_task[order])


def _collectives(profile: Profile, rows: np.ndarray) -> TaskTotals:
    """Put the totals of these communication sites in the form of tasks without a name, which head their tasks."""
    sites = profile.sites.take(rows)
    figures = {"calls": profile.site_kernels[rows], "total": profile.site_device[rows]}
    return TaskTotals.of(
        len(rows), collective=sites.collective, longest=sites.longest, shortest=sites.shortest, **figures
    )
