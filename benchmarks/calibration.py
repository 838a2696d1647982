"""How often is the verdict wrong, and what does it detect?

    python -m benchmarks.calibration [estimator] [turns] [alarms] [detection] [ranks] [real] [--trials N] [--seed N]

It prints the tables of docs/calibration.md. `estimator` and `turns` ask the estimator about plain numbers. `alarms`,
`detection` and `ranks` write synthetic traces and judge them as the command does. `real` plants changes in real ones.
Seeds below 100, and 2025, were used to choose thresholds.
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.planting import NOISES, SHAPES, Job, judged, noisy, planted, profile_at, synthetic
from compare_backend.findings.gates import judge_gates
from compare_backend.findings.outcome import Outcome
from compare_backend.findings.ranks.merging import combine
from compare_backend.statistics.estimate import estimate
from compare_backend.statistics.thresholds import DEVICE_NOISE_SHARE
from compare_backend.statistics.totals import change_in_turns
from tests.captures import CAPTURES

STEPS = (3, 5, 10, 30, 100)
STEPS_UNCHANGED = (2, *STEPS)  # two steps detect little, but must not raise false alarms either
ROUNDS, RANKS = 12, 4
CHANGED = ("regressed", "improved")
Row = Sequence[object]


def share(hits: Iterable[object]) -> str:
    return f"{np.mean([bool(hit) for hit in hits]):.1%}"


def estimator(random: np.random.Generator, trials: int, _: Path) -> Iterator[Row]:
    """Device time alone, with 5% jitter from step to step: the share of pairs in which a change is shown."""
    yield "Noise", "Change", *(f"{steps} steps" for steps in STEPS_UNCHANGED)
    changes = [("even", 0), ("even", 0.05), ("even", 0.15), *((shape, 0.5) for shape in SHAPES)]
    for noise, (shape, size) in itertools.product(NOISES, changes):
        cells = []
        for steps in STEPS_UNCHANGED:
            base, other = (noisy(random, noise, (steps, 50 * trials), 0.05) for _ in range(2))
            signs = estimate([base], [other * (1 + size * SHAPES[shape](steps))[:, None]], DEVICE_NOISE_SHARE).signs
            cells.append(share(signs > 0 if size else signs))
        yield noise, f"{shape} +{size:.0%}" if size else "none", *cells


def turns(random: np.random.Generator, trials: int, _: Path) -> Iterator[Row]:
    """Processes that take turns and differ by 4% for no reason, asked after every round: the share ever shown."""
    yield "Change", *(f"by round {count}" for count in (1, 3, 6, ROUNDS))
    for size in (0, 0.05, 0.1, 0.3, 1):
        firsts = []
        for _trial in range(trials if size else 20 * trials):
            levels = np.exp(random.normal(0, 0.04 / 2**0.5, (2, ROUNDS, 1))) * np.array([1, 1 + size])[:, None, None]
            base, other = map(list, levels * noisy(random, "spiky", (2, ROUNDS, 24), 0.05))
            looks = (n for n in range(1, ROUNDS + 1) if change_in_turns(base[:n], other[:n]).is_shown)
            firsts.append(next(looks, ROUNDS + 1))
        yield f"+{size:.0%}" if size else "none", *(share(np.array(firsts) <= count) for count in (1, 3, 6, ROUNDS))


def alarms(random: np.random.Generator, trials: int, folder: Path) -> Iterator[Row]:
    """Unchanged synthetic jobs: the share of pairs called regressed or improved, and in brackets inconclusive."""
    yield "Job", "Noise", "Pairs", *(f"{steps} steps" for steps in STEPS_UNCHANGED)
    for bound_by, noise in itertools.product(("device", "host"), NOISES):
        # Only this row comes near the limit of 2%, so it needs more pairs to tell.
        cells, recordings = [], trials * 2 if (bound_by, noise) == ("device", "spiky") else trials // 2
        for steps in STEPS_UNCHANGED:
            runs = [synthetic(folder, random, Job(bound_by, noise, steps)) for _ in range(recordings)]
            pairs = ((run, runs[place - back]) for place, run in enumerate(runs) for back in (1, 2))
            verdicts = [judged([base], [other]).verdict for base, other in pairs]
            cells.append(
                f"{share(v in CHANGED for v in verdicts)} ({verdicts.count('inconclusive') / len(verdicts):.0%})"
            )
        yield f"{bound_by}-bound", noise, 2 * recordings, *cells


def detection(random: np.random.Generator, trials: int, folder: Path) -> Iterator[Row]:
    """Changed synthetic jobs: the share named as a finding, or else called regressed; in brackets, called green."""
    yield "Change", "Noise", "Pairs", *(f"{steps} steps" for steps in STEPS)
    few, many = trials // 8, trials // 2  # many where the answer varies most from pair to pair
    changes = [
        ("module", "even", 0.15, "normal", trials),
        ("module", "even", 0.15, "skewed", few),
        ("module", "even", 0.15, "spiky", many),
        ("module", "even", 0.5, "normal", few),
        ("device", "even", 0.05, "normal", few),
        *(("device", shape, 0.3, "normal", few) for shape in SHAPES),
        ("device", "even", 0.3, "spiky", few),
        *(("call", shape, 0.2, "normal", many if shape == "uneven" else few) for shape in SHAPES),
        ("host", "even", 1.2, "normal", few),
    ]
    for where, shape, size, noise, pairs in changes:
        cells = []
        for steps in STEPS:
            job, growth = (
                Job("host" if where in ("call", "host") else "device", noise, steps),
                size * SHAPES[shape](steps),
            )
            bases = itertools.cycle([synthetic(folder, random, job) for _ in range(max(pairs // 2, 1))])
            outcomes = [judged([next(bases)], [synthetic(folder, random, job, where, growth)]) for _ in range(pairs)]
            green = np.mean([outcome.verdict in ("unchanged", "improved") for outcome in outcomes])
            cells.append(f"{np.mean([_found(outcome, where) for outcome in outcomes]):.0%} ({green:.0%})")
        yield f"{where}, {shape} +{size:.0%}", noise, pairs, *cells


def _found(outcome: Outcome, where: str) -> bool:
    slower = [finding for finding in outcome.findings if finding.timing == "slower"]
    named = {
        "module": any(finding.subject == "Block3_0" for finding in slower),
        "call": any(finding.kind == "idle" for finding in slower),
    }
    return named.get(where, outcome.verdict == "regressed")


def ranks(random: np.random.Generator, trials: int, folder: Path) -> Iterator[Row]:
    """Jobs of four ranks: the share called regressed or improved."""
    yield "Change", *(f"{steps} steps" for steps in STEPS[:-1])
    for size in (0, 0.1):
        cells = []
        for steps in STEPS[:-1]:
            job, verdicts = Job("device", "normal", steps), []
            runs = [synthetic(folder, random, job) for _ in range(trials // 4 if size else 2 * trials)]
            for _ in range(trials // 8 if size else 2 * trials):
                chosen = [runs[place] for place in random.choice(len(runs), 2 * RANKS, replace=False)]
                chosen[-1] = synthetic(folder, random, job, "device", np.full(steps, size)) if size else chosen[-1]
                each = {rank: judged([chosen[rank]], [chosen[RANKS + rank]], RANKS) for rank in range(RANKS)}
                verdicts.append(combine(each, {}, each[0], 0).verdict)
            cells.append(share(verdict in CHANGED[: 1 if size else 2] for verdict in verdicts))
        yield f"one rank's device +{size:.0%}" if size else "none", *cells


def real(_random: np.random.Generator, _trials: int, folder: Path) -> Iterator[Row]:
    """Every ordered pair of real reruns, with a change planted in the second: how many get each answer."""
    verdicts = ("regressed", "inconclusive", "unchanged", "improved")
    yield "Reruns", "Planted", *verdicts, "`slower` exits 1", "2"
    gpu = [CAPTURES / "h200/gpt" / name / "rank0.pt.trace.json.gz" for name in ("base", "rerun", "three_steps")]
    cases = [("CPU", sorted((CAPTURES / "cpu/reruns").iterdir()), "", "even", 0.0), ("H200", gpu, "", "even", 0.0)]
    cases += [("H200", gpu, "kernels", shape, size) for shape, size in [("even", 0.03), *((s, 0.3) for s in SHAPES)]]
    cases += [("H200", gpu, "pause", "even", milliseconds) for milliseconds in (3.0, 10.0)]
    for name, paths, kind, shape, size in cases:
        bases = list(map(profile_at, paths))
        others = [profile_at(planted(path, folder, kind, shape, size)) for path in paths] if size else bases
        outcomes = [judged([bases[a]], [others[b]]) for a, b in itertools.permutations(range(len(paths)), 2)]
        gates = [judge_gates(outcome, ["slower"])[0] for outcome in outcomes]
        label = {"": "nothing", "kernels": f"kernels, {shape} +{size:.0%}", "pause": f"a pause of {size:g} ms"}[kind]
        counts = (sum(outcome.verdict == verdict for outcome in outcomes) for verdict in verdicts)
        yield name, label, *counts, sum(gate.failed for gate in gates), sum(bool(gate.unfit) for gate in gates)


TABLES: dict[str, Callable[[np.random.Generator, int, Path], Iterator[Row]]] = {
    table.__name__: table for table in (estimator, turns, alarms, detection, ranks, real)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help=", ".join(TABLES))
    parser.add_argument("--trials", type=int, default=100, help="for each cell of `alarms`; the others scale with it")
    parser.add_argument("--seed", type=int, default=4711)
    given = parser.parse_args()
    for name in given.tables or [name for name in TABLES if name != "real" or CAPTURES.is_dir()]:
        print(f"\n{TABLES[name].__doc__}\n")
        with tempfile.TemporaryDirectory() as folder:
            for number, row in enumerate(TABLES[name](np.random.default_rng(given.seed), given.trials, Path(folder))):
                print(f"| {' | '.join(map(str, row))} |" + f"\n{'|---' * len(row)}|" * (number == 0), flush=True)


if __name__ == "__main__":
    main()
