"""Six faults at once in distilgpt2, in float32 and in bfloat16 against float32.

python -m benchmarks.diagnosis.six_faults
"""

from __future__ import annotations

import copy

import torch
from torch import nn

from benchmarks.diagnosis.subjects import TUNING
from compare_interface import compare_models


class QuickGELU(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.sigmoid(1.702 * x)


def plant(model: nn.Module) -> dict[str, str]:
    blocks = model.transformer.h
    blocks[0].mlp.act = nn.ReLU()
    blocks[5].mlp.act = QuickGELU()
    blocks[3].mlp.c_proj.register_forward_hook(lambda _m, _a, y: y * 1.02)
    mlp_output = []
    blocks[1].mlp.register_forward_hook(lambda _m, _a, y: mlp_output.append(y))
    blocks[1].register_forward_hook(lambda _m, _a, y: y - 0.02 * (y - mlp_output.pop()))
    blocks[2].ln_2.eps = 0.01
    blocks[4].mlp.act = nn.GELU()
    faults = {
        "0.mlp.act": "ReLU for GELU",
        "5.mlp.act": "x * sigmoid(1.702 x) for GELU",
        "3.mlp.c_proj": "times 1.02",
        "1": "residual times 0.98",
        "2.ln_2": "eps 0.01",
        "4.mlp.act": "erf GELU for tanh GELU",
    }
    return {f"transformer.h.{name}": fault for name, fault in faults.items()}


def main() -> None:
    base, ids = TUNING["distilgpt2"].model(0), TUNING["distilgpt2"].batch(0)["input_ids"]
    for dtype in (torch.float32, torch.bfloat16):
        candidate = copy.deepcopy(base).to(dtype)
        planted = plant(candidate)
        table = compare_models(base, candidate, lambda model: model(ids).logits, steps=0).tables["TimingVsAccuracy"]
        rows = table.set_index("Module")
        named = set(rows.index[rows["Accuracy"] == "origin"])
        print(f"{dtype}: {len(named & planted.keys())} of 6 named; others named: {sorted(named - planted.keys())}")
        for name, fault in planted.items():
            print(f"  {fault:32}{name:28}{rows.loc[name, 'Own Error']:8.3%}  {'named' * (name in named)}")


if __name__ == "__main__":
    main()
