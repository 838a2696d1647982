"""Gathers the rows of ModuleCompare from the profiles, when modules are borrowed or inferred.

No trace shows the calls of such modules, so each is listed once for each step and pass. An *entry* is one
pass of one module: entry 2m is the forward pass of module pair m, and entry 2m + 1 its backward pass.
"""

import numpy as np

from compare_backend.beans.calls.context import MAX_DETAILED_CALLS
from compare_backend.beans.figures import US, Joined, lines_by_row
from compare_backend.beans.module_compare import ModuleCompareRows
from compare_backend.beans.module_rows import ModuleEntries
from compare_backend.beans.tones import device_tones
from compare_backend.model.columns import find_rows, group, inverse, pick, sum_by
from compare_backend.model.sheet import Sheet
from compare_backend.model.sides import both
from compare_backend.placement.caution import uncomparable
from compare_backend.profiles.pairing.pair import NO_LAUNCH_NAME, ProfilePair
from compare_backend.profiles.profile import Costs, Profile

_NOTE = "Some modules are borrowed or inferred, so each is listed once a step and pass, not once a call."
_ONE_STEP = " Only the median step is listed; --all_details lists every step."


def module_steps(pair: ProfilePair, all_details: bool) -> Sheet:
    entries = ModuleEntries(pair.module_pairs)
    every = all_details or max(len(profile.captured) for profile in pair) <= MAX_DETAILED_CALLS
    costs = both(lambda side: _listed(pair[side], every))
    step = both(lambda side: _renumbered(costs[side].step))
    site_entry = both(lambda side: entries.of(side, pair[side].sites.module, pair[side].sites.backward))
    entry = both(lambda side: site_entry[side][costs[side].site])
    operator = both(lambda side: pair[side].sites.operator[costs[side].site])
    operators = Joined.by(step, entry, both(lambda side: pair.operator_keys[side][operator[side]]))
    durations = operators.sums(both(lambda side: costs[side].device))

    total_step, total_entry = _with_callers(entries, operators.either(step), operators.either(entry))
    size = operators.size
    owner = find_rows([total_step, total_entry], [operators.either(step), operators.either(entry)])
    above = find_rows([total_step, total_entry], [total_step, _caller(entries, total_entry)])
    rows = ModuleCompareRows(total_entry, (above, above), owner, durations)
    row_entry = total_entry[rows.module]
    tones = device_tones(pair, site_entry, len(entries)) * ~np.repeat(uncomparable(pair), 2)
    shared = (total_step > 0) & (total_step <= min(steps.max(initial=0) for steps in step))

    def names(side: int) -> np.ndarray:
        own = np.where(operator[side] > 0, pair[side].text[operator[side]], np.array(NO_LAUNCH_NAME, object))
        totals = np.array([None, "TOTAL"])[(rows.totals[side] > 0).astype(int)]
        return np.append(totals, pick(own, operators.first[side], None))

    return rows.sheet(
        pair,
        names=both(names),
        kernels=both(lambda side: lines_by_row(operators.rows[side], _kernel_lines(pair[side], costs[side]), size)),
        stacks=both(lambda side: np.append(entries.stacks(side)[total_entry], np.full(size, None))),
        tones=tones[row_entry] * (rows.is_total & shared[rows.module]),
        order=np.lexsort((inverse(entries.reading_order())[row_entry], total_step[rows.module])),
        note=_NOTE + _ONE_STEP * (not every),
    )


def _listed(profile: Profile, every: bool) -> Costs:
    """The costs to list, in order of launch: those of `every` step, or else of the median step."""
    costs = profile.captured.take(profile.captured.kernels > 0)
    steps = np.flatnonzero(profile.steps.typical & (profile.steps.recording == 0))
    if not every and len(steps):
        times = sum_by(costs.step, costs.device, len(profile.steps))[steps]
        costs = costs.take(costs.step == steps[np.argsort(times, kind="stable")[(len(steps) - 1) // 2]])
    return costs.take(np.lexsort((costs.position, costs.step)))


def _renumbered(steps: np.ndarray) -> np.ndarray:
    """Renumber the listed steps from 1, so that both sides' steps pair in order. Work outside every step gets 0."""
    return np.searchsorted(np.unique(steps[steps >= 0]), steps, "right")


def _caller(entries: ModuleEntries, entry: np.ndarray) -> np.ndarray:
    """The entry of each entry's parent module in the same pass, or -1."""
    parent = entries.pairs.parent[entry // 2]
    return np.where(parent >= 0, 2 * parent + entry % 2, -1)


def _with_callers(entries: ModuleEntries, step: np.ndarray, entry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs of step and entry, adding those of all the modules around each."""
    while True:
        callers = _caller(entries, entry)
        known, step, entry = len(entry), np.append(step, step[callers >= 0]), np.append(entry, callers[callers >= 0])
        first = group(step, entry)[1]
        step, entry = step[first], entry[first]
        if (first < known).all():
            return step, entry


def _kernel_lines(profile: Profile, costs: Costs) -> list[str]:
    names = profile.text[profile.sites.kernel[costs.site]]
    return [
        f"{name}{f', [number: {count}]' * (count > 1)} [duration: {duration}]"
        for name, count, duration in zip(names, costs.kernels.tolist(), (costs.device / US).tolist(), strict=True)
    ]
