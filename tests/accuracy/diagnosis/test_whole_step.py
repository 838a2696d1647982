"""A plain recording names the phase and the cause of an error."""

import shutil
from functools import partial

import pytest
import torch
from torch import nn

from compare_backend.accuracy.diagnosis.notices import DifferentDraws, DifferentInputs, HarmlessWeights, RoundingOrFault
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.runs import compare_dumps
from tests.accuracy.diagnosis.subjects import (
    TOKENS,
    Block,
    fresh,
    judged,
    loss_of,
    origins,
    reason,
    said,
    scaled_gradient,
    spoil,
    training,
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["blocks.1.act", "blocks.2", "embed"])
def test_a_halved_gradient_begins_in_its_module(tmp_path, name, dtype):
    model = fresh().to(dtype)
    spoil(model.get_submodule(name), scaled_gradient(0.5))
    report = judged(tmp_path, fresh(), model, training)
    assert origins(report) == {name: "backward"}
    assert "gradient" in reason(report, name)


@pytest.mark.parametrize(("dtype", "named"), [(torch.float32, {"blocks.1": "backward"}), (torch.bfloat16, {})])
def test_in_half_precision_only_isolation_tells_a_parents_small_gradient_fault_from_rounding(tmp_path, dtype, named):
    class Lossy(Block):
        def forward(self, x):
            return x + self.drop(self.down(self.act(scaled_gradient(0.875)(self.up(self.norm(x))))))

    model = fresh().to(dtype)
    model.blocks[1].__class__ = Lossy
    report = judged(tmp_path, fresh(), model, training)
    assert (origins(report), isinstance(report.unfit, RoundingOrFault)) == (named, not named)
    assert origins(judged(tmp_path, fresh(), model, training, isolate=True))["blocks.1"] == "backward"


def test_other_labels_are_not_blamed_on_a_layer(tmp_path):
    def step(factor):
        return lambda model: lambda: (factor * loss_of(model)).backward()

    report = judged(tmp_path, fresh(), fresh(), step(1), step(2))
    assert origins(report) == {"": "backward"}
    assert "that the loss sends" in reason(report, "")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_changed_weight_decay_is_one_origin_with_its_values(tmp_path, dtype):
    report = judged(tmp_path, fresh(), fresh().to(dtype), training, partial(training, weight_decay=0.1))
    assert origins(report) == {"": "update"}
    assert reason(report, "").startswith("the optimizer's weight_decay is 0.1, against 0.01 in the base")


def test_a_wrong_update_is_found_without_a_setting_or_an_optimizer(tmp_path):
    def by_hand(head_rate):
        def step(model):
            loss_of(model).backward()
            for name, parameter in model.named_parameters():
                parameter.data -= (head_rate if name == "head.bias" else 0.1) * parameter.grad

        return lambda model: partial(step, model)

    report = judged(tmp_path, fresh(), fresh(), by_hand(0.1), by_hand(0.08))
    assert origins(report) == {"head": "update"}
    assert "update of its bias is off by 20%" in reason(report, "head")


def test_changed_clipping_is_named_although_adam_hides_it(tmp_path):
    def clipping(norm):
        return partial(training, before_update=lambda model: nn.utils.clip_grad_norm_(model.parameters(), norm))

    report = judged(tmp_path, fresh(), fresh(), clipping(0.1), clipping(0.05))
    assert origins(report) == {"": "update"}
    assert "0.5 times the base's" in reason(report, "")


@pytest.mark.parametrize(
    ("dtype", "step"),
    [
        (torch.float32, partial(training, fused=True)),
        (torch.float32, partial(training, foreach=True)),
        (torch.float64, training),
        (torch.bfloat16, training),
    ],
)
def test_another_way_to_the_same_update_passes(tmp_path, dtype, step):
    report = judged(tmp_path, fresh(), fresh().to(dtype), training, step)
    assert (origins(report), report.failures, report.warnings) == ({}, [], [])


def test_scaled_weights_are_the_cause_even_behind_one_another(tmp_path):
    model = fresh()
    model.blocks[0].up.weight.data *= 1.5
    model.blocks[2].down.weight.data *= 1.01
    report = judged(tmp_path, fresh(), model, training)
    assert origins(report) == {"blocks.0.up": "forward", "blocks.2.down": "forward"}
    assert reason(report, "blocks.0.up").startswith("its weight differs by 50%")
    assert reason(report, "blocks.2.down").startswith("its weight differs by 1%")


def test_a_buffer_is_a_cause_only_if_an_output_shows_it(tmp_path):
    def normed():
        model = fresh()
        model.blocks[1].norm = nn.BatchNorm1d(12).eval()
        return model

    model = normed()
    model.blocks[1].norm.num_batches_tracked += 5
    report = judged(tmp_path, normed(), model)
    assert (report.failures, report.warnings) == ([], [HarmlessWeights(1, "blocks.1.norm.num_batches_tracked")])
    model.blocks[1].norm.running_var *= 2
    assert reason(judged(tmp_path, normed(), model), "blocks.1.norm").startswith("its running_var differs by 100%")


@pytest.mark.parametrize("isolate", [False, True])
def test_dropout_left_on_is_the_cause(tmp_path, isolate):
    report = judged(tmp_path, fresh(), fresh().train(), isolate=isolate)
    assert origins(report) == {f"blocks.{n}.drop": "forward" for n in range(3)}
    assert reason(report, "blocks.1.drop").startswith("it is in training mode in the comparison")


def test_other_random_numbers_and_other_inputs_cannot_be_judged(tmp_path):
    def after_a_draw(model):
        return lambda: (torch.rand(1), model(TOKENS))

    assert not judged(tmp_path, fresh().train(), fresh().train()).unfit
    report = judged(tmp_path, fresh().train(), fresh().train(), candidate_step=after_a_draw)
    assert (report.unfit, origins(report), report.failures) == (DifferentDraws("blocks.0.drop"), {}, [])
    report = judged(
        tmp_path, fresh(), fresh(), candidate_step=lambda model: lambda: model(TOKENS.flip(1)), isolate=True
    )
    assert (report.unfit, origins(report), report.failures) == (DifferentInputs("<root>"), {}, [])


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_a_grad_scaler_changes_nothing_unless_it_overflows(tmp_path, isolate, fused):
    def scaled(model, scale=1024.0):
        optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=fused), torch.amp.GradScaler("cpu", scale)

        def step():
            with torch.autocast("cpu", torch.float16):
                loss = loss_of(model)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

        return step

    report = judged(tmp_path, fresh(), fresh(), training, scaled, isolate)
    assert (origins(report), report.failures, report.missing) == ({}, [], 0)
    report = judged(tmp_path, fresh(), fresh(), training, partial(scaled, scale=2.0**40), isolate)
    assert (origins(report), report.failures) == ({}, [])
    assert "lower init_scale" in said(report.warnings)


def test_a_recording_of_the_first_release_compares_with_a_new_one(tmp_path):
    model = fresh()
    spoil(model.blocks[1].act, torch.neg)
    judged(tmp_path, fresh(), model, training)
    shutil.rmtree(tmp_path / "base" / "diagnosis")
    report = compare_dumps(tmp_path / "base", tmp_path / "new", AccuracyOptions())
    assert (origins(report), report.one_sided, report.warnings) == ({"blocks.1.act": "forward"}, 0, [])


def test_a_bias_gradient_that_nearly_cancels_is_no_origin(tmp_path):
    signs = (
        torch.tensor([1.0, -1.0])[:, None, None] * torch.linspace(1, 2, 40) * torch.tensor([1, 1.002])[:, None, None]
    )

    def step(model):
        return lambda: (model(TOKENS).float() * signs).sum().backward()

    report = judged(tmp_path, fresh(), fresh().bfloat16(), step)
    rows = report.sheets[0].to_frame().set_index(["Tensor", "Kind"])
    assert rows.loc[("head.bias", "gradient"), "Relative Error"] > 0.5
    assert (origins(report), report.failures) == ({}, [])


def test_a_mask_of_booleans_and_one_to_add_are_not_held_against_each_other(tmp_path):
    class Attention(nn.Module):
        def forward(self, x, mask):
            return nn.functional.scaled_dot_product_attention(x, x, x, mask)

    x, allowed = torch.randn(1, 4, 8, generator=torch.Generator().manual_seed(0)), torch.ones(1, 4, 4).tril().bool()

    def masked(mask):
        return lambda model: lambda: model(x, mask)

    added = masked(torch.where(allowed, 0, -torch.inf))
    same, other = (judged(tmp_path, Attention(), Attention(), added, masked(m)) for m in (allowed, allowed.mT))
    assert (same.failures, same.unfit, origins(other)) == ([], None, {"": "forward"})
