"""`compare_models()`."""

import json
import time

import pytest
import torch

from compare_interface import InputError, compare_models
from tests.accuracy.diagnosis.subjects import TOKENS, fresh, loss_of, scaled_gradient, spoil


def test_time_is_shown_beside_the_damage_but_decides_nothing():
    slow = fresh()
    spoil(slow.head, lambda y: time.sleep(0.02) or y)
    result = compare_models(fresh(), slow, lambda model: model(TOKENS), steps=2)
    assert (result.verdict, result.findings) == ("unchanged", [])
    head = result.tables["TimingVsAccuracy"].set_index("Module").loc["head"]
    assert head["Own Error"] == 0 and head["Base Forward(ms)"] > 0


def test_a_loss_checks_the_backward_pass_and_leaves_the_models_as_they_were():
    base, candidate = fresh(), fresh()
    base.head.bias.grad = gradient = torch.ones(40)
    spoil(candidate.blocks[0].up, lambda y: y * 1.5)
    spoil(candidate.blocks[2].act, scaled_gradient(0.5))
    result = compare_models(base, candidate, loss_of, steps=0)
    assert result.verdict == "regressed"
    assert {(f.name, f.phase) for f in result.findings} == {("blocks.0.up", "forward"), ("blocks.2.act", "backward")}
    assert base.head.bias.grad is gradient and gradient.eq(1).all() and candidate.head.bias.grad is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*quantize_per_tensor")
def test_effect_needs_no_gradient_of_the_candidate(tmp_path):
    quantised = torch.ao.quantization.quantize_dynamic(fresh(), {torch.nn.Linear})
    result = compare_models(fresh(), quantised, torch.inference_mode()(lambda model: model(TOKENS)), steps=0)
    effects = result.tables["TimingVsAccuracy"].set_index("Module")["Effect"]
    linears = {name for name, module in fresh().named_modules() if isinstance(module, torch.nn.Linear)}
    assert set(effects.index[effects > 0]) == linears
    assert any(
        "Keep in higher precision" in remark
        for remark in json.loads(result.to_json(tmp_path / "r.json").read_text())["remarks"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"candidate": "int4"}, "candidate must be a torch.nn.Module"),
        ({"forward": lambda: None}, "forward must be callable with model"),
        ({"forward": lambda model: fresh()(TOKENS)}, "did not call the model"),
        ({"forward": lambda model: model(TOKENS).sum().item()}, "must return logits or a loss, not float"),
    ],
)
def test_bad_usage_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        compare_models(**{"base": fresh(), "candidate": fresh(), "forward": loss_of} | arguments)
