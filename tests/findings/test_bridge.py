"""The bridge leaves nothing over, and the captures with known step times have their verdicts."""

import itertools
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_interface import analyze, compare
from tests.captures import CAPTURES, needs_captures
from tests.jobs import ALLREDUCE, summary
from tests.synthetic import Kineto


def random_timeline(seed, path, on_cpu):
    """Also returns how long the steps took, which is known if the host waits for the device at the end of each."""
    rng, trace = random.Random(seed), Kineto()
    steps, waits = rng.randint(1, 2), rng.random() < 0.5
    for number in range(steps):
        with trace.step(number):
            for layer in range(4):
                trace.wait(rng.choice([0, 0, 30, 400]))
                with trace.module(f"Layer_{layer}"), trace.operator(f"aten::op{layer}"):
                    trace.wait(rng.randint(0, 40))
                    for name in [] if on_cpu else ["gemm", *rng.choices(["gemm", ALLREDUCE], k=rng.randint(0, 2))]:
                        trace.kernel(name, rng.randint(1, 300), stream=rng.choice([7, 7, 8, 20]))
            if waits:
                trace.synchronize()
    trace.synchronize()
    return trace.write(path), (trace.now - 1000) / steps / 1000


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.booleans())
def test_the_bridge_sums_to_the_step_and_swapping_negates_every_part(seed, on_cpu):
    with tempfile.TemporaryDirectory() as folder:
        (base, base_ms), (other, other_ms) = (
            random_timeline(seed + n, Path(folder, f"{n}.json"), on_cpu) for n in (0, 1)
        )
        there, back = (compare(*runs, enable_kernel_compare=True) for runs in ((base, other), (other, base)))
    if not (there.base.warm_up_ms or there.comparison.warm_up_ms):
        assert (there.step.base_ms, there.step.comparison_ms) == pytest.approx((base_ms, other_ms))
    assert sum(row.diff_ms for row in there.bridge) == pytest.approx(there.step.diff_ms, abs=1e-6)
    for part in ("compute", "communication", "idle"):  # the rows may differ, since the noise is always the base's
        one_way, other_way = (sum(row.diff_ms for row in way.bridge if row.part == part) for way in (there, back))
        assert one_way == pytest.approx(-other_way, abs=1e-6)


@needs_captures
@pytest.mark.parametrize(
    ("folder", "base_ms", "comparison_ms", "verdict", "cause"),
    [
        ("overlap_lost", 12.04, 15.65, "regressed", "led by exposed communication"),
        ("hidden_collective", 12.04, 12.04, "unchanged", "hidden behind compute"),
        ("spread_thin", 12.05, 12.53, "regressed", "led by compute"),
        ("trade", 12.05, 10.75, "improved", "but Mlp_1 is 0.50 ms slower"),
        ("host_doubled", 12.20, 25.27, "regressed", "led by idle time (launching"),
        ("host_drift", 12.08, 15.74, "inconclusive", "drift"),
        ("host_repeats", 12.16, 15.65, "regressed", "led by idle time"),
        ("host_repeats_noisy", 12.35, 12.98, "unchanged", "drift"),
        ("periodic_pause", 12.05, 16.05, "regressed", "log_metrics"),
        ("one_pause", 12.05, 13.38, "inconclusive", "log_metrics"),
        ("slow_loader", 12.55, 18.07, "regressed", "data loading"),
        ("more_memory", 12.05, 12.05, "unchanged", "peak memory rose from 4.00 GiB to 6.00 GiB"),
    ],
)
def test_jobs_with_known_step_times_from_traces_and_from_profiles(
    folder, base_ms, comparison_ms, verdict, cause, tmp_path
):
    base, new = (sorted((CAPTURES / "steps" / folder).glob(f"{side}*")) for side in ("base", "comparison"))
    result = compare(base[0], new[0], base_repeats=base[1:], comparison_repeats=new[1:], disable_details=True)
    assert (result.verdict, cause in summary(result)) == (verdict, True)
    assert (result.step.base_ms, result.step.comparison_ms) == pytest.approx((base_ms, comparison_ms), abs=0.005)
    for name, runs in (("base", base), ("new", new)):
        analyze(runs[0], base_repeats=runs[1:], save=tmp_path / f"{name}.profile", disable_details=True)
    saved = compare(tmp_path / "base.profile", tmp_path / "new.profile")
    assert (saved.verdict, saved.findings, saved.bridge) == (result.verdict, result.findings, result.bridge)


@needs_captures
def test_every_ordered_pair_of_the_same_code_passes_slower(tmp_path):
    names = ("base", "rerun", "three_steps", "no_stack")
    for name in names:
        analyze(CAPTURES / "h200/gpt" / name, save=tmp_path / f"{name}.profile", enable_kernel_compare=True)
    for base, other in itertools.permutations(names, 2):
        result = compare(
            tmp_path / f"{base}.profile", tmp_path / f"{other}.profile", enable_kernel_compare=True, fail_on="slower"
        )
        usual = abs(result.step.diff_ms) <= 0.15 * result.step.base_ms
        assert (result.verdict, result.findings) == ("unchanged" if usual else "inconclusive", []), (base, other)
