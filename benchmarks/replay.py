"""Time and memory of the whole command on synthetic graph replay of growing size, with and without a module source.

python benchmarks/replay.py FOLDER [--kernels 1000000]
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from measure import measure

_LAYERS, _KERNELS_PER_LAYER, _DURATION = 50, 20, 10
_PER_STEP = _LAYERS * _KERNELS_PER_LAYER + 2
_NAMES = ["embedding", *[f"kernel_{kind}" for kind in range(_KERNELS_PER_LAYER)] * _LAYERS, "head"]
_SLOW_LAYER = 17


def _event(category: str, name: str, start: int, duration: int, correlation: int = 0) -> str:
    lane = '"pid":0,"tid":7' if category == "kernel" else '"pid":9,"tid":1'
    times = f'"ts":{start},"dur":{duration},"args":{{"correlation":{correlation}}}'
    return f'{{"ph":"X","cat":"{category}","name":"{name}",{lane},{times}}}'


def _replayed(steps: int, slow: bool) -> Iterator[str]:
    now = 1000
    for step in range(1, steps + 1):
        began = now
        yield _event("cuda_runtime", "cudaGraphLaunch", now + 1, 5, step)
        now += 10
        for place, name in enumerate(_NAMES):
            duration = _DURATION + 100 * (slow and place == 5 + _SLOW_LAYER * _KERNELS_PER_LAYER)
            yield _event("kernel", name, now, duration, step)
            now += duration
        yield _event("user_annotation", f"ProfilerStep#{step}", began, now - began)


def _eager() -> Iterator[str]:
    yield _event("user_annotation", "ProfilerStep#1", 0, (_PER_STEP + 3) * _DURATION)
    for layer in range(_LAYERS):
        start = (2 + layer * _KERNELS_PER_LAYER) * _DURATION
        yield _event("python_function", f"nn.Module: Block_{layer}", start, _KERNELS_PER_LAYER * _DURATION)
    for place, name in enumerate(_NAMES, 1):
        yield _event("cpu_op", f"aten::{name}", place * _DURATION + 1, 4)
        yield _event("cuda_runtime", "cudaLaunchKernel", place * _DURATION + 2, 2, place)
        yield _event("kernel", name, place * _DURATION + 5, _DURATION, place)


def _write(path: Path, events: Iterable[str]) -> Path:
    path.write_text('{"schemaVersion":1,"traceEvents":[' + ",\n".join(events) + "]}")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the traces, which are deleted afterwards")
    parser.add_argument("--kernels", type=int, default=1_000_000, help="of each run")
    options = parser.parse_args()
    folder, report = options.folder, options.folder / "report.json"
    folder.mkdir(parents=True, exist_ok=True)
    source = _write(folder / "eager.json", _eager())
    print(f"{'kernels':>10} {'modules':>9} {'CPU s':>7} {'CPU us a kernel':>16} {'peak MB':>8}  findings")
    for steps in (options.kernels // _PER_STEP // part for part in (4, 2, 1)):
        runs = [_write(folder / f"{name}.json", _replayed(steps, name == "new")) for name in ("old", "new")]
        for how, flags in (("inferred", ()), ("borrowed", ("--module_source", source))):
            output = "--jobs", "1", "-o", folder / "report.xlsx", "--json", report
            run = measure([sys.executable, "-m", "compare_interface", *runs, "--disable_details", *flags, *output])
            cpu, kernels = run.cpu_seconds, steps * _PER_STEP
            found = ", ".join(finding["name"] for finding in json.loads(report.read_text())["findings"])
            print(f"{kernels:10,} {how:>9} {cpu:7.1f} {cpu / kernels * 1e6:16.1f} {run.largest_mb:8.0f}  {found}")
    for path in (source, *runs):
        path.unlink()


if __name__ == "__main__":
    main()
