"""Cause against waiting, on synthetic jobs whose step is attention 10 ms, MLP 20 ms and all-reduce 5 ms."""

import pytest

from compare_interface import compare
from tests.ranks.jobs import by_rank, found, job


@pytest.fixture
def against(tmp_path):
    def compared(base=None, **changed):
        return compare(job(tmp_path / "a", range(4), **base or {}), job(tmp_path / "b", range(4), **changed), jobs=1)

    return compared


def waiting_for(cause):
    return dict.fromkeys(range(4), f"waits for rank {cause}") | {cause: "causes the delay"}


def test_a_straggler_is_named_and_the_others_only_wait(against):
    result = against(every={"collective": 15}, rank2={"mlp": 30, "collective": 5})
    assert found(result) == {(2, "Mlp_0", "slower")}
    assert by_rank(result, "Role") == waiting_for(2)
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "unchanged", 2: "regressed", 3: "unchanged"}
    assert by_rank(result, "Diff Step Time(ms)") == pytest.approx(dict.fromkeys(range(4), 10))
    assert by_rank(result, "Diff Compute(ms)") == pytest.approx({0: 0, 1: 0, 2: 10, 3: 0})
    assert by_rank(result, "Diff Exposed Communication(ms)") == pytest.approx({0: 10, 1: 10, 2: 0, 3: 10})
    assert by_rank(result, "Base Step Time(ms)")[0] == pytest.approx(35, abs=0.02)
    assert result._outcome.detailed_rank == 2


def test_a_slower_network_is_one_finding_and_nobodys_fault(against):
    result = against(every={"collective": 15})
    assert found(result) == {(None, "allreduce", "slower")}
    assert by_rank(result, "Role") == {}


def test_a_small_regression_does_not_explain_a_long_wait(against):
    result = against(every={"collective": 25}, rank2={"attention": 11, "collective": 5})
    assert found(result) == {(2, "Attention_0", "slower")} | {(rank, "allreduce", "slower") for rank in (0, 1, 3)}


def test_the_late_rank_is_named_even_without_a_finding_of_its_own(against):
    """5 ms of stall is too little for an idle finding, so the waiting remains the only evidence."""
    result = against(every={"collective": 10}, rank1={"stall": 5, "collective": 5})
    assert by_rank(result, "Role") == waiting_for(1)
    assert found(result) == {(rank, "allreduce", "slower") for rank in (0, 2, 3)}
    assert result._outcome.detailed_rank == 1


def test_a_bystander_with_a_small_regression_is_not_the_cause(against):
    result = against(
        every={"collective": 15}, rank0={"attention": 11, "collective": 14}, rank3={"mlp": 30, "collective": 5}
    )
    assert by_rank(result, "Role") == waiting_for(3) | {0: "slower; waits for rank 3"}
    links = {finding.rank: finding.link is not None for finding in result._outcome.findings}
    assert links == {0: False, 3: True}  # the detail sheets are rank 3's


def test_a_straggler_stands_out_from_a_regression_on_every_rank(against):
    result = against(every={"mlp": 22, "collective": 15}, rank1={"mlp": 32, "collective": 5})
    (finding,) = result.findings
    assert (finding.rank, finding.diff_ms) == (None, pytest.approx(12))
    assert "most on rank 1, and down to +2.00 ms" in finding.reason
    assert by_rank(result, "Role")[1] == "causes the delay"


def test_a_regression_on_every_rank_appears_once(against):
    result = against(every={"mlp": 30})
    assert found(result) == {(None, "Mlp_0", "slower")}
    assert set(by_rank(result, "Role").values()) == {"slower, like every rank"}


def test_a_rank_that_got_faster_and_now_waits_has_not_regressed(against):
    result = against(rank1={"mlp": 10, "collective": 15})
    assert found(result) == {(1, "Mlp_0", "faster")}
    assert result.verdict == "improved"


def test_a_mended_straggler_is_one_finding(against):
    result = against(base={"every": {"collective": 15}, "rank2": {"mlp": 30, "collective": 5}})
    assert found(result) == {(2, "Mlp_0", "faster")}
