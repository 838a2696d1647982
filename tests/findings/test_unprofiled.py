"""Step times that were taken without the profiler. Traces are in microseconds, and step times in milliseconds."""

import json

import pytest

from compare_interface import InputError, analyze, compare
from tests.jobs import host_bound, recorded, summary


def timed(folder, milliseconds, round=None, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    steps = [int(1e6 * milliseconds * (1 + 0.002 * (number % 5))) for number in range(20)]
    document = {"format_version": 2, "step_ns": steps, "warm_up_ns": 0, "round": round, "settings": settings}
    (folder / "step_times.json").write_text(json.dumps(document))
    return folder


def run(folder, step, milliseconds, round=None, **settings):
    recorded(folder / "rank0.pt.trace.json", step)
    return timed(folder, milliseconds, round, **settings)


def test_the_step_is_judged_without_the_profiler_and_the_bridge_still_ends_at_it(tmp_path):
    base, new = (
        run(tmp_path / "a", host_bound(1000), 5, threads="8"),
        run(tmp_path / "b", host_bound(2000), 5, threads="2"),
    )
    result = compare(base, new)
    assert (result.step.timing, result.step.base_ms) == ("same", pytest.approx(5.02))
    assert result.verdict != "regressed"
    assert sum(row.diff_ms for row in result.bridge) == pytest.approx(0, abs=1e-6)
    assert any("threads from 8 to 2" in warning for warning in result.warnings)


@pytest.mark.parametrize(("base_ms", "comparison_ms", "is_said"), [(5, 5, True), (5, 50, False)])
def test_slow_steps_that_the_traces_missed_are_stated_if_they_are_the_change(tmp_path, base_ms, comparison_ms, is_said):
    base, new = run(tmp_path / "a", host_bound(1000), base_ms), run(tmp_path / "b", host_bound(1000), comparison_ms)
    document = json.loads((new / "step_times.json").read_text())
    document["step_ns"][9::10] = [100_000_000] * 2
    (new / "step_times.json").write_text(json.dumps(document))
    assert any("2 of 20 steps, which took 100" in remark for remark in compare(base, new).remarks) == is_said


def test_a_saved_profile_keeps_the_step_times(tmp_path):
    analyze(run(tmp_path / "a", host_bound(1000), 5), save=tmp_path / "a.profile")
    result = compare(tmp_path / "a.profile", run(tmp_path / "b", host_bound(1000), 10))
    assert (result.verdict, result.step.diff_ms) == ("regressed", pytest.approx(5.02))


@pytest.mark.parametrize(("rounds", "verdict"), [("012345", "regressed"), ([None] * 6, "unchanged")])
def test_taking_turns_shows_what_a_drifting_host_hides(tmp_path, rounds, verdict):
    loads = (1, 1.3, 0.9, 1.2, 1.1, 0.8)
    base, new = (
        [timed(tmp_path / f"{time}_{n}", time * load, rounds[n]) for n, load in enumerate(loads)] for time in (10, 11)
    )
    for folder in (base[0], new[0]):
        recorded(folder / "rank0.pt.trace.json", host_bound(1000))
    result = compare(base[0], new[0], base_repeats=base[1:], comparison_repeats=new[:0:-1])
    assert (result.verdict, result.step.diff_ms) == (verdict, pytest.approx(1.05 * 1.004))


def test_only_unprofiled_steps_show_that_the_host_sets_the_pace(tmp_path):
    result = compare(run(tmp_path / "a", host_bound(1000), 5), run(tmp_path / "b", host_bound(1000, kernel=50), 5))
    assert (result.verdict, "the host sets the pace" in summary(result)) == ("unchanged", True)


def test_a_rise_that_the_traces_host_does_not_share_is_no_drift_that_passes(tmp_path):
    with pytest.raises(InputError, match=r"the step measured \+40\.0%"):
        compare(run(tmp_path / "a", host_bound(1000), 5), run(tmp_path / "b", host_bound(1000), 7), fail_on="slower")


def test_step_times_on_one_side_are_not_compared_with_profiled_steps(tmp_path):
    result = compare(run(tmp_path / "a", host_bound(1000), 5), recorded(tmp_path / "b.json", host_bound(1000)))
    assert (result.verdict, result.step.diff_ms) == ("unchanged", pytest.approx(0))
    assert any("only the base" in warning for warning in result.warnings)


def test_two_traces_in_one_folder_do_not_share_its_step_times(tmp_path):
    base, new = (recorded(timed(tmp_path, 5) / f"{pause}.json", host_bound(pause)) for pause in (1000, 2000))
    assert compare(base, new).verdict == "regressed"


@pytest.mark.parametrize("text", ["[1, 2]", '{"format_version": 2, "step_ns": [-1]}', '{"format_version": 3}', "{"])
def test_bad_step_times_are_refused_by_name(tmp_path, text):
    base, new = run(tmp_path / "a", host_bound(10), 5), run(tmp_path / "b", host_bound(10), 5)
    (new / "step_times.json").write_text(text)
    with pytest.raises(InputError, match=r"step_times\.json: "):
        compare(base, new)
