"""Plants one to five faults at once, and counts the trials in which exactly those modules are named.

    python -m benchmarks.diagnosis.faults [--tuning] [--trials 100] [--seed 101]

Every second trial runs the candidate in bfloat16 against a float32 base, with faults from 10% instead of 0.3%.
"""

from __future__ import annotations

import argparse
import copy
import random
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from benchmarks.diagnosis.healthy import origins, record_step, reports
from benchmarks.diagnosis.subjects import HELD_OUT, TUNING, loss_of
from compare_backend.recording.watching.keys import Swapper, tensors_in

PRETRAINED_TRIALS = 4  # each; the small synthetic models share the rest


def _spoil_output(module: nn.Module, fault: Callable[[torch.Tensor], torch.Tensor]) -> None:
    module.register_forward_hook(lambda _m, _a, out: Swapper(lambda slot, y: y if slot else fault(y)).result(out))


def _scale(module: nn.Module, size: float) -> None:
    _spoil_output(module, lambda y: y * (1 + size))


def _noise(module: nn.Module, size: float) -> None:
    generator = torch.Generator()
    _spoil_output(module, lambda y: y * (1 + size * torch.randn(y.shape, generator=generator.manual_seed(1)).to(y)))


def _shift(module: nn.Module, size: float) -> None:
    _spoil_output(module, lambda y: y + size * y.detach().float().square().mean().sqrt().to(y))


def _gradient(module: nn.Module, size: float) -> None:
    _spoil_output(module, lambda y: y.detach() + (y - y.detach()) * (1 - size))


def _weight(module: nn.Module, size: float) -> None:
    module.weight.data *= 1 + size


def _targets(model: nn.Module, batch: dict) -> dict[str, list[Callable[[nn.Module, float], None]]]:
    """The modules whose first output and its gradient are not zero, with the faults that each can have."""
    tied = [id(parameter) for _, parameter in model.named_parameters(remove_duplicate=False)]
    names, found, hooks = {module: name for name, module in model.named_modules() if name}, {}, []

    def note(module: nn.Module, _args: object, result: object) -> None:
        output = tensors_in(result).get("")
        if output is not None and output.requires_grad and output.any():
            own_weight = tied.count(id(getattr(module, "weight", None))) == 1
            kinds = [_scale, _noise, _shift, _gradient, *[_weight] * own_weight]
            output.register_hook(lambda gradient: found.update({names[module]: kinds} if gradient.any() else {}))

    hooks = [module.register_forward_hook(note) for module in names]
    loss_of(model, batch).backward()
    model.zero_grad()
    for hook in hooks:
        hook.remove()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    subjects = TUNING if arguments.tuning else HELD_OUT
    names = arguments.only or list(subjects)
    small = [name for name in names if name.startswith("tiny")] or names
    plan = [name for name in names if name not in small for _ in range(PRETRAINED_TRIALS)]
    plan += [small[trial % len(small)] for trial in range(arguments.trials - len(plan))]
    chance, exact = random.Random(arguments.seed), 0
    for name in dict.fromkeys(plan):
        model, batch = subjects[name].model(arguments.seed), subjects[name].batch(arguments.seed)
        targets = _targets(copy.deepcopy(model), batch)
        with tempfile.TemporaryDirectory() as scratch:
            base = record_step(copy.deepcopy(model), batch, Path(scratch, "base"))
            for trial in range(plan.count(name)):
                candidate, planted = copy.deepcopy(model).to(torch.bfloat16 if trial % 2 else torch.float32), {}
                for target in chance.sample(sorted(targets), chance.randint(1, 5)):
                    fault, least = chance.choice(targets[target]), 0.1 if trial % 2 else 0.003
                    size = least * (0.5 / least) ** chance.random()
                    fault(candidate.get_submodule(target), size)
                    planted[target] = f"{fault.__name__[1:]} {size:.1%}"
                named = origins(next(reports(base, record_step(candidate, batch, Path(scratch, "candidate"), base))))
                exact += named.keys() == planted.keys()
                missed = {module: planted[module] for module in planted.keys() - named}
                extra = {module: named[module] for module in named.keys() - planted}
                outcome = f"of {planted} missed {missed}, extra {extra}" if missed or extra else f"{len(planted)} ok"
                print(name, ("float32", "bfloat16")[trial % 2], outcome, flush=True)
    print(f"{exact} of {len(plan)} trials named exactly the planted modules")


if __name__ == "__main__":
    main()
