"""Words the report on peak memory: what moved it, what grows, and why a run ran out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compare_backend.findings.memory.change import MemoryChange
from compare_backend.findings.memory.doubts import MemoryUnseen
from compare_backend.findings.memory.rows import (
    BEFORE_RECORDING,
    NO_FRAME,
    Grouping,
    MemoryRow,
    largest_part,
    rows_of,
    source_of,
)
from compare_backend.findings.memory.side import ModelSource, OutOfMemory, Owner, SideMemory
from compare_backend.findings.outcome import Outcome
from compare_backend.model.sides import SIDES
from compare_backend.profiles.memory.tables import Purpose, StepPass
from compare_backend.report.words.figures import SIDE_NAMES, memory, name_ranks, short_name
from compare_backend.report.words.saying import say

PASS_NAMES = {
    StepPass.FORWARD: "the forward pass",
    StepPass.RECOMPUTATION: "a recomputation in the backward pass",
    StepPass.BACKWARD: "the backward pass",
    StepPass.OPTIMIZER: "the optimizer's step",
}
_AS_NOUNS = {
    BEFORE_RECORDING: "what was there before the recording",
    NO_FRAME: "allocations with no Python frame",
}
INFERRED_MODEL = "the weights and the optimizer's state predate the traces, so their sizes are inferred"
_LEADERS = 2
_WORTH_NAMING = 0.2  # of the first leader's amount


def memory_clauses(outcome: Outcome) -> Iterator[str]:
    """Yield the clauses on memory for the verdict's sentence."""
    if (change := outcome.memory) is None:
        return
    yield from (f"{_who(outcome, side)} ran out of memory" for side, _ in _failures(outcome))
    base, comparison = change.peaks
    if outcome.shares:
        if base:
            yield f"peak memory is {memory(base)}"
    elif change.moved:
        yield f"peak memory {_movement(change)}"
    elif not outcome.timed and base and comparison and any(one and one.is_snapshot for one in change.sides):
        yield f"peak memory went from {memory(base)} to {memory(comparison)}"
    if change.grows(1) and (outcome.shares or change.growth_differs):
        yield f"memory grows {_growth(change, 1)}"


def memory_remarks(outcome: Outcome) -> Iterator[str]:
    """Yield the remarks on memory that stand under the verdict."""
    if (change := outcome.memory) is None:
        return
    for side, failure in _failures(outcome):
        yield f"{_who(outcome, side)} {out_of_memory(failure)}"
    base, comparison = change.sides
    if change.moved and change.has_owners and (facts := [*_leading_purpose(change), *_where(change)]):
        yield "; ".join(facts)
    if not outcome.shares and (doubt := change.doubt()):
        yield f"peak memory is in doubt: {say(doubt)}"
    elif change.moved and base and base.model_source is ModelSource.INFERRED:
        yield INFERRED_MODEL
    if change.growth_differs and change.grows(0):
        yield f"in the base, memory grows {_growth(change, 0)}"
    if base and comparison and change.unused_reserve_moved:
        yield (
            f"the allocator reserved {memory(comparison.reserved)} for a peak of {memory(comparison.peak)} "
            f"(in the base, {memory(base.reserved)} for {memory(base.peak)})"
        )
    for side in SIDES[: 1 if outcome.shares else 2]:
        if (one := change.sides[side]) and change.recordings_differ(side):
            peaks = f"{memory(min(one.peaks))} to {memory(one.peak)}"
            yield f"the recordings of {_who(outcome, side)} peak at {peaks}, and the highest counts"
    if outcome.snapshots and outcome.snapshots.moved:
        yield f"in the allocator snapshots, the peak {_movement(outcome.snapshots)}"
    if not outcome.shares:
        yield from _other_ranks(outcome, change)


@say.register
def _(doubt: MemoryUnseen) -> str:
    remedy = "start the profiler before the model is built"
    if doubt.what == "copy of the weights":
        return f"the comparison seems to update a copy of the weights, which predates the trace; {remedy}"
    if doubt.what == "weights":
        return f"the comparison runs more or larger layers, whose weights predate the trace; use record(), or {remedy}"
    names = dict.fromkeys(short_name(name) or "no optimizer step" for name in doubt.optimizers)
    return f"the optimizer's state ({', then '.join(names)}) predates the trace and may differ; use record()"


def out_of_memory(failure: OutOfMemory) -> str:
    cached = failure.reserved - failure.allocated
    free = "" if failure.device_free is None else f" with {memory(failure.device_free)} free on the device"
    pieces = ", though in pieces too small" * (cached >= failure.requested)
    holders = [(row.name, row.sizes[1]) for row in rows_of(Grouping.SOURCE, ([], failure.owners))]
    return (
        f"asked for {memory(failure.requested)}{free} and {memory(cached)} unused in the allocator{pieces}; "
        f"{memory(failure.allocated)} was allocated{_led_by(holders)}"
    )


def peak_place(change: MemoryChange, alone: bool) -> str:
    """Say in which pass the peaks fall, and in a job on which ranks. It is empty if that is not known."""
    base, comparison = (_place(one) if one else "" for one in change.sides)
    if alone or base == comparison:
        return base
    return ", ".join(f"{name} {place}" for name, place in zip(SIDE_NAMES, (base, comparison), strict=True) if place)


def origin_of(owners: Sequence[Owner]) -> str:
    """Name the operator and the source line that allocated most of these owners' memory."""
    operator = largest_part(owners, lambda owner: owner.operator)
    source = largest_part((owner for owner in owners if owner.operator == operator), source_of)
    return ", ".join(filter(None, [short_name(operator), source]))


def growth_rows(change: MemoryChange) -> list[MemoryRow]:
    """Return rows of how much memory each owner gains in a step, fastest first. Modules are named by class."""
    sizes = [[replace(owner, size=owner.growth) for owner in one.growing] if one else [] for one in change.sides]
    return rows_of(change.views[0], (sizes[0], sizes[1]), by_instance=False)


def _place(one: SideMemory) -> str:
    in_pass = f"in {PASS_NAMES[one.step_pass]}" if one.step_pass else ""
    return " ".join(filter(None, [in_pass, "" if one.rank is None else f"on rank {one.rank}"]))


def _who(outcome: Outcome, side: int) -> str:
    return "the run" if outcome.shares else f"the {SIDE_NAMES[side]}"


def _failures(outcome: Outcome) -> Iterator[tuple[int, OutOfMemory]]:
    change = outcome.snapshots or outcome.memory
    for side, one in enumerate(change.sides[: 1 if outcome.shares else 2] if change else ()):
        if one and one.out_of_memory:
            yield side, one.out_of_memory


def _movement(change: MemoryChange) -> str:
    base, comparison = (peak or 0 for peak in change.peaks)
    rows = [row for row in change.rows if row.diff * (comparison - base) > 0 and change.has_owners]
    # What was there before the recording is a remainder, so an owner that explains half as much is the better lead.
    if len(rows) > 1 and _is_remainder(rows[0]) and 2 * abs(rows[1].diff) >= abs(rows[0].diff):
        rows[:2] = rows[1], rows[0]
    suffices = bool(rows) and abs(rows[0].diff) >= abs(comparison - base)
    leaders = _led_by([(row.name, row.diff) for row in rows[: 1 if suffices else None]], "+")
    return f"{'rose' if comparison > base else 'fell'} from {memory(base)} to {memory(comparison)}{leaders}"


def _leading_purpose(change: MemoryChange) -> Iterator[str]:
    """Yield the purpose whose memory changed most, such as activations, unless the headline has named it."""
    if Grouping.PURPOSE in change.views and (row := change.rows_by(Grouping.PURPOSE)[0]).name != change.rows[0].name:
        yield f"by purpose, the largest change is {'+' * (row.diff > 0)}{memory(row.diff)} ({row.name})"


def _where(change: MemoryChange) -> Iterator[str]:
    base, comparison = (_place(one) if one else "" for one in change.sides)
    if comparison:
        yield f"memory peaks {comparison}" + f", and in the base {base}" * (base not in ("", comparison))


def _is_remainder(row: MemoryRow) -> bool:
    return all(owner.purpose is Purpose.BEFORE_RECORDING for side in row.owners for owner in side)


def _in_sentence(name: str) -> str:
    return _AS_NOUNS.get(name) or short_name(name, 70)


def _led_by(amounts: Sequence[tuple[str, int]], sign: str = "") -> str:
    named = [
        f"{_in_sentence(name)} ({sign * (size > 0)}{memory(size)})"
        for name, size in amounts[:_LEADERS]
        if abs(size) >= _WORTH_NAMING * abs(amounts[0][1])
    ]
    return f", led by {' and '.join(named)}" if named else ""


def _growth(change: MemoryChange, side: int) -> str:
    one = change.sides[side]
    assert one and one.growth
    rate = f"by {memory(one.growth)} a step"
    row = max(growth_rows(change), key=lambda row: row.sizes[side], default=None)
    if row is None or row.sizes[side] <= 0:
        return rate
    share = "" if row.sizes[side] >= one.growth else f"{memory(row.sizes[side])} of it "
    modules = {owner.module for owner in row.owners[side] if not owner.module.startswith(owner.module_class)}
    named = [*modules] if len(modules) == 1 else []
    origin = (
        ", ".join(filter(None, [*named, origin_of(row.owners[side])])) if change.views[0] is Grouping.MODULE else ""
    )
    return f"{rate}, {share}in {_in_sentence(row.name)}" + (origin and f" ({origin})")


def _other_ranks(outcome: Outcome, fullest: MemoryChange) -> Iterator[str]:
    """Yield what changed on other ranks, if the rank that needs most does not show it."""
    ranks = {rank.rank: rank.memory for rank in outcome.ranks if rank.memory}
    moved = {rank: own for rank, own in ranks.items() if own.moved and not (fullest.moved and _alike(own, fullest))}
    if moved:
        worst = max(moved, key=lambda rank: moved[rank].rise or 0)
        others = f"; it also moved on {name_ranks(moved.keys() - {worst})}" * (len(moved) > 1)
        yield f"on rank {worst}, peak memory {_movement(moved[worst])}{others}"
    growing = [rank for rank, own in ranks.items() if own.grows(1) and own.growth_differs]
    if growing and not (fullest.grows(1) and fullest.growth_differs):
        yield f"on rank {growing[0]}, memory grows {_growth(ranks[growing[0]], 1)}"


def _alike(one: MemoryChange, other: MemoryChange) -> bool:
    return (one.rise or 0) * (other.rise or 0) > 0
