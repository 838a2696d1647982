"""The sheets that sum by name: communication, API and kernels."""

import re
from collections import defaultdict

from parity.audit import ROUNDING, Audit
from parity.capture import Capture
from parity.workbooks import Row

_FIGURES = ("Calls", "Total Duration(us)", "Max Duration(us)", "Min Duration(us)")


def check_communication(audit: Audit, capture: Capture, ours: list[Row], theirs: list[Row]) -> None:
    def by_name(rows: list[Row]) -> dict[tuple, list[float]]:
        figures, operation = {}, None
        for row in rows:
            if row["Calls"]:
                operation = operation if row["Task Name"] else row["Communication OP Name"]
                figures[operation, row["Task Name"]] = [row[header] for header in _FIGURES]
        return figures

    audit.because("Task rows", [row["Task Name"] for row in ours] != [row["Task Name"] for row in theirs])
    audit.equal("collective", by_name(ours), by_name(theirs), 0.02)  # the trace has more decimals than nanoseconds


def check_api(audit: Audit, capture: Capture, ours: list[Row], theirs: list[Row]) -> None:
    def by_name(rows: list[Row]) -> dict[str, list[float]]:
        headers = ("Calls", "Total Duration(ms)", "Self Time(ms)")
        return {row["api name"]: [row[header] for header in headers] for row in rows if row["Calls"]}

    expected = by_name(ours)
    for span in capture.spans:
        milliseconds = float(span.end - span.start) / 1000
        if audit.because("Driver launches", span.role == "driver"):
            expected.pop(span.name, None)
            if span.parent:
                expected[span.parent.name][2] += milliseconds
        elif audit.because("Several launches in a database", span.launches > 1):
            expected[span.name][0] += span.launches - 1
            expected[span.name][1] += (span.launches - 1) * milliseconds
    audit.because("Rounding")
    audit.equal("api", expected, by_name(theirs), ROUNDING)


def check_kernels(audit: Audit, capture: Capture, ours: list[Row], theirs: list[Row]) -> None:
    by_type = "Core Type" in ours[0]

    def unseen(name: str) -> bool:
        return (
            audit.because("Copies and collectives as kernels", name.lower().startswith(("memcpy", "memcopy")))
            or audit.because(
                "Copies and collectives as kernels", name[:5] == "hcom_" and (by_type or capture.kind == "db")
            )
            or audit.because("No op_statistic.csv", by_type and not capture.has_op_statistic)
        )

    def by_key(rows: list[Row]) -> dict[tuple, list[float]]:
        alike = defaultdict(list)
        for row in rows:
            if row["Calls"]:
                detail = row["Core Type"] if by_type else tuple(re.findall(r"[\d,]+", row["Input Shape"]))
                alike[row["Kernel Type" if by_type else "Kernel"], detail].append([row[name] for name in _FIGURES])
        joins = (sum, sum, max, min)
        return {
            key: [join(column) for join, column in zip(joins, zip(*same, strict=True), strict=True)]
            for key, same in alike.items()
        }

    expected = {key: figures for key, figures in by_key(ours).items() if not unseen(key[0])}
    audit.equal("kernel", expected, by_key(theirs), 2 * ROUNDING)
