"""Where an error begins: in real captures, and in torch models with planted faults."""

import pickle
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from compare_backend.accuracy.diagnosis.notices import DifferentInputs, RoundingOrFault
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.runs import compare_dumps
from compare_backend.model.errors import InputError
from compare_backend.model.sheet import Tone
from compare_backend.report.words import say
from tests.accuracy.recording import write_run
from tests.captures import CAPTURES, SAMPLES, needs_captures

DEFAULTS = AccuracyOptions()
GPT = SAMPLES / "gpt"


def origins(report):
    return [module.name for module in report.modules if module.verdict == "origin"]


def test_the_gpt_candidate_has_one_origin():
    report = pickle.loads(pickle.dumps(compare_dumps(GPT / "base", GPT / "candidate", DEFAULTS)))
    modules = {module.name: module for module in report.modules}
    assert origins(report) == ["blocks.1.mlp"]
    assert {modules[name].verdict for name in ("blocks.1.mlp.fc2", "blocks.2.attn", "blocks.3.mlp.act")} == {
        "inherited"
    }
    assert modules["blocks.1.mlp.act"].verdict == "ok"
    assert list(modules)[:3] == ["embed", "blocks.0", "blocks.0.norm1"]
    files = (GPT / side / "tensors" / "activations.safetensors" for side in ("base", "candidate"))
    base, candidate = (load_file(file)["blocks.1.mlp"].double() for file in files)
    assert modules["blocks.1.mlp"].relative_error == pytest.approx(float((candidate - base).norm() / base.norm()))

    tensors, op_types = report.sheets
    assert tensors.to_frame().loc[modules["blocks.1.mlp"].row, ["Tensor", "Kind"]].tolist() == [
        "blocks.1.mlp",
        "output",
    ]
    alarms = [row for row, tone in enumerate(tensors.column("Result").tones) if tone is Tone.ALARM]
    assert [tensors.column("Tensor").values[row] for row in alarms] == ["blocks.1.mlp.fc2"]
    errors = [tensors.column("Relative Error").values[failure.row] for failure in report.failures]
    assert errors == sorted(errors, reverse=True)
    assert op_types.to_frame()[["Tensors", "Failed"]].sum().tolist() == [len(tensors), len(report.failures)]


@needs_captures
@pytest.mark.parametrize(("run", "unknown", "one_sided"), [("rerun", [], 0), ("inserted", ["blocks.0.extra"], 3)])
def test_harmless_gpt_runs_pass(run, unknown, one_sided):
    report = compare_dumps(CAPTURES / "h200/gpt/base", CAPTURES / "h200/gpt" / run, DEFAULTS)
    assert (report.failures, report.one_sided) == ([], one_sided)
    assert {m.name: m.verdict for m in report.modules if m.verdict != "ok"} == dict.fromkeys(unknown, "unknown")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_module_list_saved_on_windows(tmp_path, encoding):
    shutil.copytree(GPT / "base" / "tensors", tmp_path / "tensors")
    (tmp_path / "modules.json").write_text((GPT / "base" / "modules.json").read_text(), encoding)
    assert compare_dumps(tmp_path, tmp_path, DEFAULTS).base_calls[:2] == [("", "GPT"), ("embed", "Embedding")]


def unchanged(x):
    return x


def noisy(size):
    return lambda x: x * (1 + size * torch.randn(x.shape, generator=torch.Generator().manual_seed(1))).to(x.dtype)


class Block(nn.Module):
    """`act` is called twice, and `shared` belongs to the model. `faults` are planted in the block's own code."""

    def __init__(self, shared):
        super().__init__()
        self.norm, self.up, self.act, self.down = nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)
        self.shared, self.faults = shared, {}

    def forward(self, x):
        before, between, after = (self.faults.get(place, unchanged) for place in ("before", "between", "after"))
        hidden = between(self.act(self.up(self.norm(before(x)))))
        return after(x + 0.3 * self.shared(self.act(self.down(hidden)))), hidden


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.shared = nn.Embedding(50, 32), nn.Tanh()
        self.blocks = nn.ModuleList(Block(self.shared) for _ in range(4))
        self.head = nn.Linear(32, 50)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x, _ = block(x=x)
        return {"logits": self.head(x)}


def spoil(name, fault, call=None):
    def edit(model):
        calls = iter(range(100))
        model.get_submodule(name).register_forward_hook(
            lambda _m, _a, y: fault(y) if call in (None, next(calls)) else y
        )

    return edit


@pytest.fixture
def run(tmp_path):
    def record(*edits, dtype=torch.float32, autocast=False, shift=0, **options):
        torch.manual_seed(0)
        model = Model().to(dtype)
        for edit in edits:
            edit(model)

        def step():
            with torch.autocast("cpu", enabled=autocast):
                model(torch.arange(16).reshape(2, 8) + shift)["logits"].float().square().mean().backward()

        return write_run(tmp_path / str(len(list(tmp_path.iterdir()))), model, step, **options)

    return record


@pytest.mark.parametrize("order", [True, False])
@pytest.mark.parametrize("inputs", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fault_that_the_residual_stream_dilutes(run, dtype, inputs, order):
    faulty = run(spoil("blocks.1.up", noisy(0.2)), dtype=dtype, inputs=inputs, order=order)
    assert origins(compare_dumps(run(inputs=inputs, order=order), faulty, DEFAULTS)) == ["blocks.1.up"]


@pytest.mark.parametrize(("inputs", "first"), [(True, 0.3), (False, 0.02)])
def test_a_second_fault_is_found_too(run, inputs, first):
    faulty = run(spoil("blocks.0.up", noisy(first)), spoil("blocks.2.down", noisy(0.2)), inputs=inputs)
    assert origins(compare_dumps(run(inputs=inputs), faulty, DEFAULTS)) == ["blocks.0.up", "blocks.2.down"]


@pytest.mark.parametrize("place", ["before", "between", "after"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fault_in_a_parents_own_code(run, place, dtype):
    faulty = run(lambda model: model.blocks[2].faults.update({place: noisy(0.1)}), dtype=dtype)
    assert origins(compare_dumps(run(), faulty, DEFAULTS)) == ["blocks.2"]


@pytest.mark.parametrize("inputs", [True, False])
@pytest.mark.parametrize(("name", "call"), [("blocks.1.act", 1), ("shared", 2)])
def test_a_fault_in_a_later_call_is_found_in_execution_order(run, name, call, inputs):
    report = compare_dumps(run(inputs=inputs), run(spoil(name, noisy(0.1), call), inputs=inputs), DEFAULTS)
    assert origins(report) == [name]
    names = report.sheets[0].column("Tensor").values
    assert names[min(failure.row for failure in report.failures)] == f"{name}#{call}"
    assert "blocks.0:1" in names


@pytest.mark.parametrize("precision", [{"dtype": torch.bfloat16}, {"dtype": torch.float16}, {"autocast": True}])
def test_rounding_alone_passes(run, precision):
    report = compare_dumps(run(), run(**precision), DEFAULTS)
    assert (report.failures, {module.verdict for module in report.modules}) == ([], {"ok"})


def test_fp8_rounding_inside_a_bf16_model_is_an_origin(run):
    faulty = run(spoil("blocks.1.up", lambda y: y.to(torch.float8_e4m3fn).to(y.dtype)), dtype=torch.bfloat16)
    assert origins(compare_dumps(run(dtype=torch.bfloat16), faulty, DEFAULTS)) == ["blocks.1.up"]


def test_a_nan_is_an_origin_even_after_another_fault(run):
    faulty = run(spoil("embed", noisy(0.5)), spoil("blocks.2.up", torch.sqrt))
    assert origins(compare_dumps(run(), faulty, DEFAULTS)) == ["embed", "blocks.2.up"]


def test_different_inputs_blame_no_module(run):
    report = compare_dumps(run(), run(shift=1), DEFAULTS)
    assert {module.verdict for module in report.modules} == {"inherited"}
    assert (report.unfit, report.failures) == (DifferentInputs("<root>"), [])


def test_a_wrong_gradient_fails_and_blames_no_forward_pass(run):
    report = compare_dumps(run(), run(lambda model: model.head.bias.register_hook(lambda grad: 2 * grad)), DEFAULTS)
    assert ([(failure.name, failure.module) for failure in report.failures], origins(report)) == (
        [("head.bias", "head")],
        [],
    )


def test_a_verify_mode_decides_what_is_wrong(run):
    base, faulty = run(), run(spoil("blocks.3.down", lambda y: y * (1 + 1e-6)))
    assert not compare_dumps(base, faulty, DEFAULTS).failures
    assert origins(compare_dumps(base, faulty, AccuracyOptions("exact"))) == ["blocks.3.down"]


def chain(folder, layers, x):
    model = nn.Sequential(*layers)
    return write_run(folder, model, lambda: model(x).float().square().sum().backward())


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


def test_gradual_error_is_rounding_until_it_passes_five_times_the_limit(tmp_path):
    x = torch.linspace(1, 2, 64, requires_grad=True)
    base = chain(tmp_path / "base", [Scale(1.0) for _ in range(8)], x)
    drifting = chain(tmp_path / "drifting", [Scale(1 + 9e-5) for _ in range(8)], x)
    report = compare_dumps(base, drifting, DEFAULTS)
    assert [module.verdict for module in report.modules[1:]] == ["ok"] * 5 + ["origin"] + ["inherited"] * 2
    assert origins(compare_dumps(base, drifting, AccuracyOptions(max_relative_error=1e-4))) == ["1"]


@pytest.mark.parametrize(("last", "named"), [([1 + 2**-6] * 4, []), ([1.07], ["3"]), ([1 + 2**-6] * 4 + [2.0], ["7"])])
def test_an_error_that_creeps_past_the_limit_in_half_precision_has_no_origin(last, named, tmp_path):
    """Three steps of 1.6% make 4.8%, and seven 11.5%. The limit is 10%."""
    x, factors = torch.linspace(1, 2, 64).bfloat16().requires_grad_(), [1 + 2**-6] * 3 + last
    base = chain(tmp_path / "base", [Scale(1.0) for _ in factors], x)
    report = compare_dumps(base, chain(tmp_path / "creeping", map(Scale, factors), x), DEFAULTS)
    assert origins(report) == named
    assert isinstance(report.unfit, RoundingOrFault) == (not named)
    assert named or "record(against=...)" in say(report.unfit)


def test_a_relu_that_drops_most_of_the_signal_is_not_an_origin(tmp_path):
    x = (torch.randn(4096, generator=torch.Generator().manual_seed(0)) - 1).requires_grad_()
    shifted = Scale(1.0)
    shifted.register_forward_hook(lambda _m, _a, y: y + 0.01 * torch.sign(y + 2.5) * (y > -0.5))
    base, faulty = (chain(tmp_path / str(i), [first, nn.ReLU()], x) for i, first in enumerate((Scale(1.0), shifted)))
    report = compare_dumps(base, faulty, DEFAULTS)
    assert report.modules[2].relative_error > 3 * report.modules[1].relative_error
    assert origins(report) == ["0"]


def test_a_gradient_that_is_zero_in_exact_arithmetic_passes(tmp_path):
    runs = []
    for dtype in (torch.float32, torch.float64):
        torch.manual_seed(0)
        layers = [nn.Linear(8, 8).to(dtype), nn.BatchNorm1d(8).to(dtype), nn.Linear(8, 8).to(dtype)]
        runs.append(chain(tmp_path / str(dtype), layers, torch.randn(16, 8).to(dtype)))
    report = compare_dumps(*runs, DEFAULTS)
    rows = report.sheets[0].to_frame().set_index("Tensor")
    assert rows.loc["0.bias", "Relative Error"] > 0.5
    assert report.failures == []


def test_a_name_map_pairs_renamed_modules(run):
    def rename(model):
        model.layers = model._modules.pop("blocks")
        model.__dict__["blocks"] = model.layers

    base, renamed = run(), run(spoil("blocks.1.up", noisy(0.1)), rename)
    report = compare_dumps(base, renamed, AccuracyOptions(tensor_name_map={"blocks": "layers", "hea": "x"}))
    assert [(m.base_name, m.name) for m in report.modules if m.verdict == "origin"] == [("blocks.1.up", "layers.1.up")]
    assert (report.one_sided, *map(say, report.warnings)) == (0, "--tensor_name_map: 'hea' matches no base tensor")
    with pytest.raises(InputError, match="the same name"):
        compare_dumps(base, renamed, AccuracyOptions(tensor_name_map={"blocks.0": "blocks.1"}))


def test_without_order_or_inputs_no_origin_is_guessed(run):
    base, faulty = run(inputs=False, order=False), run(spoil("embed", noisy(0.1)), inputs=False, order=False)
    for folder in (base, faulty):
        (folder / "modules.json").unlink()
    report = compare_dumps(base, faulty, DEFAULTS)
    assert report.failures and {module.verdict for module in report.modules} == {"unknown"}


def test_a_small_or_sampled_gradient_is_not_mistaken_for_noise(tmp_path):
    for side, sign, dtype in (("base", 1, torch.float32), ("other", -1, torch.bfloat16)):
        sizes = {"a.bias": 1, "b.bias": 1, "c.bias": 1, "small.bias": sign * 1e-4, "huge.weight": sign}
        (tmp_path / side).mkdir()
        gradients = {name: torch.full((4,), float(size), dtype=dtype) for name, size in sizes.items()}
        save_file(gradients, tmp_path / side / "gradients.safetensors", {"sampled": '{"huge.weight": [1e8, 1e8]}'})
    report = compare_dumps(tmp_path / "base", tmp_path / "other", DEFAULTS)
    assert {failure.name for failure in report.failures} == {"small.bias", "huge.weight"}


class Attention(nn.Module):
    def forward(self, x):
        return (8 * x).softmax(-1)


class OutlierChannel(nn.Module):
    def forward(self, x):
        return torch.cat([x[:, :-1], 20 * (x[:, -1:] - x[:, -2:-1])], dim=1)


@pytest.mark.parametrize("magnifier", [Attention, OutlierChannel])
def test_a_module_that_magnifies_an_inherited_fault_is_not_a_second_origin(tmp_path, magnifier):
    x = torch.ones(4, 64, requires_grad=True)
    factors = 1 + 0.01 * torch.tensor([1.0, -1.0]).repeat(32)
    base, faulty = (chain(tmp_path / str(i), [Scale(f), magnifier()], x) for i, f in enumerate((1.0, factors)))
    report = compare_dumps(base, faulty, DEFAULTS)
    assert report.modules[2].relative_error > 3 * report.modules[1].relative_error
    assert origins(report) == ["0"]


def test_a_fourfold_growth_in_an_ordinary_module_is_a_second_origin(tmp_path):
    x = torch.ones(64, requires_grad=True)
    base = chain(tmp_path / "base", [Scale(1.0), Scale(1.0)], x)
    assert origins(compare_dumps(base, chain(tmp_path / "b", [Scale(1.01), Scale(1.03)], x), DEFAULTS)) == ["0", "1"]
    assert origins(compare_dumps(base, chain(tmp_path / "c", [Scale(1.01), Scale(1.01)], x), DEFAULTS)) == ["0"]
