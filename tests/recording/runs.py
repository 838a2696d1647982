"""Record tiny models, and read the folders back with nothing but json, gzip and safetensors."""

import gzip
import json

from safetensors import safe_open
from safetensors.torch import load_file

from compare_interface.recording import record


def record_briefly(model, step, folder, **options):
    return record(model, step, folder, steps=1, warmup=1, **options)


def tensors(run, stem):
    return load_file(run / "tensors" / f"{stem}.safetensors")


def values(run, stem):
    return {key: tensor.tolist() for key, tensor in tensors(run, stem).items()}


def metadata(run, stem):
    with safe_open(run / "tensors" / f"{stem}.safetensors", "pt") as file:
        return file.metadata()


def order(run, stem):
    return json.loads(metadata(run, stem)["order"])


def modules(run):
    return [(entry["name"], entry["class"]) for entry in json.loads((run / "modules.json").read_text())]


def trace(run, rank=0):
    return json.loads(gzip.decompress((run / f"rank{rank}.pt.trace.json.gz").read_bytes()))


def visible_files(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("[!.]*") if p.is_file())


def diagnosis(run, stem):
    return {key: tensor.tolist() for key, tensor in load_file(run / "diagnosis" / f"{stem}.safetensors").items()}
