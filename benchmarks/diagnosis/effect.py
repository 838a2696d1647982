"""SmolLM2-135M with every Linear of its blocks rounded to int4: how well Effect ranks them, and what it costs.

    python -m benchmarks.diagnosis.effect [ranking] [cost]

The truth is the KL divergence with each layer rounded alone. Costs are CPU time, the best of three, and the growth
of the process's resident memory.
"""

from __future__ import annotations

import copy
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import psutil
import torch
from scipy.stats import spearmanr
from torch import nn

from benchmarks.diagnosis.subjects import HELD_OUT
from compare_backend.recording.portable.names import name_modules
from compare_backend.recording.rerunning.isolation import Isolator, LiveBase, open_base
from compare_backend.recording.watching.first_call import FirstCall
from compare_backend.recording.watching.interception import around_calls_of
from compare_interface import compare_models, record


def int4(weight: torch.Tensor) -> torch.Tensor:
    """Rounded to nearest, with a scale for each output channel."""
    scale = weight.abs().amax(1, keepdim=True) / 7
    return (weight / scale).round().clamp(-8, 7) * scale


@torch.no_grad()
def divergence(
    base: nn.Module, rounded: nn.Module, layers: Iterable[str], ids: torch.Tensor, truth: torch.Tensor
) -> float:
    weights = {f"{name}.weight": rounded.get_submodule(name).weight for name in layers}
    logits = torch.func.functional_call(base, weights, (ids,), {"use_cache": False}).logits
    return float(nn.functional.kl_div(logits[0].log_softmax(-1), truth, log_target=True, reduction="batchmean"))


def ranking(base: nn.Module, rounded: nn.Module, layers: list[str], texts: list[torch.Tensor]) -> None:
    result = compare_models(base, rounded, lambda model: model(texts[0]).logits, steps=0)
    table = result.tables["TimingVsAccuracy"].set_index("Module").loc[layers]
    for title, ids in zip(("the text ranked on", "another text"), texts, strict=True):
        with torch.no_grad():
            truth = base(ids).logits[0].log_softmax(-1)
        table["Truth"] = [divergence(base, rounded, [name], ids, truth) for name in layers]
        print(f"{title}, {ids.numel()} tokens: KL {divergence(base, rounded, layers, ids, truth):.2f}")
        for column in ("Truth", "Relative Error", "Own Error", "Effect"):
            top = set(table[column].nlargest(10).index)
            print(
                f"  {column:16}Spearman {spearmanr(table[column], table['Truth'])[0]:5.2f}, "
                f"{len(top & set(table['Truth'].nlargest(10).index)):2} of the top 10, "
                f"KL {divergence(base, rounded, set(layers) - top, ids, truth):.2f} with its top 10 kept",
                flush=True,
            )


def _cost(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds and megabytes."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.thread_time()
    work()
    seconds = time.thread_time() - start
    done.set()
    watcher.join()
    return seconds, (max(sizes) - sizes[0]) / 1e6


def cost(base: nn.Module, rounded: nn.Module, ids: torch.Tensor) -> None:
    torch.set_num_threads(1)
    costs: dict[str, list[tuple[float, float]]] = {}

    def step(model: nn.Module) -> Callable[[], object]:
        return torch.no_grad()(lambda: model(ids))

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as files:
        folder = record(base, step(base), Path(scratch, "base"), steps=0, max_elements=None)
        own = record(rounded, step(rounded), Path(scratch, "own"), steps=0, max_elements=None)
        for _ in range(3):
            first, modules = FirstCall(), name_modules(base)
            with around_calls_of(modules.values(), first):
                step(base)()
            against = replace(open_base(folder), live=LiveBase(modules, first))
            isolator = Isolator(against, own, name_modules(rounded), files)
            for title, work in {
                "plain forward pass": step(rounded),
                "isolated pass": lambda isolator=isolator: isolator.run(step(rounded)),
                "Effect": lambda isolator=isolator: isolator.effects(True),
                "record(steps=0), whole": lambda: record(
                    base, step(base), Path(scratch, "again"), 0, max_elements=None
                ),
                "record(steps=0, against=)": lambda: record(
                    rounded, step(rounded), Path(scratch, "again"), 0, against=folder
                ),
            }.items():
                costs.setdefault(title, []).append(_cost(work))
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    plain = min(costs["plain forward pass"])[0]
    print(f"{ids.numel()} tokens; the base's folder takes {size / 1e6:.0f} MB")
    for title, runs in costs.items():
        seconds = min(runs)[0]
        print(f"  {title:28}{seconds:6.2f} s {seconds / plain:6.1f} passes {max(mb for _, mb in runs):6.0f} MB")


def main() -> None:
    subject, parts = HELD_OUT["smollm2"], sys.argv[1:] or ["cost", "ranking"]
    base, texts = subject.model(0, "sdpa"), [subject.batch(seed)["input_ids"] for seed in (0, 1)]
    rounded = copy.deepcopy(base)
    layers = [name for name, module in base.named_modules() if isinstance(module, nn.Linear) and "layers" in name]
    for name in layers:
        rounded.get_submodule(name).weight.data = int4(base.get_submodule(name).weight.data)
    if "cost" in parts:
        cost(base, rounded, texts[0])
    if "ranking" in parts:
        ranking(base, rounded, layers, texts)


if __name__ == "__main__":
    main()
