"""How often a change on the host is named, and how often an unchanged run gets a finding on the host.

It records a small training loop on this machine's CPU, unchanged and with each change, with and without Python frames.
Run it on a quiet machine and on a busy one: `python benchmarks/host_calls.py [ROUNDS]`.
"""

from __future__ import annotations

import gc
import itertools
import json
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, schedule

from compare_interface import Finding, compare

STEPS = 8
# For each change, a word that its finding must have: with Python frames, and without.
CHANGES = {
    "a longer loop": ("preprocess", "Python"),
    "a new function": ("log_metrics", "Python"),
    "a slower loader": ("data loading", "data loading"),
    "gc.collect()": ("garbage collection", "Python"),
    "a busy thread": ("another thread", None),
}


class Samples(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, pause: float) -> None:
        self.pause = pause

    def __len__(self) -> int:
        return 1000

    def __getitem__(self, _: int) -> torch.Tensor:
        if self.pause:
            time.sleep(self.pause)
        return torch.ones(16, 256)


def preprocess(rounds: int) -> None:
    total = 0
    for number in range(rounds):
        total += number * number


def log_metrics() -> None:
    time.sleep(0.02)


def save(stop: threading.Event) -> None:
    state = [[0.1] * 50] * 500
    while not stop.is_set():
        json.dumps(state)


def record(path: Path, change: str, frames: bool) -> Path:
    model = torch.nn.Sequential(*(layer for _ in range(6) for layer in (torch.nn.Linear(256, 256), torch.nn.ReLU())))
    optimizer, stop = torch.optim.SGD(model.parameters(), lr=1e-5), threading.Event()
    batches = iter(torch.utils.data.DataLoader(Samples(0.002 * (change == "a slower loader")), batch_size=8))
    saver = threading.Thread(target=save, args=(stop,))
    if change == "a busy thread":
        saver.start()
    with profile(
        activities=[ProfilerActivity.CPU],
        schedule=schedule(wait=1, warmup=2, active=STEPS),
        with_stack=frames,
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
    ) as profiler:
        for _ in range(3 + STEPS):
            batch = next(batches)
            preprocess(300_000 if change == "a longer loop" else 10_000)
            model(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            if change == "a new function":
                log_metrics()
            if change == "gc.collect()":
                gc.collect()
            profiler.step()
    stop.set()
    if saver.is_alive():
        saver.join()
    return path


def on_host(base: Path, comparison: Path) -> list[Finding]:
    return [one for one in compare(base, comparison, jobs=1, disable_details=True).findings if one.kind == "idle"]


def measure(folder: Path, rounds: int, frames: bool) -> None:
    bases, named, shown = [], Counter[str](), Counter[str]()
    changes = {change: words[not frames] for change, words in CHANGES.items() if words[not frames]}
    for number in range(rounds):
        bases.append(record(folder / f"base{number}_{frames}.json", "", frames))
        for place, (change, word) in enumerate(changes.items()):
            findings = on_host(bases[-1], record(folder / f"new{number}_{place}_{frames}.json", change, frames))
            right = bool(findings) and str(word) in findings[0].name + findings[0].reason
            named[change] += right
            shown[change] += right and findings[0].timing == "slower"
    reruns = [{one.timing for one in on_host(*pair)} for pair in itertools.combinations(bases, 2)]
    print(f"{'With' if frames else 'Without'} Python frames, {STEPS} steps a run")
    for change in changes:
        print(f"  {change}: leads the host's findings in {named[change]} of {rounds}, as slower in {shown[change]}")
    wrong, doubted = sum(bool(one - {"unknown"}) for one in reruns), sum("unknown" in one for one in reruns)
    print(f"  unchanged: {wrong} of {len(reruns)} pairs have a slower or faster finding, {doubted} an unknown one")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for with_frames in (True, False):
            measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 6, with_frames)
