"""What is allowed for in saved tensors, and that no allowance hides a fault."""

import pytest
import torch
from torch import nn

from compare_interface import compare_tensors, verify
from tests.accuracy.recording import write_run
from tests.accuracy.reports import column, compared, compared_files, noise, results, said, saved

NAN, INF = float("nan"), float("inf")
MASK = torch.tensor([[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]])


def test_leading_axes_of_one_are_no_difference_but_other_shapes_are(tmp_path):
    x = noise(3, 4)
    base = {"batch": x[None, None], "loss": x[0, :1], "wrong": x[None], "inner": x[:, None], "flat": x}
    new = {"batch": x, "loss": x[0, 0], "wrong": 2 * x, "inner": x, "flat": x.flatten()}
    report = compared_files(tmp_path, base, new)
    assert results(report) == {"batch": "pass", "loss": "pass", "wrong": "FAIL", "inner": "FAIL", "flat": "FAIL"}
    assert column(report, "Relative Error")["wrong"] == pytest.approx(1)
    assert "3 of 5 tensors were compared although the shapes differ" in said(report)


def test_the_strict_checks_allow_for_nothing(tmp_path):
    x = noise(3, 4)
    assert not verify(x[None], x)
    assert not compare_tensors(x[None], x)
    assert results(compared_files(tmp_path, {"x": x[None]}, {"x": x}, verify_mode="abs")) == {"x": "FAIL"}


@pytest.mark.parametrize(("dtype", "limit"), [(torch.bfloat16, 0.05), (torch.float16, 0.0075)])
def test_half_precision_saved_as_float32_is_held_to_its_own_limit(tmp_path, dtype, limit):
    x, whole = noise(64), torch.arange(129.0, 193.0)
    base = {"both": x.to(dtype).float(), "one": x, "wrong": x.to(dtype).float(), "full": x, "whole": whole}
    new = {name: (x * scale).to(dtype).float() for name, scale in (("both", 1.002), ("one", 1.002), ("wrong", 1.1))}
    report = compared_files(tmp_path, base, {**new, "full": x * 1.002, "whole": whole + 1})
    assert results(report) == {"both": "pass", "one": "pass", "wrong": "FAIL", "full": "FAIL", "whole": "FAIL"}
    assert column(report, "Limit")["both"] == pytest.approx(limit)


def test_a_recorded_module_that_rounds_to_bf16_is_not_excused(tmp_path):
    model, x = nn.Sequential(nn.Tanh()), noise(64)
    base = write_run(tmp_path / "base", model, lambda: model(x))
    model[0].register_forward_hook(lambda _module, _args, output: output.bfloat16().float())
    assert results(compared(base, write_run(tmp_path / "new", model, lambda: model(x))))["0"] == "FAIL"


@pytest.mark.parametrize(
    "layout",
    [lambda x: x, lambda x: x.transpose(0, 1), lambda x: x.flatten(0, 1), lambda x: x.view(2, 5, 3, 4).transpose(1, 2)],
    ids=["batch first", "tokens first", "flat", "heads"],
)
@pytest.mark.parametrize("filler", [NAN, 1e6])
def test_padding_neither_fails_a_tensor_nor_hides_a_fault(tmp_path, layout, filler):
    x = noise(2, 5, 12)
    padded, wrong = x.masked_fill(MASK[..., None] == 0, filler), x.clone()
    wrong[0, 2] += 0.1
    base = {"attention_mask": MASK, "right": layout(padded), "wrong": layout(padded)}
    report = compared_files(tmp_path, base, {"attention_mask": MASK, "right": layout(x), "wrong": layout(wrong)})
    assert results(report) == {"attention_mask": "pass", "right": "pass", "wrong": "FAIL"}
    assert column(report, "Max Difference")["wrong"] == pytest.approx(0.1, rel=1e-4)


def test_a_mask_covers_neither_weights_nor_another_batch_nor_a_side_that_disagrees(tmp_path):
    def batches(value, last_mask):
        x = torch.where(MASK == 0, value, 1.0)
        masks = {"a": MASK, "b": torch.ones_like(MASK), "c": last_mask}
        return {name: {"attention_mask": mask, "x": x, "weight": x} for name, mask in masks.items()}

    found = results(compared_files(tmp_path, batches(2.0, MASK), batches(3.0, MASK.flip(0))))
    assert [found[name] for name in ("a.x", "a.weight", "b.x", "c.x")] == ["pass", "FAIL", "FAIL", "FAIL"]


def test_a_recorded_models_mask_covers_its_modules(tmp_path):
    class Attending(nn.Module):
        def __init__(self, filler):
            super().__init__()
            self.filler, self.act = filler, nn.Tanh()

        def forward(self, x, attention_mask):
            return self.act(x.masked_fill(attention_mask[..., None] == 0, self.filler))

    x, models = noise(2, 5, 3), (Attending(0.0), Attending(1.0))
    report = compared(*(write_run(tmp_path / str(m.filler), m, lambda m=m: m(x, attention_mask=MASK)) for m in models))
    assert (report.compared, report.failures) == (5, [])


@pytest.mark.parametrize(
    ("content", "unfit"),
    [
        ({"ids": torch.arange(3), "x": noise(3), "y": noise(3), "out": torch.full((3,), NAN)}, True),
        ({"ids": torch.arange(3), "out": torch.full((3,), INF)}, True),
        ({"x": noise(3), "y": noise(3), "best_score": torch.tensor(INF)}, False),
        ({"out": torch.tensor([NAN, 1.0])}, False),
    ],
)
def test_tensors_with_nothing_finite_are_not_passed(tmp_path, content, unfit):
    report = compared_files(tmp_path, content, content)
    assert (report.unfit is not None) == unfit
    assert report.compared == sum(bool(tensor.isfinite().any()) for tensor in content.values())


def test_a_failure_beside_a_tensor_with_nothing_finite_stands(tmp_path):
    report = compared_files(tmp_path, *({"x": noise(3, seed=n), "out": torch.tensor(NAN)} for n in (0, 1)))
    assert (report.unfit, results(report)) == (None, {"x": "FAIL", "out": "not compared"})


def test_the_first_divergence_leads_and_the_worst_follow(tmp_path):
    errors = {"tokens": 0.0, "embed": 0.01, "block": 0.1, "head": 0.5}
    report = compared_files(
        tmp_path, dict.fromkeys(errors, noise(4)), {k: noise(4) * (1 + e) for k, e in errors.items()}
    )
    assert [failure.name for failure in report.failures] == ["embed", "head", "block"]


def test_among_sorted_names_only_numbers_tell_an_order(tmp_path):
    for name, error in {"lm_head": 0.5, "model.2": 0.01, "model.10": 0.1}.items():
        saved(tmp_path / "base" / f"{name}.pt", noise(4))
        saved(tmp_path / "new" / f"{name}.pt", noise(4) * (1 + error))
    report = compared(tmp_path / "base", tmp_path / "new")
    assert [failure.name for failure in report.failures] == ["model.2", "lm_head", "model.10"]
