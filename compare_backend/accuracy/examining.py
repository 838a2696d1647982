"""Measures every pair of two dumps."""

from __future__ import annotations

import math
from dataclasses import replace

from compare_backend.accuracy.checks.comparison import examine
from compare_backend.accuracy.checks.op_types import op_type
from compare_backend.accuracy.diagnosis.judging import Results
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.paired_dumps import PairedDumps
from compare_backend.model.progress import Progress


def examine_all(paired: PairedDumps, options: AccuracyOptions, progress: Progress) -> Results:
    pairs, classes = paired.pairs, paired.classes
    sizes = [math.prod(pair.base.shape) if pair.base and pair.comparison else 0 for pair in pairs]
    results, done, total = {}, 0, sum(sizes) or 1
    for pair, size in zip(pairs, sizes, strict=True):
        progress("Comparing tensors", done / total)
        module = pair.key.call.module
        result = examine(pair.key.name, pair.base, pair.comparison, options, pair.truth)
        results[pair.key] = replace(result, op_type=op_type(module, classes.get(module, "")))
        done += size
    progress("Comparing tensors", 1.0)
    return results
