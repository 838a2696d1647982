"""The one judge of a model's tensors: a pure function of what was measured. Its limits are in `accuracy/limits.py`."""

from __future__ import annotations

from dataclasses import replace

from compare_backend.accuracy.diagnosis.advice import advise
from compare_backend.accuracy.diagnosis.causes import with_causes
from compare_backend.accuracy.diagnosis.compiled import judge_compiled
from compare_backend.accuracy.diagnosis.drifted_weights import with_drifted_weights
from compare_backend.accuracy.diagnosis.forward import trace_forward
from compare_backend.accuracy.diagnosis.generation import judge_generation
from compare_backend.accuracy.diagnosis.gradients import trace_backward
from compare_backend.accuracy.diagnosis.own_errors import with_own_errors
from compare_backend.accuracy.diagnosis.quantisation import judge_quantised_output, with_quantised_layers
from compare_backend.accuracy.diagnosis.result import Diagnosis
from compare_backend.accuracy.diagnosis.rounding import with_rounding_excused
from compare_backend.accuracy.diagnosis.updates import judge_updates
from compare_backend.accuracy.measuring.measurements import Measurements


def judge(measured: Measurements) -> Diagnosis:
    """Decide each tensor's result and each error's origin. `|` merges one stage's findings into those so far."""
    # Follow the error through the step as it ran.
    found = Diagnosis(measured.rows) | trace_forward(measured)
    found |= trace_backward(measured, found.rows)
    if found.unfit:
        return replace(found, origins={})

    # Correct that by what is known of each module itself.
    found = with_causes(measured, with_quantised_layers(measured, with_own_errors(measured, found)))
    found = with_drifted_weights(measured, found)

    # What no module answers for is the cost of rounding, or of quantisation.
    found = found | judge_quantised_output(measured, found) if measured.quantised else found
    found = found if found.quantised else with_rounding_excused(measured, found)

    # The rest of the step has tensors of its own.
    found |= judge_updates(measured, found.rows) | judge_compiled(measured)
    found |= judge_generation(measured, found)
    return found if found.unfit else found | advise(measured, found.origins)
