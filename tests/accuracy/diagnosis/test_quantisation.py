"""A quantised model is judged by what its format should cost, and then by its output."""

import copy
import json
import math

import pytest
import torch
from torch import nn

from compare_interface import InputError, compare, compare_models, record
from tests.accuracy.diagnosis.subjects import TOKENS, fresh, inference, spoil

LINEARS = [name for name, module in fresh().named_modules() if isinstance(module, nn.Linear)]


def confident():
    """Logits as far apart as a trained model's, so that an error moves its distribution."""
    model = fresh()
    model.head.weight.data *= 6
    return model


def rounded(levels, model=None):
    model = model or confident()
    for name in LINEARS:
        weight = model.get_submodule(name).weight
        scale = weight.data.abs().amax(1, keepdim=True) / levels
        weight.data = (weight.data / scale).round() * scale
    return model


def compared(candidate, base=None, **options):
    return compare_models(base or confident(), candidate, lambda model: model(TOKENS), steps=0, **options)


def origins(result):
    return [finding.name for finding in result.findings if finding.accuracy == "origin"]


@torch.no_grad()
def divergence(model, tokens=TOKENS):
    truth, logits = (side(tokens).double().flatten(0, 1).log_softmax(-1) for side in (confident(), model))
    return float(nn.functional.kl_div(logits, truth, log_target=True, reduction="batchmean"))


@torch.no_grad()
def perplexity(model):
    return math.exp(nn.functional.cross_entropy(model(TOKENS)[:, :-1].flatten(0, 1), TOKENS[:, 1:].flatten()))


def test_int8_passes_and_its_quality_is_reported(tmp_path):
    model = rounded(127)
    result = compared(model, fail_on="accuracy,kl:0.01,perplexity:1%")
    assert (result.verdict, result.findings, result.failed_gates) == ("unchanged", [], [])
    agreement = float((model(TOKENS).argmax(-1) == confident()(TOKENS).argmax(-1)).float().mean())
    expected = {"kl": divergence(model), "top1_agreement": agreement}
    expected |= {"base_perplexity": perplexity(confident()), "comparison_perplexity": perplexity(model)}
    assert result.quality == pytest.approx(expected, rel=1e-3)
    assert json.loads(result.to_json(tmp_path / "report.json").read_text())["quality"] == result.quality


def test_int4_fails_by_its_divergence_unless_a_gate_allows_that():
    model = rounded(7)
    kl = divergence(model)
    result = compared(model, fail_on="accuracy")
    assert kl > 0.01 and (result.verdict, origins(result), result.failed_gates) == ("regressed", [], ["accuracy"])
    assert "KL divergence" in repr(result)
    assert compared(model, fail_on=f"accuracy,kl:{1.1 * kl:.5f}").verdict == "unchanged"
    assert compared(model, fail_on=f"kl:{0.9 * kl:.5f}").failed_gates == [f"kl:{0.9 * kl:.5f}"]


@pytest.mark.parametrize(("levels", "factor"), [(127, 1.1), (7, 1.5), (7, -1)])
def test_a_wrong_scale_is_the_only_origin(levels, factor):
    model = rounded(levels)
    model.blocks[1].down.weight.data *= factor
    result = compared(model)
    assert (result.verdict, origins(result)) == ("regressed", ["blocks.1.down"])
    assert "times the base's" in result.findings[0].reason


def test_a_wrong_kernel_and_a_wrong_activation_are_origins_beside_quantisation():
    model = rounded(127)
    spoil(model.blocks[0].up, lambda y: y.roll(1, -1))
    model.blocks[2].act = nn.GELU("tanh").eval()
    assert origins(compared(model)) == ["blocks.0.up", "blocks.2.act"]


def test_a_swapped_activation_is_blamed_on_neither_its_mode_nor_the_quantised_layers():
    model = rounded(127)
    model.blocks[2].act = nn.ReLU()  # in training mode, as every new module is
    result = compared(model)
    assert origins(result) == ["blocks.2.act"] and "training" not in result.findings[0].reason
    assert not any(remark.startswith("Keep") for remark in result.remarks)


def test_weights_that_only_differ_a_little_are_not_taken_for_quantised():
    model = confident()
    model.blocks[1].up.weight.data *= 1 + 0.005 * torch.randn(32, 16)
    assert origins(compared(model)) == ["blocks.1.up"]


def test_two_models_in_the_same_format_must_agree():
    model = rounded(7)
    spoil(model.blocks[1].up, lambda y: y * 1.01)
    assert origins(compared(model, base=rounded(7))) == ["blocks.1.up"]


def test_plain_recordings_are_judged_alike(tmp_path):
    broken = rounded(127)
    broken.blocks[2].up.weight.data *= 1.5
    models = {"base": confident(), "int8": rounded(127), "int4": rounded(7), "broken": broken}
    base, *others = (record(model, inference(model), tmp_path / name, steps=0) for name, model in models.items())
    results = [compare(base, other) for other in others]
    answers = [("unchanged", []), ("regressed", []), ("regressed", ["blocks.2.up"])]
    assert [(result.verdict, origins(result)) for result in results] == answers
    assert results[0].quality.comparison_perplexity == pytest.approx(perplexity(models["int8"]), rel=1e-4)


class Packed(nn.Module):
    """A quantiser's own layer, whose weight is a buffer of codes."""

    def __init__(self, linear, step):
        super().__init__()
        self.register_buffer("codes", (linear.weight.data / step).round().to(torch.int8))
        self.bias, self.step = linear.bias, step

    def forward(self, x):
        return nn.functional.linear(x, self.codes * self.step, self.bias)


def test_advice_names_the_layer_with_most_effect_and_its_price():
    model = confident()
    model.blocks[0].up, model.blocks[2].up = Packed(model.blocks[0].up, 0.02), Packed(model.blocks[2].up, 0.02)
    kept = copy.deepcopy(model)
    model.blocks[1].down = Packed(model.blocks[1].down, 0.08)
    result = compared(model)
    weights, advice = result.remarks[-2:]
    total = 4 * sum(parameter.numel() for parameter in confident().parameters())
    assert f"{(total - 3 * 3 * 512) / 1e6:.2g} MB, against {total / 1e6:.2g} MB" in weights
    assert advice.endswith(": blocks.1.down.") and f"(+{3 * 512 / 1e6:.2g} MB" in advice
    assert 0.5 < float(advice.partition("KL about ")[2].partition(")")[0]) / divergence(kept) < 2
    assert origins(result) == []


def test_batches_are_averaged_and_the_worst_is_diagnosed():
    batches, model = [TOKENS % 20, TOKENS[:1, :6] % 20 + 20], rounded(7)
    result = compare_models(confident(), model, lambda side, batch: side(batch), batches=iter(batches), steps=0)
    expected = (24 * divergence(model, batches[0]) + 6 * divergence(model, batches[1])) / 30
    assert result.quality.kl == pytest.approx(expected, rel=1e-3)
    model = confident()
    model.embed.weight.data[20:] *= 1.01  # only the second batch has these tokens
    result = compare_models(confident(), model, lambda side, batch: side(batch), batches=batches, steps=0)
    assert origins(result) == ["embed"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*quantize_per_tensor")
def test_dynamic_quantisation_passes_and_is_not_blamed_on_training_mode():
    model = torch.ao.quantization.quantize_dynamic(fresh(), {nn.Linear})
    result = compared(model, base=fresh(), fail_on="accuracy")
    assert (result.verdict, result.failed_gates, result.warnings) == ("unchanged", [], [])
    layer = model.blocks[1].up
    weight = layer.weight()
    layer.set_weight_bias(
        torch._make_per_tensor_quantized_tensor(weight.int_repr(), 1.5 * weight.q_scale(), 0), layer.bias()
    )
    (finding,) = compared(model, base=fresh()).findings
    assert finding.name == "blocks.1.up" and "training" not in finding.reason


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_static_quantisation_passes_although_its_tensors_cannot_be_replaced():
    tools, images = torch.ao.quantization, torch.randn(8, 3, 6, 6, generator=torch.Generator().manual_seed(0))

    def network():
        layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 10)
        return nn.Sequential(tools.QuantStub(), *layers, tools.DeQuantStub())

    model = fresh(network)
    model.qconfig = tools.get_default_qconfig()
    tools.prepare(model, inplace=True)(images)
    result = compare_models(fresh(network), tools.convert(model), lambda side: side(images), steps=0)
    assert (result.verdict, result.warnings) == ("unchanged", [])


def test_random_weights_that_happen_to_lie_on_a_grid_loosen_no_limit():
    base = confident()
    base.blocks[0].up.weight.data = torch.randint(-127, 128, (32, 16)) / 512
    base.blocks[0].up.weight.data += 1e-4 * torch.randn(32, 16)
    assert "quantis" not in repr(compared(copy.deepcopy(base).bfloat16(), base=base))


def test_a_model_without_logits_is_judged_by_its_outputs_error(tmp_path):
    def recorded(name, model):
        model.head = nn.Sequential(model.head, nn.Tanh())
        return record(model, inference(model), tmp_path / name, steps=0)

    base = recorded("base", fresh())
    results = [compare(base, recorded(str(levels), rounded(levels, fresh()))) for levels in (127, 3)]
    assert [(result.verdict, result.quality) for result in results] == [("unchanged", None), ("regressed", None)]
    with pytest.raises(InputError, match="no logits"):
        compare(base, tmp_path / "127", fail_on="kl:0.01")


@pytest.mark.parametrize(("batches", "message"), [([], "empty"), (TOKENS, "list of batches"), ({"x": 1}, "list of")])
def test_bad_batches_are_named(batches, message):
    with pytest.raises(InputError, match=message):
        compare_models(fresh(), fresh(), lambda model, batch: model(batch), batches=batches)
