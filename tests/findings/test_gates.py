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


def status(tmp_path, base, comparison, gates, steps=5):
    runs = [str(recorded(tmp_path / f"{side}.json", step, steps)) for side, step in enumerate((base, comparison))]
    return main([*runs, "--fail_on", gates, "--enable_kernel_compare", "-o", str(tmp_path)])


def kernels(*durations):
    return lambda trace, number: trace.op("aten::mm", durations[number % len(durations)])


@pytest.mark.parametrize(
    ("durations", "gates", "expected"),
    [
        ((1200, 1650, 2100, 2550, 3000), "device:5%", 1),
        ((1000, 1000, 1000, 1000, 6000), "device:5%", 2),
        ((1000, 1000, 1000, 1000, 6000), "slower", 2),
        ((1000, 1000, 1000, 1000, 1200), "device:5%", 0),
        ((1015,), "device:1%", 1),
        ((1015,), "slower", 0),
    ],
)
def test_a_gate_fails_on_what_is_shown_and_cannot_pass_what_is_only_measured(tmp_path, durations, gates, expected):
    assert status(tmp_path, kernels(1000), kernels(*durations), gates) == expected


def test_a_drifting_host_passes_slower_but_no_budget(tmp_path, capsys):
    assert status(tmp_path, host_bound(1000), host_bound(1300), "slower") == 0
    assert status(tmp_path, host_bound(1000), host_bound(1300), "step:3%") == 2
    assert "--base_repeats" in capsys.readouterr().err


def test_a_gate_that_fails_is_an_answer_beside_one_that_cannot_tell(tmp_path):
    assert status(tmp_path, host_bound(1000), host_bound(1300, kernel=101.5), "step:3%,device:1%") == 1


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
