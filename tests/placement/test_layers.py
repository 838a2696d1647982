"""Without a source, layers are inferred from the kernels that repeat."""

import random

import pytest

from compare_interface import analyze
from tests.placement.runs import Work, bare, changes, model, renamed, replayed, warns
from tests.serving_traces import Batch, serving_trace


def training(blocks=6, slow=None, slow_backward=None):
    backward = [
        one._replace(kernel=f"{one.kernel}_bwd", time=2 * one.time) for one in model(blocks, slow=slow_backward)
    ]
    return [*model(blocks, slow=slow), *backward[::-1]]


@pytest.mark.parametrize("kernel", ["layer_norm_kernel", "flash", "add_kernel"])
@pytest.mark.parametrize("layer", [0, 5])
def test_a_kernel_at_the_edge_of_a_layer_names_that_layer(layer, kernel, tmp_path):
    old, slow = replayed(tmp_path / "old.json", training()), {(layer, kernel): 9}
    for name, work in (("forward", training(slow=slow)), ("backward", training(slow_backward=slow))):
        result, found = changes(old, replayed(tmp_path / f"{name}.json", work))
        assert [one[:2] for one in found] == [(f"layer {layer}", "slower")]
        assert (result.findings[0].inferred, result.base["layers"]) == (True, 6)


def test_one_change_in_all_layers_is_one_finding(tmp_path):
    old = bare(tmp_path / "old.json", model())
    result, found = changes(old, bare(tmp_path / "new.json", renamed(model(), "flash", "other", time=200)))
    assert found == [("layer", "slower", 400)]
    assert "4 of 4 instances" in result.findings[0].reason
    assert set(result.tables["TimingVsAccuracy"]["Module Source"]) == {"inferred"}


def test_a_change_too_small_for_a_layer_is_still_found_by_kernel(tmp_path):
    new = replayed(tmp_path / "new.json", renamed(model(), "flash", "flash", time=120))
    assert changes(replayed(tmp_path / "old.json", model()), new)[1] == [("flash", "slower", 80)]


def test_layers_of_different_counts_do_not_pair(tmp_path):
    result, _ = changes(replayed(tmp_path / "old.json", model(4)), replayed(tmp_path / "new.json", model(5)))
    assert (result.base["layers"], result.comparison["layers"]) == (4, 5)
    assert {finding.kind for finding in result.findings} == {"kernel"}
    assert warns(result, "layers do not pair")


def test_a_graph_whose_kernels_all_have_other_names_is_still_compared(tmp_path):
    other = [one._replace(kernel=f"other_{one.kernel}") for one in model()]
    result, _ = changes(replayed(tmp_path / "old.json", model()), replayed(tmp_path / "new.json", other))
    assert result.verdict == "unchanged"


def named(*names, time=50):
    return [Work((), "", name, time) for name in names]


SEQUENCES = {
    "tokens in a loop": (model(5) * 7, 5),
    "microbatches": (training(4) * 3 + named("adam"), 4),
    "alternating attention": ([w._replace(kernel="local") if i % 16 == 3 else w for i, w in enumerate(model(8))], 8),
    "a head with a layer's kernel": (renamed(model(6), "gemm_head", "gemm_qkv"), 6),
    "one matmul kernel for all": (renamed(model(6), "gemm_up", "gemm_qkv"), 6),
    "chance": (named(*random.Random(0).choices("abcdefgh", k=400)), None),
    "no repeats": (named(*map(str, range(40))), None),
    "two blocks": (model(2), None),
    "iterations of a model without layers": (named("conv", "pool", "relu", "gemm", "softmax") * 6, None),
    "an optimizer's walk": (named("x", "y", "z", time=2000) + named("mul", "add", "sqrt") * 30 + named("end"), None),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_how_many_layers(name, tmp_path):
    work, layers = SEQUENCES[name]
    assert analyze(bare(tmp_path / "run.json", work), disable_details=True).base["layers"] == layers


def test_a_servers_layer_is_named_with_its_whole_cost(tmp_path):
    """The host runs a step ahead, so a step's kernels run in the next step's time."""
    old, new = (
        serving_trace([Batch(8)] * 12, layer_factors=factors, overlapped=True).write(tmp_path / f"{name}.json")
        for name, factors in (("old", None), ("new", {1: 2}))
    )
    result, found = changes(old, new)
    layer = 5 + 108 + 20 + 54 + 6 + 216 + 8 + 108
    assert found == [("layer 1", "slower", layer)]
    assert next(row["diff_ms"] for row in result.bridge if row["name"] == "layer 1") == pytest.approx(
        layer / 1000, rel=0.1
    )
