"""Recording again, failing halfway, and bad usage."""

import sys

import pytest
import torch
from torch import nn

from compare_backend.model.errors import InputError
from compare_interface.recording import record
from tests.recording.runs import record_briefly, values, visible_files

INFERENCE_FILES = [
    "diagnosis/facts.json",
    "diagnosis/weights.safetensors",
    "model_memory.json",
    "modules.json",
    "rank0.pt.trace.json.gz",
    "step_times.json",
    "tensors/activations.safetensors",
    "tensors/inputs.safetensors",
]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_recording_again_drops_stale_tensors_and_keeps_other_files(tmp_path):
    model = nn.Linear(1, 1)
    record_briefly(model, lambda: model(torch.ones(1)).backward(), tmp_path)
    record_briefly(model, lambda: model(torch.ones(1)), tmp_path / "rank3")
    assert (tmp_path / "tensors/gradients.safetensors").exists()
    (tmp_path / "tensors/notes.txt").write_text("mine")
    (tmp_path / "rank4").mkdir()
    (tmp_path / "rank4/modules.json").write_text("mine")

    run = record_briefly(model, torch.no_grad()(lambda: model(torch.zeros(1))), str(tmp_path))

    assert run == tmp_path
    assert visible_files(run) == sorted([*INFERENCE_FILES, "tensors/notes.txt", "rank4/modules.json"])
    assert values(run, "inputs") == {"<root>": [0]}
    assert (run / "tensors/inputs.safetensors").stat().st_mode == (run / "tensors/notes.txt").stat().st_mode


@pytest.mark.parametrize("name", ["modules.json", "rank0.pt.trace.json.gz", "tensors"])
def test_a_file_in_the_way_is_refused_before_any_step(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}: not written by record"):
        record(nn.Identity(), lambda: pytest.fail("ran a step"), tmp_path)
    assert snapshot(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.parametrize("good_steps", [0, 1, 2], ids=["hooked", "warm-up", "timed"])
def test_a_failing_step_leaves_no_hooks_and_the_earlier_recording(tmp_path, good_steps):
    model = nn.Linear(1, 1)
    record_briefly(model, lambda: model(torch.ones(1)), tmp_path)
    before = snapshot(tmp_path)

    for folder in (tmp_path, tmp_path / "new"):
        batches = [torch.zeros(1)] * good_steps
        with pytest.raises(IndexError):
            record_briefly(model, lambda batches=batches: model(batches.pop()), folder)

    assert snapshot(tmp_path) == before
    assert not (model._forward_hooks or model._forward_pre_hooks or model.weight._backward_hooks)
    assert not (model._compiled_call_impl or nn.modules.module._global_forward_pre_hooks)
    assert not torch.autograd._profiler_enabled()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "gpt"}, "model must be a torch.nn.Module, not str"),
        ({"step": 0.5}, "step must be a function"),
        ({"step": lambda batch: batch}, "no arguments.*batch"),
        ({"step": lambda: nn.Identity()(1)}, "called neither the model nor"),
        ({"steps": -1}, "steps must be an integer of at least 0, not -1"),
        ({"steps": 2.0}, "steps must be an integer"),
        ({"warmup": -1}, "warmup must be an integer of at least 0"),
        ({"max_elements": 0}, "max_elements must be an integer"),
        ({"out_dir": None}, "out_dir must be a path"),
        ({"out_dir": __file__}, "cannot record into this folder"),
    ],
)
def test_bad_usage_is_named(tmp_path, arguments, message):
    model = nn.Identity()
    with pytest.raises(InputError, match=message):
        record(**{"model": model, "step": lambda: model(1), "out_dir": tmp_path / "run"} | arguments)
    assert snapshot(tmp_path) == {}


def test_recording_inside_another_profiler_is_refused(tmp_path):
    model = nn.Identity()
    with torch.profiler.profile(), pytest.raises(InputError, match="its own profiler"):
        record(model, lambda: model(1), tmp_path)


def test_a_build_of_torch_without_kineto_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.autograd, "kineto_available", lambda: False)
    with pytest.raises(InputError, match="lacks the Kineto profiler"):
        record(nn.Identity(), lambda: None, tmp_path)


def test_without_torch_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r'pip install "\.\[torch\]"'):
        record(None, lambda: None, tmp_path)
