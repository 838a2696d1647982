"""What must hold of the sheets for any trace."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from compare_interface import compare
from tests.random_runs import SEEDS, RandomRun, few, written


@few
@given(SEEDS, SEEDS)
def test_all_device_time_is_accounted_for(seed, other):
    runs = RandomRun(seed), RandomRun(other)
    with written(*runs) as paths:
        result = compare(*paths)
        report = json.loads(result.to_json(paths[0].with_name("report.json")).read_text())
    modules = result.tables["ModuleCompareStatistic"]
    is_total = modules["Operator Name"] == "[ TOTAL ]"
    for side, run in zip(("Base", "Comparison"), runs, strict=True):
        times, total = report[side.lower()]["device_time_us"], run.by_kind.total()
        assert (times["total"], Counter(times["by_kind"]), Counter(times["by_origin"])) == (
            total,
            run.by_kind,
            run.by_origin,
        )
        assert modules[is_total][f"{side} Device Self Time(ms)"].sum() == pytest.approx(total / 1000)
        assert result.tables["OperatorCompareStatistic"][f"{side} Device Duration(ms)"].sum() == pytest.approx(
            total / 1000
        )


@few
@given(SEEDS, SEEDS)
def test_the_order_of_events_changes_no_table(seed, other):
    runs = RandomRun(seed), RandomRun(other)
    with written(*runs) as paths:
        in_order = compare(*paths)
        for run, path in zip(runs, paths, strict=True):
            run.rng.shuffle(run.trace.events)
            run.trace.write(path)
        shuffled = compare(*paths)
    assert (shuffled.findings, shuffled.warnings) == (in_order.findings, in_order.warnings)
    assert shuffled.tables.keys() == in_order.tables.keys()
    for name, table in in_order.tables.items():
        pd.testing.assert_frame_equal(shuffled.tables[name], table, obj=name)


def diffs_both_ways(*runs):
    """For each column of diffs: its sheet and name, its sorted values, and those of the swapped comparison, negated."""
    with written(*runs) as paths:
        forth, back = compare(*paths).tables, compare(*paths[::-1]).tables
    for name, table in forth.items():
        for column in (column for column in table if "Diff" in column and "(" in column):
            yield (
                name,
                column,
                *(np.sort(each.dropna().to_numpy(float)) for each in (table[column], -back[name][column])),
            )


@few
@given(SEEDS)
def test_swapping_the_sides_negates_every_diff(seed):
    for name, column, diffs, swapped in diffs_both_ways(RandomRun(seed), RandomRun(seed, pace=3)):
        if name == "StepBridge":  # findings have rows of their own, and whether one is confirmed depends on the base
            diffs, swapped = diffs.sum(), swapped.sum()
        assert diffs == pytest.approx(swapped), (name, column)


@few
@given(SEEDS)
def test_swapping_unrelated_runs_negates_every_total(seed):
    """Between unrelated runs several alignments are equally good, so rows paired by order agree only in their sum."""
    for name, column, diffs, swapped in diffs_both_ways(RandomRun(seed), RandomRun(seed + 1)):
        if not name.startswith(("Module", "Timing", "StepBridge")) and name not in ("OperatorCompare", "MemoryCompare"):
            assert diffs == pytest.approx(swapped), (name, column)
        elif "Total" not in column and "Submodules" not in column:
            assert diffs.sum() == pytest.approx(swapped.sum()), (name, column)


@few
@given(SEEDS)
def test_a_run_against_itself_has_no_finding(seed):
    with written(RandomRun(seed)) as (path,):
        result = compare(path, path)
    assert result.findings == []
    for name, table in result.tables.items():
        for column in (column for column in table if "Diff" in column):
            assert set(table[column].dropna()) <= {1 if "Ratio" in column else 0}, (name, column)
