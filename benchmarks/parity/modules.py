"""The module sheets: call by call, and each statistic as the sum of its tool's calls."""

from collections import defaultdict
from dataclasses import dataclass, field

from parity.audit import Audit
from parity.capture import Capture
from parity.workbooks import Row, kernel_totals_in, kernels_in

_BACKWARD, _NO_MODULE, _ENGINE = "/[ BACKWARD ]", "[ NO MODULE ]", "autograd::engine::evaluate_function"


@dataclass
class _Call:
    path: str
    level: int
    own: float
    total: float
    operators: list[tuple[str, list[tuple[str, float]]]] = field(default_factory=list)


def check_module_calls(audit: Audit, capture: Capture, ours: list[Row], theirs: list[Row]) -> None:
    """The tools pair a module's calls differently, which reorders the comparison's: each is sought among them all."""
    roles = {span.name: span.role for span in capture.spans}
    beside_function = {span.name for span in capture.spans if span.parent and span.parent.name.startswith(_ENGINE)}
    audit.equal("our levels", [row["Module Name"].count("/") for row in ours], [row["Module Level"] for row in ours])
    waiting = defaultdict(list)
    for call in _calls(audit, ours):
        for _, kernels in call.operators:
            kernels[:] = [kernel for kernel in kernels if _in_their_modules(audit, capture, kernel)]
        waiting[call.path].append(call)
    audit.because("Nothing is dropped", waiting.pop(_NO_MODULE, None))
    for other in sorted(_calls(audit, theirs), key=lambda call: -len(call.operators)):
        backward = other.path.startswith(_BACKWARD)
        listed = [
            (name, kernels)
            for name, kernels in other.operators
            if not audit.because("Annotations", roles[name] == "label" and not kernels)
            and not audit.because("Idle runtime calls", roles[name] == "runtime" and not kernels)
        ]
        alike = (
            call
            for call in waiting[other.path]
            if audit.agree(call.operators[: len(listed)], listed)
            and all(backward and name in beside_function for name, _ in call.operators[len(listed) :])
        )
        if audit.require(call := next(alike, None), f"we have no call of {other.path} that runs {listed}"):
            waiting[other.path].remove(call)
            audit.because("Whole backward nodes", call.operators[len(listed) :])
            audit.because("Module Level")
            audit.equal(f"{call.path} level", 2 if backward else call.level + 1, other.level)
    audit.equal("calls that only we have", [], [call.path for calls in waiting.values() for call in calls])


def check_module_statistic(audit: Audit, statistic: list[Row], details: list[Row], rolls_up_backward: bool) -> None:
    figures: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0])
    kernels: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    calls = _calls(audit, details)
    for call in calls:
        _add(figures[call.path, "[ TOTAL ]"], call.path != _NO_MODULE, call.own)
        for name, launched in call.operators:
            count = len(launched) if name == "[ NO LAUNCH RECORDED ]" else 1
            _add(figures[call.path, name], count, sum(duration for _, duration in launched))
            for kernel, duration in launched:
                _add(kernels[call.path, name][kernel], 1, duration)
    totals = {path: own for (path, name), (_, own) in figures.items() if name == "[ TOTAL ]"}
    for row in statistic:
        key = path, name = row["Module Name"], row["Operator Name"]
        audit.equal(key, figures.pop(key, [0, 0]), [row["Number"], row["Device Self Time(ms)"]])
        audit.equal(key, kernels[key], kernel_totals_in(row["Kernel Details"]))
        audit.equal(f"{key} level", path.count("/"), row["Module Level"])
        if name == "[ TOTAL ]":
            below = sum(own for inner, own in totals.items() if inner.startswith(path + "/"))
            flat = audit.because("Backward roll-up", below and path.startswith(_BACKWARD) and not rolls_up_backward)
            audit.equal(f"{key} total", totals.get(path, 0) + below * (not flat), row["Device Total Time(ms)"])
    audit.require(not figures, f"calls without a row: {list(figures)}")


def _add(figures: list[float], count: int, microseconds: float) -> None:
    figures[0] += count
    figures[1] += microseconds / 1000


def _in_their_modules(audit: Audit, capture: Capture, kernel: tuple[str, float]) -> bool:
    return not (
        audit.because("Memsets", kernel[0].startswith("Memset ("))
        or audit.because("Several launches in a database", kernel in capture.not_last_launch)
    )


def _calls(audit: Audit, rows: list[Row]) -> list[_Call]:
    """Also checks that each time in the sheet is the sum of the kernels that it lists."""
    calls: list[_Call] = []
    for row in rows:
        own = row["Device Self Time(us)"]
        if row["Operator Name"] == "TOTAL":
            # They write TOTAL also on the side that lacks the call, but no stack.
            if row["Call Stack"] or row["Module Name"] == _NO_MODULE or row["Device Total Time(us)"]:
                calls.append(_Call(row["Module Name"], row["Module Level"], own, row["Device Total Time(us)"]))
        elif row["Operator Name"]:
            kernels = kernels_in(row["Kernel Details"])
            audit.equal(f"{row['Order Id']}: sum of kernels", sum(duration for _, duration in kernels), own, 0.01)
            calls[-1].operators.append((row["Operator Name"], sorted(kernels)))
    for place, call in enumerate(calls):
        audit.equal(
            f"{call.path} self", sum(kernel[1] for _, held in call.operators for kernel in held), call.own, 0.01
        )
        total, inner = call.own, place + 1
        while _BACKWARD not in call.path and inner < len(calls) and calls[inner].path.startswith(call.path + "/"):
            total, inner = total + calls[inner].own, inner + 1
        audit.equal(f"{call.path} total", total, call.total, 0.01)
    return calls
