"""Healthy pairs, forward and backward, which must pass `--fail_on accuracy`: no origin, failure or missing tensor.

    python -m benchmarks.diagnosis.healthy [--tuning] [--seeds 1] [--only MODEL...]

Each pair is judged twice: in isolation, and from the runs as they happened.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from benchmarks.diagnosis.subjects import HELD_OUT, TUNING, Subject, loss_of
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.outcome import AccuracyReport
from compare_backend.accuracy.pairing.paired_dumps import paired_steps
from compare_backend.accuracy.runs import report_on
from compare_backend.recording.rerunning.isolation import Isolator
from compare_backend.report.words import say
from compare_interface import record

WHOLE = 1 << 21  # elements: every activation here, but not an embedding's gradient
_aten = torch.ops.aten
_PRODUCTS = {_aten.mm, _aten.addmm, _aten.bmm, _aten.convolution, _aten.convolution_backward}


class _WideProducts(TorchDispatchMode):
    """Sums half-precision products in float32 and rounds the result, as a GPU does. Most CPUs take 100 times longer."""

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        dtype = args[0].dtype if function.overloadpacket in _PRODUCTS else None
        if dtype not in (torch.float16, torch.bfloat16):
            return function(*args, **kwargs or {})
        result = function(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype), result)


def record_step(
    model: nn.Module, batch: dict, folder: Path, against: Path | None = None, autocast: bool = False
) -> Path:
    def step() -> None:
        with torch.autocast("cpu", enabled=autocast):
            loss = loss_of(model, batch)
        loss.backward()
        model.zero_grad()

    with _WideProducts(), mock.patch.object(Isolator, "effects", return_value={}):  # no verdict depends on Effect
        return record(model, step, folder, steps=0, max_elements=WHOLE, against=against)


def reports(base: Path, candidate: Path) -> Iterator[AccuracyReport]:
    """With isolation, then without."""
    (paired,) = paired_steps(base, candidate, None, AccuracyOptions())
    yield report_on(paired, AccuracyOptions())
    paired.comparison.step.facts.isolation = None
    yield report_on(replace(paired), AccuracyOptions())


def origins(report: AccuracyReport) -> dict[str, str]:
    return {module.name: say(module.reason) for module in report.modules if module.verdict == "origin"}


def _variants(subject: Subject, seed: int) -> Iterator[tuple[str, nn.Module]]:
    yield "bf16", subject.model(seed).bfloat16()
    yield "fp16", subject.model(seed).half()
    yield "autocast", subject.model(seed)
    if subject.has_attention:
        yield "sdpa", subject.model(seed, "sdpa")
        yield "sdpa bf16", subject.model(seed, "sdpa").bfloat16()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the recordings")
    arguments = parser.parse_args()
    pairs, alarms, undecided = 0, [0, 0], [0, 0]
    for name, subject in (TUNING if arguments.tuning else HELD_OUT).items():
        for seed in arguments.seeds if name in (arguments.only or [name]) else ():
            with tempfile.TemporaryDirectory() as scratch:
                folder, batch = (arguments.keep or Path(scratch)) / f"{name}-{seed}", subject.batch(seed)
                base = record_step(subject.model(seed), batch, folder / "base")
                for variant, model in _variants(subject, seed):
                    candidate = record_step(model, batch, folder / variant, base, autocast=variant == "autocast")
                    pairs += 1
                    for way, report in enumerate(reports(base, candidate)):
                        alarm = origins(report) or report.failures[:1] or report.missing
                        alarms[way] += bool(alarm)
                        undecided[way] += bool(report.unfit)
                        problem = alarm or report.unfit
                        print(name, seed, variant, ("isolated", "plain")[way], str(problem or "ok")[:400], flush=True)
    print(f"{pairs} healthy pairs: {alarms[0]} false alarms in isolation, {alarms[1]} without")
    print(f"inconclusive: {undecided[0]} in isolation, {undecided[1]} without")


if __name__ == "__main__":
    main()
