"""Cause against waiting, on synthetic jobs whose step is attention 10 ms, MLP 20 ms and all-reduce 5 ms."""

import pytest

from compare_interface import compare
from tests.pipeline.ranks import by_rank, found, job, rank_trace


@pytest.fixture
def against(tmp_path):
    def compared(base=None, **changed):
        return compare(job(tmp_path / "a", range(4), **base or {}), job(tmp_path / "b", range(4), **changed), jobs=1)

    return compared


def ranks(mlps, transfer):
    """Each rank's collective lasts until the last has arrived, and then for the transfer."""
    return {f"rank{rank}": {"mlp": mlp, "collective": transfer + max(mlps) - mlp} for rank, mlp in enumerate(mlps)}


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


def test_a_rank_waits_even_if_its_collective_grew_by_less_than_the_floor(tmp_path):
    base = job(tmp_path / "a", range(4), every={"collective": 50})
    slow = job(tmp_path / "b", range(4), every={"collective": 70}, rank2={"mlp": 40, "collective": 50})
    result = compare(base, slow, min_change=60, jobs=1)  # the MLP grows by 100%, and the collectives by 40%
    assert found(result) == {(2, "Mlp_0", "slower")}
    assert by_rank(result, "Role") == waiting_for(2)


@pytest.mark.parametrize(
    ("before", "after", "network", "waiters"),
    [
        ([20, 20, 20, 40], [15, 25, 20, 40], 0, {}),  # rank 3 is still the last
        ([20, 20, 20, 40], [20, 25, 20, 40], 5, {}),
        ([20, 20, 20, 20], [14, 20, 25, 20], 0, {0: 2, 1: 2, 3: 2}),
        ([20, 20, 20, 20], [20, 24, 26, 20], 0, {0: 2, 1: 2, 3: 2}),
    ],
)
def test_behind_a_long_collective_only_the_last_rank_is_waited_for(against, before, after, network, waiters):
    roles = by_rank(against(ranks(before, 200), **ranks(after, 200 + network)), "Role")
    assert {rank: int(role[-1]) for rank, role in roles.items() if "waits for" in role} == waiters
    assert not any("causes" in roles[rank] for rank in waiters)


def test_a_rank_whose_collectives_did_not_grow_waits_for_nobody(against):
    assert by_rank(against(rank2={"mlp": 30}), "Role") == {2: "causes the delay"}


@pytest.mark.parametrize("transfer", [5, 200])
def test_a_slower_rank_that_still_arrives_before_the_last_causes_no_delay(against, transfer):
    result = against(ranks([20, 20, 20, 40], transfer), **ranks([20, 30, 20, 40], transfer))
    assert (result.verdict, by_rank(result, "Role")) == ("regressed", {1: "slower"})


def test_a_slower_network_is_one_finding_and_nobodys_fault(against):
    result = against(every={"collective": 15})
    assert found(result) == {(None, "allreduce", "slower")}
    assert by_rank(result, "Role") == {}


def test_a_small_regression_does_not_explain_a_long_wait(against):
    result = against(every={"collective": 25}, rank2={"attention": 11, "collective": 5})
    assert found(result) == {(2, "Attention_0", "slower")} | {(rank, "allreduce", "slower") for rank in (0, 1, 3)}


def test_the_late_rank_is_named_even_without_a_finding_of_its_own(against):
    """Its host is slower in every call, so the waiting remains the only evidence."""
    result = against({"every": {"stall": 2}}, every={"stall": 2, "collective": 8}, rank1={"stall": 5, "collective": 5})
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
    assert result.verdict == "improved"


def test_a_collective_says_whether_it_waits_longer_or_transfers_longer(against):
    (network,) = against(every={"collective": 15}).findings
    assert "waiting for other ranks 0.00 ms, transfer 5.00 to 15.00 ms" in network.reason
    late = against({"every": {"stall": 2}}, every={"stall": 2, "collective": 10}, rank1={"stall": 7, "collective": 5})
    assert "waiting for other ranks 0.00 to 5.00 ms, transfer 5.00 ms" in late.findings[0].reason
    assert by_rank(late, "Comparison Waiting(ms)") == pytest.approx({0: 5, 1: 0, 2: 5, 3: 5})
    assert by_rank(late, "Comparison Transfer(ms)") == pytest.approx(dict.fromkeys(range(4), 5))
    assert (late.verdict, late.step.timing) == ("regressed", "slower")


def test_a_shorter_step_outweighs_a_rank_that_uses_up_its_slack(against):
    base = {"every": {"collective": 25}, "rank2": {"mlp": 40, "collective": 5}}
    result = against(base, every={"collective": 10}, rank1={"mlp": 25, "collective": 5})
    assert found(result) == {(2, "Mlp_0", "faster"), (1, "Mlp_0", "slower")}
    assert (result.verdict, result.step.diff_ms) == ("improved", pytest.approx(-15))


def test_a_rank_that_lost_kernels_is_not_judged_and_not_blamed(against):
    result = against(rank1={"lost": True})
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "inconclusive", 2: "unchanged", 3: "unchanged"}
    assert (result.verdict, result.findings, by_rank(result, "Role")) == ("inconclusive", [], {})
    assert against(rank1={"lost": True}, rank2={"mlp": 30}).verdict == "regressed"


def hosts(folder, *times, transfer=5):
    """A job whose ranks have 3 ms of kernels, then wait these times for their hosts, and then for the slowest."""
    for rank, time in enumerate(times):
        waits = max(times) - time
        rank_trace(folder / f"rank{rank}.json", rank, attention=1, mlp=2, stall=time, collective=transfer + waits)
    return folder


@pytest.mark.parametrize(
    ("base", "comparison", "verdict"),
    [
        ((20, 20, 20), (20, 23, 21), "unchanged"),
        ((26, 20, 22), (20, 29, 19), "unchanged"),
        ((20, 20, 20), (20, 27, 21), "inconclusive"),  # the step moves by more than 15%
        ((20, 27, 21), (20, 20, 20), "inconclusive"),
    ],
)
def test_hosts_that_drift_fail_no_host_bound_job(tmp_path, base, comparison, verdict):
    result = compare(hosts(tmp_path / "a", *base), hosts(tmp_path / "b", *comparison), jobs=1, fail_on="slower")
    assert (result.verdict, result.findings, result.failed_gates) == (verdict, [], [])
    assert "causes the delay" not in by_rank(result, "Role").values()


def test_a_slower_network_shows_in_a_host_bound_job(tmp_path):
    result = compare(hosts(tmp_path / "a", 20, 20, 20), hosts(tmp_path / "b", 20, 27, 21, transfer=9), jobs=1)
    assert result.verdict == "regressed"
    assert (1, "allreduce", "slower") in found(result)


def test_a_host_that_is_slower_than_drift_explains_causes_the_delay(tmp_path):
    result = compare(hosts(tmp_path / "a", 20, 20, 20), hosts(tmp_path / "b", 20, 45, 20), jobs=1)
    assert by_rank(result, "Verdict") == {0: "unchanged", 1: "regressed", 2: "unchanged"}
    assert by_rank(result, "Role")[1] == "causes the delay"


@pytest.mark.parametrize(("slow", "verdict"), [((27, 28, 26), "regressed"), ((27, 20, 26), "inconclusive")])
def test_repeats_tell_a_slow_host_from_drift(tmp_path, slow, verdict):
    base = [hosts(tmp_path / f"a{number}", 20, time) for number, time in enumerate((20, 21, 19))]
    comparison = [hosts(tmp_path / f"b{number}", 20, time) for number, time in enumerate(slow)]
    result = compare(base[0], comparison[0], base_repeats=base[1:], comparison_repeats=comparison[1:], jobs=1)
    assert (by_rank(result, "Verdict")[1] == "regressed") == (verdict == "regressed")
    assert result.verdict == verdict


def test_budgets_hold_for_the_rank_that_grew_most(tmp_path):
    """Rank 2's device time goes from 30 to 33 ms, and every step from 35 to 38."""
    slow = job(tmp_path / "b", range(3), every={"collective": 8}, rank2={"mlp": 23, "collective": 5})
    result = compare(job(tmp_path / "a", range(3)), slow, jobs=1, fail_on="step:8%,step:9%,device:9%,device:11%")
    assert result.failed_gates == ["step:8%", "device:9%"]
