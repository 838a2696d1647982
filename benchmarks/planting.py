"""Runs with known noise and known changes, for `calibration.py` and for the tests of the verdict."""

from __future__ import annotations

import gzip
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compare_backend.findings.judge import judge
from compare_backend.findings.outcome import Outcome
from compare_backend.pipeline.options import Options
from compare_backend.pipeline.reading import read_sides
from compare_backend.pipeline.runs import find_job
from compare_backend.pipeline.sides import SideFiles
from compare_backend.pipeline.trace_loader import TraceLoader
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.pairing.preparing import one_a_side
from compare_backend.profiles.profile import Profile
from compare_backend.statistics.thresholds import FloorChoice
from tests.synthetic import Kineto

NOISES = ("normal", "skewed", "spiky")
MODULES, MODULE_US = 10, 1000
HOST_DRIFT = 0.08  # the standard deviation of a recording's host speed

#: How a change is spread over the steps. Over many steps, each has a mean of 1.
SHAPES: dict[str, Callable[[int], np.ndarray]] = {
    "even": np.ones,
    "uneven": lambda steps: np.resize([0.3, 1.7, 1.0], steps),
    "periodic": lambda steps: np.resize([0.0, 0.0, 3.0], steps),
    "creeping": lambda steps: np.linspace(0, 2, steps),
}


def noisy(random: np.random.Generator, noise: str, shape: tuple[int, ...], jitter: float) -> np.ndarray:
    """Factors around 1. Skewed noise is exponential; spiky noise makes a tenth of them 1.5 to 4 times as large."""
    factors = 1 + jitter * (random.exponential(1, shape) - 1 if noise == "skewed" else random.normal(0, 1, shape))
    return factors * np.where((random.random(shape) < 0.1) & (noise == "spiky"), random.uniform(1.5, 4, shape), 1)


@dataclass(frozen=True)
class Job:
    """Ten modules of 1 ms each, spent on the device or on the host. Each has 5% jitter, part of which they share."""

    bound_by: str
    noise: str
    steps: int


def synthetic(
    folder: Path, random: np.random.Generator, job: Job, where: str = "", growth: np.ndarray | float = 0
) -> Profile:
    """A recording in which `where` grows by this share in each step.

    That is the fourth `module`, the whole `device` or the whole `host`; or one `call`, by this share of the step.
    """
    own = noisy(random, "skewed" if job.noise == "skewed" else "normal", (job.steps, MODULES), 0.04)
    shared = noisy(random, job.noise, (job.steps, 1), 0.03)
    times = MODULE_US * own * shared
    if job.bound_by == "host":
        if job.noise == "spiky":  # half of the spikes are a pause in a single call, as when the process is interrupted
            for step in np.flatnonzero((shared[:, 0] > 1.4) & (random.random(job.steps) < 0.5)):
                excess, times[step] = times[step].sum() - MODULES * MODULE_US, MODULE_US * own[step]
                times[step, random.integers(MODULES)] += excess
        times *= np.exp(random.normal(0, HOST_DRIFT))
    if where == "call":
        times[:, 3] += growth * MODULES * MODULE_US
    elif where:
        times[:, slice(3, 4) if where == "module" else slice(None)] *= 1 + np.reshape(growth, (-1, 1))
    return recording(folder, job.bound_by, times)


def recording(folder: Path, bound_by: str, times: np.ndarray) -> Profile:
    """`times` are steps x modules of microseconds."""
    trace = Kineto()
    for number, row in enumerate(times.round().tolist(), 3):
        with trace.step(number):
            for module, time in enumerate(row):
                with trace.module(f"Block{module}_0"), trace.operator(f"aten::op{module}"):
                    trace.wait(time if bound_by == "host" else 0)
                    trace.kernel(f"kernel{module}", 100 if bound_by == "host" else time)
            trace.synchronize()
    return profile_at(trace.write(folder / "synthetic.json"))


def planted(path: Path, folder: Path, kind: str, shape: str, size: float) -> Path:
    """A real Kineto trace with time inserted: `kernels` grow by a share, or each step has a `pause`, in ms."""
    trace = json.loads(gzip.decompress(path.read_bytes()))
    events = [event for event in trace["traceEvents"] if "ts" in event]
    start = np.array([event["ts"] for event in events], float)
    length = np.array([event.get("dur", 0) for event in events], float)
    category = np.array([event.get("cat", "") for event in events])
    is_step = np.array([event["name"].startswith("ProfilerStep#") for event in events])
    steps = np.sort(start[is_step & (category == "user_annotation")])
    growth = size * SHAPES[shape](len(steps))
    if kind == "pause":
        operators = np.sort(start[category == "cpu_op"])
        at, added = operators[np.searchsorted(operators, steps)] - 0.5, 1000 * growth
    else:
        kernels = np.flatnonzero(category == "kernel")
        at = start[kernels] + length[kernels] / 2
        added = length[kernels] * growth[np.searchsorted(steps, start[kernels]) - 1]
    order = np.argsort(at)
    delay = np.append(0, added[order].cumsum())
    begins, ends = (times + delay[np.searchsorted(at[order], times)] for times in (start, start + length))
    for event, begin, end in zip(events, begins.tolist(), ends.tolist(), strict=True):
        event.update({"ts": begin, "dur": round(end - begin, 3)} if "dur" in event else {"ts": begin})
    (target := folder / "planted.json").write_text(json.dumps(trace))
    return target


def profile_at(path: Path) -> Profile:
    (run,) = find_job(path, None).runs.values()
    ((recorded, _),) = read_sides([SideFiles(run)], [None], TraceLoader(Options.from_keywords({})))
    return recorded.profiles[0]


def judged(base: Sequence[Profile], comparison: Sequence[Profile], ranks: int = 1) -> Outcome:
    pair = ProfilePair(one_a_side((base, comparison), (None, None))[0], {}, FloorChoice(), ranks=ranks)
    return judge(("base", "comparison"), pair, None, None).outcome
