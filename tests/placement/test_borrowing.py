"""Replayed and bare work takes the modules of a run that has them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.model.errors import InputError
from compare_interface import analyze, compare
from compare_interface.cli import main
from sample_traces.make_ascend_synthetic import CANN, CUBE, MAIN, Recording, stamp, trace_events
from tests.placement.runs import (
    Work,
    bare,
    call,
    captured,
    changes,
    eager,
    model,
    renamed,
    replay,
    replayed,
    traced,
    warns,
)

SLOW = {(2, "flash"): 2}
ATTENTION = [("Attention_2", "slower", 100)]


@pytest.fixture
def source(tmp_path):
    return eager(tmp_path / "eager.json", model())


@pytest.mark.parametrize("hide", [replayed, bare])
def test_the_other_side_lends(hide, source, tmp_path):
    new = hide(tmp_path / "new.json", model(slow=SLOW))
    result, found = changes(source, new)
    assert found == ATTENTION
    assert result.findings[0].inferred
    assert result.comparison["module_share"] == 1
    assert changes(new, source)[1] == [("Attention_2", "faster", -100)]


def test_the_sheets_mark_what_is_borrowed(source, tmp_path):
    tables = compare(source, replayed(tmp_path / "new.json", model(slow=SLOW))).tables
    for sheet in ("TimingVsAccuracy", "ModuleCompareStatistic", "ModuleCompare"):
        assert set(tables[sheet]["Module Source"]) == {"borrowed"}
    name = "/ Net_0/ Block_2/ Attention_2"
    totals = tables["ModuleCompareStatistic"].set_index("Module Name").loc[name]
    assert totals["Operator Name"].tolist() == ["[ TOTAL ]", "aten::_flash_attention_forward"]
    assert totals["Comparison Number"].tolist() == [3, 3]
    calls = (
        tables["ModuleCompare"].set_index(["Module Name", "Comparison Operator Name"]).sort_index().loc[name, "TOTAL"]
    )
    assert calls["Comparison Device Total Time(us)"].tolist() == [400] * 3


def test_a_source_lends_to_both_sides_and_to_saved_profiles(source, tmp_path):
    old, new = replayed(tmp_path / "old.json", model()), replayed(tmp_path / "new.json", model(slow=SLOW))
    assert changes(old, new, module_source=source)[1] == ATTENTION
    saved = [path.with_suffix(".profile") for path in (old, new, source)]
    for path, profile in zip((old, new, source), saved, strict=True):
        analyze(path, save=profile)
    assert changes(*saved[:2], module_source=saved[2], base_repeats=[old])[1] == ATTENTION


def test_a_run_with_operators_borrows_only_if_asked(source, tmp_path):
    new = eager(tmp_path / "new.json", model(slow=SLOW), frames=False)
    assert changes(source, new)[1] == [("aten::_flash_attention_forward", "slower", 100)]
    assert changes(source, new, module_source=source)[1] == ATTENTION
    assert warns(changes(source, source, module_source=source)[0], "--module_source has no effect")


def test_a_run_folders_eager_step_lends_its_names(tmp_path):
    classes = list(dict.fromkeys(frame for one in model() for frame in one.modules))
    paths = {one.modules[depth]: one.modules[1 : depth + 1] for one in model() for depth in range(len(one.modules))}
    listed = json.dumps(
        [{"name": ".".join(paths[frame]).lower(), "class": frame.partition("_")[0]} for frame in classes]
    )
    for name, slow in (("old", None), ("new", SLOW)):
        replayed(tmp_path / name / "trace.json", model(slow=slow))
        eager(tmp_path / name / "eager/trace.json", model())
        for folder in (name, f"{name}/eager"):
            (tmp_path / folder / "modules.json").write_text(listed)
    assert changes(tmp_path / "old", tmp_path / "new")[1] == [("block_2.attention_2", "slower", 100)]


def test_a_step_may_replay_the_model_several_times(source, tmp_path):
    old, new = (replayed(tmp_path / f"{name}.json", model(slow=slow), 3) for name, slow in (("a", None), ("b", SLOW)))
    assert changes(old, new, module_source=source)[1] == [("Attention_2", "slower", 300)]


def test_other_kernels_in_one_modules_place_are_its_own(source, tmp_path):
    work = model()
    place = next(place for place, one in enumerate(work) if one.modules[-1] == "Attention_2")
    work[place : place + 1] = [Work((), "", name, 70) for name in ("bmm", "softmax", "bmm")]
    assert changes(source, replayed(tmp_path / "new.json", work))[1] == [("Attention_2", "slower", 110)]


def test_unplaced_work_is_no_modules_gain(source, tmp_path):
    """One kernel does the work of the activation and of its caller, in the same time."""
    work = [one for one in model() if one.kernel not in ("mul_kernel", "scan")]
    new = replayed(tmp_path / "new.json", renamed(work, "tanh_kernel", "all_in_one", time=170))
    for sides in ((source, new), (new, source)):
        result, found = changes(*sides)
        assert found == []
        rows = result.tables["TimingVsAccuracy"].set_index("Module")
        assert rows.loc["Gelu_1", ["Timing", "Module Source"]].tolist() == ["unknown", "borrowed, partly unplaced"]
    assert result.base["module_share"] == pytest.approx(1 - 680 / 3530)


def test_new_work_of_many_small_kernels_is_found_together(source, tmp_path):
    work = model()
    work[2:2] = [Work((), "", f"small_{number}", 10) for number in range(6)]
    result, found = changes(source, replayed(tmp_path / "new.json", work))
    assert found == [("work without a module", "slower", 60)]
    assert "beside LayerNorm_0, Linear_0" in result.findings[0].reason


@pytest.mark.parametrize(("blocks", "unplaced"), [(4, 0), (12, 80)])
def test_a_kernel_keeps_its_module_only_if_it_moved_a_little(blocks, unplaced, tmp_path):
    first, *rest, last = work = model(blocks)
    probe = Work(("Net_0", "Probe_0"), "aten::histc", "histogram", 80)
    source = eager(tmp_path / "eager.json", [first, probe, *rest, last])
    result, _ = changes(source, replayed(tmp_path / "new.json", [first, *rest, probe, last]))
    assert result.comparison["module_share"] == pytest.approx(1 - unplaced / (80 + sum(one.time for one in work)))


@settings(max_examples=8)
@given(st.integers(0, 33), st.integers(0, 32))
def test_branches_that_overtake_each_other_keep_their_modules(tmp_path_factory, slow, swapped):
    folder, work = tmp_path_factory.mktemp("run"), model()
    source, name = eager(folder / "eager.json", work), work[slow].modules[-1]
    work[slow] = work[slow]._replace(time=work[slow].time + 50)
    work[swapped : swapped + 2] = work[swapped + 1], work[swapped]
    assert changes(source, replayed(folder / "new.json", work))[1] == [(name, "slower", 50)]


@pytest.mark.parametrize("names", [False, True])
def test_a_graphs_capture_lends_by_position(names, tmp_path):
    source = captured(tmp_path / "capture.json", [model(2), model()], names)
    old, new = replayed(tmp_path / "old.json", model()), replayed(tmp_path / "new.json", model(slow=SLOW))
    assert changes(old, new, module_source=source)[1] == ATTENTION
    with pytest.raises(InputError, match="no graph captured in it"):
        changes(old, new, module_source=captured(tmp_path / "other.json", [model(3)], names))


def test_pieces_of_one_length_are_taken_in_turn(tmp_path):
    def pieces(work):
        return [work[start : start + 7] for start in range(4, 28, 8)]

    def step(work, trace):
        for piece in pieces(work):
            replay(trace, piece)
            trace.op("vllm::attention", 100)

    old, new = (
        traced(tmp_path / f"{name}.json", lambda trace, slow=slow: step(model(slow=slow), trace))
        for name, slow in (("old", None), ("new", {(1, "gemm_up"): 2}))
    )
    source = captured(tmp_path / "capture.json", pieces(model()))
    assert changes(old, new, module_source=source)[1] == [("Linear_3", "slower", 300)]


UNFIT = {
    "with 5 layers against 4": model(5),
    "with 3 layers against 4": model(3),
    "with 8 layers against 4": model(8),
    "another model or batch size": renamed(renamed(model(), "gemm_up", "gemv_up"), "gemm_qkv", "gemv_qkv"),
    "take 2 times as long in it": [one._replace(time=2 * one.time) for one in model(rows=128)],
}


@pytest.mark.parametrize("cause", UNFIT)
def test_a_source_that_does_not_fit_is_refused(cause, tmp_path, capsys):
    run, source = replayed(tmp_path / "run.json", model()), eager(tmp_path / "source.json", UNFIT[cause])
    assert main([str(run), str(run), "--module_source", str(source), "-o", str(tmp_path / "out")]) == 2
    message = " ".join(capsys.readouterr().err.split())
    assert f"{source}: cannot lend modules to {run}" in message
    assert cause in message


def test_a_source_without_modules_is_refused(tmp_path):
    run = replayed(tmp_path / "run.json", model())
    with pytest.raises(InputError, match="with_stack=True"):
        changes(run, run, module_source=eager(tmp_path / "source.json", model(), frames=False))


def test_another_side_that_does_not_fit_only_warns(source, tmp_path):
    result, _ = changes(source, replayed(tmp_path / "new.json", model(5)))
    assert warns(result, "with 4 layers against 5")
    assert {finding.kind for finding in result.findings} == {"kernel"}


def ascend(path, work, graph):
    run, calls, task_ids = Recording(), [], {}
    for number in range(3):
        with run.step(number + 1):
            if graph:
                calls.append(run.now)
                time = run.now + 5000
                for place, one in enumerate(work):
                    name, end = f"aclnn{one.kernel}_{one.kernel}AiCore_{one.kernel}", time + 1000 * one.time
                    task = run.task("kernel", name, time, time := end, 40 + place % 3, type=one.kernel, core=CUBE)
                    task_ids[task.id] = place
                run.now = time
            else:
                call(
                    run, [one._replace(shapes="") for one in work], lambda one: run.op("aten::x", one.kernel, one.time)
                )
                run.synchronize()
    events = trace_events(run)
    for arguments in (event.get("args", {}) for event in events):
        if arguments.get("Task Id") in task_ids:
            arguments |= {"Model Id": 7, "Task Id": task_ids[arguments["Task Id"]], "connection_id": -1}
    launch = {
        "ph": "X",
        "name": "AscendCL@aclmdlRIExecuteAsync",
        "pid": CANN,
        "tid": MAIN,
        "dur": 1,
        "args": {"level": "acl"},
    }
    path.write_text(json.dumps([*events, *(launch | {"ts": stamp(time)} for time in calls)]))
    return path


def test_ascend_replay_is_treated_alike(tmp_path):
    new = ascend(tmp_path / "new.json", model(slow=SLOW), True)
    result, found = changes(ascend(tmp_path / "eager.json", model(), False), new)
    assert found == ATTENTION
    assert warns(result, "100% of device time is graph replay")
    assert changes(ascend(tmp_path / "old.json", model(), True), new)[1] == [("layer 2", "slower", 100)]
