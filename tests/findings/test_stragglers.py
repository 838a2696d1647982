"""Synthetic jobs whose ranks meet in an all-reduce: 20 ms of compute, 2 ms of transfer, and waiting for the latest."""

import pytest

from compare_interface import analyze, compare
from tests.captures import CAPTURES, needs_captures
from tests.jobs import ALLREDUCE
from tests.pipeline.ranks import by_rank
from tests.synthetic import Kineto

SHARD, GC = "data.py(88): read_shard", "Python GC"


def job(folder, late=lambda rank, step: 0, doing=SHARD, *, ranks=4, steps=8, transfer=2, at_end=False, skew=0):
    """`late` gives milliseconds, spent before the compute or, with `at_end`, after the all-reduce."""
    for rank in range(ranks):
        trace = Kineto(rank)

        def delay(time, trace=trace):
            if time and doing == "compute":
                trace.op("aten::bmm", time * 1000)
            elif time:
                with trace.span("python_function", doing):
                    trace.wait(time * 1000)

        for step in range(steps):
            arrivals = [late(other, step - at_end) * (step >= at_end) for other in range(ranks)]
            waits = max(arrivals) - arrivals[rank] + skew * (step == 0 and rank > 0)
            with trace.step(step):
                delay(0 if at_end else late(rank, step))
                trace.op("aten::mm", 20_000)
                trace.op("c10d::allreduce_", (transfer + waits) * 1000, kernel=ALLREDUCE)
                trace.synchronize()
                delay(late(rank, step) if at_end else 0)
        trace.write(folder / f"rank{rank}.json")
    return folder


def alone(folder, *args, **options):
    result = analyze(job(folder, *args, **options), jobs=1)
    return result, result._outcome.shares.straggling


def in_turn(rank, step):
    return 30 * (rank == step % 4)


@pytest.mark.parametrize(
    ("doing", "words"), [(SHARD, "read_shard (data.py:88)"), ("compute", "compute in aten::bmm"), (GC, "garbage")]
)
def test_one_job_names_the_rank_that_the_others_wait_for_and_what_it_does(tmp_path, doing, words):
    result, straggling = alone(tmp_path, lambda rank, _: 9 * (rank == 2), doing)
    assert (straggling.ranks, straggling.delay) == ((2,), pytest.approx(9e6, rel=0.01))
    assert "rank 2 holds up" in repr(result) and words in " ".join(repr(result).split())
    assert by_rank(result, "Role") == dict.fromkeys(range(4), "waits for rank 2") | {2: "causes the delay"}


def test_a_rank_that_is_late_in_few_steps_and_after_the_collective_is_named(tmp_path):
    result, straggling = alone(tmp_path, lambda rank, step: 40 * (rank == 3 and step in (1, 5)), at_end=True)
    assert (straggling.ranks, straggling.steps, straggling.delay) == ((3,), 2, pytest.approx(10e6, rel=0.01))
    assert result._outcome.detailed_rank == 3


@pytest.mark.parametrize(("ranks", "late"), [(2, (1,)), (8, (4, 5, 6, 7))])
def test_half_of_the_ranks_may_be_late(tmp_path, ranks, late):
    assert alone(tmp_path, lambda rank, _: 9 * (rank in late), ranks=ranks, steps=3)[1].ranks == late


@pytest.mark.parametrize("options", [{}, {"transfer": 30}, {"skew": 500}, {"late": lambda rank, step: 9}])
def test_nobody_is_blamed_for_the_network_a_staggered_start_or_a_pause_of_all(tmp_path, options):
    result, straggling = alone(tmp_path, steps=4, **options)
    assert straggling is None
    assert by_rank(result, "Role") == {}


def test_one_job_names_a_moving_straggler_by_its_cause(tmp_path):
    result, straggling = alone(tmp_path, in_turn, GC)
    assert (straggling.ranks, straggling.delay) == ((), pytest.approx(30e6, rel=0.01))
    assert "garbage collection" in " ".join(repr(result).split())


@pytest.mark.parametrize(("doing", "words"), [(GC, "garbage collection"), (SHARD, "read_shard"), ("compute", "bmm")])
@pytest.mark.parametrize("mended", [False, True])
def test_a_moving_straggler_is_one_finding_by_its_cause_and_not_communication(tmp_path, doing, words, mended):
    sides = job(tmp_path / "even"), job(tmp_path / "late", in_turn, doing)
    result, sign = compare(*sides[:: 1 - 2 * mended], jobs=1), 1 - 2 * mended
    assert result.verdict == ("improved" if mended else "regressed")
    first = result.findings[0]
    assert words in first.name and first.rank is None
    assert "communication" not in {finding.kind for finding in result.findings}
    if doing != "compute":  # a rank's own compute keeps its finding
        assert (len(result.findings), first.diff_ms) == (1, pytest.approx(30 * sign, rel=0.01))
    assert [row.diff_ms for row in result.bridge if first.name in row.name] == [pytest.approx(first.diff_ms)]
    assert sum(row.diff_ms for row in result.bridge) == pytest.approx(30 * sign, rel=0.01)


def test_a_slower_network_is_still_found_beside_a_moving_straggler_of_both_runs(tmp_path):
    result = compare(job(tmp_path / "a", in_turn, GC), job(tmp_path / "b", in_turn, GC, transfer=60), jobs=1)
    assert [(finding.kind, finding.timing) for finding in result.findings] == [("communication", "slower")]


@needs_captures
def test_the_sample_straggler_is_named_with_and_without_a_base():
    base, new = (CAPTURES / "causes" / "straggler" / side for side in ("base", "new"))
    (finding,) = compare(base, new, jobs=1).findings
    assert (finding.rank, finding.name, finding.source) == (2, "read_shard", "data.py:88")
    straggling = analyze(new, jobs=1)._outcome.shares.straggling
    assert (straggling.ranks, straggling.occupation.name) == ((2,), SHARD)
    assert straggling.delay == pytest.approx(9e6, rel=0.05)
    assert analyze(base, jobs=1)._outcome.shares.straggling is None
