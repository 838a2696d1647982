"""Fuzzes the tensor readers. Not part of the suite: `python -m tests.accuracy.fuzz FOLDER [SECONDS] [SEED]`.

Anything but a report or a one-line InputError is a fault, and so is a hang, a numpy warning, or much memory. A zip's
members are changed inside it, since its checksums would stop nearly every change from reaching the reader.
"""

import argparse
import io
import random
import resource
import signal
import sys
import time
import traceback
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from compare_backend.model.errors import InputError
from tests.accuracy.reports import compared, noise, said, saved

HANG_SECONDS, MOST_GROWTH_KB = 30, 500_000
FRAGMENTS = [
    *(
        b"K\0",
        b"K\1",
        b"M\xff\xff",
        b"J\xff\xff\xff\x7f",
        b"J\xff\xff\xff\xff",
        b"\x8a\x09" + b"\x7f" * 9,
        b"G" + b"\x7f" * 8,
    ),
    *(bytes([opcode]) for opcode in b"N()]}tRbsuaeQ02.\x81\x85\x86\x88\x8f"),
    *(
        b"h\1",
        b"h\5",
        b"r\0\0\0\x7f",
        b"cos\nsystem\n",
        b"ctorch\nSize\n",
        b"-1",
        b"9" * 20,
        b"null",
        b"1.5",
        b"[]",
        b"{}",
    ),
]


def originals(folder):
    x = noise(2, 3)
    plain = {"x": x, "t": x.T, "wide": x[0].expand(2, 3), "fp8": x.to(torch.float8_e5m2), "attention_mask": x > 0}
    mixed = {**plain, "args": argparse.Namespace(lr=None, w=x), "model": torch.nn.Linear(1, 1), "max": x.max(0)}
    yield saved(folder / "bare.pt", x.bfloat16())
    yield saved(folder / "plain.pt", plain)
    yield saved(folder / "mixed.pt", {**mixed, "sparse": x.to_sparse(), "conj": (1j * x).conj()}, pickle_protocol=4)
    yield saved(folder / "older.pt", {**mixed, "fp8": None}, _use_new_zipfile_serialization=False)
    yield from Path(__file__).with_name("reported").glob("saved_on_npu*.pt")
    save_file({"x": x, "ids": x.long()}, folder / "x.safetensors")
    np.savez(folder / "x.npz", x=x.numpy().T, long=x.numpy().astype(np.longdouble))
    yield from (folder / "x.safetensors", folder / "x.npz")


def mutate(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        insert = rng.choice([b"", rng.choice(FRAGMENTS), rng.randbytes(1), data[other : other + rng.randrange(40)]])
        data = data[:at] + insert + data[at + rng.choice([0, 1, 2, len(insert)]) :]
    return data


def mutant_of(path, rng):
    if not zipfile.is_zipfile(path) or rng.random() < 0.15:
        return mutate(path.read_bytes(), rng)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(packed := io.BytesIO(), "w") as target:
        chosen = source.namelist()[0] if rng.random() < 0.9 else rng.choice(source.namelist())
        for name in source.namelist():
            target.writestr(name, mutate(source.read(name), rng) if name == chosen else source.read(name))
    return packed.getvalue()


def fuzz(folder, seconds, rng):
    clean, outcomes, deadline = list(originals(folder / "inputs")), Counter(), time.monotonic() + seconds
    start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    while time.monotonic() < deadline:
        original = rng.choice(clean)
        (mutant := folder / f"mutant{original.suffix}").write_bytes(mutant_of(original, rng))
        signal.alarm(HANG_SECONDS)
        try:
            said(compared(rng.choice([original, mutant]), mutant))
            assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start < MOST_GROWTH_KB
            outcomes["report"] += 1
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            refused = isinstance(error, InputError) and "\n" not in str(error) and mutant.name in str(error)
            outcome = "refused" if refused else f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            outcomes[outcome] += 1
            if not refused and outcomes[outcome] == 1:
                mutant.rename(folder / f"{outcome}{mutant.suffix}")
                (folder / f"{outcome}.txt").write_text(traceback.format_exc())
        signal.alarm(0)
    return outcomes


def hang(*_):
    raise AssertionError(f"no answer in {HANG_SECONDS} s")


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    signal.signal(signal.SIGALRM, hang)
    folder, seconds, seed = sys.argv[1:] + ["600", "0"][len(sys.argv) - 2 :]
    outcomes = fuzz(Path(folder), float(seconds), random.Random(int(seed)))
    print(dict(outcomes))
    sys.exit(bool(outcomes.keys() - {"report", "refused"}))
