"""Budgets. Durations are microseconds."""

import pytest

from compare_interface import InputError, compare
from compare_interface.cli import main
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.jobs import host_bound, recorded, scripted


@pytest.mark.parametrize(
    ("gates", "failed"), [("step:9%,device:9.9%", ["step:9%", "device:9.9%"]), ("step:10%,device:10.1", [])]
)
def test_a_budget_is_on_the_net_change(tmp_path, gates, failed):
    def step(trace, changed, _):
        trace.op("aten::mm", 8000 if changed else 5000)
        trace.op("aten::add", 3000 if changed else 5000)

    assert scripted(tmp_path, step, fail_on=gates).failed_gates == failed


def test_a_budget_must_exceed_the_scatter_of_the_steps(tmp_path):
    def step(trace, changed, number):
        trace.op("aten::mm", (1500, 1100, 700)[number] if changed else (600, 1000, 1400)[number])

    assert scripted(tmp_path, step, fail_on="device:3%").failed_gates == []


def test_a_budget_holds_against_drift_and_says_so(tmp_path, capsys):
    runs = [str(recorded(tmp_path / f"{pause}.json", host_bound(pause))) for pause in (1000, 1300)]
    assert main([*runs, "--fail_on", "step:3%", "-o", str(tmp_path)]) == 1
    assert "drift of the host could explain it" in capsys.readouterr().err


@pytest.mark.parametrize("gate", ["step", "step:", "step:-1%", "step:nan%", "speed:3%", "slower:3%"])
def test_a_malformed_gate_is_refused(gate):
    with pytest.raises(InputError, match="--fail_on takes"):
        compare("a", "b", fail_on=gate)


def test_a_budget_without_data_is_an_error(tmp_path):
    with pytest.raises(InputError, match="memory:5% has nothing to judge"):
        scripted(tmp_path, lambda trace, *_: trace.op("aten::mm", 5), fail_on="memory:5%")


def test_the_candidate_breaks_a_tenth_of_device_time_but_not_a_quarter():
    gates = "device:10%,device:25%,memory:2%,memory:5%"
    result = compare(SAMPLES / "gpt/base", SAMPLES / "gpt/candidate", fail_on=gates, enable_kernel_compare=True)
    assert result.failed_gates == ["device:10%", "memory:2%"]


@needs_captures
def test_dropping_recomputation_is_faster_for_more_memory():
    result = compare(
        CAPTURES / "h200/gpt/recompute", SAMPLES / "gpt/base", fail_on="memory:5%", enable_kernel_compare=True
    )
    assert (result.verdict, result.failed_gates) == ("improved", ["memory:5%"])
    assert (result.peak_memory.base_bytes, result.peak_memory.comparison_bytes) == (1_782_263_808, 4_654_048_256)
