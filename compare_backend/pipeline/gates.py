"""`--fail_on`: conditions that fail a CI job."""

from collections.abc import Sequence

from compare_backend.findings.outcome import Outcome
from compare_backend.model.errors import InputError


def failed_gates(outcome: Outcome, gates: Sequence[str]) -> list[str]:
    """A gate without data to judge is an error, not a pass. A rank that was not judged fails every gate."""
    paths = " and ".join(run.path for run in outcome.runs)
    if "slower" in gates and not outcome.timed:
        raise InputError(f"--fail_on slower has nothing to judge: {paths} have no timing that can be compared")
    if "accuracy" in gates and not (outcome.tensors_compared or outcome.tensors_failed):
        raise InputError(f"--fail_on accuracy has nothing to judge: {paths} have no tensors in common")
    holds = {"slower": outcome.slower, "accuracy": outcome.inaccurate or outcome.tensors_missing > 0}
    unjudged = any(rank.verdict == "inconclusive" for rank in outcome.ranks)
    return [gate for gate in dict.fromkeys(gates) if holds[gate] or unjudged]
