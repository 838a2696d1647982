"""Healthy pairs must not part, and late faults must be found where they begin.

    python -m benchmarks.training.departures [healthy] [faults] [slow] [--seed N]

The limits were chosen on seeds below 100, so the default seeds are fresh ones.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import cache
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.training.subjects import FAULT_STEP, FAULTS, SLOW_FAULTS, TOYS, record_training
from compare_interface import Result, compare

_SUBJECTS = (*TOYS, "trainer")
_VARIANTS = ("bf16", "bf16", "compiled", "threads")
_STEPS, _STEPS_WITH_FAULT, _WITHIN = 200, 40, 3

Pair = Callable[[str, int, int, str, str], Result]


def healthy(pair: Pair, seed: int) -> None:
    seeds = count(seed)
    results = [pair(name, next(seeds), _STEPS, variant, "") for name, variant in product(_SUBJECTS, _VARIANTS)]
    parted = sum(result.training.departs_at is not None for result in results)
    passed = sum(result.verdict == "unchanged" for result in results)
    print(f"Of {len(results)} healthy pairs, {parted} part and {passed} are unchanged.")


def faults(pair: Pair, seed: int) -> None:
    cases = product(_SUBJECTS, ("", "bf16"), FAULTS)
    steps = [pair(name, seed, _STEPS_WITH_FAULT, variant, fault).training.departs_at for name, variant, fault in cases]
    found = sum(step in range(FAULT_STEP, FAULT_STEP + _WITHIN) for step in steps)
    print(f"Of {len(steps)} late faults, {found} are found within {_WITHIN} steps, {steps.count(FAULT_STEP)} at once.")


def slow(pair: Pair, seed: int) -> None:
    verdicts = [pair(name, seed, _STEPS, "bf16", fault).verdict for name, fault in product(_SUBJECTS, SLOW_FAULTS)]
    print(f"Slow faults: {', '.join(f'{verdicts.count(one)} {one}' for one in sorted(set(verdicts)))}.")


def main() -> None:
    parts = {part.__name__: part for part in (healthy, faults, slow)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:

        @cache
        def recorded(name: str, seed: int, steps: int, variant: str, fault: str) -> Path:
            folder = Path(scratch, f"{name}-{seed}-{steps}-{variant}-{fault}")
            record_training(name, seed, folder, steps, variant, fault)
            return folder

        def pair(name: str, seed: int, steps: int, variant: str, fault: str) -> Result:
            result = compare(recorded(name, seed, steps, "", ""), recorded(name, seed, steps, variant, fault))
            print(f"{name:14}{seed:<5}{variant:9}{fault:15}{result!r}", flush=True)
            return result

        for name in arguments.parts:
            parts[name](pair, arguments.seed)


if __name__ == "__main__":
    main()
