"""Fuzzes the readers through `compare()`. Not part of the suite: `python -m tests.fuzz FOLDER [SECONDS] [SEED]`.

Anything but a result or a one-line InputError is a fault, and so is a hang or a numpy warning. The first input that
shows each fault is kept in FOLDER, with its traceback.
"""

import gzip
import json
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_interface import compare
from sample_traces.make_ascend_synthetic import OUTPUT, as_csv, kernel_rows, text_export, training
from tests.accuracy.mutations import mutant_of, originals
from tests.mutations import mutate_bytes, mutate_cells, mutate_events, mutate_tables
from tests.parsers.ascend.exports import DATABASE, KERNELS, TRACE, database_tables, without, write_database
from tests.parsers.ascend.test_facts import MATMUL
from tests.parsers.kineto.traces import ascend_events, span, training_trace
from tests.parsers.nsight import exports as nsight
from tests.trees.test_lost_work import LAYER, replays

HANG_SECONDS = 30
OPTIONS = [{}, {}, {"use_input_shape": True, "max_kernel_num": 4}, {"base_step": 1, "comparison_step": 2}]


def kineto_document():
    trace = training_trace()
    inputs = {"Input type": ["float"], "Input Strides": [[3, 1]], "Concrete Inputs": ["", "[1, 2]", "0.5"]}
    message = {"Collective name": "allreduce", "In msg nelems": 8, "dtype": "Float", "Group size": 2, "Seq": 1}
    for event in trace.events:
        if "Input Dims" in event["args"]:
            event["args"] |= inputs
        elif event["name"].startswith("ncclDev"):
            event["args"] |= message | {"Process Group Name": "0"}
        elif event["name"] == "[memory]":
            event["args"]["Total Allocated"] = 1024
    return trace.header | {"traceEvents": trace.events}


def ascend_graph_events():
    events = ascend_events()
    for task in [event for event in events if event["name"] == "MatMul"]:
        task["args"] |= {"Model Id": 3, "connection_id": task["args"]["Task Id"]}
        at, linked = str(float(task["ts"]) - 3), {"level": "acl", "connection_id": task["args"]["Task Id"]}
        events += [span("", name, at, 1, 4, 9, **linked) for name in ("AscendCL@aclmdlRIExecuteAsync", "Node@launch")]
        events.append(span("", "range", at, 2, 4, 9, event_type="start/end"))
    for event in events:
        if event["name"].startswith("hcom_"):
            event["args"] |= {"count": 64, "data_type": "FP32", "rank_size": 2}
    return events


def database(tables, write=write_database):
    with tempfile.TemporaryDirectory() as folder:
        return write(Path(folder) / "capture.db", tables).read_bytes()


def nsight_sample():
    export = nsight.Nsight().add(nsight.training())

    def saved(tables):
        export.tables = tables
        return database(tables, lambda path, _: export.write(path))

    clean = export.tables
    return {"run.sqlite": saved(clean)}, {"run.sqlite": lambda rng: saved(mutate_tables(clean, rng))}


def tensor_samples(folder):
    def sample(path):
        return {path.name: path.read_bytes()}, {path.name: lambda rng: mutant_of(path, rng)}

    return list(map(sample, originals(folder)))


def trace_samples():
    """Each as its files, and for some of those files a function that returns them damaged."""

    def timeline(document):
        def damaged(rng):
            data = mutate_events(document, rng) if rng.random() < 0.7 else mutate_bytes(clean, rng)
            return mutate_bytes(gzip.compress(data), rng) if rng.random() < 0.03 else data

        clean = json.dumps(document).encode()
        return {"trace.json": clean}, {"trace.json": damaged}

    def side_file(name):
        mutate = mutate_cells if name.endswith(".csv") else mutate_bytes
        return lambda rng: rng.choice([mutate, mutate, mutate_bytes])(export[name], rng)

    run = training()
    texts = text_export(run) | {KERNELS: as_csv([row | MATMUL for row in kernel_rows(run)])}
    export, tables = {name: text.encode() for name, text in texts.items()}, database_tables(run)
    side_files = {name: side_file(name) for name in export if name.startswith(OUTPUT) and name != TRACE}
    return [
        *map(timeline, [kineto_document(), kineto_document(), replays([LAYER * 3] * 3)]),
        *map(timeline, [ascend_events(), ascend_graph_events()]),
        (export, side_files),
        (without(export, TRACE), side_files),
        ({DATABASE: database(tables)}, {DATABASE: lambda rng: database(mutate_tables(tables, rng))}),
        nsight_sample(),
    ]


def written(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder / next(iter(files)) if len(files) == 1 else folder


def fuzz(folder, seconds, rng):
    traces = trace_samples()
    inputs = traces + tensor_samples(folder / "inputs" / "tensors")
    clean = [written(folder / "inputs" / str(number), files) for number, (files, _) in enumerate(inputs)]
    outcomes, deadline = Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        files, damages = inputs[number := rng.randrange(len(inputs))]
        name = rng.choice(list(damages))
        mutant = written(folder / "inputs" / "mutant", files | {name: damages[name](rng)})
        sides = rng.sample([mutant, rng.choice([mutant, clean[number], clean[number], rng.choice(clean)])], 2)
        options = rng.choice(OPTIONS) if number < len(traces) else {}
        signal.alarm(HANG_SECONDS)
        try:
            compare(*sides, output_path=folder / "out.xlsx", json=folder / "out.json", jobs=1, **options)
            outcomes["result"] += 1
        except Exception as error:
            own = [frame for frame in traceback.extract_tb(error.__traceback__) if "compare_" in frame.filename][-1]
            refused = isinstance(error, InputError) and "\n" not in str(error)
            outcome = "refused" if refused else f"{type(error).__name__}-{Path(own.filename).stem}-{own.lineno}"
            outcomes[outcome] += 1
            if not refused and outcomes[outcome] == 1:
                shutil.copytree(folder / "inputs" / "mutant", folder / outcome, dirs_exist_ok=True)
                (folder / f"{outcome}.txt").write_text(f"{sides} {options}\n{traceback.format_exc()}")
        signal.alarm(0)
    return outcomes


def hang(*_):
    raise RuntimeError(f"no answer in {HANG_SECONDS} s")


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    signal.signal(signal.SIGALRM, hang)
    folder, seconds, seed = sys.argv[1:] + ["600", "0"][len(sys.argv) - 2 :]
    outcomes = fuzz(Path(folder), float(seconds), random.Random(int(seed)))
    print(dict(outcomes))
    sys.exit(bool(outcomes.keys() - {"result", "refused"}))
