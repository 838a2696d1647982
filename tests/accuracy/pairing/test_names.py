"""Names that differ by a wrapper, a prefix, or as the user says."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.name_map import NameMap
from compare_backend.model.errors import InputError
from tests.accuracy.recording import write_run
from tests.accuracy.reports import column, compared, compared_files, noise, origins, results, said, saved

WEIGHTS = {f"layers.{n}.fc.weight": noise(3, 3, seed=n) for n in range(3)}


@pytest.mark.parametrize(
    "pattern",
    [
        "module._orig_mod.layers.{}.fc.weight",
        "_fsdp_wrapped_module.layers.{}._fsdp_wrapped_module._checkpoint_wrapped_module.fc.weight",
        "state_dict.model.layers.{}.fc.weight",
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_wrapped_names_pair_with_a_note(tmp_path, pattern, order):
    wrapped = {pattern.format(n): noise(3, 3, seed=n) * (2 if n == 1 else 1) for n in range(3)}
    report = compared_files(tmp_path, *(WEIGHTS, wrapped)[::order])
    assert list(results(report).values()) == ["pass", "FAIL", "pass"]
    assert "prefix were paired" in said(report)


def test_two_prefixes_that_fit_are_not_chosen_between(tmp_path):
    assert compared_files(tmp_path, WEIGHTS, {"model": WEIGHTS, "ema": WEIGHTS}).compared == 0


@pytest.mark.parametrize("place", ["pytorch_model.bin", "checkpoint-500/weights.pt"])
def test_the_same_names_in_another_file_pair(tmp_path, place):
    (tmp_path / "base").mkdir()
    save_file(WEIGHTS, tmp_path / "base/model.safetensors")
    saved(tmp_path / "new" / place, WEIGHTS)
    assert list(results(compared(tmp_path / "base", tmp_path / "new")).values()) == ["pass"] * 3


@pytest.mark.parametrize("order", [1, -1])
def test_a_recorded_wrapper_and_its_module_count_as_one(tmp_path, order):
    def run(name, wrap, activation):
        torch.manual_seed(0)
        model = nn.Sequential(wrap(nn.Linear(4, 4)), wrap(nn.Sequential(activation, nn.Linear(4, 4))))
        return write_run(tmp_path / name, model, lambda: model(noise(2, 4)).sum().backward())

    report = compared(*(run("plain", lambda m: m, nn.Tanh()), run("wrapped", checkpoint_wrapper, nn.ReLU()))[::order])
    assert [name.replace("_checkpoint_wrapped_module.", "") for name in origins(report)] == ["1.0"]
    assert all("#1" in name for name, result in results(report).items() if "only" in result)  # the recomputation


@pytest.mark.parametrize(
    ("rules", "name", "expected"),
    [
        ({"h.*.attn.c_attn": "blocks.*.qkv"}, "h.11.attn.c_attn.bias", "blocks.11.qkv.bias"),
        ({"h.*.attn.c_attn": "blocks.*.qkv"}, "h.11.attn.c_attn2", "h.11.attn.c_attn2"),
        ({"h": "blocks", "h.*.mlp": "blocks.*.ff"}, "h.1.mlp.act", "blocks.1.ff.act"),
        ({"h": "blocks", "*.ln_*": "*.norm*", "*.gamma": "*.weight"}, "h.1.ln_2.gamma", "blocks.1.norm2.weight"),
        ({"layer*": "layers.*"}, "model/layer3.fc", "model/layers.3.fc"),
        ({"model.*": "*"}, "model.a.b", "a.b"),
    ],
)
def test_wildcards_carry_text_over(rules, name, expected):
    assert NameMap(rules)(name) == expected


def test_a_wildcard_that_nothing_fills_is_refused():
    with pytest.raises(InputError, match="more wildcards"):
        AccuracyOptions(tensor_name_map={"h": "blocks.*"})


def test_what_stays_unpaired_is_listed_with_its_likeliest_match(tmp_path):
    base = {f"h.{n}.{name}": noise(size) for n in range(2) for name, size in (("ln_1", 4), ("ln_2", 4), ("c_fc", 9))}
    new = {f"net.{n}.{name}": noise(size) for n in (1, 0) for name, size in (("up", 9), ("norm_2", 4), ("norm_1", 4))}
    report = compared_files(tmp_path, base, new)
    matches = {name: reason.rpartition(" ")[2] for name, reason in column(report, "Reason").items()}
    assert [matches[name] for name in ("h.0.c_fc", "h.1.ln_2", "net.0.norm_1")] == [
        "net.0.up",
        "net.1.norm_2",
        "h.0.ln_1",
    ]
    assert "such as h.0.ln_1 (likeliest match: net.0.norm_1)" in said(report)
