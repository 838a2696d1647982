"""`Recorder` around loops that call no function of ours, and the tensors of real training code."""

import pytest
import torch
from torch import nn

from compare_interface import InputError, Recorder, compare, record
from tests.recording.runs import diagnosis, modules, trace, values, visible_files


def scaling(weight=3.0):
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    nn.init.constant_(model[0].weight, weight)
    return model


def train(model, steps, micro_batches=1):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(steps):
        for number in range(micro_batches):
            model(torch.tensor([number + 1.0])).backward()
        optimizer.step()
        optimizer.zero_grad()


def calls_per_step(run, name):
    events = trace(run)["traceEvents"]
    steps = sorted((e["ts"], e["ts"] + e["dur"]) for e in events if e["name"].startswith("ProfilerStep"))
    inside = [(e["ts"], e["ts"] + e["dur"]) for e in events if e["name"] == name]
    return [sum(start <= first and last <= end for first, last in inside) for start, end in steps]


def test_a_step_runs_from_update_to_update_and_the_loop_is_undisturbed(tmp_path):
    model = scaling()
    with Recorder(model, tmp_path, steps=2, warmup=1) as recorder:
        train(model, 6, micro_batches=2)
        assert (tmp_path / "modules.json").exists()  # long before the loop ends

    assert recorder.folder == tmp_path
    assert values(tmp_path, "gradients") == {"0.weight": [[3]]}  # 1 + 2
    assert diagnosis(tmp_path, "updates") == {"0.weight": [[-1.5]]}
    assert calls_per_step(tmp_path, "nn.Module: Sequential_0") == [2, 2]
    assert calls_per_step(tmp_path, "Optimizer.step#SGD.step") == [1, 1]
    assert modules(tmp_path) == [("", "Sequential"), ("0", "Linear")]
    assert model[0].weight.item() == 3 - 6 * 1.5
    assert not any(module._compiled_call_impl or module._forward_pre_hooks for module in model.modules())


def test_in_inference_each_call_is_a_step(tmp_path):
    model = scaling()
    with Recorder(model, tmp_path, steps=2, warmup=0), torch.no_grad():
        for number in range(3):  # exactly as many as it wants
            model(torch.tensor([number + 1.0]))
    assert values(tmp_path, "activations") == {"0": [3], "<root>": [3]}
    assert calls_per_step(tmp_path, "nn.Module: Linear_0") == [1, 1]


def test_a_short_loop_keeps_its_tensors_and_a_failing_one_the_earlier_recording(tmp_path):
    model = scaling()
    with pytest.warns(UserWarning, match="ran 2 of the 9 steps.*only tensors"), Recorder(model, tmp_path):
        train(model, 2)
    files = visible_files(tmp_path)
    assert "tensors/gradients.safetensors" in files and not list(tmp_path.glob("*.gz"))

    for steps in (0, 1, 5):
        with pytest.raises(ZeroDivisionError), Recorder(model, tmp_path):
            train(model, steps), 1 / 0
    with pytest.raises(InputError, match="called neither"), Recorder(model, tmp_path):
        train(scaling(), 1)
    assert (visible_files(tmp_path), values(tmp_path, "activations")["0"]) == (files, [3])
    assert not torch.autograd._profiler_enabled() and not model._compiled_call_impl


def test_a_loop_that_compiles_the_model_is_timed_compiled_and_says_what_is_unchecked(tmp_path):
    torch._dynamo.reset()
    model, graphs = scaling(), []
    with Recorder(model, tmp_path, steps=1, warmup=1):
        train(torch.compile(model, backend=lambda graph, _inputs: graphs.append(graph) or graph), 4)
    assert (len(graphs), values(tmp_path, "activations")) == (1, {"0": [3], "<root>": [3]})
    assert any("compiled code is not checked" in warning for warning in compare(tmp_path, tmp_path).warnings)


def test_a_hugging_face_trainer_needs_one_line(tmp_path):
    hf = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    for name, decay in (("base", 0.0), ("decayed", 0.1)):
        torch.manual_seed(0)
        model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=30, n_positions=8, n_embd=8, n_layer=1, n_head=2))
        options = {"max_steps": 4, "save_strategy": "no", "use_cpu": True, "disable_tqdm": True, "learning_rate": 0.01}
        settings = hf.TrainingArguments(tmp_path / "out", weight_decay=decay, gradient_accumulation_steps=2, **options)
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(30, (64, 8))]
        trainer = hf.Trainer(model, settings, train_dataset=rows)
        with Recorder(model, tmp_path / name, steps=1, warmup=1):
            trainer.train()

    assert calls_per_step(tmp_path / "base", "nn.Module: GPT2LMHeadModel_0") == [2]
    (origin,) = [f for f in compare(tmp_path / "base", tmp_path / "decayed").findings if f.accuracy == "origin"]
    assert origin.phase == "update" and "weight_decay is 0.1, against 0 in the base" in origin.reason


def test_megatrons_main_grad_is_the_gradient(tmp_path):
    class Accumulating(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.x, context.weight = x, weight
            return x * weight

        @staticmethod
        def backward(context, gradient):
            context.weight.main_grad += gradient * context.x
            context.weight.grad_added_to_main_grad = True
            return None, torch.full_like(context.weight, 999.0)  # a dummy

    model = scaling()
    weight = model[0].weight
    weight.main_grad = torch.full_like(weight, 100.0)
    model[0].forward = lambda x: Accumulating.apply(x, weight)

    def step():
        for x in (2.0, 5.0):
            model(torch.tensor([[x]])).backward()
        weight.main_grad.zero_()

    assert values(record(model, step, tmp_path, steps=0), "gradients") == {"0.weight": [[7]]}


class Quantised(torch.Tensor):
    """Like torchao's: it has no memory of its own, and knows few operators."""

    def __new__(cls, integers, scale):
        tensor = torch.Tensor._make_wrapper_subclass(cls, integers.shape, dtype=torch.float32)
        tensor.integers, tensor.scale = integers, scale
        return tensor

    def dequantize(self):
        return self.integers * self.scale

    @classmethod
    def __torch_dispatch__(cls, function, _types, args=(), kwargs=None):
        if function is torch.ops.aten.detach.default:
            return cls(args[0].integers, args[0].scale)
        raise NotImplementedError(function)


def test_a_tensor_subclass_is_stored_as_the_numbers_it_stands_for(tmp_path):
    model = nn.Sequential(nn.Identity(), nn.Identity())
    model[1].weight = nn.Parameter(Quantised(torch.tensor([3]), 0.5), requires_grad=False)
    model[1].forward = lambda x: x.dequantize() * model[1].weight.dequantize()

    def step():
        model(Quantised(torch.tensor([8]), 0.25))

    record(model, step, tmp_path / "base", steps=0)
    run = record(model, step, tmp_path / "again", steps=0, against=tmp_path / "base")
    assert (values(run, "activations"), diagnosis(run, "weights")) == (
        {"0": [2], "1": [3], "<root>": [3]},
        {"1.weight": [1.5]},
    )
