"""Fuzzes the trace readers through `compare()`. Not part of the suite: `python -m tests.fuzz FOLDER [SECONDS] [SEED]`.

Anything but a result or a one-line InputError is a fault, and so is a hang or a numpy warning. The first input that
shows each fault is kept in FOLDER, with its traceback.
"""

import gzip
import json
import random
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_interface import compare
from tests.parsers.kineto.traces import ascend_events, training_trace

HANG_SECONDS = 30
NUMBERS = [0, -1, 1, 0.0004, 1000, 1e9, -1e12, 1.7e15, 4.5e15, -4.5e15, 2**31, 2**63 - 1, -(2**63), 2**64, 1e300]
OTHERS = [None, True, "", "7", "nan", "\n", "\ud800", "x" * 40_000, [], [[1, None], "a"], {}, {"a": 1}]
NAMES = ["ProfilerStep#1", "nn.Module: ", "nn.Module: Net_0", "Optimizer.step#x", "cudaGraphLaunch", "nccl:", "hcom_"]
FRAGMENTS = [b'"', b"\\", b"]", b"[", b"}", b"{", b",", b":", b"\n", b"\0", b"\xff", b"inf", b"0x1", b"-", b"e9", b"."]
OPTIONS = [{}, {}, {"use_input_shape": True, "max_kernel_num": 4}, {"base_step": 1, "comparison_step": 2}]


def mutate_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        insert = rng.choice([b"", rng.choice(FRAGMENTS), rng.randbytes(1), data[other : other + rng.randrange(200)]])
        data = data[:at] + insert + data[at + rng.choice([0, 0, 1, 1, 30]) :]
    return data


def mutate_events(document, rng):
    document = json.loads(json.dumps(document))
    events = document["traceEvents"] if isinstance(document, dict) else document
    for _ in range(rng.choice([1, 2, 4, 12])):
        if not events:
            break
        event, other, move = rng.choice(events), rng.choice(events), rng.randrange(9)
        alike = [each for each in events if each.get("cat") == event.get("cat")]
        key = rng.choice([*event, "ts", "dur"])
        if move == 0:
            events[:] = [each for each in events if each not in alike]
        elif move == 1:
            events[:] = rng.sample(events, rng.randint(1, len(events)))
        elif move == 2:
            events.append(dict(event))
        elif move == 3:
            event[key] = other.get(key)
        elif move == 4:
            event["name"] = rng.choice([*NAMES, other.get("name")])
        elif move == 5:
            key, value = rng.choice(["ts", "dur"]), rng.choice(NUMBERS[:10])
            for each in rng.choice([[event], alike]):
                each[key] = value
        elif move == 6:
            event.pop(key, None)
        else:
            fields = event["args"] if event.get("args") and isinstance(event["args"], dict) and move == 7 else event
            fields[rng.choice([*fields, "name"])] = rng.choice(NUMBERS + OTHERS)
    return json.dumps(document).encode()


def fuzz(folder, seconds, rng):
    kineto = training_trace()
    documents = [kineto.header | {"traceEvents": kineto.events}, ascend_events()]
    (inputs := folder / "inputs").mkdir(parents=True, exist_ok=True)
    clean = [inputs / "kineto.json", inputs / "ascend.json"]
    for path, document in zip(clean, documents, strict=True):
        path.write_text(json.dumps(document))
    mutant, outcomes, deadline = inputs / "mutant.json", Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        document = rng.choice(documents)
        data = mutate_events(document, rng) if rng.random() < 0.7 else mutate_bytes(json.dumps(document).encode(), rng)
        mutant.write_bytes(mutate_bytes(gzip.compress(data), rng) if rng.random() < 0.03 else data)
        sides, options = rng.sample([mutant, rng.choice([mutant, *clean])], 2), rng.choice(OPTIONS)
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
                shutil.copy(mutant, folder / f"{outcome}.json")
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
