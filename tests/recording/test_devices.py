"""The paths for NPUs and graphs, against stand-ins: they have not run on hardware."""

import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from compare_backend.recording.portable import run_writer
from compare_interface import compare, record
from tests.recording.runs import modules, order, values, visible_files


@pytest.mark.parametrize("failing", ["start", "step", "stop", "silently"])
def test_a_failing_npu_profiler_does_not_cost_the_tensors(tmp_path, monkeypatch, failing):
    def method(name):
        def call():
            if name == failing:
                raise RuntimeError("ERR00100 call acl api\nfailed")

        return call

    api = SimpleNamespace(
        profile=lambda **_: SimpleNamespace(**{name: method(name) for name in ("start", "step", "stop")}),
        ProfilerActivity=SimpleNamespace(CPU=0, NPU=1),
        ProfilerLevel=SimpleNamespace(Level1=1),
        **dict.fromkeys(("schedule", "tensorboard_trace_handler", "_ExperimentalConfig"), lambda *_, **__: None),
    )
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(profiler=api))
    timed = run_writer.ProfiledSteps
    monkeypatch.setattr(timed, "synchronize", lambda _: None)
    monkeypatch.setattr(run_writer, "ProfiledSteps", lambda *plan: timed(*plan[:-1], [SimpleNamespace(type="npu")]))
    model = nn.Identity()

    cause = "wrote no trace" if failing == "silently" else "acl api failed"
    with pytest.warns(UserWarning, match=f"only tensors are recorded.*{cause}"):
        run = record(model, lambda: model(torch.ones(1)), tmp_path)

    assert (values(run, "activations"), modules(run)) == ({"<root>": [1]}, [("", "Identity")])


def test_a_graphed_module_is_also_run_eagerly_and_checked(tmp_path):
    model = nn.Sequential(nn.Sequential(nn.Tanh()))
    base = record(model, lambda: model(torch.ones(1)), tmp_path / "base", steps=0)

    def make_graphed_callables():  # torch's puts such a function on the module
        model[0].forward = lambda x: 2 * x.tanh()

    make_graphed_callables()
    replay = model[0].forward
    run = record(model, lambda: model(torch.ones(1)), tmp_path / "graphed", steps=1, warmup=0)

    assert order(run, "activations") == ["0.0", "0", "<root>"]
    assert visible_files(run / "eager") == ["model_memory.json", "modules.json", "rank0.pt.trace.json.gz"]
    assert model[0].forward is replay
    assert [finding.name for finding in compare(base, run).findings] == ["0"]
