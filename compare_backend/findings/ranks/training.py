"""Chooses the rank whose training curves stand for the whole job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from compare_backend.accuracy.training.report import TrainingReport


def of_whole_job(reports: Mapping[int, TrainingReport | None], detailed_rank: int) -> TrainingReport | None:
    """Return the report of the rank whose curves part first, or else of the one that can be judged for fewest steps."""

    def gravity(one: tuple[int, TrainingReport]) -> tuple[object, ...]:
        rank, report = one
        step = report.departure.step if report.departure else report.judged
        return not report.departure, not report.unfit, step, rank != detailed_rank

    present = [(rank, report) for rank, report in reports.items() if report]
    if not present:
        return None
    rank, report = min(present, key=gravity)
    steps = [other.departure.step if other.departure else None for _, other in present]
    return replace(report, rank=rank if len(set(steps)) > 1 else None)
