"""Synthetic traces with memory events, and synthetic allocator snapshots."""

import pickle
from itertools import count

from tests.synthetic import Kineto

MIB = 2**20


class MemoryTrace(Kineto):
    """`held` bytes were allocated before the recording. The allocator reserves `slack` bytes beyond the total."""

    def __init__(self, held=0, slack=0, rank=None):
        super().__init__(rank)
        self.total, self.peak, self._slack = held, 0, slack
        self._sizes, self._addresses = {}, count(4096, 4096)

    def allocate(self, size, operator="aten::empty"):
        address = next(self._addresses)
        self._sizes[address] = size
        with self.operator(operator):
            self._event(address, size)
            self.kernel("fill", 5)
        return address

    def free(self, *addresses):
        for address in addresses:
            self._event(address, -self._sizes.pop(address))

    def _event(self, address, size):
        self.total += size
        self.peak = max(self.peak, self.total)
        args = {"Addr": address, "Bytes": size, "Device Type": 1, "Device Id": 0}
        args |= {"Total Allocated": self.total, "Total Reserved": self.peak + self._slack}
        where = {"pid": 9, "tid": self.thread, "ts": self.now}
        self.events.append({"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "args": args} | where)
        self.now += 1


def trace_of(path, layers, kept=(0,) * 5, held=100, slack=0, rank=None):
    """In each step, each module of `layers` holds its MiB until the step ends, and `Cache_0` keeps that of `kept`."""
    trace = MemoryTrace(held * MIB, slack * MIB, rank)
    for number, keeps in enumerate(kept):
        with trace.step(number), trace.module("Net_0"):
            blocks = []
            for name, size in layers.items():
                with trace.module(name):
                    blocks.append(trace.allocate(size * MIB))
            with trace.module("Cache_0"):
                trace.op("aten::relu", 5)
                if keeps:
                    trace.allocate(keeps * MIB, "aten::clone")
            trace.free(*blocks)
            trace.synchronize()
    return trace.write(path)


class Snapshot:
    """Sizes are MiB. A frame is (file, line, function), innermost first."""

    def __init__(self):
        self.events, self._live, self._addresses = [], {}, count(2**40, 2**36)

    def allocate(self, size, *stack):
        frames = [{"filename": file, "line": line, "name": name} for file, line, name in stack]
        event = {"action": "alloc", "addr": next(self._addresses), "size": size * MIB, "stream": 0, "frames": frames}
        self._live[event["addr"]] = event
        self.events += [event | {"action": "segment_alloc"}, event]
        return event["addr"]

    def free(self, address):
        event = self._live.pop(address)
        self.events += [event | {"action": action} for action in ("free_requested", "free_completed", "segment_free")]

    def run_out(self, size, free):
        self.events.append({"action": "oom", "size": size * MIB, "device_free": free * MIB, "stream": 0, "frames": []})

    def content(self, last=None):
        """`last` caps the history at so many events."""
        segments = []
        for address, event in self._live.items():
            block = {"address": address, "size": event["size"], "state": "active_allocated", "frames": event["frames"]}
            segments.append({"device": 0, "address": address, "total_size": event["size"], "blocks": [block]})
        return {"segments": segments, "device_traces": [self.events[-last:] if last else self.events]}

    def write(self, path, last=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(self.content(last)))
        return path


def training(activations=50, leak=0, steps=4, folder="/home/a", shift=0):
    """Weights of 100 MiB, and an optimizer that makes 200 MiB of state in the first step."""
    snapshot, file = Snapshot(), f"{folder}/train.py"
    snapshot.allocate(100, (file, 5 + shift, "build"))
    for step in range(steps):
        batch = snapshot.allocate(1, (file, 10 + shift, "step"))
        if leak:
            snapshot.allocate(leak, (file, 30 + shift, "log"))
        hidden = snapshot.allocate(activations, ("/v/site-packages/torch/nn/a.py", 9, "linear"), (file, 20, "forward"))
        if step == 0:
            snapshot.allocate(200, ("/v/site-packages/torch/optim/adam.py", 9, "_init"), (file, 12 + shift, "step"))
        snapshot.free(hidden)
        snapshot.free(batch)
    return snapshot


def rows_of(result):
    """The report's rows in MiB, by name."""
    return {
        row["name"]: tuple(size and size / MIB for size in (row["base_bytes"], row["comparison_bytes"]))
        for row in result.peak_memory.rows
    }


def summary_of(result):
    return " ".join([repr(result), *result.remarks])
