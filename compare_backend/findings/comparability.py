"""What makes two runs unfair to compare, or hides time from the comparison."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from compare_backend.findings.changes import STEPS_FOR_NOISE, StepSamples
from compare_backend.findings.levels import Level, Levels
from compare_backend.model.columns import pick, sum_by
from compare_backend.model.trace import Kind
from compare_backend.trees.ledger import Ledger
from compare_backend.trees.operator_alignment import comparable_shapes
from compare_backend.trees.pair import SIDES, Both, TreePair, both

SIDE_NAMES = ("base", "comparison")
_MUCH = 0.1
_UNEVEN_STEPS = 1.3
_NOTICEABLE = 0.01
_UNNAMED_DEVICES = {"GPU": "GPU", "NPU": "Ascend NPU"}


def who_lacks(sides: list[str], what: str) -> str:
    return f"neither run has {what}" if len(sides) > 1 else f"the {sides[0]} has no {what}"


def setup_warnings(pair: TreePair, ledgers: Both[Ledger]) -> Iterator[str]:
    base, comparison = (tree.trace.capture for tree in pair)
    for name, capture in zip(SIDE_NAMES, (base, comparison), strict=True):
        yield from (f"{name}: {warning}" for warning in capture.warnings)
    unnamed = base.platform == comparison.platform and _UNNAMED_DEVICES.get(base.platform) in (
        base.device,
        comparison.device,
    )
    if base.device != comparison.device and not unnamed:
        yield f"the runs are on different devices: {base.device} against {comparison.device}"
    for what, values in {
        "rank": (base.rank, comparison.rank),
        "world size": (base.world_size, comparison.world_size),
    }.items():
        if None not in values and values[0] != values[1]:
            yield f"the runs differ in {what}: {values[0]} against {values[1]}"
    if differing := [
        f"{option} {value} against {comparison.options[option]}"
        for option, value in base.options.items()
        if comparison.options.get(option, value) != value
    ]:
        yield f"the profiler options differ ({', '.join(differing)}), which changes host time and what can be compared"
    steps = both(lambda side: len(pair[side].trace.steps))
    if steps[0] != steps[1]:
        fairness = "findings use the median step" if all(steps) else "a capture without steps counts as one step"
        yield f"the runs have {steps[0]} and {steps[1]} steps: tables sum over each capture, and {fairness}"
    for side in SIDES:
        yield from (f"{SIDE_NAMES[side]}: {warning}" for warning in _hidden_time(ledgers[side]))


def _hidden_time(ledger: Ledger) -> Iterator[str]:
    queued = ledger.queued_before_recording
    for time, least, cause in (
        (queued, _NOTICEABLE, "was queued before recording began; it is in the tables, but in no step or finding"),
        (ledger.by_origin["graph_replay"], _MUCH, "is graph replay, which hides its modules and operators"),
        (
            ledger.by_origin["no_launch_recorded"] - queued,
            _MUCH,
            "has no launch recorded, so it is in no module or operator",
        ),
        (ledger.by_origin["outside_operators"], _MUCH, "was launched outside any operator"),
    ):
        if time > least * ledger.total:
            yield f"{time / ledger.total:.0%} of device time ({time / 1e6:,.1f} ms) {cause}"


def pairing_warnings(samples: StepSamples, levels: Levels) -> Iterator[str]:
    if max(levels.unpaired_modules) > _MUCH:
        yield _unpaired("modules", levels.unpaired_modules)
    if levels.finest == Level.KERNEL:
        yield "the runs are compared by kernel, since too much of their time cannot be tied to operators"
        return
    pair = samples.pair
    if lacking := [name for name, tree in zip(SIDE_NAMES, pair, strict=True) if not tree.modules.has_model]:
        absence = who_lacks(lacking, "modules")
        yield f"{absence}, so the runs are compared by operator; record with with_stack=True to get them"
    calls = both(lambda side: pair[side].top_operators.of_work)
    weights = both(
        lambda side: (
            pair[side].trace.work.duration * ((pair[side].trace.work.kind == Kind.COMPUTE) & (calls[side] >= 0))
        )
    )
    keys = both(lambda side: pick(pair.operator_keys[side], calls[side], 0))
    lone = both(lambda side: ~np.isin(keys[side], keys[1 - side]))
    shares = both(lambda side: float(weights[side][lone[side]].sum() / max(weights[side].sum(), 1)))
    modules_explain_it = levels.finest == Level.MODULE and max(levels.unpaired_modules) <= _MUCH
    if max(shares) > 2 * _MUCH and not modules_explain_it:
        yield _unpaired("operators", shares)
    recorded = pair.shared_ids(
        lambda side: pair[side].trace.host.shapes, lambda text: comparable_shapes(text).partition(";")[0]
    )
    shapes = both(lambda side: pick(recorded[side], calls[side], 0))
    shaped = both(lambda side: keys[side] * (1 << 32) + shapes[side])
    comparable = ~lone[0] & (shapes[0] > 0) & np.isin(keys[0], keys[1][shapes[1] > 0])
    reshaped = weights[0][comparable & ~np.isin(shaped[0], shaped[1])].sum() / max(weights[0][comparable].sum(), 1)
    if reshaped > 2 * _MUCH:
        yield f"input shapes differ for {reshaped:.0%} of the operators' time: is the batch size or length the same?"


def _unpaired(what: str, shares: Both[float]) -> str:
    return (
        f"many {what} do not pair: {shares[0]:.0%} of the base's compute time and {shares[1]:.0%} of the "
        f"comparison's is in unpaired {what}"
    )


def noise_note(samples: StepSamples) -> Iterator[str]:
    if not any(len(tree.trace.steps) for tree in samples.pair):
        yield "each capture is judged as one step, so both must hold as many iterations; a schedule marks steps"
    for name, tree, sample in zip(SIDE_NAMES, samples.pair, samples.work_sample, strict=True):
        work = tree.trace.work
        low, high = np.quantile(
            sum_by(sample, work.duration * (work.kind == Kind.COMPUTE), sample.max() + 1), [0.25, 0.75]
        )
        if sample.max() >= STEPS_FOR_NOISE and high > _UNEVEN_STEPS * low:
            yield f"the {name}'s steps differ widely in compute time, which can hide a change; repeat one batch"
    if (fewest := min(map(len, samples.steps))) < STEPS_FOR_NOISE:
        yield (
            f"too few steps ({fewest}) to know the noise, so the floors decide: {samples.floors.own:.1%} of a part's "
            f"time and {samples.floors.whole:.1%} of the step's; record {STEPS_FOR_NOISE} or more"
        )
