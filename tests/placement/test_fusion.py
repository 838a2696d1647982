"""Compiled code is anchored on matmuls and attention, and its fused kernels go where their names say."""

import pytest

from compare_backend.model.errors import InputError
from tests.placement.runs import Work, changes, compiled, eager, fused, model, renamed, replayed, traced

GELU = ("tanh_kernel", "mul_kernel"), "triton_poi_fused_mul_tanh_1"
MLP = ("tanh_kernel", "mul_kernel", "scan"), "triton_per_fused_cumsum_mul_tanh_1"


@pytest.fixture
def source(tmp_path):
    return eager(tmp_path / "eager.json", model())


@pytest.mark.parametrize("hide", [compiled, replayed])
def test_a_kernel_fused_within_a_module_is_its_gain(hide, source, tmp_path):
    assert changes(source, hide(tmp_path / "new.json", fused(model(), *GELU, 50)))[1] == [("Gelu", "faster", -280)]


def test_a_kernel_that_spans_modules_makes_neither_child_faster_nor_parent_slower(source, tmp_path):
    result, found = changes(source, compiled(tmp_path / "same.json", fused(model(), *MLP, 170)))
    assert found == []
    rows = result.tables["TimingVsAccuracy"].set_index("Module")
    assert rows.loc["Gelu_1", ["Timing", "Module Source"]].tolist() == ["unknown", "borrowed, fused into MLP_1"]
    assert rows.loc["MLP_1", "Comparison Total(ms)"] == 0.17
    result, found = changes(source, compiled(tmp_path / "faster.json", fused(model(), *MLP, 100)))
    assert found == [("MLP", "faster", -280)]
    assert "4 submodule(s) whose work is fused into its kernels (Gelu)" in result.findings[0].reason


def test_a_module_split_between_two_callers_makes_neither_slower(tmp_path):
    """The activation's first half joins the MLP's matmul, and its second half the block's sum, in the same time."""
    work = model()
    for place in [place for place, one in enumerate(work) if one.kernel == "mul_kernel"]:
        work[place : place + 2] = work[place + 1], work[place]
    new = fused(work, ("gemm_up", "tanh_kernel"), "triton_tem_fused_mm_tanh_0", 360)
    new = fused(new, ("mul_kernel", "add_kernel"), "triton_poi_fused_add_mul_1", 90)
    result, found = changes(eager(tmp_path / "eager.json", work), compiled(tmp_path / "new.json", new))
    assert (result.verdict, found) == ("unchanged", [])


def test_matmuls_meet_by_their_shapes_whatever_kernel_runs(source, tmp_path):
    work = renamed(fused(model(slow={(1, "gemm_up"): 2}), *GELU, 120), "gemm_up", "another_gemm")
    assert changes(source, compiled(tmp_path / "new.json", work))[1] == [("Linear_3", "slower", 300)]


def test_a_matmul_that_the_compiler_wrote_holds_its_epilogue(source, tmp_path):
    work = fused(model(), ("gemm_up", *GELU[0]), "triton_tem_fused_mm_mul_tanh_2", 420)
    result, found = changes(source, compiled(tmp_path / "new.json", work))
    assert found == []
    assert result.tables["TimingVsAccuracy"].set_index("Module").loc["MLP_2", "Comparison Total(ms)"] == 0.47


def test_two_compiled_runs_are_told_apart_inside_what_both_fuse(source, tmp_path):
    old, new = (
        compiled(tmp_path / f"{name}.json", fused(model(slow=slow), *MLP, 100))
        for name, slow in (("old", None), ("new", {(2, "flash"): 2}))
    )
    assert changes(old, new, module_source=source)[1] == [("Attention_2", "slower", 100)]


def test_blocks_compiled_one_by_one_keep_their_own_places(source, tmp_path):
    work = fused(model(slow={(2, "flash"): 2}), *GELU, 120)
    new = compiled(tmp_path / "new.json", work, lambda one: 2 * one.modules[1].startswith("Block"))
    assert changes(source, new)[1] == [("Attention_2", "slower", 100)]


def test_a_source_of_another_batch_size_is_refused(source, tmp_path):
    run = compiled(tmp_path / "run.json", fused(model(rows=32), *GELU, 50))
    with pytest.raises(InputError, match="other shapes"):
        changes(run, run, module_source=source)


def test_many_small_kernels_do_not_lead_the_matmuls_astray(tmp_path):
    """The compiled run has small kernels only in its first block, and the eager run a few in every block."""
    small = [Work(("Net_0",), "aten::fill_", "fill", 1, [[1]])] * 6
    slow = model(slow={(2, "gemm_up"): 2})
    before = [one for work in model() for one in (work, *small * (work.kernel == "add_kernel"))]
    after = [*slow[:9], *small * 4, *slow[9:]]
    found = changes(eager(tmp_path / "old.json", before), compiled(tmp_path / "new.json", after))[1]
    assert found == [("Linear_5", "slower", 300)]


def test_convolutions_are_landmarks_too(tmp_path):
    """Eager code accumulates each layer's gradients at once, and compiled code all of them at the end."""
    convolutions = [Work(("Net_0", f"Conv2d_{n}"), "aten::convolution_backward", "wgrad", 500, [[8]]) for n in range(3)]
    small = [Work(("Net_0",), "aten::add_", "accumulate", 1, [[1]])] * 60
    before = [one for work in convolutions for one in (work, *small)]
    after = [convolutions[0]._replace(time=800), *convolutions[1:], *small * 3]
    found = changes(eager(tmp_path / "old.json", before), compiled(tmp_path / "new.json", after))[1]
    assert found == [("Conv2d_0", "slower", 300)]


def test_on_a_cpu_fused_code_is_work_though_no_operator_holds_it(tmp_path):
    def before(trace):
        with trace.module("Net_0"):
            for module, operator, time in (("Linear_0", "aten::mm", 5000), ("Gelu_0", "aten::gelu", 3000)):
                with trace.module(module), trace.operator(operator):
                    trace.wait(time)

    def after(trace):
        with trace.module("Net_0"), trace.operator("Torch-Compiled Region: 0/0"):
            with trace.operator("aten::mm"):
                trace.wait(5000)
            trace.wait(3000)

    result, found = changes(traced(tmp_path / "old.json", before), traced(tmp_path / "new.json", after))
    assert (result.verdict, found) == ("unchanged", [])
    assert result.device.comparison_ms == pytest.approx(8, abs=0.01)


def test_the_compilers_own_modules_hide_the_models(source, tmp_path):
    work = [one._replace(modules=("Net_0", "GraphModule_0")) for one in model(slow={(2, "flash"): 2})]
    assert changes(source, eager(tmp_path / "new.json", work))[1] == [("Attention_2", "slower", 100)]


def test_a_small_compiled_function_needs_no_anchor_of_its_own(source, tmp_path):
    new = compiled(tmp_path / "new.json", fused(model(), *GELU, 50), lambda one: 4 * one.kernel.startswith("triton"))
    assert changes(source, new, module_source=source)[1] == [("Gelu", "faster", -280)]
