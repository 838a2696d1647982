"""Evidence that is unfit to judge never passes. Durations are microseconds."""

import gzip
import json
import random

import pytest

from compare_interface import compare
from compare_interface.cli import main
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.jobs import recorded, summary
from tests.serving_traces import Batch, mix, serving_trace
from tests.synthetic import Kineto


def without_a_third(folder, target):
    trace, rng = json.loads(gzip.decompress(next(folder.glob("*.json.gz")).read_bytes())), random.Random(0)
    trace["traceEvents"] = [one for one in trace["traceEvents"] if one.get("cat") != "kernel" or rng.random() > 1 / 3]
    target.write_text(json.dumps(trace))
    return target


@pytest.mark.parametrize(
    "run", [SAMPLES / "gpt/candidate", pytest.param(CAPTURES / "h200/gpt/cuda_graph", marks=needs_captures)]
)
def test_a_gate_on_lost_kernels_exits_2_and_the_report_says_why(tmp_path, run, capsys):
    damaged, report = without_a_third(run, tmp_path / "lossy.json"), tmp_path / "report.json"
    words = [
        SAMPLES / "gpt/base",
        damaged,
        "--fail_on",
        "slower",
        "--enable_kernel_compare",
        "--json",
        report,
        "-o",
        tmp_path,
    ]
    assert main(list(map(str, words))) == 2
    assert "lost device work" in capsys.readouterr().err
    written = json.loads(report.read_text())
    assert (written["verdict"], written["findings"], written["step"]["timing"]) == ("inconclusive", [], "unknown")


def model(operators, batch=2, vendor="cuda"):
    def step(trace, _):
        for width, name in enumerate(operators, len(operators) ** 2 // 3):
            for _ in range(width):
                trace.op(f"aten::{name}", 10 * batch, kernel=f"{vendor}_{name}", shapes=[[batch, width]])

    return step


TRANSFORMER = ["mm", "gelu", "softmax", "embedding", "layer_norm"]


@pytest.mark.parametrize("with_steps", [False, True])
@pytest.mark.parametrize(
    ("other", "related"),
    [
        (model(["conv", "relu", "pool", "norm", "flatten", "mm"]), False),
        (model(TRANSFORMER, vendor="rocm"), True),
        (model(TRANSFORMER, batch=64), True),
    ],
)
def test_another_model_is_unrelated_but_a_port_or_another_batch_is_not(tmp_path, other, related, with_steps):
    def write(name, step):
        if with_steps:
            return recorded(tmp_path / name, step)
        step(trace := Kineto(), 0)
        return trace.write(tmp_path / name)

    result = compare(write("a.json", model(TRANSFORMER)), write("b.json", other))
    assert ("unrelated" not in summary(result)) == (related or with_steps)
    assert (result.verdict != "inconclusive") == (related or with_steps)
    assert any("calls agree" in warning for warning in result.warnings) == (not related)


@pytest.mark.parametrize(("duration", "found"), [(100, []), (130, ["attention_kernel"])])
def test_windows_with_different_amounts_of_work_are_compared_per_call(tmp_path, duration, found):
    paths = []
    for blocks, attention in ((17, 100), (15, duration)):
        trace = Kineto()
        trace.op("aten::embedding", 5)
        for block in range(blocks):
            trace.op("aten::attention", attention)
            trace.op("aten::mm", *[50] * (1 + block * block % 3))
        trace.op("aten::head", 200)
        paths.append(trace.write(tmp_path / f"{blocks}.json"))
    result = compare(*paths)
    assert (result.verdict, [finding.name for finding in result.findings]) == ("inconclusive", found)
    assert "different amounts of work" in summary(result)


def served(tmp_path, base, comparison, **changes):
    first, second = (
        serving_trace(base).write(tmp_path / "a.json"),
        serving_trace(comparison, **changes).write(tmp_path / "b.json"),
    )
    return compare(first, second, disable_details=True)


def test_another_mix_of_batches_at_the_same_speed_is_unchanged(tmp_path):
    result = served(tmp_path, mix(200, 1, 0.1), mix(200, 2, 0.4))
    assert (result.verdict, result.findings) == ("unchanged", [])
    assert any("mix of batches changed" in warning for warning in result.warnings)


def test_slower_decoding_is_a_regression_that_names_decode(tmp_path):
    result = served(tmp_path, mix(200, 1, 0.5), mix(200, 2, 0.4), decode_factor=1.1)
    timings = {phase.name: phase.timing for phase in result.phases}
    assert (result.verdict, timings["decode"], timings["prefill"]) == ("regressed", "slower", "same")
    assert "decode is 10% slower" in summary(result)
    assert result.findings and all(finding.reason.startswith("in decode steps") for finding in result.findings)


def test_runs_without_a_batch_in_common_are_inconclusive(tmp_path):
    result = served(tmp_path, mix(10, 1, 0), mix(10, 2, 1))
    assert (result.verdict, "no batch in common" in summary(result)) == ("inconclusive", True)


@pytest.mark.parametrize(("longer", "verdict"), [(1, "regressed"), (200, "inconclusive")])
def test_prefills_of_nearly_one_length_meet_and_a_main_phase_without_a_partner_is_unfit(tmp_path, longer, verdict):
    base, comparison = ([Batch(8)] * 4 + [Batch(0, 1, 500 + more + 2 * n) for n in range(20)] for more in (0, longer))
    assert served(tmp_path, base, comparison, prefill_factor=2).verdict == verdict
