"""The judge of training curves, on synthetic curves whose answer is known by construction."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.accuracy.training.curves import read_curves
from compare_backend.accuracy.training.judge import judge_training
from compare_backend.accuracy.training.report import BothNonFinite, EndsApart, HidesFaults, Mismatch
from compare_backend.findings.ranks.training import of_whole_job
from compare_backend.report.words import say
from compare_interface import InputError

STEPS = np.arange(120)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    def write(scale=lambda step: 1.0, change=lambda step, line: None, names="abc", first_weights=(1.0, 2.0)):
        """`scale` multiplies every number of a step, and `change` edits its line."""
        blocks = [{"name": name, "elements": 4, "shapes": 1, "first_weights": first_weights} for name in names]
        lines = [{"format_version": 2, "shards": 1, "blocks": blocks}]
        for step in STEPS.tolist():
            factor = float(scale(step))
            line = {
                "step": step,
                "loss": 2 * factor,
                "gradient_norm": [factor] * 3,
                "non_finite": [0] * 3,
                "update_norm": [0.1 * factor] * 3,
                "groups": [{"blocks": [0, 1, 2], "lr": 0.01}],
                "inputs": {"0": [step, 1, 1000]},
                "random": step,
            }
            change(step, line)
            lines.append(line)
        path = tmp_path_factory.mktemp("run") / "curves.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return path

    return write


def judged(base, comparison, *repeats, ignores=lambda _name: False):
    report = judge_training((read_curves(base), read_curves(comparison)), list(map(read_curves, repeats)), ignores)
    assert all(map(say, filter(None, [report.departure, report.unfit, *report.warnings])))
    return report


def from_step(first, **fields):
    return lambda step, line: line.update(fields if step >= first else {})


def rounding(seed, largest):
    """It grows by a third in each step, from 1e-6 up to `largest`."""
    signs = np.random.default_rng(seed).uniform(0.5, 1, len(STEPS)) * (-1) ** STEPS
    return lambda step: math.exp(signs[step] * min(1e-6 * 1.33**step, largest))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 119), st.integers(0, 2))
def test_a_jump_is_found_at_its_step_and_block_and_rounding_is_not(written, seed, first, block):
    def double(step, line):
        line["gradient_norm"][block] *= 2 if step >= first else 1

    base, noise = written(), rounding(seed, 0.02)
    assert (judged(base, written(noise)).departure, judged(base, written(noise)).unfit) == (None, None)
    for runs in ((base, written(noise, double)), (written(noise, double), base)):
        departure = judged(*runs).departure
        assert (departure.step, departure.quantity, departure.block) == (first, "gradient norm", "abc"[block])


def test_runs_that_rounding_has_taken_far_apart_say_what_they_can_hide(written):
    report = judged(written(), written(rounding(0, 0.4)))
    assert report.departure is None and [type(warning) for warning in report.warnings] == [HidesFaults]


def test_a_drift_too_slow_for_any_one_step_is_found_and_dated(written):
    departure = judged(written(rounding(0, 1e-5)), written(lambda step: 1 + 0.004 * max(step - 40, 0))).departure
    assert departure.kind == "drift" and 40 <= departure.step <= 50


def test_a_loss_that_only_ends_apart_takes_repeats_to_judge(written):
    def ending(factor, seed):
        noise = rounding(seed, 0.2)
        return written(change=lambda step, line: line.update(loss=2 * noise(step) * (factor if step >= 90 else 1)))

    base, comparison = written(), ending(1.55, 0)
    assert isinstance(judged(base, comparison).unfit, EndsApart)
    assert judged(base, comparison, written(rounding(1, 0.001))).departure.quantity == "loss"
    covered = judged(base, comparison, ending(1.3, 1))
    assert (covered.departure, covered.unfit) == (None, None)


@pytest.mark.parametrize(
    ("cause", "fields"),
    [("data", {"inputs": {"0": [0, 1, 1000]}}), ("random", {"random": -1}), ("skipped", {"skipped": True})],
)
def test_nothing_but_a_nan_is_judged_once_the_runs_have_other_conditions(written, cause, fields):
    base = written()
    other = written(change=from_step(50, loss=3.0, **fields))
    report = judged(base, other)
    assert (report.departure, report.judged, report.unfit.cause) == (None, 50, cause)
    covered = judged(base, other, written(change=from_step(50, loss=2.6, **fields)))
    assert (covered.departure, covered.unfit, covered.judged) == (None, None, 120)
    assert judged(base, written(change=from_step(50, loss="nan", **fields))).departure.step == 50
    assert judged(base, written(lambda step: 1 + (step >= 20), from_step(50, **fields))).departure.step == 20


def test_other_initial_weights_are_not_judged_but_rounded_ones_are(written):
    other = judged(written(), written(lambda _: 1.01, first_weights=(2.0, 1.0)))
    assert (other.unfit, other.judged, other.differs_by_chance) == (Mismatch("weights", 0, "a"), 0, True)
    assert judged(written(), written(lambda _: 1.01, first_weights=(1.004, 2.0))).unfit is None


def test_two_runs_that_both_break_do_not_pass(written):
    broken = written(change=from_step(30, loss="nan"))
    assert judged(broken, broken).unfit == BothNonFinite(30)


def test_renamed_blocks_pair_and_ignored_ones_do_not_count(written):
    port = written(change=from_step(9, update_norm=[0.1, 0.3, 0.1]), names="xyz")
    assert judged(written(), port).departure.block == "y"
    assert judged(written(), port, ignores=lambda name: name in "by").departure is None


def test_settings_are_compared_however_the_parameters_are_grouped(written):
    def grouped(rate):
        return from_step(5, groups=[{"blocks": [0, 1], "lr": 0.01}, {"blocks": [2], "lr": rate}])

    assert judged(written(), written(change=grouped(0.01))).departure is None
    departure = judged(written(), written(change=grouped(0.02))).departure
    assert (departure.step, departure.block, departure.values) == (5, "c", (0.01, 0.02))


def test_in_a_job_the_rank_that_parts_first_decides(written):
    reports = {rank: judged(written(), written(change=from_step(at, loss=9))) for rank, at in enumerate((999, 40, 30))}
    assert (of_whole_job(reports, 0).rank, of_whole_job(reports, 0).departure.step) == (2, 30)


def test_a_file_that_was_cut_short_or_resaved_opens_and_a_damaged_one_is_named(written):
    path = written()
    whole = path.read_bytes()
    for content, steps in ((whole[:-20], 119), (b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n") + b"\r\n", 120)):
        path.write_bytes(content)
        assert len(read_curves(path)) == steps
    for content, cause in (
        (b"", "not a readable"),
        (whole.replace(b'"step": 7,', b'"step": 8,'), "do not count up"),
        (whole.replace(b'"step": 7,', b'"step" 7,'), "line 9"),
        (whole.replace(b"[0, 0, 0]", b"[0]"), "each of the 3 blocks"),
        (whole.replace(b'"format_version": 2', b'"format_version": 3'), "newer"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"curves.jsonl.*{cause}"):
            read_curves(path)


def test_runs_that_were_identical_part_by_a_change_that_rounding_would_hide(written):
    slightly_less = from_step(30, update_norm=[0.1, 0.0996, 0.1])  # as when one small parameter is frozen
    departure = judged(written(), written(change=slightly_less)).departure
    assert (departure.step, departure.quantity, departure.block) == (30, "update norm", "b")
    assert judged(written(rounding(0, 1e-5)), written(change=slightly_less)).departure is None
    assert judged(written(), written(lambda step: 1 + 1e-5 * (step >= 30))).departure is None
