"""Compiled code is judged by what it really produced."""

import pytest
import torch

from compare_backend.accuracy.diagnosis.notices import CompiledUnchecked
from tests.accuracy.diagnosis.subjects import TOKENS, fresh, judged, origins, reason, scaled_gradient, training


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch._dynamo.reset()


def backend(fault):
    return lambda graph, _inputs: lambda *args: tuple(map(fault, graph(*args)))


def whole(model, **options):
    return torch.compile(model, **options)


def one_block(model, **options):
    model.blocks[1].compile(**options)
    return model


def a_function(model, **options):
    model.blocks[1].act.forward = torch.compile(lambda x: torch.nn.functional.gelu(x), **options)
    return model


@pytest.mark.parametrize(("compiled", "name"), [(whole, ""), (one_block, "blocks.1"), (a_function, "blocks.1.act")])
def test_a_back_end_that_scales_its_output(tmp_path, compiled, name):
    report = judged(tmp_path, fresh(), compiled(fresh(), backend=backend(lambda y: y * 1.01)))
    assert origins(report) == {name: "forward"}
    assert "compiled code" in reason(report, name) and "off by 1%" in reason(report, name)


def test_a_wrong_backward_pass_and_a_right_one(tmp_path):
    report = judged(tmp_path, fresh(), one_block(fresh(), backend=backend(scaled_gradient(0.9))), training)
    assert origins(report) == {"blocks.1": "backward"}
    torch._dynamo.reset()
    report = judged(tmp_path, fresh(), whole(fresh(), backend="eager"), training, isolate=True)
    assert (report.failures, report.warnings) == ([], [])


def test_a_compiled_step_is_judged_by_its_result_if_its_batch_is_fixed(tmp_path):
    def step(batches):
        def make(model):
            run = torch.compile(lambda tokens: model(tokens), backend=backend(lambda y: y * 1.01))
            return lambda: run(next(batches))

        return make

    assert origins(judged(tmp_path, fresh(), fresh(), candidate_step=step(iter([TOKENS] * 4)))) == {"": "forward"}
    report = judged(tmp_path, fresh(), fresh(), candidate_step=step(TOKENS.roll(n) for n in range(4)))
    assert (origins(report), report.warnings) == ({}, [CompiledUnchecked("comparison", "other batch")])


def test_other_random_numbers_are_no_miscompilation(tmp_path):
    def drawing(graph, _inputs):
        return lambda *args: (torch.rand(1), graph(*args))[1]

    report = judged(tmp_path, fresh().train(), one_block(fresh().train(), backend=drawing))
    assert (origins(report), report.warnings) == ({}, [CompiledUnchecked("comparison", "random")])
