"""The operator and memory sheets: call by call, and each statistic as the sum of its tool's calls."""

from collections import defaultdict
from collections.abc import Callable

from parity.audit import Audit
from parity.capture import Capture, Span
from parity.workbooks import Row, allocations_in, kernels_in

NO_LAUNCH, NO_OPERATOR = "[ NO LAUNCH RECORDED ]", "[ NO OPERATOR ]"


def check_operators(audit: Audit, capture: Capture, ours: list[Row], theirs: list[Row]) -> None:
    def seen_by_them(kernel: tuple[str, float]) -> bool:
        return not (
            audit.because("Memsets", kernel[0].startswith("Memset ("))
            or audit.because("Driver launches", kernel in capture.by_driver)
            or audit.because("Collectives in a database", capture.kind == "db" and kernel[0].startswith("hcom_"))
        )

    for row in ours + theirs:
        durations = [duration for _, duration in kernels_in(row["Kernel Details"])]
        audit.equal(f"{row['Order Id']}: sum of kernels", sum(durations), row["Device Duration(us)"], 0.01)
    mine = _calls(audit, ours, lambda row: list(filter(seen_by_them, kernels_in(row["Kernel Details"]))))
    found = _calls(audit, theirs, lambda row: kernels_in(row["Kernel Details"]))
    audit.equal("call", _as_their_calls(audit, capture, mine), found, 0.005)


def check_memory(audit: Audit, capture: Capture, ours: list[Row], theirs: list[Row]) -> None:
    def by_runtime(size: float, held: float) -> bool:
        return any(size == other[0] and abs(held - other[1]) < 0.5 for other in capture.runtime_allocations)

    def placed_alike(row: Row) -> list[tuple[float, float]]:
        allocations = [(size, held) for _, size, held in allocations_in(row["Allocated Details"])]
        return [one for one in allocations if not audit.because("Runtime allocations in a database", by_runtime(*one))]

    for row in ours + theirs:
        sizes = [size for _, size, _ in allocations_in(row["Allocated Details"])]
        audit.equal(f"{row['Order Id']}: sum of allocations", sum(sizes), row["Size(KB)"])
    # They hold times since 1970 as floats, which resolve a quarter of a microsecond.
    expected = _as_their_calls(audit, capture, _calls(audit, ours, placed_alike))
    audit.equal("call", expected, _calls(audit, theirs, placed_alike), 0.5 if capture.kind == "db" else 0.005)


def check_operator_statistic(audit: Audit, statistic: list[Row], calls: list[Row]) -> None:
    def figures(row: Row) -> list[float]:
        count = len(kernels_in(row["Kernel Details"])) if row["Operator Name"] == NO_LAUNCH else 1
        return [count, row["Device Duration(us)"] / 1000]

    audit.equal("operator", _summed(calls, figures), _shown(statistic, "Device Duration(ms)"))


def check_memory_statistic(audit: Audit, statistic: list[Row], calls: list[Row]) -> None:
    def figures(row: Row) -> list[float]:
        return [1, row["Size(KB)"] / 1024, sum(held for *_, held in allocations_in(row["Allocated Details"])) / 1000]

    shown = _shown(statistic, "Allocated Memory(MB)", "Allocated Duration(ms)")
    audit.because("Nothing is dropped", shown.pop(NO_OPERATOR, None))
    audit.equal("operator", _summed(calls, figures), shown)


def _calls(audit: Audit, rows: list[Row], items: Callable[[Row], list]) -> list[tuple[str, list]]:
    named = [row for row in rows if row["Operator Name"]]
    kept = [row for row in named if not audit.because("Nothing is dropped", row["Operator Name"] == NO_LAUNCH)]
    return [(row["Operator Name"], sorted(items(row))) for row in kept]


def _as_their_calls(audit: Audit, capture: Capture, ours: list[tuple[str, list]]) -> list[tuple[str, list]]:
    """Ours are the capture's outermost operators. Theirs are its outermost spans of any kind."""
    operators = [span for span in capture.spans if span.role == "operator" and _labels_only(span.parent)]
    audit.equal("outermost operators", [span.name for span in operators], [name for name, _ in ours])
    items = defaultdict(list)
    for span, (_, held) in zip(operators, ours, strict=False):
        audit.because("Annotations", span.parent)
        while span.parent:
            span = span.parent
        items[id(span)] += held
    roots = [span for span in capture.spans if not span.parent and span.role != "driver"]
    audit.because("Idle runtime calls", any(span.role == "runtime" for span in roots))
    return [(span.name, sorted(items[id(span)])) for span in roots]


def _labels_only(span: Span | None) -> bool:
    return span is None or (span.role == "label" and _labels_only(span.parent))


def _summed(calls: list[Row], figures: Callable[[Row], list[float]]) -> dict[str, list[float]]:
    by_name = defaultdict(list)
    for row in calls:
        if row["Operator Name"]:
            by_name[row["Operator Name"]].append(figures(row))
    return {name: [sum(column) for column in zip(*rows, strict=True)] for name, rows in by_name.items()}


def _shown(statistic: list[Row], *headers: str) -> dict[str, list[float]]:
    return {
        row["Operator Name"]: [row[header] for header in ("Operator Number", *headers)]
        for row in statistic
        if row["Operator Number"]
    }
