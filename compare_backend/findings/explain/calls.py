"""Finds the single calls that account for a finding's change, with their shape, kernel and rate in both runs.

This gives reasons such as "aten::mm 4096x4096x1024: 610 -> 380 TFLOP/s".
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import structs

from compare_backend.beans.figures import Joined
from compare_backend.beans.kernel_names import kernel_name
from compare_backend.findings.explain.changed_work import WORTH_A_REASON, ChangedWork
from compare_backend.findings.reasons import CallChange, TypicalCall
from compare_backend.model.problems import WorkKind
from compare_backend.model.shapes import tensor_shapes
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.statistics.thresholds import DEVICE_FLOORS

_NAMED_CALLS = 2


def changed_calls(work: ChangedWork, named: bool = True) -> Iterator[CallChange]:
    """Yield the calls whose time changed most. A call that is only made more or less often does not count.

    `named` is False if the call is the finding's subject, so that its name need not be repeated.
    """
    joined = Joined.by(both(lambda side: work.pair.workloads.of_site[side][work.sites[side]]))
    times = joined.sums(both(lambda side: work.time[side] * (work.workload[side] >= 0)))
    diffs, shared = np.abs(times[1] - times[0]), np.minimum(*times) > 0
    met = [(float(diffs[item]), (item, item)) for item in np.flatnonzero(shared).tolist()]
    lone = both(lambda side: int(np.argmax(times[side] * ~shared)) if (times[side] * ~shared).any() else -1)
    if min(lone) >= 0 and _is_reshaped(work, both(lambda side: joined.rows[side] == lone[side])):
        met.append((abs(float(times[1][lone[1]] - times[0][lone[0]])), lone))
    met.sort(reverse=True)
    for place, (diff, items) in enumerate(met[:_NAMED_CALLS]):
        if diff > (WORTH_A_REASON if place else WORTH_A_REASON / 2) * abs(work.diff):
            base, comparison = (_typical_call(work, side, joined.rows[side] == items[side]) for side in SIDES)
            if not base or not comparison or abs(comparison.time - base.time) <= DEVICE_FLOORS.own * base.time:
                continue
            # With no rate and nothing else that differs, a call's time would only repeat its operator's.
            if not named or base.flops or base.bytes or structs.replace(base, time=comparison.time) != comparison:
                yield CallChange((base, comparison), named)


def _is_reshaped(work: ChangedWork, chosen: Both[np.ndarray]) -> bool:
    """Tell whether the chosen rows of the two runs are the same calls of one operator, on another shape."""
    operator = both(lambda side: work.operator[side][chosen[side]][0])
    begun = both(lambda side: work.kernels[side] * work.column(side, "begins"))
    return (
        operator[0] == operator[1]
        and bool(np.isclose(begun[0][chosen[0]].sum(), begun[1][chosen[1]].sum()))
        and all(
            time[chosen[side]].sum() > WORTH_A_REASON * time[work.operator[side] == operator[side]].sum()
            for side, time in enumerate(work.time)
        )
    )


def _typical_call(work: ChangedWork, side: int, chosen: np.ndarray) -> TypicalCall | None:
    """Describe one call of the costliest operator and shape among the chosen rows."""
    profile, table = work.pair[side], work.pair[side].workloads
    device = profile.site_device[work.sites[side]] * chosen
    row = work.workload[side][np.argmax(device)]
    main = device * (work.workload[side] == row) * (work.converts[side] == WorkKind.OTHER)
    site = int(np.argmax(main if main.any() else device))
    own = work.sites[side][chosen & (work.workload[side] == row)]
    calls = int(profile.site_kernels[own][profile.sites.begins[own]].sum())
    if not device[site] or not calls:
        return None
    label, family, layout = (profile.text[work.column(side, name)[site]] for name in ("label", "type", "layout"))
    return TypicalCall(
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
