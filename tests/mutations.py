"""Random damage to each kind of input, for the fuzzer."""

import csv
import io
import json

NUMBERS = [0, -1, 1, 0.0004, 1000, 1e9, -1e12, 1.7e15, 4.5e15, -4.5e15, 2**31, 2**63 - 1, -(2**63), 2**64, 1e300]
OTHERS = [None, True, "", "7", "nan", "\n", "\ud800", "x" * 40_000, [], [[1, None], "a"], {}, {"a": 1}]
NAMES = ["ProfilerStep#1", "nn.Module: ", "nn.Module: Net_0", "Optimizer.step#x", "cudaGraphLaunch", "nccl:", "hcom_"]
NAMES += ["cudaStreamBeginCapture", "cudaLaunchKernel", "AscendCL@aclmdlRIExecuteAsync", "Node@launch", "KERNEL_AICPU"]
NAMES += ["step[DECODE bs=2]", "MoeDistributeCombine"]
FRAGMENTS = [b'"', b"\\", b"]", b"[", b"}", b"{", b",", b":", b"\n", b"\0", b"\xff", b"inf", b"0x1", b"-", b"e9", b"."]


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


def mutate_tables(tables, rng):
    """Rows by table, as for a database."""
    tables = json.loads(json.dumps(tables))
    for _ in range(rng.choice([1, 2, 4])):
        rows = tables[name := rng.choice(list(tables))]
        row, column = rng.choice(rows), rng.choice(list(rows[0]))
        value = rng.choice([*NUMBERS[:12], None, "", "N/A", "7", rng.choice(NAMES), rng.choice(rows)[column]])
        move = rng.randrange(6)
        if move == 0 and len(tables) > 1:
            del tables[name]
        elif move == 1:
            rows[:] = rng.sample([*rows, dict(row)], rng.randint(1, len(rows) + 1))
        else:
            for each in rows if move == 2 else [row]:
                each[column] = value
    return tables


def mutate_cells(data, rng):
    rows = mutate_tables({"csv": list(csv.DictReader(io.StringIO(data.decode())))}, rng)["csv"]
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
