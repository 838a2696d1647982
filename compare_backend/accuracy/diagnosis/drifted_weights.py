"""Allows for weights that have already drifted apart when the stored step is a later one (`tensors_at`).

A module is then an origin only if its error is far beyond what its weights and inputs explain. Whether the weights
should have drifted so far is for the training curves to say.
"""

from __future__ import annotations

from dataclasses import replace

from compare_backend.accuracy import limits
from compare_backend.accuracy.diagnosis.faults import Jump, WeightDiffers
from compare_backend.accuracy.diagnosis.result import Diagnosis, Origin, Remark, excused, fails_only_by_size
from compare_backend.accuracy.dumps.dump import TensorRole, lineage
from compare_backend.accuracy.measuring.measurements import Measurements
from compare_backend.accuracy.training.report import WeightsDrifted


def with_drifted_weights(measured: Measurements, found: Diagnosis) -> Diagnosis:
    """Drop the origins and excuse the failures that the drift explains, and warn how large it is."""
    step, trains = measured.facts[1].step, any(key.role is TensorRole.UPDATE for key in measured.rows)
    weights = {key: row for key, row in measured.rows.items() if key.role is TensorRole.PARAMETER and row.passed}
    drift = {key: row.relative_error for key, row in weights.items() if row.relative_error}
    if not (step and trains and drift):
        return found

    def is_explained(module: str, origin: Origin) -> bool:
        key = origin.key
        if key.role is TensorRole.PARAMETER:
            return key in drift
        own = (
            error for weight, error in drift.items() if module in lineage(weight.call.module) or not key.role.forward
        )
        inherited = origin.fault.inherited if isinstance(origin.fault, Jump) else 0.0
        given = max(inherited, *own, 0.0)
        by_size = key in measured.rows and fails_only_by_size(measured, found.rows, key)
        return by_size and found.rows[key].severity <= limits.GROWTH_IF_SENSITIVE * given

    origins = {
        module: replace(origin, causes=tuple(one for one in origin.causes if not isinstance(one, WeightDiffers)))
        for module, origin in found.origins.items()
        if not is_explained(module, origin)
    }
    found = replace(found, origins=origins)
    rows = {
        key: excused(row, Remark.DRIFTED)
        for key, row in found.rows.items()
        if (key in drift or not found.origins) and key.role is not TensorRole.UPDATE and key in measured.rows
        if fails_only_by_size(measured, found.rows, key)
    }
    worst = max(drift, key=drift.__getitem__)
    return found | Diagnosis(rows, warnings=(WeightsDrifted(step, worst.name, drift[worst]),) if rows else ())
