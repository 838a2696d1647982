"""Saves tensors as people do, and reads the report on them."""

import json
from tempfile import TemporaryDirectory

import torch

from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.runs import compare_dumps
from compare_backend.report.words import say


def saved(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path, **options)
    return path


def compared(base, comparison, golden=None, **options):
    return compare_dumps(base, comparison, AccuracyOptions(**options), golden)


def compared_files(folder, base, comparison, **options):
    return compared(saved(folder / "base.pt", base), saved(folder / "new.pt", comparison), **options)


def column(report, header):
    sheet = report.sheets[0]
    return dict(zip(sheet.column("Tensor").values, sheet.column(header).values, strict=True))


def results(report):
    return column(report, "Result")


def origins(report):
    return [module.name for module in report.modules if module.verdict == "origin"]


def said(report):
    return "\n".join(map(say, (*report.highlights, *report.warnings)))


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def counts(result):
    """The tensors compared and failed, from a whole comparison's result."""
    with TemporaryDirectory() as folder:
        tensors = json.loads(result.to_json(f"{folder}/report.json").read_text())["tensors"] or {}
    return tensors.get("compared", 0), tensors.get("failed", 0)
