"""Does memory grow with the number of ranks, and what does a rank cost?

    python benchmarks/ranks.py

Each job is made of copies of sample_traces/gpt/base, trace and tensors; in the comparison, one rank is the candidate.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from measure import Measurement, measure

SAMPLES = Path(__file__).resolve().parent.parent / "sample_traces" / "gpt"
FEW, MANY = 8, 64
CHANGED_RANK = 5
PROCESSES = 2
MEMORY_LIMIT = 1.2


def compare_job(folder: Path, ranks: int) -> tuple[Measurement, float]:
    """With the CPU seconds of all its processes."""
    for rank in range(ranks):
        shutil.copytree(SAMPLES / "base", folder / "base" / f"rank{rank}")
        shutil.copytree(SAMPLES / ("candidate" if rank == CHANGED_RANK else "base"), folder / "cmp" / f"rank{rank}")
    command: list[str | Path] = [sys.executable, "-m", "compare_interface", folder / "base", folder / "cmp"]
    before = os.times()
    measured = measure([*command, "--jobs", str(PROCESSES), "-o", folder / "out.xlsx", "--json", folder / "out.json"])
    after = os.times()
    verdicts = {rank["rank"]: rank["verdict"] for rank in json.loads((folder / "out.json").read_text())["ranks"]}
    if verdicts != dict.fromkeys(range(ranks), "unchanged") | {CHANGED_RANK: "regressed"}:
        raise SystemExit(f"wrong answer for {ranks} ranks: {verdicts}")
    return measured, after.children_user + after.children_system - before.children_user - before.children_system


def main() -> int:
    print(f"{'ranks':>5} {'wall s':>8} {'CPU s':>8} {'summed MB':>10} {'largest MB':>11}   ({PROCESSES} processes)")
    results = []
    for ranks in (FEW, MANY):
        with tempfile.TemporaryDirectory() as folder:
            measured, cpu = compare_job(Path(folder), ranks)
        print(f"{ranks:5} {measured.seconds:8.1f} {cpu:8.1f} {measured.summed_mb:10.0f} {measured.largest_mb:11.0f}")
        results.append((measured, cpu))
    (few, few_cpu), (many, many_cpu) = results
    summed, largest = many.summed_mb / few.summed_mb, many.largest_mb / few.largest_mb
    print(f"memory, {MANY} ranks / {FEW}: {summed:.2f} summed, {largest:.2f} largest (at most {MEMORY_LIMIT})")
    cpu, wall = (many_cpu - few_cpu) / (MANY - FEW), (many.seconds - few.seconds) / (MANY - FEW)
    print(f"each further rank: {cpu:.2f} CPU s, {wall:.2f} wall s; fixed cost: {few_cpu - FEW * cpu:.1f} CPU s")
    return int(max(summed, largest) > MEMORY_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
