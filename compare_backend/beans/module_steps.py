"""ModuleCompare where modules are borrowed or inferred. No trace shows their calls, so a step's pass stands for one."""

import numpy as np

from compare_backend.beans.calls.context import MAX_DETAILED_CALLS
from compare_backend.beans.calls.modules import NAME
from compare_backend.beans.figures import US, Joined, diff, lines_by_row, order_id, per_side, ratio, reordered
from compare_backend.beans.module_rows import ModuleEntries, source_columns
from compare_backend.beans.tones import device_tones
from compare_backend.model.columns import find_rows, group, inverse, pick, sum_by
from compare_backend.model.nesting import subtree_sums
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.sides import both
from compare_backend.placement.caution import uncomparable
from compare_backend.profiles.pair import NO_LAUNCH_NAME, ProfilePair
from compare_backend.profiles.profile import Costs, Profile

_NOTE = "Some modules are borrowed or inferred, so each is listed once a step and pass, not once a call."
_ONE_STEP = " Only the median step is listed; --all_details lists every step."


def module_steps(pair: ProfilePair, all_details: bool) -> Sheet:
    entries = ModuleEntries(pair.module_pairs)
    every = all_details or max(len(profile.captured) for profile in pair) <= MAX_DETAILED_CALLS
    costs = both(lambda side: _listed(pair[side], every))
    turn = both(lambda side: _turns(costs[side].step))
    site_entry = both(lambda side: entries.of(side, pair[side].sites.module, pair[side].sites.backward))
    entry = both(lambda side: site_entry[side][costs[side].site])
    operator = both(lambda side: pair[side].sites.operator[costs[side].site])
    operators = Joined.by(turn, entry, both(lambda side: pair.operator_keys[side][operator[side]]))
    durations = operators.sums(both(lambda side: costs[side].device))

    head_turn, head_entry = _with_callers(entries, operators.either(turn), operators.either(entry))
    heads, size = len(head_turn), operators.size
    owner = find_rows([head_turn, head_entry], [operators.either(turn), operators.either(entry)])
    above = find_rows([head_turn, head_entry], [head_turn, _caller(entries, head_entry)])
    own = both(lambda side: sum_by(owner, durations[side], heads))
    total = both(lambda side: subtree_sums(above, own[side]))
    scope = np.append(np.arange(heads), owner)
    is_total, row_entry = np.arange(len(scope)) < heads, head_entry[scope]
    self_time = both(lambda side: np.append(own[side], durations[side]))
    total_time = both(lambda side: np.append(total[side], np.full(size, np.nan)))
    tones = device_tones(pair, site_entry, len(entries)) * ~np.repeat(uncomparable(pair), 2)
    shared = (head_turn > 0) & (head_turn <= min(steps.max(initial=0) for steps in turn))

    def cells(side: int) -> list[tuple[str, Format, np.ndarray]]:
        names = np.where(operator[side] > 0, pair[side].text[operator[side]], np.array(NO_LAUNCH_NAME, object))
        totals = np.array([None, "TOTAL"])[(total[side] > 0).astype(int)]
        kernels = lines_by_row(operators.rows[side], _kernel_lines(pair[side], costs[side]), size)
        return [
            ("Operator Name", Format.TEXT, np.append(totals, pick(names, operators.first[side], None))),
            ("Kernel Details", Format.LINES, np.append(np.full(heads, None), kernels)),
            ("Device Self Time(us)", Format.DECIMAL, self_time[side] / US),
            ("Device Total Time(us)", Format.DECIMAL, total_time[side] / US),
        ]

    stacks = both(lambda side: np.append(entries.stacks(side)[head_entry], np.full(size, None)))
    columns = [
        *entries.leading_columns(row_entry),
        *per_side(cells),
        Column("Device Total Time Diff(us)", Format.DECIMAL, diff(total_time) / US),
        Column(
            "Device Self Time Diff(us)",
            Format.DECIMAL,
            diff(self_time) / US,
            tones=tones[row_entry] * (is_total & shared[scope]),
        ),
        Column("Diff Total Ratio", Format.PERCENT, ratio(both(lambda side: np.append(total[side], durations[side])))),
        Column("Base Call Stack", Format.STACK, stacks[0]),
        Column("Comparison Call Stack", Format.STACK, stacks[1]),
        *entries.trailing_columns(row_entry),
        *source_columns(pair, row_entry // 2),
    ]
    order = np.lexsort((inverse(entries.reading_order())[row_entry], head_turn[scope]))
    columns = [order_id(len(order)), *reordered(columns, order)]
    return Sheet(NAME, columns, _NOTE + _ONE_STEP * (not every), 4, (~is_total[order]).astype(int), is_total[order])


def _listed(profile: Profile, every: bool) -> Costs:
    costs = profile.captured.take(profile.captured.kernels > 0)
    steps = np.flatnonzero(profile.steps.typical & (profile.steps.recording == 0))
    if not every and len(steps):
        times = sum_by(costs.step, costs.device, len(profile.steps))[steps]
        costs = costs.take(costs.step == steps[np.argsort(times, kind="stable")[(len(steps) - 1) // 2]])
    return costs.take(np.lexsort((costs.position, costs.step)))


def _turns(steps: np.ndarray) -> np.ndarray:
    """Work outside every step comes first, so that both sides' steps still meet in their order."""
    return np.searchsorted(np.unique(steps[steps >= 0]), steps, "right")


def _caller(entries: ModuleEntries, entry: np.ndarray) -> np.ndarray:
    parent = entries.pairs.parent[entry // 2]
    return np.where(parent >= 0, 2 * parent + entry % 2, -1)


def _with_callers(entries: ModuleEntries, turn: np.ndarray, entry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct steps and entries, with those of the modules around them."""
    while True:
        callers = _caller(entries, entry)
        known, turn, entry = len(entry), np.append(turn, turn[callers >= 0]), np.append(entry, callers[callers >= 0])
        first = group(turn, entry)[1]
        turn, entry = turn[first], entry[first]
        if (first < known).all():
            return turn, entry


def _kernel_lines(profile: Profile, costs: Costs) -> list[str]:
    names = profile.text[profile.sites.kernel[costs.site]]
    return [
        f"{name}{f', [number: {count}]' * (count > 1)} [duration: {duration}]"
        for name, count, duration in zip(names, costs.kernels.tolist(), (costs.device / US).tolist(), strict=True)
    ]
