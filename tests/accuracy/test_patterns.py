"""Faults that a norm hides, layouts that differ, and failures that are one finding."""

import re
import zipfile

import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn

from compare_interface import InputError, compare, compare_tensors, record
from tests.accuracy.diagnosis.subjects import fresh, judged, origins, reason, spoil, training
from tests.accuracy.reports import column, compared, compared_files, noise, said, saved
from tests.captures import CAPTURES, needs_captures


@needs_captures
@pytest.mark.parametrize(
    ("folder", "findings", "words"),
    [
        ("one_row_zero", ["attn_output"], "[37, 5]"),
        ("fp8_block_scales", ["layers.1.mlp.down_proj"], "59"),
        ("padded_vocabulary", [], "vocabulary"),
        ("gradients_halved", ["grad"], "0.5 times"),
        ("nan_gradient", ["layers.2.self_attn.q_proj"], "NaN"),
        ("distributed_checkpoint", ["layers.1.mlp.down_proj"], ""),
    ],
)
def test_faults_that_people_have_had(folder, findings, words):
    result = compare(*(CAPTURES / "causes" / folder / side for side in ("base", "new")))
    assert result.verdict == ("regressed" if findings else "unchanged")
    assert all(name in finding.name for name, finding in zip(findings, result.findings, strict=True))
    assert words in " ".join([*(finding.reason for finding in result.findings), *result.warnings])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from([(900, 3, 24), (64, 20, 64), (3000, 1, 50)]), st.integers(0, 10**6))
def test_any_wrong_row_is_named_and_rounding_alone_passes(shape, seed):
    base = noise(*shape, seed=seed)
    rounded, index = base.bfloat16(), [seed % shape[0], seed % shape[1]]
    assert compare_tensors(base, rounded).passed
    rounded[tuple(index)] = 0
    result = compare_tensors(base, rounded)
    assert result.failed and f"row {index}" in result.reason and result.relative_error < 0.05


def test_a_row_that_relu_nearly_empties_is_no_wrong_row():
    base = noise(400, 16).relu().bfloat16()
    base[7] = 0
    rounded = base.clone()
    rounded[7, 3] = 1.0
    assert compare_tensors(base, rounded).passed


@pytest.mark.parametrize("shape", [(40, 4096), (3, 50, 1000), (16, 9001)])
def test_a_dead_channel_is_named_although_every_row_is_nearly_right(shape):
    base = noise(*shape)
    rounded = base.bfloat16()
    assert compare_tensors(base, rounded).passed
    rounded[..., -1] = 0
    result = compare_tensors(base, rounded)
    assert result.failed and f"column {shape[-1] - 1} is off by 100%" in result.reason and result.relative_error < 0.05


def test_a_channel_that_is_zero_but_for_rounding_is_no_wrong_column():
    base = noise(64, 512)
    base[:, 7] *= 1e-3
    rounded = base.bfloat16()
    rounded[:, 7] *= -1
    assert compare_tensors(base, rounded).passed


def test_one_head_of_a_wide_row():
    base = noise(64, 4096).bfloat16()
    wrong = base.clone()
    wrong[9, 128:192] *= -1
    assert "row [9] (elements 128 to 191)" in compare_tensors(base, wrong).reason


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mask", [-1e4, -1e3])
def test_scores_under_a_mask_are_still_compared(dtype, mask):
    masked = torch.full((4, 32, 32), mask * 10 if dtype is torch.float32 else mask).triu(1)
    scores, unrelated = noise(4, 32, 32), noise(4, 32, 32, seed=1)
    assert compare_tensors(scores + masked, (scores + masked).to(dtype)).passed
    assert compare_tensors(scores + masked, (unrelated + masked).to(dtype)).failed


def test_a_huge_activation_drowns_nothing():
    base, other = noise(8, 64), noise(8, 64) + 0.1 * noise(8, 64, seed=1)
    base[0, 3] = other[0, 3] = 3e4
    result = compare_tensors(base, other.bfloat16())
    assert result.failed and result.relative_error < 0.01 and result.ordinary_error == pytest.approx(0.1, rel=0.1)
    assert compare_tensors(base, base.bfloat16()).passed


@pytest.mark.parametrize("isolate", [False, True])
def test_a_wrong_row_in_a_model_has_an_origin(tmp_path, isolate):
    def step(model):
        return torch.no_grad()(lambda: model(noise(100, 40, 16).bfloat16()))

    def layers():
        return nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16), nn.Tanh()).bfloat16()

    model = fresh(layers)
    spoil(model[1], lambda y: y.index_put((torch.tensor(37), torch.tensor(5)), y.new_zeros(())))
    report = judged(tmp_path, fresh(layers), model, step, isolate=isolate)
    assert origins(report) == {"1": "forward"} and "row [37, 5]" in reason(report, "1")


def block_scaled(weight, dtype, block=128):
    scales = torch.tensor([[part.abs().max() for part in rows.split(block, 1)] for rows in weight.split(block)])
    scales /= torch.finfo(dtype).max
    spread = scales.repeat_interleave(block, 0).repeat_interleave(block, 1)[: len(weight), : weight.shape[1]]
    return {"w.weight": (weight / spread).to(dtype), "w.weight_scale_inv": scales}


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e4m3fnuz])
def test_fp8_is_compared_with_its_scales_though_the_last_block_is_short(tmp_path, dtype):
    weight = noise(192, 576) * torch.linspace(0.1, 3, 576)
    stored = block_scaled(weight, dtype)
    for base in ({"w.weight": weight}, block_scaled(weight, torch.float8_e4m3fn)):
        report = compared_files(tmp_path, base, stored)
        assert (report.compared, report.failures, report.one_sided) == (1, [], 0)
    stored["w.weight_scale_inv"][1, 1] *= 1.5
    assert compared_files(tmp_path, {"w.weight": weight}, stored).failures


def test_fnuz_doubles_the_inputs_scale_too(tmp_path):
    fn, fnuz = (block_scaled(noise(8, 8), dtype) for dtype in (torch.float8_e4m3fn, torch.float8_e4m3fnuz))
    for scale, failures in ((0.5, 0), (0.25, 1)):
        scales = {"w.input_scale": torch.tensor(0.25)}, {"w.input_scale": torch.tensor(scale)}
        assert len(compared_files(tmp_path, fn | scales[0], fnuz | scales[1]).failures) == failures


def test_a_longer_input_is_no_padded_vocabulary(tmp_path):
    def step(length):
        return lambda model: lambda: model(noise(1, 128)[:, :length])

    assert judged(tmp_path, nn.Tanh(), nn.Tanh(), step(125), step(128)).unfit


def test_a_padded_vocabulary_passes_unless_the_padding_would_be_chosen(tmp_path):
    base = {"lm_head.weight": noise(1000, 8), "logits": noise(2, 5, 1000), "hidden": noise(3, 60)}
    padded = base | {"lm_head.weight": nn.functional.pad(base["lm_head.weight"], (0, 0, 0, 24))}
    padded["logits"] = nn.functional.pad(base["logits"], (0, 24), value=-torch.inf)
    report = compared_files(tmp_path, base, padded)
    assert (report.compared, report.failures, report.quality.kl) == (3, [], 0) and "vocabulary" in said(report)
    padded["logits"][1, 2, 1010], padded["hidden"] = 9.0, nn.functional.pad(base["hidden"], (0, 4))
    assert {failure.name for failure in compared_files(tmp_path, base, padded).failures} == {"logits", "hidden"}


def test_a_common_factor_is_one_finding_beside_another_fault(tmp_path):
    base = {f"layers.{n}.weight": noise(8, 8, seed=n) for n in range(8)}
    scaled = {name: 8 * values for name, values in base.items()} | {"layers.5.weight": noise(8, 8)}
    findings = compare(saved(tmp_path / "a.pt", base), saved(tmp_path / "b.pt", scaled)).findings
    assert len(findings) == 2 and "7 of 8 tensors are 8 times" in findings[0].reason
    assert findings[1].name == "layers.5.weight"


@pytest.mark.parametrize("order", ["forward", "backward", "by name"])
def test_nan_gradients_are_traced_to_the_last_layer_that_has_them(tmp_path, order):
    names = ["embed", *(f"layers.{n}.{part}" for n in range(12) for part in ("self_attn.o_proj", "mlp.up_proj"))]
    base = {f"{name}.weight": noise(4, 4) for name in names}
    spoilt = {name: values * torch.nan if n <= 22 else values for n, (name, values) in enumerate(base.items())}
    files = [tmp_path / f"{side}_grads.{'safetensors' if order == 'by name' else 'pt'}" for side in "ab"]
    for file, content in zip(files, (base, spoilt), strict=True):
        content = dict(reversed(content.items())) if order == "backward" else content
        save_file(content, file) if order == "by name" else saved(file, content)
    assert [finding.name for finding in compare(*files).findings] == ["layers.10.mlp.up_proj.weight"]


def test_a_nan_that_the_backward_pass_makes_has_one_origin(tmp_path):
    model = fresh()
    spoil(model.blocks[1].act, lambda y: y + (y - y).sqrt())
    assert origins(judged(tmp_path, fresh(), model, training)) == {"blocks.1.act": "backward"}


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_compares_with_a_plain_one(tmp_path):
    state = {"a.weight": noise(6, 4).bfloat16(), "a.bias": noise(4), "count": torch.tensor(3)}
    dcp.save(state | {"note": "text"}, checkpoint_id=tmp_path / "dcp")
    report = compared(saved(tmp_path / "plain.pt", state | {"a.bias": 2 * state["a.bias"]}), tmp_path / "dcp")
    assert column(report, "Relative Error") == {"a.weight": 0, "a.bias": pytest.approx(0.5), "count": 0}
    (part,) = (tmp_path / "dcp").glob("*.distcp")
    part.write_bytes(part.read_bytes()[:900])
    with pytest.raises(InputError, match=re.escape(part.name)):
        compared(tmp_path / "plain.pt", tmp_path / "dcp")
    (tmp_path / "dcp" / ".metadata").unlink()
    with pytest.raises(InputError, match="hidden file"):
        compared(tmp_path / "plain.pt", tmp_path / "dcp")


def test_a_file_saved_without_checksums(tmp_path):
    content = {"w": noise(40, 40), "part": noise(50, 8)[10:]}
    torch.serialization.set_crc32_options(False)
    try:
        without = saved(tmp_path / "without.pt", content)
    finally:
        torch.serialization.set_crc32_options(True)
    with zipfile.ZipFile(without) as archive:
        assert archive.testzip()
    assert column(compared(saved(tmp_path / "with.pt", content), without), "Relative Error") == {"w": 0, "part": 0}


class Attention(nn.Module):
    def __init__(self, eager):
        super().__init__()
        self.eager, self.softmax, self.out = eager, nn.Softmax(-1), nn.Linear(8, 8)

    def forward(self, x):
        if not self.eager:
            return self.out(nn.functional.scaled_dot_product_attention(x, x, x)), None
        weights = self.softmax(x @ x.mT / 8**0.5)
        return self.out(weights @ x), weights


class Around(nn.Module):
    def __init__(self, eager):
        super().__init__()
        self.attention = Attention(eager)

    def forward(self, x):
        return x + self.attention(x)[0]


@pytest.mark.parametrize(
    ("kind", "frozen", "fails"), [(Around, False, False), (Around, True, True), (Attention, False, True)]
)
def test_only_a_missing_output_or_gradient_fails_the_gate(tmp_path, kind, frozen, fails):
    runs = []
    for eager in (True, False):
        model = fresh(lambda eager=eager: kind(eager))
        [*model.parameters()][-1].requires_grad_(eager or not frozen)
        runs.append(record(model, lambda m=model: m(noise(2, 4, 8))[0].sum().backward(), tmp_path / str(eager), 0))
    assert bool(compare(*runs, fail_on="accuracy").failed_gates) == fails


def test_sampling_is_mentioned_only_near_a_limit(tmp_path):
    def recorded(name, factor):
        model, x = nn.Sequential(nn.Identity()), noise(20, 1000)
        spoil(model[0], lambda y: y * factor)
        return record(model, lambda: model(x), tmp_path / name, steps=0, max_elements=4096)

    base = recorded("base", 1)
    mentions = ["sample" in said(compared(base, recorded("new", 1 + error))) for error in (0, 1e-6, 8e-5, 0.1)]
    assert mentions == [False, False, True, False]
