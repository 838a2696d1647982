"""Measure the running of unmodified programs, on the CPU. The programs are in `programs/`.

    python benchmarks/commands.py scripts [--other_python PATH]    each kind of program is recorded
    python benchmarks/commands.py causes                           five regressions are found and named
    python benchmarks/commands.py trials [--load] [--trials 0:20 15:10 10:10 5:10]
    python benchmarks/commands.py stopping                         the rule for stopping, on synthetic step times

`scripts` and `causes` need transformers and accelerate, and take the names of cases to run only those.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from compare_backend.commands.stopping import LOOKS, can_tell
from compare_backend.statistics.thresholds import DEVICE_NOISE_SHARE
from compare_backend.statistics.totals import change_in_turns
from compare_interface import InputError, analyze, compare_commands
from compare_interface.commands import record_command

LOOP, LLAMA, MLP = (str(Path(__file__).resolve().with_name("programs") / f"{n}.py") for n in ("loop", "llama", "mlp"))
PYTHON = sys.executable
# The command, the ranks that it has, and a module that the report must name.
SCRIPTS = {
    "plain": ([PYTHON, MLP], 1, "Linear"),
    "trainer": ([PYTHON, LLAMA, "trainer"], 1, "self_attn"),
    "generate": ([PYTHON, LLAMA, "generate"], 1, "self_attn"),
    "compiled": ([PYTHON, MLP, "compiled"], 1, ""),
    "torchrun": ([PYTHON, "-m", "torch.distributed.run", "--nproc_per_node=2", MLP], 2, "Linear"),
    "accelerate": ([PYTHON, "-m", "accelerate.commands.launch", "--cpu", MLP], 1, "Linear"),
}
# The base's script and arguments, to which the comparison adds the case's name, and what a leading finding must say.
CAUSES = {
    "eager": ([LLAMA, "long"], r"eager attention|unfused .*attention"),
    "checkpointing": ([LLAMA], r"checkpointing"),
    "no_foreach": ([MLP, "deep"], r"foreach=False instead"),
    "slow_transform": ([LLAMA, "workers"], r"data load|DataLoader"),
    "hook": ([LLAMA], r"log_activations.*llama\.py:\d+|llama\.py:\d+.*log_activations"),
}


def scripts(chosen: list[str], other_python: str | None) -> bool:
    cases = SCRIPTS | ({"other_python": ([other_python, MLP], 1, "Linear")} if other_python else {})
    passed = []
    for name in chosen or cases:
        (command, ranks, module), began = cases[name], time.monotonic()
        ran = record_command(name, command)
        times = [json.loads(path.read_bytes()) for path in Path(name).glob("**/step_times.json")]
        result = analyze(name)
        named = not module or any(module in table.to_csv() for key, table in result.tables.items() if "Module" in key)
        passed.append(len(times) == ranks and named)
        step_ms = sum(times[0]["step_ns"]) / len(times[0]["step_ns"]) / 1e6
        print(
            f"{name}: {'ok' if passed[-1] else 'WRONG'}; torch {times[0]['settings']['torch']}, {len(times)} rank(s), "
            f"{ran.steps} steps of {step_ms:.1f} ms marked by {ran.markers[0][1]}, "
            f"{len(list(Path(name).glob('**/curves.jsonl')))} with curves, in {time.monotonic() - began:.0f} s"
        )
    return all(passed)


def causes(chosen: list[str], time_limit: float) -> bool:
    passed = []
    for name in chosen or CAUSES:
        (shared, words), began = CAUSES[name], time.monotonic()
        base = [PYTHON, *shared]
        result = compare_commands(base, [*base, name], time_limit=time_limit, output_path=f"{name}.xlsx")
        said = [f"{one.name}: {one.reason} {one.source or ''}" for one in result.findings[:3]]
        passed.append(result.verdict == "regressed" and any(re.search(words, line, re.IGNORECASE) for line in said))
        print(f"{name}: {'ok' if passed[-1] else 'WRONG'} in {time.monotonic() - began:.0f} s; {result!r}")
        print(*(f"    {line}" for line in (*result.remarks, *said)), sep="\n")
    return all(passed)


def bursts(seed: int, parent: int) -> None:
    """Be a bursty neighbour: compute and rest by turns, each for 0.05 to 1 s, until the benchmark ends."""
    chance = random.Random(seed)
    while os.getppid() == parent:
        until = time.monotonic() + chance.uniform(0.05, 1)
        while time.monotonic() < until:
            pass
        time.sleep(chance.uniform(0.05, 1))


def trials(counts: list[str], load: bool, time_limit: float) -> bool:
    for seed in range(3 * load):
        multiprocessing.Process(target=bursts, args=(seed, os.getpid()), daemon=True).start()
    wanted = {float(percent): int(count) for percent, count in (entry.split(":") for entry in counts)}
    verdicts = {percent: Counter[str]() for percent in wanted}
    # The kinds are mixed evenly, so that each meets the same load and a run that is cut short has some of each.
    for _, percent in sorted((number / count, percent) for percent, count in wanted.items() for number in range(count)):
        began, used = time.monotonic(), _processor_seconds()
        result = compare_commands([PYTHON, LOOP, "0"], [PYTHON, LOOP, str(percent / 100)], time_limit=time_limit)
        verdicts[percent][result.verdict] += 1
        print(
            f"+{percent:g}%: {dict(verdicts[percent])} so far; {time.monotonic() - began:.0f} s, "
            f"{_processor_seconds() - used:.0f} s of CPU, load average {os.getloadavg()[0]:.1f}\n"
            f"    {result!r} {result.remarks[0]}"
        )
    print(*(f"+{percent:g}%: {dict(counted)}" for percent, counted in verdicts.items()), sep="\n")
    seen = [percent for percent, count in wanted.items() if percent and verdicts[percent]["regressed"] >= 0.9 * count]
    print(f"The smallest change seen 9 times in 10: {f'{min(seen):g}%' if seen else 'none of these'}")
    false_alarms = verdicts[0]["regressed"] + verdicts[0]["improved"] if 0 in wanted else 0
    return false_alarms <= wanted.get(0, 0) / 20 and all(percent in seen for percent in wanted if percent >= 15)


def _processor_seconds() -> float:
    """The processor seconds of this process, and of the commands that have ended."""
    return sum(os.times()[:4])


def stopping(count: int = 400) -> bool:
    """Each pair of processes differs by 4% for no reason, or by 11% as on a very busy machine; each step by 10%."""
    chance, false_alarms, false_same = np.random.default_rng(0), 0, 0
    for percent, scatter in ((0, 4), (5, 4), (10, 4), (15, 4), (0, 11)):
        answers, rounds = Counter[str](), []
        for _ in range(count):
            levels = 1e7 * chance.normal(1, scatter / 100 / 2**0.5, (2, LOOKS[-1], 1))
            base, other = levels * chance.normal(1, 0.1, (2, LOOKS[-1], 50)) * [[[1]], [[1 + percent / 100]]]
            stop = next((n for n in LOOKS if can_tell((base[:n], other[:n]), True, DEVICE_NOISE_SHARE)), LOOKS[-1])
            answers[change_in_turns(base[:stop], other[:stop]).answer] += 1
            rounds.append(stop)
        false_alarms = max(false_alarms, 0 if percent else answers["slower"] + answers["faster"])
        false_same = max(false_same, answers["same"] if percent else 0)
        print(f"+{percent}%, scatter {scatter}%: {dict(answers)}; the median is {np.median(rounds):g} rounds")
    return false_alarms <= 0.02 * count and false_same <= 0.08 * count  # the nominal 5%, and this count's noise


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("scripts", "causes", "trials", "stopping"))
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--other_python", type=os.path.abspath, help="of an environment that holds only an older torch")
    parser.add_argument("--trials", nargs="+", default=["0:20", "15:10", "10:10", "5:10"], metavar="PERCENT:COUNT")
    parser.add_argument("--load", action="store_true", help="run beside three bursty processes")
    parser.add_argument("--time_limit", type=float, default=300)
    parser.add_argument("--keep", metavar="DIR", help="work in this folder, and leave the runs there")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(given.keep or scratch)
        try:
            if given.part == "trials":
                return not trials(given.trials, given.load, given.time_limit)
            if given.part == "stopping":
                return not stopping()
            if given.part == "causes":
                return not causes(given.cases, given.time_limit)
            return not scripts(given.cases, given.other_python)
        except InputError as error:
            print(error, *getattr(error, "__notes__", ()), sep="\n")
            return 2


if __name__ == "__main__":
    sys.exit(main())
