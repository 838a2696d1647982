"""What must hold of the verdict whatever the noise, on a few of the runs that `benchmarks/calibration.py` makes."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.planting import (
    MODULE_US,
    MODULES,
    NOISES,
    Job,
    judged,
    noisy,
    planted,
    profile_at,
    recording,
    synthetic,
)
from compare_backend.findings.gates import judge_gates
from compare_backend.report.words.verdict import verdict_sentence
from tests.captures import CAPTURES, SAMPLES, needs_captures

STEP_COUNTS = [(1, 1), (1, 3), (3, 1), (3, 3), (5, 3), (5, 5), (8, 8)]  # of the base and of the comparison
GATES = {"slower": None, "step:5%": 0.05, "device:5%": 0.05, "device:1%": 0.01}


def redness(outcome):
    """Of the verdict and of each gate. A step that measured shorter and is in doubt is no warning of a slowdown."""
    gates = judge_gates(outcome, list(GATES))
    for gate in gates:
        assert gate.failed or gate.unfit or gate.growth is None or gate.growth <= GATES[gate.given] + 1e-9
    changes = outcome.timed.judged
    warns = changes.step.may_be_slower or changes.device.may_be_slower
    verdict = {"improved": 0, "unchanged": 1, "inconclusive": 1 + warns, "regressed": 3}[outcome.verdict]
    return np.array([verdict, *(2 if gate.failed else bool(gate.unfit) for gate in gates)])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(0, 2**32), st.sampled_from(STEP_COUNTS), st.sampled_from(NOISES), st.sampled_from(["device", "host"])
)
def test_lengthening_steps_never_makes_the_verdict_or_a_gate_greener(tmp_path_factory, seed, steps, noise, bound_by):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("runs")
    base, times = (
        MODULE_US * noisy(random, noise, (count, 1), 0.02) * noisy(random, "normal", (count, MODULES), 0.01)
        for count in steps
    )
    profile, before = recording(folder, bound_by, base), 0
    times *= random.uniform(0.9, 1.1)
    for _ in range(3):
        now = redness(judged([profile], [recording(folder, bound_by, times)]))
        assert (now >= before).all()
        growth = random.exponential(0.4, (len(times), 1)) * (random.random((len(times), 1)) < 0.5)
        growth[0] *= len(times) == 1  # a first step that grows long enough is set aside as warm-up
        before, times = now, times * (1 + growth)


def test_a_tenth_of_the_step_that_gets_15_percent_slower_is_named_however_many_steps_there_are(tmp_path):
    random = np.random.default_rng(777)
    for steps, trials, least in ((10, 10, 9), (30, 4, 4), (100, 1, 1)):
        job, named = Job("device", "normal", steps), 0
        for _ in range(trials):
            outcome = judged([synthetic(tmp_path, random, job)], [synthetic(tmp_path, random, job, "module", 0.15)])
            named += [(one.subject, one.timing) for one in outcome.findings] == [("Block3_0", "slower")]
        assert named >= least


@pytest.mark.parametrize(("usual_step", "is_undecided"), [(1.3, True), (1.0, False)])
def test_one_slow_step_of_the_base_does_not_let_a_slower_run_pass_a_budget(tmp_path, usual_step, is_undecided):
    """The base's mean step is 16 ms, but all except one take 10. The comparison's take 13, or 10."""
    base, comparison = np.full((2, 5, MODULES), MODULE_US) * np.array([[1, 1, 1, 4, 1], [usual_step] * 5])[:, :, None]
    outcome = judged([recording(tmp_path, "device", base)], [recording(tmp_path, "device", comparison)])
    for gate in judge_gates(outcome, ["slower", "step:5%", "device:5%"]):
        assert (gate.failed, gate.unfit is not None) == (False, is_undecided)
    assert ("most steps take longer" in verdict_sentence(outcome)) == is_undecided


@pytest.mark.parametrize("bound_by", ["device", "host"])
def test_the_order_of_a_sides_recordings_changes_no_figure(tmp_path, bound_by):
    random, job = np.random.default_rng(778), Job(bound_by, "normal", 4)
    base, new = [synthetic(tmp_path, random, job) for _ in range(3)], [synthetic(tmp_path, random, job, "module", 6)]
    one, other = judged(base, new), judged(base[::-1], new)
    assert (one.verdict, other.verdict, one.runs[0].split) == ("regressed", "regressed", other.runs[0].split)
    assert one.timed.judged.step.base == pytest.approx(np.mean([profile.steps.duration for profile in base]))
    assert one.findings[0].times == pytest.approx(other.findings[0].times)


@needs_captures
def test_reruns_on_a_loaded_cpu_are_no_change():
    runs = list(map(profile_at, sorted((CAPTURES / "cpu/reruns").iterdir())))
    for base, other in itertools.permutations(runs, 2):
        outcome = judged([base], [other])
        assert outcome.verdict in ("unchanged", "inconclusive")
        assert not judge_gates(outcome, ["slower"])[0].failed


@needs_captures
def test_an_uneven_doubling_of_a_real_rerun_fails_every_gate(tmp_path):
    rerun = planted(CAPTURES / "h200/gpt/rerun/rank0.pt.trace.json.gz", tmp_path, "kernels", "uneven", 1)
    outcome = judged([profile_at(SAMPLES / "gpt/base/rank0.pt.trace.json.gz")], [profile_at(rerun)])
    assert all(gate.failed for gate in judge_gates(outcome, list(GATES)))
