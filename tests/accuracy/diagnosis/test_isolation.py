"""Each module on the base's own inputs: every fault at once, and what each does to the output."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from compare_backend.accuracy.diagnosis.notices import IsolatedAgainstAnother
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.runs import compare_dumps
from compare_backend.recording.rerunning import effect
from compare_interface import InputError, record
from tests.accuracy.diagnosis.subjects import (
    TOKENS,
    Block,
    fresh,
    inference,
    judged,
    module,
    origins,
    reason,
    scaled_gradient,
    spoil,
    training,
)

isolated = partial(judged, isolate=True)


def test_small_faults_show_behind_a_large_one_in_every_phase(tmp_path):
    model = fresh()
    model.blocks[0].act = nn.ReLU()
    model.blocks[1].residual = 0.999
    spoil(model.blocks[2].down, lambda y: y * 1.002)
    spoil(model.blocks[1].up, scaled_gradient(0.99))
    report = isolated(tmp_path, fresh(), model, training, partial(training, weight_decay=0.5))

    forward = dict.fromkeys(["blocks.0.act", "blocks.1", "blocks.2.down"], "forward")
    assert origins(report) == forward | {"blocks.1.up": "backward", "": "update"}
    assert module(report, "blocks.2.down").own_error == pytest.approx(0.002, rel=1e-3)
    assert module(report, "blocks.1.up").own_error == pytest.approx(0.01, rel=1e-3)
    assert {m.own_error for m in report.modules if m.verdict != "origin"} == {0}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_passes_and_a_wrong_scale_in_it_does_not(tmp_path, dtype):
    healthy = isolated(tmp_path, fresh(), fresh().to(dtype), partial(training, optimizer=torch.optim.SGD))
    assert (origins(healthy), healthy.failures) == ({}, [])
    model = fresh().to(dtype)
    spoil(model.blocks[1].down, lambda y: y * 1.02)
    assert origins(isolated(tmp_path, fresh(), model)) == {"blocks.1.down": "forward"}


def test_a_wrong_scale_shows_below_what_a_composite_may_round(tmp_path):
    """A bfloat16 block may be off by 5%, but rounding has no direction."""
    model = fresh().bfloat16()
    spoil(model.blocks[1], lambda y: y * 1.03)
    assert origins(isolated(tmp_path, fresh(), model, inference)) == {"blocks.1": "forward"}


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.first, self.head = nn.Embedding(40, 8), nn.Linear(8, 8), nn.Linear(8, 40)
        self.act, self.shift = nn.ReLU(inplace=True), 0.0

    def forward(self, tokens):
        x = self.first(self.embed(tokens)) + self.shift
        self.act(x)  # its result is not used
        return self.head(x)


def test_a_wrong_in_place_effect_is_the_childs_alone(tmp_path):
    model = fresh(InPlace)
    model.act = nn.LeakyReLU(0.2, inplace=True)
    assert origins(isolated(tmp_path, fresh(InPlace), model, inference)) == {"act": "forward"}


@pytest.mark.parametrize("step", [training, lambda model: torch.inference_mode()(lambda: model(TOKENS))])
def test_a_parent_may_rely_on_its_childs_in_place_effect(tmp_path, step):
    model = fresh(InPlace)
    spoil(model.first, lambda y: y * 1.5)
    assert origins(isolated(tmp_path, fresh(InPlace), model, step)) == {"first": "forward"}
    model = fresh(InPlace)
    model.shift = 0.5
    report = isolated(tmp_path, fresh(InPlace), model, step)
    assert origins(report) == {"": "forward"}
    assert "passes to act" in reason(report, "")
    assert module(report, "").effect is not None


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_activations_are_the_bases_too(tmp_path, reentrant):
    class Checkpointed(Block):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=reentrant)

    base, model = fresh(), fresh()
    base.blocks[1].__class__ = model.blocks[1].__class__ = Checkpointed
    spoil(model.blocks[1].norm, lambda y: y + 0.3)
    spoil(model.blocks[1].down, scaled_gradient(0.5))
    report = isolated(tmp_path, base, model, training)
    assert origins(report) == {"blocks.1.norm": "forward", "blocks.1.down": "backward"}


def test_a_port_with_other_names_is_isolated(tmp_path):
    model = fresh()
    port = nn.Sequential(model.embed, model.blocks, model.head).eval()
    spoil(model.blocks[0].up, lambda y: -y)
    spoil(model.blocks[2].act, lambda y: y * 1.001)
    assert origins(isolated(tmp_path, fresh(), port)) == {"1.0.up": "forward", "1.2.act": "forward"}


def test_effect_estimates_each_layers_own_divergence(tmp_path, monkeypatch):
    monkeypatch.setattr(effect, "DRAWS", 256)  # with the usual 16, one estimate scatters by a fifth

    def divergence(model):
        truth, logits = (side(TOKENS).detach().double().flatten(0, 1).log_softmax(-1) for side in (fresh(), model))
        return float(nn.functional.kl_div(logits, truth, log_target=True, reduction="batchmean"))

    def rounded(steps):
        model = fresh()
        for name, step in steps.items():
            weight = model.get_submodule(name).weight
            weight.data = (weight.data / step).round() * step
        return model

    steps = {"blocks.0.up": 0.01, "blocks.1.down": 0.1, "head": 0.003}
    report = isolated(tmp_path, fresh(), rounded(steps))

    for name, step in steps.items():
        assert module(report, name).effect == pytest.approx(divergence(rounded({name: step})), rel=0.25)
    quality, _, keep = report.highlights
    agreement = float((fresh()(TOKENS).argmax(-1) == rounded(steps)(TOKENS).argmax(-1)).float().mean())
    assert (quality.kl, quality.top1_agreement) == pytest.approx((divergence(rounded(steps)), agreement), rel=1e-3)
    assert (keep.modules, keep.share, keep.among) == (("blocks.1.down",), pytest.approx(0.99, abs=0.01), 3)


def test_isolation_trains_the_model_no_further(tmp_path):
    base, plain, model = fresh(), fresh(), fresh()
    record(base, training(base), tmp_path / "base", steps=0)
    steps = training(plain), training(model)
    steps[0]()
    record(model, steps[1], tmp_path / "new", steps=0, against=tmp_path / "base")
    for step in steps:  # shows the optimizer's state
        step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_own_errors_hold_only_for_the_base_they_were_measured_on(tmp_path):
    model = fresh()
    spoil(model.head, lambda y: y * 2)
    isolated(tmp_path, fresh(), copy.deepcopy(model))
    other = record(model, inference(model), tmp_path / "other", steps=0)
    report = compare_dumps(other, tmp_path / "new", AccuracyOptions())
    assert (origins(report), report.warnings) == ({}, [IsolatedAgainstAnother()])


def test_a_base_that_cannot_serve_is_refused_before_any_step(tmp_path):
    model = fresh()
    sampled = record(model, inference(model), tmp_path / "base", steps=0, max_elements=100)
    for base, out_dir, message in [
        (sampled, tmp_path / "new", "only a sample of .* max_elements=None"),
        (sampled, sampled, "the same folder"),
        (tmp_path / "absent", tmp_path / "new", "must be a run folder"),
    ]:
        with pytest.raises(InputError, match=message):
            record(model, lambda: pytest.fail("ran a step"), out_dir, against=base)
    assert [path.name for path in tmp_path.iterdir()] == ["base"]


def test_a_layer_with_a_fused_path_is_isolated_by_the_children_that_were_recorded(tmp_path):
    def encoder():
        return nn.Sequential(nn.Embedding(40, 16), nn.TransformerEncoderLayer(16, 2, 32, batch_first=True))

    model = fresh(encoder)
    model[1].linear2.weight.data *= 1.1
    report = isolated(tmp_path, fresh(encoder), model)
    assert origins(report) == {"1.linear2": "forward"}
    assert module(report, "1").own_error == 0
