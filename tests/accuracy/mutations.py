"""Tensor files for the fuzzer, and damage to them.

A zip's members are changed inside it, since its checksums would stop nearly every change from reaching the reader.
"""

import argparse
import io
import zipfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from tests.accuracy.reports import noise, saved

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
