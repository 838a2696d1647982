"""A port whose modules have other names, another nesting, another order and other classes."""

import pytest
import torch
from torch import nn

from tests.accuracy.recording import write_run
from tests.accuracy.reports import column, compared, noise, origins, results, said

WIDTH, LAYERS = 16, 3


class Conv1D(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH, WIDTH) / 4)

    def forward(self, x):
        return x @ self.weight


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.act, self.down, self.drop = Conv1D(), Conv1D(), nn.SiLU(), Conv1D(), nn.Dropout(0)

    def forward(self, x):
        return self.drop(self.down(self.act(self.gate(x)) * self.up(x)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln, self.mlp = nn.LayerNorm(WIDTH), Gated()

    def forward(self, x):
        return x + self.mlp(self.ln(x))


class PortedBlock(nn.Module):
    """Flat, with the gate after its sibling, a functional activation, and the dropout after the sum."""

    def __init__(self, block):
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(WIDTH), nn.Dropout(0)
        for name, source in (("w1", block.mlp.gate), ("w3", block.mlp.up), ("w2", block.mlp.down)):
            self.add_module(name, nn.Linear(WIDTH, WIDTH, bias=False))
            self.get_submodule(name).weight.data = source.weight.data.T.contiguous()

    def forward(self, x):
        y = self.norm(x)
        return self.dropout(x + self.w2(self.w3(y) * nn.functional.silu(self.w1(y))))


def compare_port(folder, fault=None, dtype=torch.float32, **options):
    torch.manual_seed(0)
    original, port = nn.Sequential(), nn.Sequential()
    original.add_module("body", nn.Sequential(*(Block() for _ in range(LAYERS))))
    for number, block in enumerate(original.body):
        port.add_module(f"layer{number}", PortedBlock(block).to(dtype))
    if fault:
        port.get_submodule(fault).register_forward_hook(lambda _module, _args, output: output + output.flip(0) / 2)
    x = noise(6, WIDTH)
    base = write_run(folder / "base", original, lambda: original(x).square().sum().backward())
    return compared(
        base, write_run(folder / "port", port, lambda: port(x.to(dtype)).square().sum().backward()), **options
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_healthy_port_pairs_rightly_and_passes(tmp_path, dtype):
    report = compare_port(tmp_path, dtype=dtype)
    parts = {"": "", ".norm": ".ln", ".w1": ".mlp.gate", ".w3": ".mlp.up", ".w2": ".mlp.down"}
    expected = {f"layer{n}{new}": f"body.{n}{old}" for n in range(LAYERS) for new, old in parts.items()}
    assert {m.name: m.base_name for m in report.modules if m.verdict == "ok" and m.name} == expected
    assert (report.failures, results(report)["layer1.w2.weight"]) == ([], "pass")
    assert "paired by structure" in said(report)


@pytest.mark.parametrize("fault", ["layer0.norm", "layer0.w1", "layer1.w3", "layer1", "layer2.w2"])
def test_a_ports_fault_is_its_only_origin(tmp_path, fault):
    assert origins(compare_port(tmp_path, fault)) == [fault]


def test_only_the_leaves_that_a_port_lacks_are_listed_and_fail_no_gate(tmp_path):
    report = compare_port(tmp_path / "all")
    only_base = report.sheets[0].column("Result").values.count("only in base")
    assert (only_base, report.missing) == (2 * 2 * LAYERS, 0)  # the input and output of `act` and `drop`
    assert compare_port(tmp_path / "rest", ignore=("*.act", "*.drop")).one_sided == report.one_sided - only_base


def test_the_users_map_comes_before_the_structure(tmp_path):
    report = compare_port(tmp_path, tensor_name_map={"body.*.mlp.gate": "layer*.w3"})
    assert (column(report, "Base Name")["layer0.w3"], results(report)["layer0.w3"]) == ("body.0.mlp.gate", "FAIL")


def test_a_renamed_module_of_another_class_is_paired_and_blamed(tmp_path):
    def run(name, activation):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8))
        model.add_module(name, activation)
        model.add_module("head", nn.Linear(8, 2))
        return write_run(tmp_path / name, model, lambda: model(noise(4, 8)))

    report = compared(run("act", nn.GELU()), run("nonlinearity", nn.ReLU()))
    assert (origins(report), report.one_sided) == (["nonlinearity"], 0)
