"""Small synthetic traces for the readers' tests and the fuzzer, and short ways to read them."""

import json

from compare_backend.model.columns import pick, sum_by
from compare_backend.parsers.read import read_trace
from compare_backend.parsers.source import Source
from compare_backend.parsers.workers import Reading
from compare_backend.trees.ledger import ledger_of
from compare_backend.trees.tree import build_tree
from tests.synthetic import Kineto


def span(category, name, ts, dur, pid=9, tid=9, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def kernel(name, ts, dur, category="kernel", tid=7, **args):
    return span(category, name, ts, dur, 0, tid, **args)


def flow(category, number, source, target):
    return [
        {"ph": phase, "id": number, "cat": category, "name": category} | {key: end[key] for key in ("pid", "tid", "ts")}
        for phase, end in (("s", source), ("f", target))
    ]


def memory(ts, size, address=64, device=0, reserved=4096):
    args = {"Bytes": size, "Addr": address, "Device Id": device, "Total Reserved": reserved}
    return {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 9, "tid": 1, "ts": ts, "args": args}


def one_call(start=100, correlation=1):
    """`aten::mm` launches `gemm`, which takes 5 us."""
    return [
        span("cpu_op", "aten::mm", start, 10),
        span("cuda_runtime", "cudaLaunchKernel", start + 2, 1, correlation=correlation),
        kernel("gemm", start + 20, 5, correlation=correlation),
    ]


def training_trace():
    """Two steps of 55 us on the device, with a little of everything."""
    trace = Kineto(rank=0)
    for step in (1, 2):
        with trace.step(step):
            with trace.span("python_function", "train.py(3): step"), trace.module("Net_0"):
                with trace.module("Linear_0"):
                    trace.op("aten::mm", 10, shapes=[[2, 3]], sequence=step)
                    trace.events += [memory(trace.now - 1, 512), memory(trace.now + 9, -512)]
                with trace.operator("aten::copy_"):
                    trace.kernel("Memcpy HtoD", 2, "gpu_memcpy", api="cudaMemcpyAsync")
            with trace.node("MmBackward0", step):
                trace.op("aten::mm", 20)
            with trace.operator("c10d::allreduce_"), trace.annotation("nccl:all_reduce"):
                trace.kernel("ncclDevKernel_Generic", 15, stream=20)
            with trace.annotation("Optimizer.step#SGD.step"):
                trace.kernel("update", 8, api="cudaGraphLaunch")
            trace.synchronize()
    return trace


def ascend_events():
    """A trace_view.json of two steps, each with a 10 us kernel and a 20 us collective."""

    def label(kind, pid, tid, name):
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}

    events = [label("process_name", 2, 0, "Ascend Hardware"), label("process_name", 3, 0, "HCCL")]
    events += [label("thread_name", 3, 0, "Group 1 Communication"), label("thread_name", 3, 1, "Plane 0")]
    for step in (1, 2):

        def at(category, name, offset, dur, *track, step=step, **args):
            return span(category, name, f"{1704161511000000 + 100 * step + offset}.125", dur, *track, **args)

        operator, collective = at("cpu_op", "aten::mm", 4, 10), at("cpu_op", "c10d::allreduce_", 22, 5)
        task = at("", "MatMul", 20, 10, 2, 5, **{"Task Type": "AI_CORE", "Task Id": step})
        operation = at("", f"hcom_allReduce__1_{step}_1", 40, 20, 3, 0)
        events += [at("cpu_op", f"ProfilerStep#{step}", 0, 90), at("python_function", "nn.Module: Net_0", 2, 15)]
        events += [operator, collective, task, operation, at("", "Notify_Wait", 41, 6, 3, 1)]
        events += [at("enqueue", "Enqueue@MatMul", 6, 2, correlation_id=step)]
        events += [at("dequeue", "Dequeue@MatMul", 10, 4, 9, 10, correlation_id=step)]
        events += flow("async_npu", step, operator, task) + flow("async_npu", 10 + step, collective, operation)
    return events


def read(path, **reading):
    return read_trace(Source(path, (path,)), Reading(**reading))


def read_events(folder, events, header=None, **reading):
    path = folder / "trace.json"
    path.write_text(json.dumps((header or {}) | {"traceEvents": events}))
    return read(path, **reading)


def ledger(trace):
    return ledger_of(build_tree(trace))


def self_device_time(tree):
    """Per span, the device time that it launched itself, as in `key_averages()`."""
    return sum_by(pick(tree.innermost_operator, tree.trace.work.launch), tree.trace.work.duration, len(tree.parent))


def names(trace, ids):
    return trace.text[ids].tolist()


def launchers(trace):
    """Each kernel's name -> the innermost operator that launched it, or None."""
    operator = build_tree(trace).innermost_operator
    found = [operator[launch] if launch >= 0 else -1 for launch in trace.work.launch]
    operators = [trace.text[trace.host.name[row]] if row >= 0 else None for row in found]
    return dict(zip(names(trace, trace.work.name), operators, strict=True))
