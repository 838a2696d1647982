"""Stacks a side's recordings into one set of tables. Each step keeps the number of its recording."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Columns, Interner, group, pick
from compare_backend.profiles.building.routing import with_modules
from compare_backend.profiles.profile import Profile


def with_repeat(profile: Profile, repeat: Profile) -> Profile:
    """Append another recording's steps to a profile, whose own rows and text ids stay as they are.

    A module of the repeat is the profile's module with the same name and parent, or else is added.
    """
    text = Interner(*profile.text)
    ids = text.ids(repeat.text)
    modules = repeat.modules.translated(ids)
    places = Interner(*zip(profile.modules.parent.tolist(), profile.modules.frame.tolist(), strict=True))
    rows: list[int] = []
    for parent, frame in zip(modules.parent.tolist(), modules.frame.tolist(), strict=True):
        rows.append(places.id((rows[parent] if parent >= 0 else -1, frame)))
    row = np.array(rows)
    new = group(row)[1]
    added = replace(modules, parent=pick(row, modules.parent)).take(new[row[new] >= len(profile.modules)])

    repeat = with_modules(repeat, row)
    first_step, costs = len(profile.steps), repeat.costs.take(repeat.costs.step >= 0)
    workload = repeat.sites.workload
    more: dict[str, Columns] = {
        "sites": replace(repeat.sites, workload=np.where(workload >= 0, workload + len(profile.workloads), -1)),
        "workloads": replace(repeat.workloads, calls=repeat.workloads.calls * 0),
        "costs": replace(costs, step=costs.step + first_step, site=costs.site + len(profile.sites)),
        "idle": replace(repeat.idle, step=repeat.idle.step + first_step),
        "host_times": replace(repeat.host_times, step=repeat.host_times.step + first_step),
        "steps": replace(repeat.steps, recording=repeat.steps.recording + profile.recordings),
    }
    return replace(
        profile,
        text=np.array(text.values(), object),
        dims={**{int(ids[shapes]): dims for shapes, dims in repeat.dims.items()}, **profile.dims},
        modules=added.concat([profile.modules, added]),
        unprofiled=(*profile.unprofiled, *repeat.unprofiled),
        lost_work=profile.lost_work or repeat.lost_work,
        cold_start=profile.cold_start or repeat.cold_start,  # or its one-off work would be averaged in unnoticed
        warm_up=max(profile.warm_up, repeat.warm_up),
        **{name: table.concat([getattr(profile, name), table.translated(ids)]) for name, table in more.items()},  # type: ignore[arg-type]
    )
