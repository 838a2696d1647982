"""Real captures, with kernels lengthened or the host's events taken out."""

import gzip
import re

import orjson
import pytest

from compare_interface import analyze
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.placement.runs import changes

pytestmark = needs_captures
BASE = SAMPLES / "gpt/base"
DEVICE = ("kernel", "gpu_memset", "gpu_memcpy")


def loaded(path):
    return orjson.loads(
        gzip.decompress(next(path.glob("*.gz"), path).read_bytes() if path.is_dir() else path.read_bytes())
    )


def written(trace, path):
    path.write_bytes(orjson.dumps(trace))
    return path


def without_operators(trace):
    kept = (*DEVICE, "cuda_runtime", "cuda_driver")
    events = [
        event
        for event in trace["traceEvents"]
        if event.get("cat") in kept or (event.get("cat") == "user_annotation" and "ProfilerStep" in event["name"])
    ]
    return trace | {"traceEvents": events}


def lengthened(trace, extra, period, **turns):
    """Of each `period` kernels that match a pattern, the one whose turn it is. The queue behind it waits."""
    counts, free = dict.fromkeys(turns, 0), 0
    for event in sorted((e for e in trace["traceEvents"] if e.get("cat") in DEVICE), key=lambda e: e["ts"]):
        for pattern, turn in turns.items():
            if re.search(pattern, event["name"]):
                event["dur"] += extra * (counts[pattern] % period == turn)
                counts[pattern] += 1
        event["ts"] = max(event["ts"], free)
        free = event["ts"] + event["dur"]
    return trace


@pytest.mark.parametrize("variant", ["cuda_graph", "compiled"])
def test_the_third_blocks_attention(variant, tmp_path):
    old = CAPTURES / "h200/gpt" / variant
    new = written(lengthened(loaded(old), 150, 4, flash_fprop=2, flash_bprop=1), tmp_path / "new.json")
    assert changes(old, new, module_source=BASE)[1] == [("blocks.2.attn", "slower", pytest.approx(300, abs=3))]


@pytest.mark.parametrize("variant", ["inserted", "candidate"])
def test_a_changed_model_without_operators_is_placed_rightly_or_not_at_all(variant, tmp_path):
    run = CAPTURES / "h200/gpt" / variant
    results = changes(BASE, written(without_operators(loaded(run)), tmp_path / "new.json"))[0], changes(BASE, run)[0]
    found, truth = (one.tables["TimingVsAccuracy"].set_index("Module")["Comparison Total(ms)"] for one in results)
    assert found.sub(truth, fill_value=0).clip(lower=0).sum() < 0.01 * truth.sum()
    assert found.sum() > 0.95 * truth.sum()
    assert results[0].verdict == "regressed"


def test_vllm_decode(tmp_path):
    old = CAPTURES / "kineto/vllm_decode_full.json.gz"
    result, found = changes(old, written(lengthened(loaded(old), 100, 24, unified_attention=17), tmp_path / "new.json"))
    assert found == [("layer 17", "slower", pytest.approx(100, abs=3))]
    assert (result.base["layers"], [phase["name"] for phase in result.phases]) == (24, ["decode"])


def test_llama_cut_down_to_kernels(tmp_path):
    trace = without_operators(loaded(CAPTURES / "h200/llama32/sdpa"))
    old = written(trace, tmp_path / "old.json")
    result, found = changes(old, written(lengthened(trace, 400, 32, flash_bprop=31 - 9), tmp_path / "new.json"))
    assert found == [("layer 9", "slower", pytest.approx(400, abs=3))]
    assert result.base["layers"] == 32


def test_a_recommender_has_no_layers():
    assert analyze(CAPTURES / "kineto/trace_diff/test.json.gz", disable_details=True).base["layers"] is None


def test_a_replays_timing_stands_beside_its_accuracy():
    result, _ = changes(BASE, CAPTURES / "h200/gpt/cuda_graph", comparison_tensors=SAMPLES / "gpt/candidate/tensors")
    row = result.tables["TimingVsAccuracy"].set_index("Module").loc["blocks.1.mlp"]
    assert row[["Timing", "Accuracy", "Module Source"]].tolist() == ["same", "origin", "borrowed"]
