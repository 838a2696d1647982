"""Real captures in which the change is known."""

import pytest

from compare_interface import compare
from compare_interface.cli import main
from tests.captures import CAPTURES, SAMPLES, needs_captures

BASE = SAMPLES / "gpt/base"


def against_base(variant):
    return compare(BASE, CAPTURES / "h200/gpt" / variant, disable_details=True, jobs=1)


def described(result):
    return [(finding.kind, finding.name, finding.timing, finding.accuracy) for finding in result.findings]


def on_device(result):
    return [finding for finding in result.findings if finding.kind != "idle"]


def warns(result, *phrases):
    return any(all(phrase in warning for phrase in phrases) for warning in result.warnings)


def test_candidate_has_exactly_its_three_changes():
    result = compare(BASE, SAMPLES / "gpt/candidate", disable_details=True)
    assert result.verdict == "regressed"
    assert described(result) == [
        ("module", "blocks.1.mlp", "slower", "origin"),
        ("module", "blocks.2.attn", "slower", "inherited"),
        ("module", "blocks.3.mlp.act", "faster", "inherited"),
    ]
    assert [finding.diff_ms for finding in result.findings] == pytest.approx([0.59, 4.73, -1.28], abs=0.01)
    assert "aten::masked_fill" in result.findings[1].reason
    rows = result.tables["TimingVsAccuracy"].set_index("Module")
    assert rows.loc["blocks.1.mlp", "Answer"] == "SLOWER AND WRONG"
    assert rows.loc["blocks.1.mlp", "Relative Error"] == pytest.approx(0.59, abs=0.01)
    assert rows["Answer"].notna().sum() == 3


@needs_captures
@pytest.mark.parametrize("variant", ["rerun", "three_steps", "no_stack"])
def test_the_same_code_gives_no_finding(variant, tmp_path, capsys):
    other = CAPTURES / "h200/gpt" / variant
    assert main([str(BASE), str(other), "--fail_on", "slower", "--disable_details", "-o", str(tmp_path)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.startswith("Inconclusive" if variant == "three_steps" else "Unchanged")  # its host ran 20% faster
    assert ("profiler options differ" in printed) == (variant == "no_stack")


@needs_captures
def test_inserted():
    result = against_base("inserted")
    assert described(result) == [("module", "blocks.0.extra", "added", "unknown")]
    assert result.findings[0].diff_ms == pytest.approx(0.21, abs=0.01)
    rows = result.tables["TimingVsAccuracy"].set_index("Module")
    assert rows.loc["blocks.0", "Diff(ms)"] == pytest.approx(0.02, abs=0.01)
    assert set(rows.drop("blocks.0.extra")["Timing"]) == {"same"}


@needs_captures
def test_host_stall():
    result = against_base("host_stall")
    assert described(result) == [("idle", "blocks.2.mlp", "slower", "unknown")]
    assert result.findings[0].diff_ms == pytest.approx(10, abs=1)


@needs_captures
def test_recompute():
    result = against_base("recompute")
    assert all("recomputed" in finding.reason for finding in on_device(result))
    rows = result.tables["TimingVsAccuracy"]
    assert rows["Diff(ms)"].sum() == pytest.approx(4.8, abs=0.1)
    assert rows["Comparison Forward(ms)"].sum() == pytest.approx(rows["Base Forward(ms)"].sum(), rel=0.01)


@needs_captures
def test_compiled():
    result = against_base("compiled")
    assert result.verdict in ("inconclusive", "regressed")  # under the profiler, the step measured 17% longer
    assert warns(result, "88%", "compiled code", "borrowed")
    assert {(finding.timing, finding.inferred) for finding in on_device(result)} == {("faster", True)}
    assert [finding.name for finding in on_device(result)][:2] == ["Activation", "Attention"]
    assert sum(finding.diff_ms for finding in on_device(result)) == pytest.approx(-7.6, rel=0.05)
    assert sum(row["diff_ms"] for row in result.bridge) == pytest.approx(result.step["diff_ms"])
    rows = result.tables["TimingVsAccuracy"].set_index("Module")
    assert rows.loc["blocks.1.norm2", ["Timing", "Module Source"]].tolist() == ["unknown", "borrowed, fused into GPT_0"]
    in_blocks = rows.loc[rows.index.str.match("blocks|head"), "Comparison Total(ms)"].sum()
    assert in_blocks > 0.9 * 0.882 * 12.6  # compiled regions hold 88.2% of 12.6 ms


@needs_captures
def test_cuda_graph():
    result = against_base("cuda_graph")
    assert result.verdict == "improved"
    assert warns(result, "100%", "graph replay", "borrowed")
    rows = result.tables["TimingVsAccuracy"].set_index("Module")
    model = rows[~rows.index.str.startswith("Optimizer")]
    assert model["Comparison Total(ms)"].tolist() == pytest.approx(model["Base Total(ms)"].tolist(), rel=0.03)
    assert {finding.timing for finding in on_device(result)} <= {"slower", "added"}  # capturable AdamW does more
    assert result.comparison["module_share"] > 0.92
    kernels = result.tables["KernelCompare"]
    paired = kernels[(kernels["Base Calls"] > 0) & (kernels["Comparison Calls"] > 0)]
    assert paired["Base Total Duration(us)"].sum() > 0.95 * kernels["Base Total Duration(us)"].sum()


@needs_captures
def test_llama_gives_one_finding_for_the_class():
    result = compare(CAPTURES / "h200/llama32/sdpa", CAPTURES / "h200/llama32/eager", disable_details=True)
    assert described(result) == [("module_class", "LlamaAttention", "slower", "unknown")]
    assert warns(result, "too few steps")


@needs_captures
def test_two_exports_of_one_run_give_no_finding():
    capture = next((CAPTURES / "ascend/mlp-5steps").iterdir())
    assert compare(capture, next(capture.glob("PROF_*"))).findings == []


@needs_captures
def test_other_devices_and_graph_replay_are_warned_of():
    folder = CAPTURES / "kineto/trace_diff"
    result = compare(folder / "control.json.gz", folder / "test.json.gz", disable_details=True)
    assert warns(result, "A100", "V100")
    assert warns(result, "graph replay")


@needs_captures
def test_work_queued_before_recording_is_stated():
    result = compare(
        CAPTURES / "kineto/qwen/h100.json.gz", CAPTURES / "kineto/qwen/mi300.json.gz", disable_details=True
    )
    assert warns(result, "base: 30%", "queued before recording")
