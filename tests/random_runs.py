"""Random synthetic traces, for what must hold of any."""

import random
import tempfile
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st

from tests.parsers.kineto.traces import flow, memory
from tests.synthetic import Kineto

SEEDS = st.integers(0, 2**32)
few = settings(max_examples=12)
WORK = {
    "compute": ("kernel", "gemm", 7),
    "communication": ("kernel", "ncclDevKernel_AllReduce", 20),
    "copy": ("gpu_memcpy", "Memcpy HtoD", 7),
}


class RandomRun:
    """A random tree of modules, annotations and operators, which notes each kernel's kind and origin as it grows."""

    def __init__(self, seed, pace=1):
        self.rng, self.pace, self.trace = random.Random(seed), pace, Kineto()
        self.by_kind, self.by_origin, self.forward = Counter(), Counter(), []
        steps = self.rng.randint(0, 4)
        for step in range(max(steps, 1)):
            self.rng.seed(seed + self.rng.choice([0, 0, step]))
            self.instances = Counter()
            with self.trace.step(step) if steps else nullcontext():
                with self.trace.module("Net_0"):
                    self.launch(False)
                    self.grow(3, False)
                self.grow(2, False)
                self.backward()
                self.trace.synchronize()

    def grow(self, depth, in_operator):
        for _ in range(self.rng.randint(1, 3)):
            choice = self.rng.choice(["module", "module", "operator", "operator", "annotation", "work"])
            if choice == "work" or not depth:
                self.launch(in_operator)
                continue
            with self.open(choice):
                self.grow(depth - 1, in_operator or choice == "operator")

    @contextmanager
    def open(self, choice):
        name = self.rng.choice(["Alpha", "Beta", "Gamma"])
        if choice == "module":
            self.instances[name] += 1
            with (
                self.trace.span("python_function", f"{name}.py(1): call"),
                self.trace.module(f"{name}_{self.instances[name] - 1}"),
            ):
                yield
        elif choice == "annotation":
            with self.trace.annotation(name):
                yield
        else:
            with self.trace.operator(f"aten::{name}", [[self.rng.randint(1, 2)]], len(self.trace.events)) as event:
                self.forward.append(event)
                self.trace.events.append(memory(self.trace.now, 1024 * self.pace, len(self.trace.events)))
                yield

    def backward(self):
        while self.forward:
            operator, link = self.forward.pop(), self.rng.choice(["flow", "sequence", "none"])
            with self.trace.node("SomeBackward0", operator["args"]["Sequence number"] if link != "none" else 10**9):
                if link == "flow":
                    self.trace.events += flow("fwdbwd", len(self.trace.events), operator, self.trace.events[-1])
                self.grow(self.rng.choice([0, 0, 1]), True) if self.rng.random() < 0.5 else self.launch(True)

    def launch(self, in_operator):
        kind, duration = self.rng.choice([*WORK, "compute"]), self.rng.randint(0, 400) * self.pace / 8
        api = self.rng.choice(["cudaLaunchKernel"] * 4 + ["cudaGraphLaunch", None])
        category, name, stream = WORK[kind]
        self.trace.kernel(name, duration, category, stream, api)
        launched = "operator" if in_operator else "outside_operators"
        self.by_kind[kind] += duration
        self.by_origin[{"cudaGraphLaunch": "graph_replay", None: "no_launch_recorded"}.get(api, launched)] += duration


@contextmanager
def written(*runs):
    with tempfile.TemporaryDirectory() as folder:
        yield [run.trace.write(Path(folder, f"run{number}.json")) for number, run in enumerate(runs)]
