"""Name a group of changed host calls: its cause, its place, the user's function and the call that takes the time."""

from __future__ import annotations

from collections import Counter

import numpy as np

from compare_backend.findings.host.paired_calls import PairedCalls
from compare_backend.findings.host.search import Suspect
from compare_backend.findings.reasons import CallCount, HostDelay, OtherCalls, StrayPauses
from compare_backend.findings.subjects import IdlePlace
from compare_backend.findings.work.levels import Level, Levels
from compare_backend.model.notice import Notice
from compare_backend.model.sides import Both, both
from compare_backend.parsers.names.python_frames import function_name, source_of
from compare_backend.profiles.profile import IdleCause
from compare_backend.trees.modules import NO_MODULE

_STANDS_FOR_ALL = 0.5  # one call or function is named for a change if it has more than this share of it
_IN_ONE_MODULE = 0.8  # likewise for a module, which must not be blamed for a pause that wanders
_COUNTS_SHOWN = 3
_STRIKE_ANYWHERE = (IdleCause.GARBAGE_COLLECTION, IdleCause.BLOCKING_LAUNCH)


class _Excess:
    """The amount by which a suspect's calls in one run exceed those in the other, in one column such as host time.

    Its methods find which cause, function or call accounts for most of that excess.
    """

    def __init__(self, calls: PairedCalls, suspect: Suspect, column: str) -> None:
        self.calls, self.side = calls, suspect.side
        self.rows = both(lambda side: np.flatnonzero(np.isin(calls.item[side], suspect.items)))
        self.amounts = both(lambda side: self._weighted(side, column))
        self.total = float(self.amounts[self.side].sum() - self.amounts[1 - self.side].sum())

    def _weighted(self, side: int, column: str) -> np.ndarray:
        table, rows = self.calls.rows[side], self.rows[side]
        weight = np.zeros(len(self.calls.pair[side].steps))
        weight[self.calls.pair.sampling.steps[side]] = self.calls.pair.sampling.weights[side]
        return getattr(table, column)[rows] * weight[table.step[rows]]

    def by(self, keys: Both[np.ndarray]) -> Both[Counter[object]]:
        """Sum each side's amounts by key. `keys` has a value for every row of a side."""
        sums: Both[Counter[object]] = Counter(), Counter()
        for side, rows in enumerate(self.rows):
            for key, amount in zip(keys[side][rows].tolist(), self.amounts[side].tolist(), strict=True):
                sums[side][key] += amount
        return sums

    def leading_row(self, keys: Both[np.ndarray], share: float = _STANDS_FOR_ALL) -> int | None:
        """Return the heaviest row of the key with the largest excess, or None if that is under `share` of all."""
        sums, rows = self.by(keys), self.rows[self.side]
        key, most = next(iter((sums[self.side] - sums[1 - self.side]).most_common(1)), (None, 0))
        if most <= max(share * self.total, 0):
            return None
        return int(rows[np.argmax(self.amounts[self.side] * (keys[self.side][rows] == key))])

    def text(self, column: str, keys: Both[np.ndarray] | None = None, share: float = _STANDS_FOR_ALL) -> str:
        """Return the name in this column that accounts for most of the excess, or "" if no single name does."""
        row = self.leading_row(keys or self.calls.names(column), share)
        return "" if row is None else self.calls.pair[self.side].text[getattr(self.calls.rows[self.side], column)[row]]

    def cause(self) -> IdleCause:
        causes = both(lambda side: self.calls.rows[side].cause)
        row = self.leading_row(causes, 0)
        return IdleCause.UNRECORDED if row is None else IdleCause(causes[self.side][row])


def named(calls: PairedCalls, suspect: Suspect, levels: Levels) -> tuple[IdlePlace, Notice, str | None, int]:
    """Describe a suspect as a finding's subject, its reason, its source line, and its module pair or -1."""
    side, items = suspect.side, suspect.items
    idle, host = _Excess(calls, suspect, "wall"), _Excess(calls, suspect, "own")
    host = host if host.total > 0 else idle
    cause, shown_in = host.cause(), _steps_that_show_it(calls, suspect, "wall" if host is idle else "own")
    if suspect.spread == "pauses":
        return IdlePlace(cause, spread="pauses"), StrayPauses(side, *shown_in, len(items)), None, -1
    # These strike wherever the program happens to be, unless it calls `gc.collect()` itself.
    anywhere = cause in _STRIKE_ANYWHERE and function_name(host.text("frame")) != "collect"
    frame = "" if anywhere else host.text("source", calls.functions("source"))
    if suspect.spread:
        totals = both(lambda side: float(calls.calls[side][calls.timed & (calls.call > 0)].sum()))
        return IdlePlace(cause, spread="calls"), OtherCalls(totals, _counts(calls, suspect)), source_of(frame), -1

    is_whole, function = calls.whole_cause[items[0]] >= 0, suspect.function
    inner = frame if is_whole else host.text("caller", calls.functions("caller"))
    caller = calls.frame_of(function, side) or inner
    waits = cause in (IdleCause.SYNCHRONISATION, IdleCause.COPY)
    call = (waits and host.text("asker")) or host.text("call") or host.text("frame") or inner * (inner != caller)
    is_new = bool(function) and not calls.frame_of(function, 1 - side)
    reason = HostDelay(
        side,
        cause,
        *shown_in,
        calls.pair.on_cpu,
        both(lambda own: float(calls.own[own][items].sum())),
        caller,
        calls.frame_of(calls.outer[function], side) if calls.function_changed[function] else "",
        "" if cause in _STRIKE_ANYWHERE else call,
        idle.text("asker") if idle.cause() == IdleCause.SYNCHRONISATION and not waits else "",
        _counts(calls, suspect),
        is_new,
        cause == IdleCause.PYTHON and not calls.rows[side].source.any() and not caller,
    )
    source = source_of(frame) or source_of(caller)
    if is_whole:
        return IdlePlace(cause), reason, source, -1
    # A function that only one run calls is the change, in whichever module it runs.
    module = _module(calls, host) if levels.finest == Level.MODULE and not (is_new and source_of(caller)) else -1
    place = calls.pair.module_pairs.name(module, side) if module >= 0 else "" if is_new else host.text("label")
    # A loop or a model's `forward` makes many calls, and says less than the one call that got slower.
    is_one_call = call and not waits and not is_new and cause != IdleCause.PYTHON
    place = place or function_name(call if is_one_call else caller or call)
    return IdlePlace(cause, place, "" if place else host.text("before")), reason, source, module


def _module(calls: PairedCalls, excess: _Excess) -> int:
    """Return the module pair that holds nearly all of the excess, or -1.

    Time in a range inside a module does not count, because the range is the better name for it.
    """
    modules = both(lambda side: np.where(calls.rows[side].label == 0, calls.rows[side].module, NO_MODULE))
    pairs = both(lambda side: calls.pair.module_pairs.rows[side][modules[side]])
    row = excess.leading_row(pairs, _IN_ONE_MODULE)
    return -1 if row is None or modules[excess.side][row] == NO_MODULE else int(pairs[excess.side][row])


def _counts(calls: PairedCalls, suspect: Suspect) -> tuple[CallCount, ...]:
    """List the calls whose number rose most on the suspect's side."""
    names = both(lambda side: calls.pair[side].text[calls.rows[side].call])
    sums = _Excess(calls, suspect, "calls").by(names)
    more = [
        name for name, count in (sums[suspect.side] - sums[1 - suspect.side]).most_common() if name and count > 0.01
    ]
    return tuple(CallCount(str(name), sums[0][name], sums[1][name]) for name in more[:_COUNTS_SHOWN])


def _steps_that_show_it(calls: PairedCalls, suspect: Suspect, column: str) -> tuple[int, int]:
    """Count the steps in which the suspect clearly takes longer than in the other run, and all the steps."""
    chosen = np.where(np.isin(np.arange(calls.size), suspect.items), 0, -1)
    tables = calls.by_step(column, chosen, 1)
    own, other = tables[suspect.side][:, 0], tables[1 - suspect.side].mean()
    return max(int((own - other > (own.mean() - other) / 3).sum()), 1), len(own)
