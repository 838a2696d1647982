"""The user's ranges as modules."""

import pytest

from compare_backend.model.columns import sum_by
from compare_backend.trees.modules import NO_MODULE_NAME, bare, class_of, is_range
from compare_backend.trees.steps.iterations import with_steps
from compare_backend.trees.tree import build_tree
from compare_interface import compare
from tests.captures import CAPTURES, needs_captures
from tests.parsers.kineto.traces import read
from tests.synthetic import Kineto


@pytest.fixture
def tree_of(tmp_path):
    return lambda trace: build_tree(with_steps(read(trace.write(tmp_path / "trace.json"))))


def own_times(tree):
    times = sum_by(tree.work_module, tree.trace.work.duration, len(tree.modules)) // 1000
    return {bare(frame): time for frame, time in zip(tree.modules.frames, times.tolist(), strict=True) if time}


def in_range(trace, name, duration, sequence=None):
    with trace.annotation(name):
        trace.op("aten::mm", duration, sequence=sequence)


def test_nested_ranges_are_dotted_and_backward_work_follows_its_forward_operator(tree_of):
    trace = Kineto()
    with trace.annotation("encoder"):
        in_range(trace, "attn", 10, sequence=1)
        in_range(trace, "encoder.mlp", 20)
    with trace.annotation("backward"), trace.node("MmBackward0", 1):
        trace.op("aten::mm", 100)
    with trace.annotation("update"), trace.annotation("Optimizer.step#SGD.step"):
        trace.op("aten::add_", 7)
    tree = tree_of(trace)
    assert own_times(tree) == {"encoder.attn": 110, "encoder.mlp": 20, "Optimizer.step#SGD.step": 7}
    assert tree.modules.has_model
    assert [is_range(frame) for frame in tree.modules.frames] == [False, True, True, True, True, False]
    assert tree.modules.parents == [-1, -1, 1, 1, -1, -1]


@pytest.mark.parametrize("layer", ["layer {}", "block_{}", "blocks.{}", "h[{}]"])
def test_a_counter_makes_a_step_and_an_index_a_module(tree_of, layer):
    trace = Kineto()
    for number in (17, 18, 19):
        with trace.annotation(f"iteration {number}"):
            in_range(trace, f"copy (step={number})", 1)
            in_range(trace, f"ticket {7 * number}", 2)
            for index in (0, 1):
                in_range(trace, layer.format(index), 10 + index)
    tree = tree_of(trace)
    assert tree.trace.steps.number.tolist() == [17, 18, 19]
    assert own_times(tree) == {"copy": 3, "ticket": 6, layer.format(0): 30, layer.format(1): 33}
    assert len({class_of(frame) for frame in tree.modules.frames[-2:]}) == 1


@pytest.mark.parametrize(
    "label",
    [
        "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
        "nccl:all_reduce",
        "ncclGroupEnd",
        "Torch-Compiled Region: 0/0",
        "## Call CompiledFxGraph fabc ##",
        "DistributedDataParallel.forward",
        "FSDP::all_gather (blocks.0)",
        "step[DECODE bs=4]",
        "backend_compile (dynamo_timed)",
        "epoch 3",
    ],
)
def test_a_frameworks_label_is_no_module(tree_of, label):
    trace = Kineto()
    with trace.annotation(label):
        in_range(trace, "head", 10)
        trace.op("aten::add", 5)
    assert own_times(tree_of(trace)) == {"head": 10, NO_MODULE_NAME: 5}


def test_numbered_requests_are_one_module_even_without_steps(tree_of):
    trace = Kineto()
    for number in (17, 23):
        with trace.annotation(f"request {number}"):
            in_range(trace, "encoder", 10)
            in_range(trace, "decoder", number)
    assert own_times(tree_of(trace)) == {"request.encoder": 20, "request.decoder": 40}


def test_ranges_that_place_no_work_are_no_modules(tree_of):
    trace = Kineto()
    with trace.annotation("train"):
        for number in (1, 2):
            with trace.step(number):
                in_range(trace, "head", 10)
                with trace.operator("aten::conv2d"), trace.annotation("a library's own"):
                    trace.kernel("conv", 10)
                with trace.annotation("log_metrics"):
                    trace.wait(100)
    assert tree_of(trace).modules.frames == [NO_MODULE_NAME, "range: head"]


def test_one_range_around_the_whole_model_leaves_the_operators_to_tell(tree_of):
    trace = Kineto()
    in_range(trace, "model_inference", 100)
    in_range(trace, "metrics", 1)
    assert not tree_of(trace).modules.has_model


def test_module_frames_are_preferred(tree_of):
    trace = Kineto()
    with trace.module("Net_0"):
        in_range(trace, "encoder", 10)
        in_range(trace, "decoder", 10)
    assert own_times(tree_of(trace)) == {"Net_0": 20}


def test_an_fsdp_module_lasts_from_one_hook_to_the_other(tree_of):
    trace, names = Kineto(), [f"blocks.{index}._checkpoint_wrapped_module" for index in (0, 1)]
    for index, name in enumerate(names):
        with trace.annotation(f"FSDP::pre_forward ({name})"):
            trace.op("aten::copy_", 1)
        trace.op("aten::mm", 10 + 10 * index, sequence=index)
        with trace.annotation(f"FSDP::post_forward ({name})"):
            pass
    trace.op("aten::sum", 5, sequence=2)
    with trace.node("SumBackward0", 2):
        in_range(trace, f"FSDP::pre_backward ({names[1]})", 200)
    with trace.node("MmBackward0", 0):
        trace.op("aten::mm", 100)
    assert own_times(tree_of(trace)) == {"blocks.0": 111, "blocks.1": 221, NO_MODULE_NAME: 5}


def test_a_recomputed_range_is_the_one_that_it_repeats(tree_of):
    trace = Kineto()
    for index in (0, 1):
        with trace.annotation(f"layer {index}"):
            in_range(trace, "attn", 10, sequence=index)
    with trace.node("MmBackward0", 0):
        in_range(trace, "attn", 100)
    assert own_times(tree_of(trace)) == {"layer 0.attn": 110, "layer 1.attn": 10}


@needs_captures
def test_a_slower_range_is_the_one_finding(tmp_path):
    folder = CAPTURES / "reported/record_function_ranges"
    (finding,) = compare(folder / "base.json", folder / "new.json", output_path=tmp_path).findings
    assert finding.name == "decoder"
