"""Writes a synthetic job as `nsys export --type sqlite` would, had it been recorded under `emit_nvtx`."""

import sqlite3
from collections import defaultdict
from contextlib import closing

from tests.synthetic import Kineto

KERNELS, CALLS, RANGES = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"
COPIES, MEMSETS = "CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET"


def global_id(pid, thread=0):
    return 1 << 48 | pid << 24 | thread


class Nsight:
    def __init__(self):
        self.tables = defaultdict(list)
        self._strings = {}

    def string(self, value):
        return self._strings.setdefault(value, 100 + len(self._strings))

    def add(self, trace, pid=40, device=0):
        """The events of a `Kineto` trace, as one process's."""
        for number, event in enumerate(trace.events):
            args, name = event["args"], event["name"]
            times = {"start": round(event["ts"] * 1000), "end": round((event["ts"] + event["dur"]) * 1000)}
            on_host = times | {"globalTid": global_id(pid, event["tid"])}
            on_device = times | {"globalPid": global_id(pid), "deviceId": args.get("device", device)}
            on_device |= {"streamId": event["tid"], "correlationId": args.get("correlation")}
            if event["cat"] == "kernel":
                self.tables[KERNELS].append(on_device | {"demangledName": self.string(name)})
            elif event["cat"] == "gpu_memcpy":
                self.tables[COPIES].append(on_device | {"copyKind": 1, "srcKind": 0, "dstKind": 2})
            elif event["cat"] == "gpu_memset":
                self.tables[MEMSETS].append(on_device | {"memKind": 2})
            elif event["cat"] == "cuda_runtime":
                call = {"correlationId": args["correlation"], "nameId": self.string(f"{name}_v7000")}
                self.tables[CALLS].append(on_host | call)
            elif event["cat"] == "nvtx":  # a user's, with a registered string
                self.tables[RANGES].append(on_host | {"eventType": 59, "text": None, "textId": self.string(name)})
            elif event["cat"] != "python_function":
                name += f", seq = {args['Sequence number']}" if "Sequence number" in args else ""
                name += f", op_id = {number}"
                name += f", sizes = {args['Input Dims']}, input_op_ids = [(0,-1)]" if "Input Dims" in args else ""
                self.tables[RANGES].append(on_host | {"eventType": 59, "text": name, "textId": None})
        return self

    def session(self, second, seconds=30):
        self.tables["TARGET_INFO_SESSION_START_TIME"] = [{"utcEpochNs": (1_750_000_000 + second) * 10**9}]
        self.tables["ANALYSIS_DETAILS"] = [{"duration": seconds * 10**9}]
        return self

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)")
            database.executemany("INSERT INTO StringIds VALUES (?2, ?1)", self._strings.items())
            for table, rows in self.tables.items():
                database.execute(f"CREATE TABLE {table} ({', '.join(rows[0])})")
                database.executemany(f"INSERT INTO {table} VALUES (:{', :'.join(rows[0])})", rows)
        return path


def training(matmul=1000, steps=4):
    """A step copies for 20 us, multiplies for `matmul`, adds for 300, and takes 2000 to go backward."""
    trace = Kineto()
    for step in range(steps):
        with trace.step(step):
            with trace.operator("aten::copy_", [[8, 64], [8, 64], []]):
                trace.kernel("Memcpy HtoD (Pageable -> Device)", 20, "gpu_memcpy", api="cudaMemcpyAsync")
            with trace.annotation("encoder"):
                trace.op("aten::mm", matmul, kernel="gemm_128x128", shapes=[[8, 64], [64, 32]], sequence=2 * step)
                trace.op("aten::add", 300, shapes=[[8, 32], [8, 32], []], sequence=2 * step + 1)
            with trace.node("MmBackward0", 2 * step):
                trace.op("aten::bmm", 2000, kernel="gemm_64x64")
            trace.synchronize()
    return trace
