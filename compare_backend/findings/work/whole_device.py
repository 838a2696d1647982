"""Recognises a device that is slower as a whole, as under throttling.

When the same kernels all take longer by about one factor, no module is to blame, so their findings become one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compare_backend.beans.figures import Joined
from compare_backend.findings.explain.changed_work import ChangedWork
from compare_backend.findings.finding import Finding, Link
from compare_backend.findings.reasons import Because, Cause
from compare_backend.findings.subjects import WholeDevice
from compare_backend.findings.work.levels import Level, Levels
from compare_backend.model.notice import Notice
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.sampling import median

_SLOWED = 1.03  # times; reruns on one device agree to about 1%
_SLOWED_TIME = 0.8  # of the device time. A lower clock spares the kernels that wait for memory, so it is not all
_FEWEST_KERNELS = 4  # distinct ones; fewer may well have changed together for a reason of their own


class DeviceSlowed(Cause, frozen=True):
    """The same kernels take `factor` times as long in one run, in all steps or from some step on."""

    side: int  # the slower one
    factor: float
    from_step: int | None  # its number in the trace; None if all steps are slow
    slow_steps: int
    steps: int
    same_shapes: bool  # known to be

    def words(self) -> str:
        inputs = "" if self.same_shapes or self.from_step is not None else "larger inputs, "
        what = "is slower" if self.side else "was slower in the base"
        return f"the whole device {what}: {self.brief()}, as with {inputs}throttling or a shared device"

    def brief(self) -> str:
        when = f"from step {self.from_step} on (the last {self.slow_steps} of {self.steps}) " * (
            self.from_step is not None
        )
        return f"{when}the same kernels {'take' if self.side else 'took'} {self.factor:.2f}x as long"


def with_whole_device(
    pair: ProfilePair, levels: Levels, findings: Sequence[Finding]
) -> tuple[list[Finding], tuple[Notice, ...]]:
    """Merge the findings that only follow the device's factor into one, and also return that cause if there is one."""
    work = _same_work(pair, levels)
    slowed = _slowed(work) if work else None
    if not work or not slowed:
        return list(findings), ()
    highest = 1 + (_like(slowed.factor)[1] - 1) * slowed.slow_steps / slowed.steps  # of a mean over all steps

    def follows(finding: Finding) -> bool:
        if not (finding.sites and finding.times) or finding.kind == "communication" or finding.accuracy == "origin":
            return False
        return 1 < finding.times[slowed.side] / max(finding.times[1 - slowed.side], 1) < highest

    kept = [finding for finding in findings if not follows(finding)]
    rest = both(lambda side: np.isin(np.arange(len(pair[side].sites)), work.sites[side]))
    for own in filter(None, (finding.sites for finding in kept)):
        for side in SIDES:
            rest[side][own[side]] = False
    change, sites = pair.changes(both(lambda side: rest[side] - 1), 1), both(lambda side: np.flatnonzero(rest[side]))
    if not change.matters[0]:
        return list(findings), (slowed,)
    whole = Finding(
        "kernel", WholeDevice(), change.answer(), (Because(slowed),), change.times(), link=Link("kernels", 0)
    )
    return [whole.of_sites(pair, sites), *kept], (slowed,)


def _like(factor: float) -> tuple[float, float]:
    """Return the range of factors that single kernels show on a device which is slower by this factor."""
    return max(factor ** (1 / 3), (1 + _SLOWED) / 2), factor**1.5


def _same_work(pair: ProfilePair, levels: Levels) -> ChangedWork | None:
    """Return both runs' compute kernels, or None unless the runs are on the same kind of device."""
    if pair.on_cpu or pair.serves or pair[0].capture.device != pair[1].capture.device:
        return None
    judged = both(lambda side: (levels.of_site[side] != Level.IGNORED) & (pair.site_kernels[side] > 0))
    computes = both(lambda side: judged[side] & (pair[side].sites.kind == Kind.COMPUTE))
    return ChangedWork(pair, both(lambda side: np.flatnonzero(computes[side]))) if all(map(np.any, computes)) else None


def _slowed(work: ChangedWork) -> DeviceSlowed | None:
    """Test whether most kernels slowed down by about one factor, and find the step at which that began."""
    pair, slow = work.pair, work.slower_side
    shapes = both(lambda side: pair.shapes[side][work.column(side, "kernel_shapes")])
    same_shapes = all(map(np.any, shapes))
    joined = Joined.by(work.by_kernel.rows, both(lambda side: shapes[side] * same_shapes))
    counts = both(lambda side: np.bincount(joined.rows[side], work.kernels[side], joined.size))
    times, alike = _times_by_step(work, joined), np.isclose(*counts)
    usual = median(times[1 - slow])
    alike &= usual > 0
    if len(set(joined.either(work.by_kernel.rows)[alike].tolist())) < _FEWEST_KERNELS:
        return None
    weights = usual[alike] / usual.sum()
    ratios = [times[side][:, alike] / usual[alike] for side in SIDES]
    factors = [own @ weights / weights.sum() for own in ratios]
    # Steps whose work varies, as with batches of varying length, show nothing about the device.
    is_slow = factors[slow] > max(_SLOWED, factors[1 - slow].max() ** 2)
    first = int(np.argmax(is_slow))
    if not is_slow[first:].all() or (first and len(is_slow) - first < 2):
        return None
    of_kernels = median(ratios[slow][first:])
    factor = float(median(factors[slow][first:]))
    low, high = _like(factor)
    follow = (of_kernels > low) & (of_kernels < high)
    if weights[follow].sum() < _SLOWED_TIME or follow.mean() <= 1 / 2:
        return None
    number = int(pair[slow].steps.number[pair.sampling.steps[slow][first]]) if first else None
    return DeviceSlowed(slow, factor, number, len(is_slow) - first, len(is_slow), same_shapes)


def _times_by_step(work: ChangedWork, joined: Joined) -> Both[np.ndarray]:
    items = both(lambda side: np.full(len(work.pair[side].sites), -1))
    for side in SIDES:
        items[side][work.sites[side]] = joined.rows[side]
    return work.pair.tables(items, joined.size, "busy")
