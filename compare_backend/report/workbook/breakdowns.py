"""The part of Summary that says where one run's step goes."""

from __future__ import annotations

from compare_backend.findings.outcome import Outcome
from compare_backend.report.palette import BLUE
from compare_backend.report.words.one_run import breakdowns
from compare_backend.report.workbook.page import Page, Percent


def write_breakdowns(page: Page, outcome: Outcome) -> None:
    for table in breakdowns(outcome):
        page.header([(table.title, 3)], table.headers, [("", 5)])
        for name, size, share, count in table.rows:
            figures = (size, 1), (share and Percent(share), 1), (count and round(count), 1)
            page.line((name, 3), *figures, (None, 5))
            page.bar(6, 5, share or 0, BLUE)
