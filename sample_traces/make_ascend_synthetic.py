"""Writes `ascend_synthetic/`: two made-up runs in the layout of torch_npu's text export. No NPU was involved.

    python sample_traces/make_ascend_synthetic.py

The tests build further captures from `Recording`. Durations are given in microseconds and kept in nanoseconds.
"""

import csv
import io
import json
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

EPOCH_NS = 1_767_225_600_000_000_123  # with three decimals that a double cannot hold in microseconds
MAIN, AUTOGRAD, CONSUMER = 101, 102, 103
PYTHON, CANN, HCCL, HARDWARE = 100, 200, 300, 400  # the lanes' pids; each further device adds one to the last
COMPUTE_STREAM, COLLECTIVE_STREAM = 2, 9
GROUP = "group_name_0"
OUTPUT = "ASCEND_PROFILER_OUTPUT"
CUBE, VECTOR = "AI_CORE", "AI_VECTOR_CORE"


@dataclass
class Span:
    category: str
    name: str
    thread: int
    start: int
    end: int = 0
    args: dict = field(default_factory=dict)


@dataclass
class Task:
    kind: str  # kernel, collective, or other: copies, waits and control
    name: str
    start: int
    end: int
    stream: int
    id: int
    step: int | None
    type: str = "N/A"
    core: str = "N/A"
    shapes: str = "N/A"
    device: int = 0
    operator: Span | None = None  # where its async_npu flow starts
    call: Span | None = None  # the runtime's launch
    counters: dict = field(default_factory=dict)  # microseconds
    pieces: list = field(default_factory=list)  # of a collective: (name, start, end)


class Recording:
    """A run as the profiler sees it: host spans, and device tasks that start once launched and their stream is free."""

    def __init__(self, rank=0, task_queue=True):
        self.rank, self.task_queue = rank, task_queue
        self.spans, self.tasks = [], []
        self.allocations = []  # (name, KB, time, release)
        self.now, self.thread = EPOCH_NS, MAIN
        self._open, self._stream_free, self._step = [], {}, None

    @contextmanager
    def span(self, category, name, **args):
        """With 1 us of its own before and after what it holds."""
        span = Span(category, name, self.thread, self.now, args=args)
        self._open.append(span)
        self.wait(1)
        yield span
        self.wait(1)
        span.end = self.now
        self.spans.append(self._open.pop())  # children come first, as in real files

    def operator(self, name, shapes="", sequence=-1, forward_thread=0):
        args = {"Sequence number": sequence, "Fwd thread id": forward_thread}
        return self.span("cpu_op", name, **args, **({"Input Dims": shapes.replace(";", ";\r\n")} if shapes else {}))

    def module(self, name):
        return self.span("python_function", f"nn.Module: {name}")

    @contextmanager
    def step(self, number):
        self._step = number
        with self.operator(f"ProfilerStep#{number}"):
            yield
        self._step = None

    @contextmanager
    def node(self, name, sequence):
        """A backward node on the autograd thread."""
        outer, self.thread = self.thread, AUTOGRAD
        with self.operator(f"autograd::engine::evaluate_function: {name}"), self.operator(name, "", sequence, 1):
            yield
        self.thread = outer

    def op(self, name, kernel_type, duration, core=VECTOR, shapes="", sequence=-1, **details):
        """An operator, the aclnn wrapper inside it, and one kernel."""
        api = f"aclnn{kernel_type}"
        with self.operator(name, shapes, sequence), self.operator(api):
            described = {"type": kernel_type, "core": core, "shapes": f'"{shapes}"'}
            return self.launch("kernel", f"{api}_{kernel_type}AiCore_{kernel_type}", duration, **described, **details)

    def all_reduce(self, *pieces):
        """A collective whose one plane runs these (task name, duration) in turn."""
        name = f"hcom_allReduce__123_{sum(task.kind == 'collective' for task in self.tasks)}_1"
        with self.operator("c10d::allreduce_"), self.operator("HcclAllreduce"):
            duration = sum(length for _, length in pieces)
            task = self.launch("collective", name, duration, COLLECTIVE_STREAM, type="hcom_allReduce_", core="HCCL")
        start = task.start
        for piece, length in pieces:
            task.pieces.append((piece, start, start := start + length * 1000))
        return task

    def launch(self, kind, name, duration, stream=COMPUTE_STREAM, **details):
        """From the innermost open operator. The queue's consumer calls the runtime only after that has returned."""
        operator, number = self._open[-1], len(self.tasks)
        call = Span("runtime", "Node@launch", self.thread, self.now, self.now + 500)
        if self.task_queue:
            with self.span("enqueue", f"Enqueue@{operator.name}", correlation_id=number):
                pass
            taken = self.now + 3000, self.now + 5000, {"correlation_id": number}
            self.spans.append(Span("dequeue", f"Dequeue@{operator.name}", CONSUMER, *taken))
            call = Span("runtime", "Node@launch", CONSUMER, self.now + 3500, self.now + 4000)
        lane = details.get("device", 0), stream
        start = max(call.end + 1000, self._stream_free.get(lane, 0))
        self._stream_free[lane] = start + round(duration * 1000)
        return self.task(kind, name, start, self._stream_free[lane], stream, operator=operator, call=call, **details)

    def task(self, kind, name, start, end, stream=COMPUTE_STREAM, **details):
        self.tasks.append(Task(kind, name, start, end, stream, len(self.tasks), self._step, **details))
        return self.tasks[-1]

    def allocate(self, name, kilobytes, held, time=None):
        time = time or self.now
        self.allocations.append((name, kilobytes, time, time + held * 1000 if held else None))

    def wait(self, duration):
        self.now += duration * 1000

    def synchronize(self):
        self.now = max(self.now, *self._stream_free.values())


def stamp(nanoseconds):
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"


def trace_events(run):
    events, threads = [], {}

    def complete(name, place, start, end, args, **more):
        where = {"pid": place[0], "tid": place[1], "ts": stamp(start), "dur": (end - start) / 1000}
        events.append({"ph": "X", "name": name, **where, **more, "args": args})

    def flow(category, name, number, source, target):
        for phase, (pid, tid, time) in (("s", source), ("f", target)):
            ends = {"pid": pid, "tid": tid, "ts": stamp(time)}
            events.append({"ph": phase, "name": name, "id": number, **ends, "cat": category})

    for span in run.spans:
        threads[PYTHON, span.thread] = f"Thread {span.thread}"
        complete(span.name, (PYTHON, span.thread), span.start, span.end, span.args, cat=span.category)
    for task in run.tasks:
        if task.kind == "collective":
            place, args = (HCCL, 0), {"connection_id": task.id}
            threads |= {place: f"Group {GROUP} Communication", (HCCL, 1): "Plane 0"}
        else:
            place = HARDWARE + task.device, task.stream
            task_type = task.core if task.kind == "kernel" else task.name
            args = {"Task Type": task_type, "Task Id": task.id, "connection_id": task.id}
            threads[place] = f"Stream {task.stream}"
        complete(task.name, place, task.start, task.end, args)
        for name, start, end in task.pieces:
            complete(name, (HCCL, 1), start, end, {"stream id": task.stream})
            repeated = "MEMCPY_ASYNC" if name == "Memcpy" else "NOTIFY_WAIT"
            complete(repeated, (HARDWARE, task.stream), start, end, {"Task Type": repeated})
            threads[HARDWARE, task.stream] = f"Stream {task.stream}"
        if span := task.operator:
            flow("async_npu", "torch_to_npu", task.start, (PYTHON, span.thread, span.start), (*place, task.start))
        if call := task.call:
            threads[CANN, call.thread] = f"Thread {call.thread}"
            complete(call.name, (CANN, call.thread), call.start, call.end, {"level": "node", "connection_id": task.id})
            number = str(2**70 + task.id)
            flow("HostToDevice", f"HostToDevice{number}", number, (CANN, call.thread, call.start), (*place, task.start))

    def label(kind, pid, tid, **args):
        events.append({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": args})

    for pid in sorted({pid for pid, _ in threads}):
        label("process_name", pid, 0, name={PYTHON: "Python", CANN: "CANN", HCCL: "HCCL"}.get(pid, "Ascend Hardware"))
    for (pid, tid), name in threads.items():
        label("thread_name", pid, tid, name=name)
        label("thread_sort_index", pid, tid, sort_index=tid)
    return events


def kernel_rows(run):
    """kernel_details.csv, as a dict per row."""
    tasks = sorted((task for task in run.tasks if task.kind != "other"), key=lambda task: task.start)
    counters = sorted({name for task in tasks for name in task.counters})
    return [
        {
            "Step Id": task.step,
            "Device_id": task.device,
            "Task ID": task.id if task.kind == "kernel" else "N/A",
            "Stream ID": task.stream if task.kind == "kernel" else "N/A",
            "Name": task.name,
            "Type": task.type,
            "Accelerator Core": task.core,
            "Start Time(us)": f"{stamp(task.start)}\t",
            "Duration(us)": stamp(task.end - task.start),
            "Input Shapes": task.shapes,
        }
        | {f"{name}(us)": task.counters.get(name, "N/A") for name in counters}
        for task in tasks
    ]


def memory_rows(run):
    """operator_memory.csv and memory_record.csv."""
    allocations = [
        {
            "Name": name,
            "Size(KB)": float(size),
            "Allocation Time(us)": f"{stamp(time)}\t",
            "Release Time(us)": release and f"{stamp(release)}\t",
            "Device Type": "NPU:0",
        }
        for name, size, time, release in run.allocations
    ]
    records = [
        {"Component": name, "Timestamp(us)": f"{stamp(EPOCH_NS)}\t", "Total Reserved(MB)": size, "Device Type": "NPU:0"}
        for name, size in (("PTA", 512.0), ("APP", 900.5))
    ]
    return allocations, records


def communication(run):
    """communication.json. Each copy moves 20 GB/s."""
    steps = {}
    for task in (task for task in run.tasks if task.kind == "collective"):
        waited, copied = (
            sum(end - start for name, start, end in task.pieces if name == wanted) / 1e6
            for wanted in ("Notify_Wait", "Memcpy")
        )
        times = {"Start Timestamp(us)": task.start / 1000, "Elapse Time(ms)": (task.end - task.start) / 1e6}
        step = steps.setdefault(f"step{task.step or ''}", {"p2p": {}, "collective": {}})
        step["collective"][f"{task.name}@{GROUP}"] = {
            "Communication Time Info": times | {"Wait Time(ms)": waited},
            "Communication Bandwidth Info": {"SDMA": {"Transit Size(MB)": copied * 20, "Transit Time(ms)": copied}},
        }
    return steps


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def text_export(run):
    """Each file's text by its path."""
    info = {"config": {"experimental_config": {"_profiler_level": "Level1"}}, "rank_id": run.rank}
    metadata = {"parallel_group_info": {GROUP: {"group_name": "dp", "group_rank": run.rank, "global_ranks": [0, 1]}}}
    files = {
        f"profiler_info_{run.rank}.json": json.dumps(info),
        "profiler_metadata.json": json.dumps(metadata),
        f"{OUTPUT}/trace_view.json": json.dumps(trace_events(run)),
        f"{OUTPUT}/kernel_details.csv": as_csv(kernel_rows(run)),
        f"{OUTPUT}/communication.json": json.dumps(communication(run)),
    }
    if run.allocations:
        names = f"{OUTPUT}/operator_memory.csv", f"{OUTPUT}/memory_record.csv"
        files |= dict(zip(names, map(as_csv, memory_rows(run)), strict=True))
    return files


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def training(slowed=False, **settings):
    """Four steps of two blocks. A step computes for 2 * (400 + 60 + 800 + 90) + 150 = 2850 us and communicates for 500.

    `slowed` adds a 300 us layout conversion to the forward pass of the second Linear.
    """
    run = Recording(**settings)
    for step in range(1, 5):
        with run.step(step):
            with run.module("Net_0"):
                for block in range(2):
                    _forward(run, block, 10 * step + 2 * block, converts=slowed and block == 1)
            for block in (1, 0):
                with run.node("GeluBackward0", 10 * step + 2 * block + 1):
                    run.op("aten::gelu_backward", "GeluGrad", 90, shapes="512,1024;512,1024")
                with run.node("AddmmBackward0", 10 * step + 2 * block):
                    run.op("aten::mm", "MatMulV2", 800, CUBE, "1024,512;512,1024")
            run.synchronize()
            run.all_reduce(("Notify_Wait", 200), ("Memcpy", 300))
            run.synchronize()
            with run.operator("Optimizer.step#AdamW.step"):
                run.op("npu::npu_apply_adam_w", "ApplyAdamW", 150, shapes="1024,1024")
            run.synchronize()
        run.wait(20)
    return run


def _forward(run, block, sequence, converts):
    with run.module(f"Block_{block}"):
        with run.module(f"Linear_{block}"), run.operator("aten::linear", "512,1024;1024,1024"):
            run.allocate("aten::linear", 2048, held=2500)
            if converts:
                run.op("npu::npu_format_cast", "TransData", 300, shapes="1024,1024")
            run.op("aten::addmm", "MatMulV2", 400, CUBE, "512,1024;1024,1024", sequence)
        with run.module(f"GELU_{block}"):
            run.op("aten::gelu", "Gelu", 60, shapes="512,1024", sequence=sequence + 1)


def write_samples(folder):
    modules = [{"name": "", "class": "Net"}] + [
        {"name": f"blocks.{block}{child}", "class": name}
        for block in range(2)
        for child, name in (("", "Block"), (".fc", "Linear"), (".act", "GELU"))
    ]
    for name, slowed in (("base", False), ("candidate", True)):
        write(folder / name, text_export(training(slowed)) | {"modules.json": json.dumps(modules)})


if __name__ == "__main__":
    write_samples(Path(__file__).with_name("ascend_synthetic"))
