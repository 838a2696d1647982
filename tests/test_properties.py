"""What must hold for any trace, checked on random synthetic ones."""

import json
import random
import tempfile
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.model.columns import Columns
from compare_interface import compare
from tests.parsers.kineto.traces import flow, memory, read
from tests.synthetic import Kineto

SEEDS = st.integers(0, 2**32)
few = settings(max_examples=12)
WORK = {
    "compute": ("kernel", "gemm", 7),
    "communication": ("kernel", "ncclDevKernel_AllReduce", 20),
    "copy": ("gpu_memcpy", "Memcpy HtoD", 7),
}


class RandomRun:
    """A random tree of modules, annotations and operators, which notes each kernel's kind and origin as it grows."""

    def __init__(self, seed, pace=1):
        self.rng, self.pace, self.trace = random.Random(seed), pace, Kineto()
        self.by_kind, self.by_origin, self.forward = Counter(), Counter(), []
        steps = self.rng.randint(0, 4)
        for step in range(max(steps, 1)):
            self.rng.seed(seed + self.rng.choice([0, 0, step]))
            self.instances = Counter()
            with self.trace.step(step) if steps else nullcontext():
                with self.trace.module("Net_0"):
                    self.launch(False)
                    self.grow(3, False)
                self.grow(2, False)
                self.backward()
                self.trace.synchronize()

    def grow(self, depth, in_operator):
        for _ in range(self.rng.randint(1, 3)):
            choice = self.rng.choice(["module", "module", "operator", "operator", "annotation", "work"])
            if choice == "work" or not depth:
                self.launch(in_operator)
                continue
            with self.open(choice):
                self.grow(depth - 1, in_operator or choice == "operator")

    @contextmanager
    def open(self, choice):
        name = self.rng.choice(["Alpha", "Beta", "Gamma"])
        if choice == "module":
            self.instances[name] += 1
            with (
                self.trace.span("python_function", f"{name}.py(1): call"),
                self.trace.module(f"{name}_{self.instances[name] - 1}"),
            ):
                yield
        elif choice == "annotation":
            with self.trace.annotation(name):
                yield
        else:
            with self.trace.operator(f"aten::{name}", [[self.rng.randint(1, 2)]], len(self.trace.events)) as event:
                self.forward.append(event)
                self.trace.events.append(memory(self.trace.now, 1024 * self.pace, len(self.trace.events)))
                yield

    def backward(self):
        while self.forward:
            operator, link = self.forward.pop(), self.rng.choice(["flow", "sequence", "none"])
            with self.trace.node("SomeBackward0", operator["args"]["Sequence number"] if link != "none" else 10**9):
                if link == "flow":
                    self.trace.events += flow("fwdbwd", len(self.trace.events), operator, self.trace.events[-1])
                self.grow(self.rng.choice([0, 0, 1]), True) if self.rng.random() < 0.5 else self.launch(True)

    def launch(self, in_operator):
        kind, duration = self.rng.choice([*WORK, "compute"]), self.rng.randint(0, 400) * self.pace / 8
        api = self.rng.choice(["cudaLaunchKernel"] * 4 + ["cudaGraphLaunch", None])
        category, name, stream = WORK[kind]
        self.trace.kernel(name, duration, category, stream, api)
        launched = "operator" if in_operator else "outside_operators"
        self.by_kind[kind] += duration
        self.by_origin[{"cudaGraphLaunch": "graph_replay", None: "no_launch_recorded"}.get(api, launched)] += duration


@contextmanager
def written(*runs):
    with tempfile.TemporaryDirectory() as folder:
        yield [run.trace.write(Path(folder, f"run{number}.json")) for number, run in enumerate(runs)]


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


def spelt_out(trace):
    """Every column, with text in place of its ids, which depend on where strings first appear."""
    return {
        (table, name): (trace.text[values] if field.metadata.get("text") or name == "thread" else values).tolist()
        for table, columns in vars(trace).items()
        if isinstance(columns, Columns)
        for (name, values), field in zip(vars(columns).items(), columns.__dataclass_fields__.values(), strict=True)
    }


@few
@given(SEEDS, st.integers(200, 20_000))
def test_the_boundaries_of_pieces_change_nothing(seed, piece_bytes):
    with written(RandomRun(seed)) as (path,):
        whole, in_pieces = read(path), read(path, piece_bytes=piece_bytes)
    assert (spelt_out(in_pieces), in_pieces.capture) == (spelt_out(whole), whole.capture)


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
        assert diffs == pytest.approx(swapped), (name, column)


@few
@given(SEEDS)
def test_swapping_unrelated_runs_negates_every_total(seed):
    """Between unrelated runs several alignments are equally good, so rows paired by order agree only in their sum."""
    for name, column, diffs, swapped in diffs_both_ways(RandomRun(seed), RandomRun(seed + 1)):
        if not name.startswith(("Module", "Timing")) and name not in ("OperatorCompare", "MemoryCompare"):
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
