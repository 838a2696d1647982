"""Compares two synthetic bf16 dumps with msprof-compare and with plain whole-tensor torch.

    python benchmarks/tensors.py [--gigabytes 2] [--tensors 16] [--folder DIR]

Both compute the same float64 metrics, each in a fresh process, and their answers are checked against each other.
Times leave out imports. Peak memory is the process's largest resident size. Needs the torch extra.
"""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

FIGURES = ("Max Difference", "Mean Difference", "Cosine", "Relative Error", "Base Norm", "Comparison Norm")
SIDES = ("base.safetensors", "comparison.safetensors")
Answer = tuple[float, list[list[float]]]  # seconds, and FIGURES for each tensor


def write_dumps(folder: Path, gigabytes: float, tensors: int) -> None:
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    base = torch.randn(int(gigabytes * 2**30 / 2 / tensors))
    for name, values in zip(SIDES, (base, base + 0.005 * torch.randn_like(base)), strict=True):
        rounded = values.bfloat16()
        save_file({f"layers.{index}": rounded.roll(index) for index in range(tensors)}, folder / name)


def with_msprof_compare(folder: Path) -> Answer:
    from compare_backend.accuracy.options import AccuracyOptions
    from compare_backend.accuracy.runs import compare_dumps

    start = time.perf_counter()
    sheet = compare_dumps(folder / SIDES[0], folder / SIDES[1], AccuracyOptions()).sheets[0]
    return time.perf_counter() - start, [
        [sheet.column(key).values[row] for key in FIGURES] for row in range(len(sheet))
    ]


def with_torch(folder: Path) -> Answer:
    import torch
    from safetensors import safe_open

    start, rows = time.perf_counter(), []
    with safe_open(folder / SIDES[0], "pt") as first, safe_open(folder / SIDES[1], "pt") as second:
        for index in range(len(first.keys())):
            base, comparison = (side.get_tensor(f"layers.{index}").double() for side in (first, second))
            distance, norms = (comparison - base).abs_(), (base.norm(), comparison.norm())
            cosine = torch.dot(base, comparison) / (norms[0] * norms[1])
            rows.append(
                [float(x) for x in (distance.max(), distance.mean(), cosine, distance.norm() / norms[0], *norms)]
            )
            del base, comparison, distance
    return time.perf_counter() - start, rows


CONTENDERS = {"msprof-compare": with_msprof_compare, "torch": with_torch}


def run_apart(contender: str, folder: Path) -> tuple[Answer, int]:
    """The contender's answer and its peak resident bytes, sampled every 10 ms."""
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([sys.executable, __file__, "--run", contender, "--folder", str(folder)], stdout=output)
        peak = 0
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, contender)
        output.seek(0)
        return json.load(output), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=2.0, help="size of each dump")
    parser.add_argument("--tensors", type=int, default=16, help="tensors in each dump")
    parser.add_argument("--folder", type=Path, help="where the temporary dumps go")
    parser.add_argument("--run", choices=CONTENDERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        print(json.dumps(CONTENDERS[arguments.run](arguments.folder)))
        return

    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        write_dumps(Path(folder), arguments.gigabytes, arguments.tensors)
        results = {contender: run_apart(contender, Path(folder)) for contender in CONTENDERS}
    ((our_seconds, ours), our_peak), ((their_seconds, theirs), their_peak) = results.values()
    pairs = (pair for rows in zip(ours, theirs, strict=True) for pair in zip(*rows, strict=True))
    if not all(math.isclose(*pair, rel_tol=1e-8) for pair in pairs):
        raise SystemExit("the two sets of figures disagree")
    print(f"two dumps of {arguments.gigabytes:g} GiB in bf16, {arguments.tensors} tensors each; the figures agree")
    for contender, ((seconds, _), peak) in results.items():
        print(f"{contender:>15}: {seconds:6.1f} s, {peak / 1e6:6.0f} MB")
    print(f"torch takes {their_seconds / our_seconds:.1f}x the time and {their_peak / our_peak:.0f}x the memory")


if __name__ == "__main__":
    main()
