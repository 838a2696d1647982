"""Builds small synthetic Kineto traces whose right answers follow from the numbers given. Times are microseconds.

trace = Kineto()
with trace.step(1), trace.module("Net_0"):
    trace.op("aten::mm", 5)  # launches one 5 us kernel
path = trace.write(tmp_path / "base.json")
"""

import json
from contextlib import contextmanager

MAIN, AUTOGRAD = 1, 2


class Kineto:
    def __init__(self, rank=None, device="Test GPU"):
        self.events = []
        self.header = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": device}]}
        if rank is not None:
            self.header["distributedInfo"] = {"rank": rank}
        self.now = 1000
        self.thread = MAIN
        self._stream_free = {}
        self._correlation = 0

    @contextmanager
    def span(self, category, name, **args):
        """A host span with 1 us of its own before and after what it holds."""
        event = {"ph": "X", "cat": category, "name": name, "pid": 9, "tid": self.thread, "ts": self.now, "args": args}
        self.events.append(event)
        self.now += 1
        yield event
        self.now += 1
        event["dur"] = self.now - event["ts"]

    def step(self, number):
        return self.annotation(f"ProfilerStep#{number}")

    def annotation(self, name):
        return self.span("user_annotation", name)

    def module(self, name):
        return self.span("python_function", f"nn.Module: {name}")

    def operator(self, name, shapes=None, sequence=None):
        args = {} if shapes is None else {"Input Dims": shapes}
        args |= {} if sequence is None else {"Sequence number": sequence, "Fwd thread id": 0}
        return self.span("cpu_op", name, **args)

    def op(self, name, *durations, kernel=None, shapes=None, sequence=None):
        """An operator that launches a kernel of each duration."""
        with self.operator(name, shapes, sequence):
            for duration in durations:
                self.kernel(kernel or f"{name.rpartition(':')[2]}_kernel", duration)

    def kernel(self, name, duration, category="kernel", stream=7, api="cudaLaunchKernel"):
        """Starts when its launch has returned and its stream is free. `api=None` records no launch."""
        self._correlation += 1
        if api:
            with self.span("cuda_runtime", api, correlation=self._correlation):
                pass
        start = max(self.now, self._stream_free.get(stream, 0))
        self._stream_free[stream] = start + duration
        event = {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": stream, "ts": start, "dur": duration}
        self.events.append(event | {"args": {"correlation": self._correlation}})
        return self.events[-1]

    @contextmanager
    def node(self, name, sequence):
        """A backward node on the autograd thread, tied to its forward operator by sequence number."""
        outer, self.thread = self.thread, AUTOGRAD
        args = {"Sequence number": sequence, "Fwd thread id": 1}
        with (
            self.span("cpu_op", f"autograd::engine::evaluate_function: {name}", **args),
            self.span("cpu_op", name, **args),
        ):
            yield
        self.thread = outer

    def wait(self, duration):
        self.now += duration

    def synchronize(self):
        self.now = max(self.now, *self._stream_free.values(), 0)

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.header | {"traceEvents": self.events}))
        return path
