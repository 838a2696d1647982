"""Steps found in traces without markers. A wrong cut is worse than none."""

from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.model.trace import Role
from compare_backend.parsers.read import read_trace
from compare_backend.parsers.workers import Reading
from compare_backend.pipeline.runs import find_job
from compare_backend.report.words import say
from compare_backend.trees.cpu import with_operators_as_work
from compare_backend.trees.steps.iterations import with_steps
from compare_backend.trees.steps.membership import steps_of_work
from compare_backend.trees.steps.repetition import repeats_in
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.parsers.kineto.traces import read
from tests.synthetic import Kineto
from tests.trees.stripping import capture, unmarked, window

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
LAYER = ("aten::layer_norm", "aten::mm", "aten::softmax", "aten::gelu")


def layers(trace, count):
    for name in LAYER * count:
        trace.op(name, 10)


def forward(trace, module=None, count=2):
    with trace.module(module) if module else nullcontext():
        trace.op("aten::embedding", 10)
        layers(trace, count)
        trace.op("aten::linear", 30)


def update(trace, name="Adam"):
    with trace.annotation(f"Optimizer.step#{name}.step"):
        trace.op("aten::_foreach_add_", 10)


def load(trace, duration=500, name=LOADER):
    with trace.annotation(name):
        trace.wait(duration)


def synchronize(trace):
    with trace.span("cuda_runtime", "cudaDeviceSynchronize"):
        trace.synchronize()


def graph(trace, names):
    first = trace.kernel(names[0], 10, api="cudaGraphLaunch")
    for name in names[1:]:
        trace.kernel(name, 10, api=None)["args"] = first["args"]


@pytest.fixture
def cut(tmp_path):
    return lambda trace: with_steps(read(trace.write(tmp_path / "trace.json")))


def sizes(trace):
    step = steps_of_work(trace)
    return np.bincount(step[step >= 0]).tolist() if len(trace.steps) else []


def lengths(trace):
    return (trace.steps.end - trace.steps.start) / 1000


ITERATIONS = {
    "optimizer": lambda trace, number: (forward(trace), update(trace)),
    "module": lambda trace, number: forward(trace, "Net_0"),
    "range": lambda trace, number: _in_range(trace, f"iteration {number + 17}"),
    "loader": lambda trace, number: forward(trace, "Net_0"),
    "graph": lambda trace, number: graph(trace, ["embed", *LAYER * 8, "head"]),
    "sequence": lambda trace, number: forward(trace),
}


def _in_range(trace, name):
    with trace.annotation(name):
        forward(trace)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(list(ITERATIONS)), st.integers(2, 6), st.integers(1, 900), st.integers(0, 900))
def test_equal_iterations_get_equal_steps_that_include_loading_and_pauses(
    tmp_path_factory, sign, count, loading, pause
):
    trace = Kineto()
    began = trace.now
    for number in range(count):
        load(trace, loading, LOADER if sign in ("optimizer", "range", "loader") else "read")
        ITERATIONS[sign](trace, number)
        synchronize(trace)
        trace.wait(pause)
    ended = trace.now
    load(trace, 1)  # finds the loader empty
    found = with_steps(read(trace.write(tmp_path_factory.mktemp("loop") / "trace.json")))
    assert lengths(found).tolist() == [(ended - began) / count] * count
    assert sizes(found) == [len(found.work) // count] * count
    assert (found.steps.start[1:] == found.steps.end[:-1]).all()
    assert found.capture.warnings[-1].sign == sign
    assert found.steps.number[0] == (17 if sign == "range" else 0)


def test_the_notice_says_how_steps_were_found_and_what_is_in_none(cut):
    trace = Kineto()
    trace.op("aten::linear", 120)  # the end of an iteration; a whole one takes 130 us
    update(trace)
    for _ in range(3):
        forward(trace)
        update(trace)
    assert say(cut(trace).capture.warnings[-1]) == (
        "it has no step markers; 3 steps were found from the calls of Optimizer.step#Adam.step, "
        "and the 25% of device time outside them is not judged"
    )


def test_setting_up_and_tearing_down_are_in_no_step(cut):
    trace = Kineto()
    for _ in range(7):
        trace.op("aten::normal_", 10)
    for _ in range(3):
        load(trace)
        forward(trace)
        update(trace)
    trace.op("aten::cat", 10, 10)
    assert steps_of_work(cut(trace)).tolist() == [-1] * 7 + [0] * 11 + [1] * 11 + [2] * 11 + [-1] * 2


@pytest.mark.parametrize(("updates", "expected"), [(1, []), (3, [41] * 3)])
@pytest.mark.parametrize("in_ranges", [False, True])
def test_micro_batches_are_no_steps(cut, updates, expected, in_ranges):
    trace = Kineto()
    for number in range(4 * updates):
        with trace.annotation(f"batch {number}") if in_ranges else nullcontext():
            forward(trace, "Net_0")
            synchronize(trace)
        if number % 4 == 3:
            update(trace)
    assert sizes(cut(trace)) == expected


@pytest.mark.parametrize(("between", "second"), [(0, "Adam"), (0, "Muon"), (6, "Adam"), (2, "SGD")])
def test_two_optimizers_make_one_step(cut, between, second):
    trace = Kineto()
    for _ in range(4):
        forward(trace)
        update(trace)
        layers(trace, between)
        update(trace, second)
    assert sizes(cut(trace)) == [12 + 4 * between] * 4


def test_one_iteration_with_two_optimizers_is_not_cut_in_two(cut):
    trace = Kineto()
    forward(trace, count=6)
    update(trace)
    forward(trace)
    update(trace)
    assert sizes(cut(trace)) == []


def test_an_optimizer_for_each_parameter_inside_the_backward_pass_makes_no_steps(cut):
    trace = Kineto()
    for _ in range(3):
        forward(trace)
        for number in range(12):
            with trace.node("MmBackward0", number):
                trace.op("aten::mm", 20)
            with trace.node("torch::autograd::AccumulateGrad", -1):
                update(trace)
    assert sizes(cut(trace)) == [34] * 3


def test_a_loop_is_not_cut_if_most_of_the_run_follows_it(cut):
    trace = Kineto()
    for _ in range(4):
        forward(trace)
        update(trace)
    trace.op("aten::topk", *[100] * 10)
    assert sizes(cut(trace)) == []


def test_iterations_of_varying_length_are_all_steps(cut):
    trace, counts = Kineto(), [5, 2, 9, 3, 7, 4, 8, 2, 6, 9, 3, 5]
    for count in counts:
        load(trace)
        forward(trace, count=count)
        update(trace)
    assert sizes(cut(trace)) == [4 * count + 3 for count in counts]


def test_epochs_and_numbered_phases_are_no_steps(cut):
    trace = Kineto()
    for epoch in range(2):
        with trace.annotation(f"epoch {epoch}"):
            for batch in range(3):
                with trace.annotation(f"batch_{batch}"):
                    for phase in (1, 2):
                        with trace.annotation(f"step {phase}"):
                            layers(trace, phase)
    found = cut(trace)
    assert (sizes(found), found.steps.number.tolist()) == ([12] * 6, [0, 1, 2, 3, 4, 5])


def test_the_phases_of_one_pass_are_no_steps(cut):
    trace = Kineto()
    for number, name in enumerate(("aten::conv2d", "aten::mm", "aten::sort"), 1):
        with trace.annotation(f"step {number}"):
            trace.op(name, 10, 10)
    assert sizes(cut(trace)) == []


@pytest.mark.parametrize(
    ("around", "whole_model"),
    [*product(["nothing", "range", "module", "shared module", "graph"], [True]), ("range", False), ("module", False)],
)
def test_the_layers_of_one_pass_are_no_steps(cut, around, whole_model):
    trace = Kineto()
    if whole_model:
        trace.op("aten::embedding", 10)
    for number in range(12):
        spans = {
            "range": trace.annotation(f"layer {number}"),
            "module": trace.module(f"Layer_{number}"),
            "shared module": trace.module("Layer_0"),
        }
        with spans.get(around, nullcontext()):
            if around == "graph":
                graph(trace, LAYER)
                trace.op("vllm::unified_attention", 10)
            else:
                layers(trace, 1)
    if whole_model:
        trace.op("aten::linear", 30)
    synchronize(trace)
    assert sizes(cut(trace)) == []


def test_a_piecewise_graph_is_cut_by_passes(cut):
    trace = Kineto()
    for _ in range(3):
        graph(trace, ["embed", "norm"])
        for _ in range(12):
            trace.op("vllm::unified_attention", 10)
            graph(trace, LAYER)
    assert sizes(cut(trace)) == [62] * 3


def test_a_loop_is_not_cut_if_that_would_hide_the_work_around_it(cut):
    trace = Kineto()
    for _ in range(5):
        forward(trace, "UNet_0")
    with trace.module("Decoder_0"):
        trace.op("aten::conv2d", 200)
    assert sizes(cut(trace)) == []


def test_logging_in_every_fourth_iteration_does_not_make_four_of_them_one(cut):
    trace = Kineto()
    for number in range(8):
        forward(trace)
        if number % 4 == 3:
            trace.op("aten::mean", 1)
        synchronize(trace)
    assert sizes(cut(trace)) == [10, 10, 10, 11] * 2


@pytest.mark.parametrize("hidden", [(), (Role.OPERATOR,), tuple(Role)])
@pytest.mark.parametrize("count", [2, 3, 10])
def test_passes_of_32_layers_are_steps_in_operators_launches_or_kernels_alone(tmp_path, hidden, count):
    trace = Kineto()
    for _ in range(count):
        forward(trace, count=32)
    assert sizes(with_steps(unmarked(read(trace.write(tmp_path / "a.json")), *hidden))) == [130] * count


@pytest.mark.parametrize("hidden", [(), tuple(Role)])
def test_generation_has_a_step_for_each_token_though_the_prefill_differs_and_kernels_change(tmp_path, hidden):
    trace = Kineto()
    for token in range(12):
        for _ in range(6):
            trace.op("aten::layer_norm", 5)
            trace.op("aten::linear", 20 + token, kernel="gemv" if token else "gemm")
            if token:
                trace.op("aten::cat", 5)
            trace.op("aten::attention", 10, kernel=f"attention_{'abc'[token // 5]}", shapes=[[token + 7]])
            trace.op("aten::add", 5)
            trace.op("aten::gelu", 5)
        trace.op("aten::argmax", 5)
    assert sizes(with_steps(unmarked(read(trace.write(tmp_path / "a.json")), *hidden))) == [31] + [37] * 11


def test_trifles_that_repeat_around_the_work_are_no_loop(cut):
    trace = Kineto()
    for number in range(7):
        trace.op("aten::sum", 1)
        if number == 3:
            forward(trace, count=1)
    assert sizes(cut(trace)) == []


def test_an_encoder_before_the_tokens_is_no_step(cut):
    trace = Kineto()
    layers(trace, 3)
    for _ in range(5):
        forward(trace, count=3)
        trace.op("aten::argmax", 1)
    assert sizes(cut(trace)) == [15] * 5


def test_a_single_operator_is_a_step_and_making_its_inputs_is_not(cut):
    trace = Kineto()
    trace.op("aten::randn", 900, 900, kernel="distribution_elementwise_grid_stride_kernel")
    for _ in range(20):
        trace.op("aten::matmul", 50)
    synchronize(trace)
    assert steps_of_work(cut(trace)).tolist() == [-1, -1, *range(20)]


@pytest.mark.parametrize("widths", [(8, 8, 8), (8, 16, 32)])
def test_a_perceptron_is_cut_by_passes_though_no_operator_runs_only_once(cut, widths):
    trace = Kineto()
    for _ in range(5):
        for width in widths:
            trace.op("aten::linear", 10, shapes=[[width]])
            trace.op("aten::relu", 10, shapes=[[width]])
        if len(set(widths)) == 1:
            trace.op("aten::linear", 10, shapes=[[8]])
    assert len(cut(trace).steps) == 5


def resnet50(trace, kernels):
    """With torchvision's operators. `kernels` has a letter for each stage, and the classifier takes next to no time."""
    for name in ("conv2d", "batch_norm", "relu_", "max_pool2d"):
        trace.op(f"aten::{name}", 40)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            for closing in (["relu_"], ["relu_"], ["conv2d", "batch_norm"] * (block == 0) + ["add_", "relu_"]):
                for name in ("conv2d", "batch_norm", *closing):
                    trace.op(f"aten::{name}", 30, kernel=f"conv_{kernels[stage]}" if name == "conv2d" else None)
    trace.op("aten::adaptive_avg_pool2d", 3)
    trace.op("aten::linear", 3)


@pytest.mark.parametrize("hidden", [(), (Role.OPERATOR,)])
@pytest.mark.parametrize(("kernels", "cold"), [("aaaa", False), ("abcd", False), ("abcd", True)])
@pytest.mark.parametrize(("passes", "expected"), [(1, []), (5, [174] * 5)])
def test_residual_blocks_are_no_steps(tmp_path, hidden, kernels, cold, passes, expected):
    trace = Kineto()
    stall(trace, 500_000 * cold)
    for _ in range(passes):
        resnet50(trace, kernels)
    assert sizes(with_steps(unmarked(read(trace.write(tmp_path / "a.json")), *hidden))) == expected


@pytest.mark.parametrize(("widths", "steps"), [((8, 8, 8), 3), ((8, 16, 32), 0), ((8, 8), 0)])
def test_a_block_with_nothing_around_it_must_repeat_three_times_unchanged(cut, widths, steps):
    trace = Kineto()
    for width in widths:
        for name in ("conv2d", "relu", "max_pool2d"):
            trace.op(f"aten::{name}", 10, shapes=[[width]])
    assert len(cut(trace).steps) == steps


@pytest.mark.parametrize("picks_inside", [False, True])
def test_replays_of_a_shallow_model_are_steps_though_the_prefill_takes_most_of_the_time(cut, picks_inside):
    trace = Kineto()
    forward(trace)
    trace.op("aten::linear", 50_000)
    for _ in range(11):
        graph(trace, ["embed", *LAYER * 2, "head", *["reduce_kernel<ArgMaxOps>"] * picks_inside])
        trace.op("aten::argmax", *[5] * (not picks_inside))
    assert sizes(cut(trace)) == [11] * 11


def test_what_generate_prepares_between_two_prompts_is_no_step(cut):
    trace = Kineto()
    for _ in range(2):
        for _ in range(2):
            trace.op("aten::eq", 1)
            trace.op("aten::is_nonzero")
        for _ in range(7 if trace.now > 2000 else 3):
            forward(trace, count=6)
            trace.op("aten::argmax", 1)
            trace.op("aten::is_nonzero")
        trace.wait(2000)
    assert sum(size >= 27 for size in sizes(cut(trace))) == len(cut(trace).steps) == 10


def test_tokens_are_found_in_kernels_alone_though_every_token_picks_other_variants(tmp_path):
    trace = Kineto()
    for token in range(12):
        for _ in range(4):
            trace.op("aten::layer_norm", 5)
            for width in (64, 128, 256):
                trace.op("aten::mm", 20, kernel=f"ampere_sgemm_{width}x{32 * (1 + token // 3)}_tn")
            trace.op("aten::gelu", 5)
        trace.op("aten::argmax", 5, kernel="reduce_kernel<ArgMaxOps>")
    assert sizes(with_steps(unmarked(read(trace.write(tmp_path / "a.json")), Role.OPERATOR))) == [21] * 12


def stall(trace, duration):
    with trace.span("cuda_runtime", "cudaMalloc"):
        trace.synchronize()
        trace.wait(duration)


@pytest.mark.parametrize("in_compiler", [False, True])
def test_the_loop_is_found_behind_autotuning_that_computes_for_longer(cut, in_compiler):
    trace = Kineto()
    with trace.annotation("compile_fx (dynamo_timed)") if in_compiler else nullcontext():
        for candidate in "abc":
            for _ in range(5):
                trace.kernel(f"candidate_{candidate}", 1000)
    if not in_compiler:
        trace.synchronize()
        stall(trace, 50_000)
    for _ in range(6):
        forward(trace, count=4)
    assert sizes(cut(trace)) == [18] * 6


@pytest.mark.parametrize("module", [None, "UNet_0"])
@pytest.mark.parametrize(("loading", "expected"), [(0, []), (500_000, [48] * 5)])
def test_a_cold_loop_is_cut_though_work_follows_it_since_it_could_not_be_judged_whole(cut, module, loading, expected):
    trace = Kineto()
    stall(trace, loading)
    for _ in range(5):
        with trace.module(module) if module else nullcontext():
            layers(trace, 12)
            synchronize(trace)
    with trace.module("Decoder_0") if module else nullcontext():
        trace.op("aten::conv2d", 800)
    assert sizes(cut(trace)) == expected


def test_denoising_between_a_text_encoder_and_a_small_decoder_is_a_loop(cut):
    trace = Kineto()
    forward(trace, count=12)
    for _ in range(8):
        for name in ("conv2d", *("group_norm", "silu", "conv2d") * 12, "sub"):
            trace.op(f"aten::{name}", 20)
    trace.op("aten::upsample_nearest2d", 200)
    assert sizes(cut(trace)) == [38] * 8


def test_a_report_after_two_of_the_iterations_does_not_hide_the_loop(cut):
    trace = Kineto()
    for number in range(12):
        forward(trace, count=4)
        for metric in range(12 * (number in (2, 7))):
            trace.op(f"metrics::{'abcdefghijkl'[metric]}", 1)
    assert len(cut(trace).steps) == 12


@pytest.mark.parametrize("skipped", [(0, 4), (0, 1, 2), range(7)])
def test_iterations_in_which_a_grad_scaler_skips_the_optimizer_are_steps(cut, skipped):
    trace = Kineto()
    for number in range(8):
        forward(trace)
        if number not in skipped:
            update(trace)
        trace.op("aten::_amp_update_scale_", 1)
    assert sizes(cut(trace)) == [11 if number in skipped else 12 for number in range(8)]


@pytest.mark.parametrize(
    ("first", "steps"),
    [(["sgemm", "sub", "square", "sum", "argmin"], 20), (["layer_norm"], 0), ([f"sgemm_{part}" for part in "qkvo"], 0)],
)
def test_a_loop_may_follow_the_making_of_its_inputs_unless_it_looks_like_layers(cut, first, steps):
    trace = Kineto()
    trace.kernel("init", 50)
    for name in (*first, "swap", "residual") * 20:
        trace.kernel(name, 100)
    assert len(cut(trace).steps) == steps


def test_layers_that_route_by_argmax_are_no_tokens(cut):
    trace = Kineto()
    trace.op("aten::conv2d", 50)
    for name in ("layer_norm", "mm", "softmax", "layer_norm", "argmax", "bmm") * 12:
        trace.op(f"aten::{name}", 20)
    assert sizes(cut(trace)) == []


def test_a_benchmark_of_copies_has_steps(cut):
    trace = Kineto()
    for _ in range(6):
        with trace.operator("aten::copy_"):
            trace.kernel("Memcpy HtoD (Pinned -> Device)", 100, "gpu_memcpy", api="cudaMemcpyAsync")
    assert sizes(cut(trace)) == [1] * 6


@pytest.mark.parametrize(("pause", "expected"), [(30, [32] * 8), (10, [8] * 32)])
def test_longer_pauses_show_the_passes_through_a_bare_stack_of_equal_layers(cut, pause, expected):
    trace = Kineto()
    for number in range(32):
        trace.wait(10 if number % 4 else pause)
        for name in ("layer_norm", "mm", "softmax", "add", "layer_norm", "addmm", "gelu", "add_"):
            trace.op(f"aten::{name}", 10)
    assert sizes(cut(trace)) == expected


@pytest.mark.parametrize(("number", "expected"), [(0, [10] * 4), (3, [40])])
def test_a_loop_that_never_steps_the_profiler_is_cut_inside_its_one_marker(cut, number, expected):
    trace = Kineto()
    with trace.step(number):
        for _ in range(4):
            forward(trace)
    assert sizes(cut(trace)) == expected


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 5), min_size=3, max_size=40), st.integers(3, 9), st.integers(0, 7))
def test_the_outermost_repeat_of_any_body_is_found(body, count, before):
    names = np.array([7] * before + [6, *body] * count)
    found = next(repeats_in(names, np.ones(len(names))))
    assert (found.period, len(found.marks)) == (len(body) + 1, count)


@needs_captures
def test_markers_that_pytorch_2_5_starts_late_hold_their_work():
    found = with_steps(with_operators_as_work(capture(CAPTURES / "cpu/torch_2_5/base.json.gz")))
    assert sizes(found) == [30] * 5
    assert lengths(found) == pytest.approx([175_541, 179_906, 179_993, 179_948, 184_022], abs=5)


@pytest.mark.parametrize(
    ("second", "expected"),
    [(ITERATIONS["optimizer"], [11] * 6), (lambda trace, number: trace.op(LAYER[number], *[10] * 10), [33, 30])],
)
def test_the_files_of_one_rank_are_all_cut_or_none(tmp_path, second, expected):
    for stamp, iteration in enumerate((ITERATIONS["optimizer"], second)):
        trace = Kineto()
        for number in range(3):
            iteration(trace, number)
        trace.write(tmp_path / f"host_7.170000000{stamp}000000000.pt.trace.json")
    (run,) = find_job(tmp_path, None).runs.values()
    found = with_steps(read_trace(run.source, Reading()))
    assert sizes(found) == expected
    assert found.steps.recording.tolist() == [0] * (len(expected) // 2) + [1] * (len(expected) // 2)
    assert len(set(found.steps.number)) == len(expected)


def test_markers_are_kept():
    trace = capture(SAMPLES / "gpt/base")
    assert with_steps(trace) is trace


HIDDEN = [(), (Role.OPTIMIZER,), (Role.OPTIMIZER, Role.MODULE, Role.ANNOTATION)]
MARKED = ["h200/gpt/base", "h200/gpt/cuda_graph", "h200/gpt/compiled", "kineto/resnet_act_checkpoint.json.gz"]


@needs_captures
@pytest.mark.parametrize("hidden", HIDDEN)
@pytest.mark.parametrize("name", MARKED)
def test_real_steps_are_found_again_without_their_markers(name, hidden):
    truth = capture(CAPTURES / name)
    found = with_steps(unmarked(truth, *hidden))
    assert (steps_of_work(found) == steps_of_work(truth)).all()
    assert lengths(found) == pytest.approx(lengths(truth), rel=0.02)


@needs_captures
@pytest.mark.parametrize("name", ["slow_loader", "periodic_pause"])
def test_pauses_count_without_markers(name):
    truth = capture(CAPTURES / "steps" / name / "comparison.json.gz")
    assert lengths(with_steps(unmarked(truth))) == pytest.approx(lengths(truth), rel=0.01)


@needs_captures
@pytest.mark.parametrize("hidden", HIDDEN[:2])
def test_partial_iterations_at_the_ends_are_in_no_step(hidden):
    truth = capture(CAPTURES / "h200/gpt/base")
    middles = (truth.steps.start + truth.steps.end) // 2
    assert sizes(with_steps(window(unmarked(truth, *hidden), middles[0], middles[4]))) == [338] * 3


@needs_captures
@pytest.mark.parametrize("device", ["h100", "mi300"])
@pytest.mark.parametrize("model", ["bert", "qwen"])
def test_one_real_pass_is_never_cut(model, device):
    truth = capture(CAPTURES / f"kineto/{model}/{device}.json.gz")
    for hidden in (*HIDDEN, tuple(Role)):
        assert len(with_steps(unmarked(truth, *hidden)).steps) == 0


@needs_captures
def test_six_real_iterations_in_kernels_alone_are_not_taken_three_at_a_time():
    truth = capture(CAPTURES / "kineto/trace_diff/control.json.gz")
    assert len(with_steps(unmarked(truth, *Role)).steps) == len(truth.steps) == 6


@needs_captures
@pytest.mark.parametrize("name", ["cold_and_warm/base", "cold_and_warm/new", "both_cold/base", "one_stall/base"])
def test_a_strangers_single_pass_is_never_cut(name):
    assert len(with_steps(capture(CAPTURES / f"unprepared/{name}.json.gz")).steps) == 0


@needs_captures
def test_four_and_six_unmarked_iterations():
    found = [with_steps(capture(CAPTURES / f"reported/unmarked_iterations/{name}.json")) for name in ("base", "new")]
    assert [sizes(trace) for trace in found] == [[4] * 4, [4] * 6]
    assert np.concatenate([lengths(trace) for trace in found]) == pytest.approx(1634, abs=6)
