import numpy as np
import pytest

from compare_backend.model.columns import sum_by
from compare_backend.model.trace import Phase
from compare_backend.trees.steps.iterations import with_steps
from compare_backend.trees.steps.membership import steps_of_work
from tests.captures import CAPTURES, needs_captures
from tests.parsers.kineto.traces import read
from tests.serving_traces import SCHEDULING, Batch, kernels, mix, serving_trace
from tests.synthetic import Kineto
from tests.trees.stripping import capture

SAMPLING = 10


@pytest.fixture
def cut(tmp_path):
    return lambda trace: with_steps(read(trace.write(tmp_path / "trace.json")))


def device_times(trace):
    return (sum_by(steps_of_work(trace), trace.work.duration, len(trace.steps)) / 1000).tolist()


def expected_time(batch):
    return sum(duration for *_, duration in kernels(batch)) + SAMPLING


@pytest.mark.parametrize("engine", ["vllm", "vllm_detailed", "sglang"])
@pytest.mark.parametrize("options", [{}, {"overlapped": True}, {"markers": True}, {"idle": 10**6}])
def test_each_batch_is_a_step_with_the_work_that_it_launched(cut, engine, options):
    batches = mix(12, seed=3, prefill_share=0.3, mixed_share=0.2)
    found = cut(serving_trace(batches, engine, **options))
    assert [Phase(phase).name.lower() for phase in found.steps.phase] == [batch.phase for batch in batches]
    assert found.steps.requests.tolist() == [batch.decodes + batch.prefills for batch in batches]
    assert device_times(found) == [expected_time(batch) for batch in batches]
    assert found.steps.number[0] == (1 if "markers" in options else 0)


def test_scheduling_is_part_of_a_step_and_waiting_for_requests_is_not(cut):
    batches = [Batch(0, 1, 512), Batch(8), Batch(8), Batch(8)] * 2
    steps = cut(serving_trace(batches, idle=10**6)).steps
    expected = [expected_time(batch) + SCHEDULING for batch in batches]
    assert (steps.end - steps.start) / 1000 == pytest.approx(expected, abs=10)


def test_a_pause_between_decodes_counts(cut):
    trace = Kineto()
    for pause in (100, 5000, 100):
        with trace.annotation("step[DECODE bs=4]"):
            trace.op("aten::mm", 1)
        trace.wait(pause)
    steps = cut(trace).steps
    assert (steps.end - steps.start)[:2].tolist() == [106_000, 5_006_000]


def test_only_outer_annotations_with_a_batch_are_steps(cut):
    trace = Kineto()
    for requests in (4, 0, 2):
        outer = f"execute_context_0(0)_generation_{requests}({requests})"
        with trace.annotation(outer), trace.annotation("step[DECODE bs=8]"):
            trace.op("aten::mm", requests + 1)
    found = cut(trace)
    assert (found.steps.requests.tolist(), device_times(found)) == ([4, 2], [5, 3])


@needs_captures
def test_a_real_decode_step_holds_work_that_ran_after_its_annotation():
    found = with_steps(capture(CAPTURES / "kineto/vllm_decode_full.json.gz"))
    steps = found.steps
    assert np.array([steps.phase, steps.requests, steps.tokens, steps.context]).T.tolist() == [
        [Phase.DECODE, 32, 32, 55086]
    ]
    assert device_times(found) == pytest.approx([10_718], abs=1)
