"""The trace, and the bridge from its module labels to dotted names."""

from collections import Counter

import pytest
import torch
from torch import nn

from compare_interface.recording import record
from tests.recording.runs import modules, order, record_briefly, trace


def widths_by_name(run):
    """Follow the bridge as a reader would. Every Linear here has its own width, which the trace's shapes reveal."""
    seen, names = Counter(), {}
    for name, class_name in modules(run):
        names[f"nn.Module: {class_name}_{seen[class_name]}"] = name
        seen[class_name] += 1
    events = trace(run)["traceEvents"]
    return {
        (names[frame["name"]], operator["args"]["Input Dims"][1][0])
        for frame in events
        if frame["name"].startswith("nn.Module: Linear_")
        for operator in events
        if operator["name"] == "aten::linear" and frame["ts"] <= operator["ts"] <= frame["ts"] + frame["dur"]
    }


def test_default_schedule_profiles_five_steps_without_hooks(tmp_path):
    model, hooked = nn.Linear(1, 1), []

    def step():
        model(torch.ones(1))
        hooked.append(bool(model._compiled_call_impl or model._forward_pre_hooks or model.weight._backward_hooks))

    names = [event["name"] for event in trace(record(model, step, tmp_path))["traceEvents"]]

    assert hooked == [True] + [False] * (3 + 5 + 1 + 20)
    assert sorted(name for name in names if name.startswith("ProfilerStep")) == [
        f"ProfilerStep#{n}" for n in range(3, 8)
    ]
    assert names.count("nn.Module: Linear_0") == 5
    assert "[memory]" in names


def test_modules_outside_the_model_hold_their_place_without_a_name(tmp_path):
    model, teacher = nn.Sequential(nn.Linear(1, 2), nn.Linear(2, 3)), nn.Linear(1, 4)
    loss, x = nn.MSELoss(), torch.ones(1)
    run = record_briefly(model, lambda: loss(teacher(x).sum(), model(x).sum()), tmp_path)

    assert modules(run) == [(None, "Linear"), ("", "Sequential"), ("0", "Linear"), ("1", "Linear"), (None, "MSELoss")]
    assert widths_by_name(run) == {(None, 4), ("0", 2), ("1", 3)}


def test_the_bridge_holds_when_each_step_takes_another_path(tmp_path):
    experts = nn.ModuleList(nn.Linear(1, width) for width in (1, 2, 3, 4))
    route = iter([0, 1, 3, 2])  # hooked, warm-up, timed, timed
    run = record(experts, lambda: experts[next(route)](torch.ones(1)), tmp_path, steps=2, warmup=1)

    assert modules(run) == [("3", "Linear"), ("2", "Linear"), ("0", "Linear")]
    assert widths_by_name(run) == {("3", 4), ("2", 3)}


def test_a_label_shared_by_two_classes_of_one_name_is_not_guessed(tmp_path):
    namesake = type("Linear", (nn.Linear,), {})
    model = nn.Sequential(nn.Linear(1, 2), namesake(2, 3), nn.Linear(3, 4))
    run = record_briefly(model, lambda: model(torch.ones(1)), tmp_path)

    assert widths_by_name(run) == {(None, 2), (None, 3), ("2", 4)}


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.module = nn.Sequential(nn.Linear(1, 2), nn.Tanh())  # named like DDP's attribute, but no wrapper

    def forward(self, x):
        return self.module(x) * 2


@pytest.mark.parametrize("part", ["whole", "submodule"])
def test_compiled_models_keep_their_names_and_are_timed_compiled(tmp_path, part):
    torch._dynamo.reset()
    graph_runs = []

    def backend(graph, _inputs):
        def run(*args):
            graph_runs.append(sum(node.op.startswith("call") for node in graph.graph.nodes))
            return graph(*args)

        return run

    model = Outer()
    if part == "whole":
        model = torch.compile(model, backend=backend)
    else:
        model.module = torch.compile(model.module, backend=backend)

    def step():
        model(torch.ones(1)).sum().backward()

    step()
    run = record_briefly(model, step, tmp_path)

    assert order(run, "activations") == ["module.0", "module.1", "module", "<root>"]
    assert sorted(order(run, "gradients")) == ["module.0.bias", "module.0.weight"]
    assert {name for name, _ in modules(run)} == {None, "", "module", "module.0", "module.1"}
    assert set(graph_runs) == {3 if part == "whole" else 2}  # one unbroken graph: linear, tanh and the product
    assert widths_by_name(run / "eager") == {("module.0", 2)}
