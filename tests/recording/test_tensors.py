"""The keys and values in `tensors/`."""

import json
import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.recording.runs import metadata, order, record_briefly, tensors, values


def scaling(weight):
    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, weight)
    return layer


class Twice(nn.Module):
    def __init__(self, call=lambda layer, x: layer(x)):
        super().__init__()
        self.layer, self.call = scaling(3.0), call

    def forward(self, x):
        return self.call(self.layer, self.call(self.layer, x))


@pytest.mark.parametrize(
    "call",
    [
        lambda layer, x: layer(x),
        lambda layer, x: checkpoint(layer, x, use_reentrant=True),
        lambda layer, x: checkpoint(layer, x, use_reentrant=False),
    ],
    ids=["plain", "reentrant checkpoint", "checkpoint"],
)
def test_a_training_step_is_recorded_before_the_weights_move(tmp_path, call):
    model = Twice(call)
    model.layer.weight.grad = torch.tensor([[100.0]])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        model(torch.tensor([2.0], requires_grad=True)).backward()
        optimizer.step()
        optimizer.zero_grad()

    run = record_briefly(model, step, tmp_path)

    assert values(run, "inputs") == {"<root>": [2], "layer": [2], "layer#1": [6]}
    assert values(run, "activations") == {"layer": [6], "layer#1": [18], "<root>": [18]}
    assert values(run, "gradients") == {"layer.weight": [[12]]}  # d(w * w * x)/dw = 2 * 3 * 2
    assert order(run, "inputs") == ["<root>", "layer", "layer#1"]
    assert order(run, "activations") == ["layer", "layer#1", "<root>"]
    assert metadata(run, "gradients") == {"format_version": "1", "order": '["layer.weight"]', "sampled": "{}"}


def test_nested_values_and_keywords_get_slots(tmp_path):
    @dataclass
    class Extra:
        aux: torch.Tensor

    class Cache:
        keys = torch.zeros(1)

    class Structured(nn.Module):
        def forward(self, x, pair=None, mask=None):
            return {"loss": None, "logits": x + 1, "states": (x + 2, [Extra(x + 3)]), "cache": Cache()}

    model, x = Structured(), torch.tensor(0)

    def step():
        model(mask=x + 9, x=x)
        model(x, (x + 7, x + 8))

    run = record_briefly(model, step, tmp_path)

    assert values(run, "inputs") == {"<root>": 0, "<root>:mask": 9, "<root>#1": 0, "<root>#1:1.0": 7, "<root>#1:1.1": 8}
    outputs = {"": 1, ":states.0": 2, ":states.1.0.aux": 3}
    assert values(run, "activations") == {
        call + slot: value for call in ("<root>", "<root>#1") for slot, value in outputs.items()
    }


def test_in_place_modules_do_not_overwrite_earlier_tensors(tmp_path):
    model = nn.Sequential(scaling(-1.0), nn.ReLU(inplace=True))
    run = record_briefly(model, torch.inference_mode()(lambda: model(torch.tensor([5.0]))), tmp_path)

    assert values(run, "inputs")["1"] == [-5]
    assert values(run, "activations") == {"0": [-5], "1": [0], "<root>": [0]}


def test_a_recursive_call_keeps_its_number_and_calls_are_capped(tmp_path):
    class Countdown(nn.Module):
        def forward(self, x):
            return self(x - 1) + 1 if x else x

    model = Countdown()
    run = record_briefly(model, lambda: model(torch.tensor(40)), tmp_path)

    expected = {"<root>": 40} | {f"<root>#{call}": 40 - call for call in range(1, 32)}
    assert values(run, "inputs") == values(run, "activations") == expected


def test_lazy_sparse_tied_and_frozen_parameters(tmp_path):
    model = nn.Sequential(nn.Embedding(2, 1, sparse=True), scaling(2.0), scaling(5.0), nn.LazyLinear(1))
    nn.init.ones_(model[0].weight)
    model[2].weight = model[1].weight
    model[3].bias.requires_grad = False

    def step():
        hidden = model[:3](torch.tensor([1]))
        (hidden + model[3](hidden.detach())).sum().backward()

    run = record_briefly(model, step, tmp_path)

    assert values(run, "gradients") == {"0.weight": [[0], [4]], "1.weight": [[4]], "3.weight": [[4]]}


def test_complex_values_are_stored_as_pairs(tmp_path):
    model = nn.Identity()
    run = record_briefly(model, lambda: model(torch.tensor([1 + 2j]).conj()), tmp_path)
    assert values(run, "activations") == {"<root>": [[1, -2]]}


def test_random_draws_repeat_and_the_callers_generators_are_untouched(tmp_path):
    model = nn.Dropout()

    def seed(number):
        random.seed(number), np.random.seed(number), torch.manual_seed(number)

    def draw():
        return random.random() + np.random.rand() + torch.rand(()).item()

    outputs = []
    for number in (1, 2):
        seed(number)
        next_draw = draw()
        seed(number)
        run = record_briefly(model, lambda: model(torch.full((64,), draw())), tmp_path)
        outputs.append(values(run, "activations")["<root>"])
        assert draw() == next_draw
    assert outputs[0] == outputs[1]
    assert 0 < outputs[0].count(0) < 64


def test_large_tensors_are_sampled_across_rows_and_columns(tmp_path):
    model, grid = nn.Identity(), torch.arange(128).reshape(16, 8)
    same_values_other_layout = grid.to(torch.bfloat16).t().contiguous().t()

    def step():
        model((grid, same_values_other_layout, grid[:2]))

    run = record_briefly(model, step, tmp_path, max_elements=16)

    # 128 / 16 = 8 would stay in column 0; the stride is 9.
    sample = [0, 9, 18, 27, 36, 45, 54, 63, 72, 81, 90, 99, 108, 117, 126]
    assert values(run, "activations") == {"<root>": sample, "<root>:1": sample, "<root>:2": grid[:2].tolist()}
    assert tensors(run, "activations")["<root>:1"].dtype == torch.bfloat16
    assert json.loads(metadata(run, "activations")["sampled"]) == {"<root>": [16, 8], "<root>:1": [16, 8]}


@pytest.mark.parametrize(("options", "stored"), [({}, 32_769), ({"max_elements": None}, 65_537)])
def test_sampling_is_on_by_default_and_can_be_turned_off(tmp_path, options, stored):
    model = nn.Identity()
    run = record_briefly(model, lambda: model(torch.zeros(65_537)), tmp_path, **options)
    assert tensors(run, "inputs")["<root>"].shape == (stored,)
