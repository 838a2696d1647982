"""SmolLM2-135M under torchao: each format's verdict, a wrong scale in one layer, and the advice's predicted KL.

python -m benchmarks.diagnosis.quantised [verdicts] [advice] [scales] [--trials 20] [--seed 0] [--model NAME]
"""

from __future__ import annotations

import argparse
import copy
import random
import re
import tempfile
from collections.abc import Collection
from pathlib import Path
from unittest import mock

import torch
import transformers as hf
from torch import nn
from torchao import quantization as ao

from benchmarks.diagnosis.subjects import SMOL, TEXTS
from compare_backend.recording.rerunning.isolation import Isolator
from compare_interface import Result, compare, compare_models, record

OTHER_TEXTS = [
    "When the storm finally passed, the villagers walked down to the harbour to see which of their boats had survived.",
    "A binary search halves the interval at every step, so it finds an item in a sorted list in logarithmic time.",
    "She asked the doctor whether the tablets should be taken before or after meals, and wrote the answer down.",
    "Interest rates rose twice last year, and many families found that they could no longer afford their mortgages.",
]
FORMATS = {
    "int8": lambda: ao.Int8WeightOnlyConfig(),
    "int4": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "dynamic int8": lambda: ao.Int8DynamicActivationInt8WeightConfig(),
}
FACTORS = (1.5, -1.0, 0.5, 2.0)


def _layers(model: nn.Module) -> list[str]:
    head = model.get_output_embeddings()
    return [name for name, module in model.named_modules() if isinstance(module, nn.Linear) and module is not head]


def quantised(base: nn.Module, kind: str, kept: Collection[str] = ()) -> nn.Module:
    model, layers = copy.deepcopy(base), set(_layers(base)).difference(kept)
    ao.quantize_(model, FORMATS[kind](), filter_fn=lambda _, name: name in layers)
    return model


@torch.no_grad()
def divergence(base: nn.Module, model: nn.Module, batches: list[torch.Tensor]) -> float:
    truth, logits = (torch.cat([side(ids).logits[0] for ids in batches]).log_softmax(-1) for side in (base, model))
    return float(nn.functional.kl_div(logits, truth, log_target=True, reduction="batchmean"))


def _compared(base: nn.Module, model: nn.Module, batches: list[torch.Tensor]) -> Result:
    return compare_models(base, model, lambda side, ids: side(ids).logits, batches=batches, steps=0)


def _without_effect() -> mock._patch:
    return mock.patch.object(Isolator, "effects", return_value={})  # no verdict depends on it


def verdicts(base: nn.Module, batches: list[torch.Tensor]) -> None:
    for kind in FORMATS:
        with _without_effect():
            result = _compared(base, quantised(base, kind), batches)
        origins = [finding.name for finding in result.findings if finding.accuracy == "origin"]
        print(f"{kind}: {result!r}\n  origins: {origins}", *result.remarks, *result.warnings, sep="\n  ", flush=True)


def advice(base: nn.Module, batches: list[torch.Tensor], others: list[torch.Tensor]) -> None:
    for kind in ("int4", "dynamic int8"):
        result = _compared(base, quantised(base, kind), batches)
        (remark,) = (remark for remark in result.remarks if remark.startswith("Keep"))
        kept = remark.rpartition(": ")[2].rstrip(".").split(", ")
        predicted, model = float(re.findall(r"KL about ([\d.e-]+)", remark)[0]), quantised(base, kind, kept)
        same, other = (divergence(base, model, texts) for texts in (batches, others))
        print(f"{kind}: KL {result.quality.kl:.3g}. {remark}")
        print(
            f"  then {same:.3g} on the same text and {other:.3g} on other text, predicted {predicted}",
            flush=True,
        )


def scales(base: nn.Module, ids: torch.Tensor, trials: int, seed: int, scratch: Path) -> None:
    def recorded(model: nn.Module, name: str, against: Path | None = None) -> Path:
        with _without_effect(), torch.no_grad():
            return record(model, lambda: model(ids), scratch / name, steps=0, max_elements=None, against=against)

    base_run = recorded(base, "base")
    chance, first, alone = random.Random(seed), 0, 0
    for place, kind in enumerate(FORMATS):
        model = quantised(base, kind)
        for _ in range(place, trials, len(FORMATS)):
            name, factor = chance.choice(_layers(base)), chance.choice(FACTORS)
            scale = model.get_submodule(name).weight.scale
            healthy = scale.clone()
            scale.mul_(factor)
            findings = compare(base_run, recorded(model, "broken", base_run)).findings
            scale.copy_(healthy)
            named = [finding.name for finding in findings if finding.accuracy == "origin"]
            first, alone = first + (named[:1] == [name]), alone + (named == [name])
            print(f"{kind}, {name} times {factor}: {named}", *(f.reason for f in findings[:1]), flush=True)
    print(f"named first in {first} of {trials} trials, and alone in {alone}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["verdicts", "advice", "scales"])
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default=SMOL)
    arguments = parser.parse_args()
    base = hf.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).eval()
    tokenizer = hf.AutoTokenizer.from_pretrained(arguments.model)
    batches, others = (
        [tokenizer(text, return_tensors="pt").input_ids for text in texts] for texts in (TEXTS, OTHER_TEXTS)
    )
    if "verdicts" in arguments.parts:
        verdicts(base, batches)
    if "advice" in arguments.parts:
        advice(base, batches, others)
    if "scales" in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            scales(base, batches[0], arguments.trials, arguments.seed, Path(scratch))


if __name__ == "__main__":
    main()
