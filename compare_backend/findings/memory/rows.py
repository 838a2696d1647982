"""Groups both runs' owners of memory into rows, by module, operator, source line, pass or purpose.

Every owner is in exactly one row of a view, so each view sums to both peaks.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from enum import Enum
from itertools import zip_longest
from typing import TypeVar

from compare_backend.findings.memory.side import Owner
from compare_backend.model.frozen import Frozen
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.profiles.memory.tables import Purpose, StepPass

BEFORE_RECORDING, NO_FRAME = "before the recording", "no Python frame"
_NAMED_INSTANCES = 3  # a change in more instances than this is the class's
_CARRIES_CHANGE = 0.1  # an instance's change, as a share of the largest in its class
_PURPOSES = {
    Purpose.UNKNOWN: "other",
    Purpose.BEFORE_RECORDING: BEFORE_RECORDING,
    Purpose.WEIGHTS: "weights",
    Purpose.GRADIENTS: "gradients",
    Purpose.OPTIMIZER_STATE: "optimizer state",
    Purpose.ACTIVATIONS: "activations",
    Purpose.TEMPORARIES: "temporaries of the backward pass and the optimizer",
    Purpose.EARLIER_STEPS: "kept from earlier steps",
}
RowKey = TypeVar("RowKey")
Owners = Both[Sequence[Owner]]


class Grouping(Enum):
    MODULE = "module"
    OPERATOR = "operator"
    SOURCE = "source line"
    PASS = "pass"
    PURPOSE = "purpose"


class MemoryRow(Frozen):
    """One named row of a memory table, with its owners on both sides."""

    name: str
    owners: Owners

    @property
    def sizes(self) -> Both[int]:
        return both(lambda side: sum(owner.size for owner in self.owners[side]))

    @property
    def diff(self) -> int:
        return self.sizes[1] - self.sizes[0]

    @property
    def is_backward(self) -> bool:
        return all(owner.step_pass is StepPass.BACKWARD for side in self.owners for owner in side)


def rows_of(view: Grouping, owners: Owners, by_instance: bool = True) -> list[MemoryRow]:
    """Group the owners into rows. Those that moved as the peak did come first, and the largest change leads.

    When the peak falls elsewhere in the step, one module's temporaries give way to another's, and neither is the cause.
    So a row ranks no higher than the net change of its half of the step: the backward pass, or all the rest.
    """
    parts = _grouped(owners, lambda owner: _is_named_by_purpose(owner, view))
    by_purpose, by_place = parts[True], parts[False]
    rows = list(_named(by_purpose, lambda owner: _PURPOSES[owner.purpose]))
    if view is Grouping.MODULE:
        rows += _by_module(by_place, by_instance)
    elif view is Grouping.SOURCE:
        rows += _by_line(by_place)
    else:
        rows += _named(by_place, _operator if view is Grouping.OPERATOR else _pass)
    direction = 1 if sum(row.diff for row in rows) >= 0 else -1
    net = Counter[bool]()
    for row in rows:
        net[row.is_backward] += row.diff * direction

    def rank(row: MemoryRow) -> tuple[bool, int, int, int, str]:
        along = row.diff * direction
        return along <= 0, -max(min(along, net[row.is_backward]), 0), -abs(row.diff), -max(row.sizes), row.name

    rows.sort(key=rank)
    return [row for row in rows if any(row.sizes)]


def largest_part(owners: Iterable[Owner], name: Callable[[Owner], str]) -> str:
    """Return the name under which these owners hold the most memory. Empty names do not count."""
    sizes = Counter[str]()
    for owner in owners:
        sizes[name(owner)] += owner.size
    return next((known for known, _ in sizes.most_common() if known), "")


def source_of(owner: Owner) -> str:
    return f"{owner.file}:{owner.line}" if owner.file else ""


def _is_named_by_purpose(owner: Owner, view: Grouping) -> bool:
    """Tell whether an owner's row is named for its purpose, such as "weights", rather than for who allocated it.

    That holds for memory whose allocation was not recorded, and for the optimizer's state, which is always one row.
    """
    is_state = owner.purpose is Purpose.OPTIMIZER_STATE and view is not Grouping.PASS
    return view is Grouping.PURPOSE or is_state or not owner.was_seen


def _grouped(owners: Owners, key: Callable[[Owner], RowKey]) -> dict[RowKey, Both[list[Owner]]]:
    groups: dict[RowKey, Both[list[Owner]]] = defaultdict(lambda: ([], []))
    for side in SIDES:
        for owner in owners[side]:
            groups[key(owner)][side].append(owner)
    return groups


def _named(owners: Owners, name: Callable[[Owner], str]) -> Iterator[MemoryRow]:
    return (MemoryRow(*group) for group in _grouped(owners, name).items())


def _operator(owner: Owner) -> str:
    return owner.operator.removeprefix("autograd::engine::evaluate_function: ") or "no operator"


def _pass(owner: Owner) -> str:
    return "no known pass" if owner.step_pass is StepPass.UNKNOWN else owner.step_pass.name.lower()


def _by_module(owners: Owners, by_instance: bool) -> Iterator[MemoryRow]:
    """Yield a row for each class and another for its backward pass, or rows for the few instances that changed."""
    classes = _grouped(owners, lambda owner: (owner.module_class, owner.step_pass is StepPass.BACKWARD))
    for (name, backward), members in classes.items():
        suffix = ", backward" * backward
        if not name:
            rows = _named(members, lambda owner: f"{_operator(owner)}, in no module")
            yield from (MemoryRow(row.name + suffix, row.owners) for row in rows)
            continue
        instances = list(_named(members, lambda owner: owner.module))
        largest = max(abs(row.diff) for row in instances)
        changed = {row.name: row for row in instances if abs(row.diff) > _CARRIES_CHANGE * largest}
        if not (by_instance and changed) or len(changed) > min(_NAMED_INSTANCES, max(len(instances) // 2, 1)):
            yield MemoryRow(name + suffix, members)
            continue
        for instance, row in changed.items():
            label = f"{instance} ({name})" if not instance.startswith(name) else instance if instances[1:] else name
            yield MemoryRow(label + suffix, row.owners)
        base, comparison = ([owner for owner in side if owner.module not in changed] for side in members)
        yield MemoryRow(f"other {name}{suffix}", (base, comparison))


def _by_line(owners: Owners) -> Iterator[MemoryRow]:
    """Yield a row for each source line. Lines are paired within their function, since edits renumber them."""
    functions = _grouped(owners, lambda owner: (owner.file, owner.function, owner.callee))
    for (file, function, callee), members in functions.items():
        if not file:
            yield MemoryRow(NO_FRAME, members)
            continue
        lines = _grouped(members, lambda owner: owner.line)
        for base, comparison in _paired_lines(lines):
            name = f"{file}:{base if comparison is None else comparison} in {function}" + (callee and f" ({callee})")
            held = [] if base is None else lines[base][0], [] if comparison is None else lines[comparison][1]
            is_ambiguous = comparison is None and base is not None and bool(lines[base][1])  # the other has that number
            yield MemoryRow(name + ", base only" * is_ambiguous, held)


def _paired_lines(lines: dict[int, Both[list[Owner]]]) -> Iterator[tuple[int | None, int | None]]:
    """Pair the lines of one function across the runs.

    They pair by number if one run's lines are all among the other's. Otherwise they pair in order, starting from the
    lines that allocate the same amount in both.
    """
    numbers = both(lambda side: sorted(line for line, owners in lines.items() if owners[side]))
    if len(lines) == max(map(len, numbers)):
        return ((line if lines[line][0] else None, line if lines[line][1] else None) for line in lines)
    sizes = both(lambda side: [sum(owner.size for owner in lines[line][side]) for line in numbers[side]])
    stretches = SequenceMatcher(None, *sizes).get_opcodes()
    return (pair for _, a, b, c, d in stretches for pair in zip_longest(numbers[0][a:b], numbers[1][c:d]))
