"""Recording beside those parts of PyTorch that it could disturb."""

import gc
import json
import time
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.attention import flex_attention as flex

from compare_backend.recording.portable.devices import find_accelerators
from compare_interface import InputError, Recorder, compare, record
from tests.recording.runs import tensors


def step_times(run):
    return json.loads((run / "step_times.json").read_text())


@pytest.mark.parametrize("owns_loop", [True, False])
def test_steps_are_timed_without_the_profiler_and_without_our_own_work(tmp_path, monkeypatch, owns_loop):
    model, clock = nn.Sequential(nn.Linear(1, 1)), [0]
    optimizer, norm = torch.optim.SGD(model.parameters(), 0.1), torch._foreach_norm

    def spend(nanoseconds):
        clock[0] += nanoseconds

    def step():
        model(torch.ones(1)).backward()
        spend(900 if torch.autograd._profiler_enabled() else 100)
        optimizer.step()

    monkeypatch.setattr(time, "perf_counter_ns", lambda: clock[0])
    monkeypatch.setattr(torch, "_foreach_norm", lambda tensors: spend(5) or norm(tensors))
    monkeypatch.setenv("SECRET_TOKEN", "hunter2")
    if owns_loop:
        record(model, step, tmp_path, steps=2, warmup=1)
    else:
        with Recorder(model, tmp_path, steps=2, warmup=1):
            for _ in range(14):
                step()

    times = step_times(tmp_path)
    assert (times["format_version"], times["step_ns"], times["round"]) == (2, [100] * 8, None)
    assert times["settings"]["torch"] == torch.__version__ and "hunter2" not in json.dumps(times)


@pytest.mark.parametrize("isolated", [False, True])
def test_no_tensor_of_a_watched_step_outlives_it(tmp_path, isolated):
    model, seen, alive = nn.Sequential(nn.Linear(3, 777), nn.ReLU(), nn.Linear(777, 1)), [], []
    model[1].register_forward_hook(lambda _module, _inputs, output: seen.append(weakref.ref(output)))

    def count():
        wide = [found for found in gc.get_objects() if type(found) is torch.Tensor and found.shape == (5, 777)]
        return len(wide) + sum(reference() is not None for reference in seen)

    def step():
        if torch.autograd._profiler_enabled():
            alive.append(count())
        model(torch.ones(5, 3)).sum().backward()

    base = record(model, step, tmp_path / "base", steps=0) if isolated else None
    gc.disable()
    try:
        record(model, step, tmp_path / "run", steps=1, warmup=1, against=base)
        assert (alive[-1], count()) == (0, 0)
    finally:
        gc.enable()


class BiasedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(4))

    def forward(self, x):
        def biased(score, _batch, _head, query, key):
            return score + self.bias[key] * query

        return flex.flex_attention(x, x, x, biased)


def test_a_bias_that_flex_attention_captures_keeps_its_gradient(tmp_path, monkeypatch):
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)  # its backward is refused on a CPU, but runs
    torch.manual_seed(0)
    model, x = BiasedAttention(), torch.randn(1, 1, 4, 16, requires_grad=True)
    scores = x @ x.mT / 4 + model.bias * torch.arange(4)[:, None]
    (expected,) = torch.autograd.grad((scores.softmax(-1) @ x).square().sum(), model.bias)

    run = record(model, lambda: model(x).square().sum().backward(), tmp_path, steps=0)

    torch.testing.assert_close(tensors(run, "gradients")["bias"], expected, rtol=1e-4, atol=1e-4)
    assert json.loads((run / "diagnosis/facts.json").read_text())["compiled"] is None


def test_code_is_compiled_again_after_a_recording(tmp_path):
    torch._dynamo.reset()
    model, graphs = nn.Linear(1, 1), []
    record(model, lambda: model(torch.ones(1)), tmp_path, steps=0)
    torch.compile(torch.sin, backend=lambda graph, _inputs: graphs.append(graph) or graph)(torch.ones(1))
    assert len(graphs) == 1


def test_a_torch_that_cannot_suspend_compiled_code_is_refused(tmp_path, monkeypatch):
    monkeypatch.delattr(torch.compiler, "set_stance")
    with pytest.raises(InputError, match=r"PyTorch 2\.6 or later"):
        Recorder(nn.Linear(1, 1), tmp_path)


def test_an_offloaded_model_computes_where_its_mesh_is(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    model = nn.Linear(1, 1)
    assert find_accelerators(model) == []
    model.weight.device_mesh = SimpleNamespace(device_type="cuda")  # as a DTensor under CPUOffloadPolicy has
    assert find_accelerators(model) == [torch.device("cuda", 3)]


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this torch has no float4")
@pytest.mark.parametrize(("added", "verdict"), [(0, "unchanged"), (1, "regressed")])
def test_packed_float4_is_judged_by_what_is_made_of_it(tmp_path, added, verdict):
    def recorded(name, added, **options):
        model = nn.Sequential(nn.Identity(), nn.Identity())
        model[0].forward = lambda x: (x.to(torch.uint8) + added).view(torch.float4_e2m1fn_x2)
        model[1].forward = lambda packed: packed.view(torch.uint8).float()
        return record(model, lambda: model(torch.arange(4.0)), tmp_path / name, steps=0, **options)

    base = recorded("base", 0)
    result = compare(base, recorded("port", added, against=base))
    assert (result.verdict, len(result.findings) > 0) == (verdict, bool(added))
