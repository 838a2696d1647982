"""The folders that people really have: cycles, serving stages, strays, and files that only stand in for a trace."""

import gzip
import json
import lzma
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.model.trace import Phase
from compare_backend.parsers.folders.notices import CapturesUnused, CyclesJoined, Unused
from compare_backend.parsers.read import read_trace
from compare_backend.parsers.workers import Reading
from compare_backend.pipeline.runs import find_job
from compare_backend.report.words import say
from compare_backend.trees.steps.membership import steps_of_work
from compare_interface import InputError, compare
from sample_traces.make_ascend_synthetic import Recording, text_export, write
from tests.captures import CAPTURES, needs_captures
from tests.parsers.ascend import exports
from tests.parsers.ascend.reading import by_kind, by_launcher
from tests.synthetic import Kineto

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
STAMP = 1_750_000_000_000


def recording(path, matmul=100, steps=(), rank=None, pid=9, begins=1000):
    """One matmul in each step, or a lone one. Without its duration, no device work."""
    trace = Kineto(rank)
    trace.now = begins
    for step in steps:
        with trace.step(step):
            trace.op("aten::mm", matmul, shapes=[[matmul, 2]], sequence=1)
            trace.synchronize()
    if not steps:
        trace.op("aten::mm", *[matmul] * bool(matmul))
    for event in trace.events:
        event["pid"] = event["pid"] and pid
    return trace.write(path)


def traces(folder):
    return {rank: read_trace(run.source, Reading()) for rank, run in find_job(folder, None).runs.items()}


def step_work(trace):
    """Microseconds of device work in each step."""
    return (np.bincount(steps_of_work(trace), trace.work.duration) / 1000).tolist()


def unused(folder):
    notices = [notice for notice in find_job(folder, None).warnings if isinstance(notice, CapturesUnused)]
    return {name: notice.reason for notice in notices for name in notice.names}


def reported(name, **options):
    return compare(CAPTURES / f"reported/{name}/base", CAPTURES / f"reported/{name}/new", jobs=1, **options)


@needs_captures
@pytest.mark.parametrize("name", ["repeat_cycles", "vllm_frontend_trace", "sglang_stage_files"])
def test_reported_folders_show_a_matmul_that_takes_twice_as_long(name):
    result = reported(name)
    (finding,) = result.findings
    assert (result.verdict, finding.name) == ("regressed", "aten::mm")
    assert finding.comparison_ms / finding.base_ms == pytest.approx(2, rel=0.01)


@needs_captures
def test_reported_folders_are_read_whole():
    def read(name, side):
        return traces(CAPTURES / "reported" / name / side)

    assert len(read("repeat_cycles", "base")[0].steps) == 6
    totals = [by_kind(read("msprof_2023_iterations", side)[0])["compute"] for side in ("base", "new")]
    assert totals == [4000, 13000]
    stages = read("sglang_stage_files", "new")
    assert [trace.steps.phase.tolist() for trace in stages.values()] == [[Phase.PREFILL, Phase.DECODE]] * 2


@pytest.mark.parametrize(
    "name",
    [
        "gpu7_9.175000000000{}.pt.trace.json",
        "w.175000000000{}.json",
        "trace_1{}.json",
        "iteration_{}0/rank0_trace.json",
    ],
)
def test_cycles_of_one_process_are_more_steps_without_the_pause(name, tmp_path):
    recording(tmp_path / name.format(1), 100, steps=(3, 4))
    recording(tmp_path / name.format(2), 200, steps=(13, 14), begins=60_000_000)
    (trace,) = traces(tmp_path).values()
    assert (trace.steps.number.tolist(), step_work(trace)) == ([3, 4, 13, 14], [100, 100, 200, 200])
    assert trace.work.end[-1] - trace.work.start[0] < 620_000
    assert [type(notice) for notice in find_job(tmp_path, None).warnings] == [CyclesJoined]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.lists(st.integers(0, 4), unique=True, max_size=3), st.integers(1, 3000)), min_size=2))
def test_each_cycle_keeps_its_own_work_whatever_ids_and_times_repeat(tmp_path_factory, cycles):
    folder, expected = tmp_path_factory.mktemp("cycles"), []
    for place, (steps, begins) in enumerate(cycles):
        recording(folder / f"cycle_{place}.json", 10 + place, steps, begins=begins)
        expected += [10 + place] * (len(steps) or 1)
    (trace,) = traces(folder).values()
    assert step_work(trace) == expected
    assert len(set(trace.steps.number)) == len(expected)
    assert (np.diff(trace.host.start) >= 0).all() and (np.diff(trace.work.start) >= 0).all()
    assert trace.steps.unmarked.sum() == sum(not steps for steps, _ in cycles)
    numbered = trace.host.take(trace.host.sequence >= 0)
    sizes = [trace.dims[shapes][0][0] for shapes in numbered.shapes]
    assert len(set(numbered.sequence)) == len(set(sizes)) == sum(bool(steps) for steps, _ in cycles)


def test_a_cycle_saved_with_other_key_order_still_counts_and_an_empty_one_is_reported(tmp_path):
    _, path = (recording(tmp_path / f"w.{STAMP + cycle}.pt.trace.json", steps=[cycle]) for cycle in range(2))
    path.write_text(json.dumps(json.loads(path.read_text(), object_hook=lambda pairs: dict(reversed(pairs.items())))))
    assert step_work(traces(tmp_path)[0]) == [100, 100]
    path.write_text("")
    with pytest.raises(InputError, match=f"{path.name}: the file is empty"):
        traces(tmp_path)


def test_cycles_of_several_ranks_that_record_none(tmp_path):
    for pid in (98, 100):
        for cycle in range(2):
            recording(tmp_path / f"h_{pid}.{STAMP + cycle * 900_000 + pid}.json", pid + cycle, [cycle], pid=pid)
    assert {rank: step_work(trace) for rank, trace in traces(tmp_path).items()} == {0: [98, 99], 1: [100, 101]}


@pytest.mark.parametrize(
    ("names", "pids"),
    [
        ((f"w.{STAMP}.json", f"w.{STAMP + 1}.json"), (9, 10)),
        (("bs16.json", "bs32.json"), (9, 9)),
        (("tp2.json", "tp4.json"), (9, 10)),
    ],
)
def test_two_runs_are_not_taken_for_cycles(names, pids, tmp_path):
    for name, pid in zip(names, pids, strict=True):
        recording(tmp_path / name, pid=pid)
    with pytest.raises(InputError, match="2 captures that are not different ranks"):
        find_job(tmp_path, None)


@pytest.mark.parametrize(
    ("names", "steps", "seconds"),
    [
        (("trace_1.json", "trace_2.json"), [(3, 4), (3, 4)], 5),  # two cells of a notebook
        ((f"h_9.{STAMP}.json", f"h_9.{STAMP + 5000}.json"), [(3, 4), (3, 4)], 5),
        (("trace_1.json", "trace_2.json"), [(), ()], 600),
        (("trace_2026-03-01.json", "trace_2026-03-02.json"), [(), ()], 86_400),
        (("trace_1.json", "trace_2.json"), [(3, 4), (8, 9)], 86_400),  # another schedule on the next night
        (("step_10.json", "step_20.json"), [(9,), (19,)], -7200),  # left over from a longer run
    ],
)
def test_runs_that_share_a_process_id_are_told_by_their_own_clocks_and_steps(tmp_path, names, steps, seconds):
    for name, own, begins in zip(names, steps, (10**11, 10**11 + seconds * 10**6), strict=True):
        recording(tmp_path / name, steps=own, begins=begins)
    with pytest.raises(InputError, match=f"{names[0]}, {names[1]}"):
        find_job(tmp_path, None)


def test_a_later_run_with_the_same_process_id_is_told_by_its_step_numbers(tmp_path):
    for rank in range(2):
        for hour, (matmul, steps) in enumerate([(100, (3, 4)), (200, (3, 4)), (300, (13, 14))]):
            recording(tmp_path / f"rank{rank}/h_9.{STAMP + hour * 3_600_000}.json", matmul, steps)
    assert [step_work(trace) for trace in traces(tmp_path).values()] == [[200, 200, 300, 300]] * 2
    assert unused(tmp_path) == {f"rank{rank}/h_9.{STAMP}.json": Unused.EARLIER for rank in range(2)}
    with pytest.raises(InputError, match="3 captures that are not different ranks"):
        find_job(tmp_path / "rank0", None)


def test_processes_that_recorded_one_after_the_other_are_no_ranks(tmp_path):
    torch = pytest.importorskip("torch")
    for pid in (10, 11):
        with torch.profiler.profile() as profiler:
            torch.ones(4).sum()
        profiler.export_chrome_trace(str(path := tmp_path / f"h_{pid}.{STAMP + pid}.pt.trace.json"))
    with pytest.raises(InputError, match="2 captures that are not different ranks"):
        find_job(tmp_path, None)
    shutil.copy(path, tmp_path / f"h_10.{STAMP + 10}.pt.trace.json")
    assert list(find_job(tmp_path, None).runs) == [0, 1]


def test_a_trace_with_another_ending_is_used_alone_and_named_beside_a_usual_one(tmp_path):
    recording(tmp_path / "run.trace", 7)
    assert step_work(traces(tmp_path)[0]) == [7]
    recording(tmp_path / "run.json.1", 8)
    recording(tmp_path / "run.json", 9)
    assert (step_work(traces(tmp_path)[0]), set(unused(tmp_path))) == ([9], {"run.trace", "run.json.1"})


def test_a_merged_trace_gives_way_to_ranks_in_subfolders(tmp_path):
    for name, matmul in (("merged.json", 21), ("rank0/a.json", 10), ("rank1/a.json", 11)):
        recording(tmp_path / name, matmul)
    assert [step_work(trace) for trace in traces(tmp_path).values()] == [[10], [11]]
    assert unused(tmp_path) == {"merged.json": Unused.MERGED}


def npu(duration):
    run = Recording(0)
    run.op("aten::add", "Add", duration)
    return run


def test_cycles_on_an_npu(tmp_path):
    for duration in (3, 5):
        write(tmp_path / f"host_77_2025010112000{duration}123_ascend_pt", text_export(npu(duration)))
    (trace,) = traces(tmp_path).values()
    assert (step_work(trace), by_launcher(trace).popitem()[1]) == ([3, 5], 8)


@pytest.mark.parametrize("with_timelines", [True, False])
def test_msprofs_iteration_files_are_steps_and_another_models_are_named(with_timelines, tmp_path):
    for key, duration in (("0_1_1", 50), ("0_2_2", 2), ("0_2_10", 10)):
        files = exports.export_of_2023(npu(duration)).items()
        write(tmp_path, {name.replace("0_1_1", key): text for name, text in files if with_timelines or ".csv" in name})
    (trace,) = traces(tmp_path).values()
    assert (trace.steps.number.tolist(), step_work(trace), trace.capture.warnings) == ([2, 10], [2, 10], ())
    assert ["0_1_1" in name for name in unused(tmp_path)] == [True]


@pytest.mark.parametrize("ranks", [[None], [0], [None, None], [0, 1]])
def test_a_front_end_without_device_work_is_left_out(ranks, tmp_path):
    recording(tmp_path / f"worker-7_5.async_llm.{STAMP}.json", matmul=0, pid=5)
    for pid, rank in enumerate(ranks, 10):
        recording(tmp_path / f"gpu_{pid}.{STAMP}.json", pid, rank=rank, pid=pid)
    assert [step_work(trace) for trace in traces(tmp_path).values()] == [[10], [11]][: len(ranks)]
    assert unused(tmp_path) == {f"worker-7_5.async_llm.{STAMP}.json": Unused.HOST_ONLY}


def test_a_pointer_in_place_of_a_side_file_says_so(tmp_path):
    write(tmp_path, text_export(npu(1)) | {"profiler_info_0.json": POINTER})
    with pytest.raises(InputError, match=r"profiler_info_0\.json.*Git LFS"):
        traces(tmp_path)


def test_a_job_on_cpus_has_no_front_end(tmp_path):
    for pid in (5, 6):
        recording(tmp_path / f"h_{pid}.{STAMP}.json", matmul=0, pid=pid)
    assert (list(traces(tmp_path)), unused(tmp_path)) == ([0, 1], {})


@pytest.mark.parametrize(("name", "reason"), [("merged-17.trace.json", Unused.MERGED), ("z.json", Unused.EARLIER)])
def test_a_merged_trace_gives_way_to_its_parts(name, reason, tmp_path):
    for rank in range(2):
        recording(tmp_path / f"17-TP-{rank}.trace.json", 10 + rank, rank=rank)
    recording(tmp_path / name, 21, rank=0)
    assert [step_work(trace) for trace in traces(tmp_path).values()] == [[10], [11]]
    assert unused(tmp_path) == {name: reason}


@pytest.mark.parametrize("name", ["7-TP-{rank}-{STAGE}.trace.json", "{stage}/rank{rank}.json"])
def test_each_stage_is_a_phase_of_its_rank(name, tmp_path):
    for rank in range(2):
        for stage, spelt, duration in (("prefill", "EXTEND", 900), ("decode", "DECODE", 30)):
            recording(tmp_path / name.format(rank=rank, stage=stage, STAGE=spelt), duration + rank, steps=(0, 1))
    trace = traces(tmp_path)[1]
    assert step_work(trace) == [901, 901, 31, 31]
    assert trace.steps.phase.tolist() == [Phase.PREFILL] * 2 + [Phase.DECODE] * 2
    assert not find_job(tmp_path, None).warnings


def test_a_title_is_no_stage(tmp_path):
    assert not traces(recording(tmp_path / "fast_decode.json", steps=[1]))[0].steps.phase.any()


def test_replicas_that_each_count_from_zero_are_all_ranks(tmp_path):
    for replica in range(2):
        for rank in range(2):
            recording(tmp_path / f"7-TP-{rank}-DP-{replica}.trace.json", 10 * replica + rank + 1, rank=rank)
    assert {rank: step_work(trace)[0] for rank, trace in traces(tmp_path).items()} == {0: 1, 1: 2, 2: 11, 3: 12}


def test_every_capture_that_gives_way_is_named(tmp_path):
    used = recording(tmp_path / "a/run.json")
    other = recording(tmp_path / "a/graphs/capture_bs8.json", 7)
    (tmp_path / "a/run.json.gz").write_bytes(gzip.compress(other.read_bytes()))
    write(tmp_path / "a/npu", text_export(npu(1)))
    assert set(unused(tmp_path / "a")) == {"run.json.gz", "graphs/capture_bs8.json", f"npu/{exports.TRACE}"}
    warnings = compare(tmp_path / "a", used).warnings
    assert any("left out" in warning and "graphs/capture_bs8.json" in warning for warning in warnings)


def test_other_forms_of_the_capture_that_is_used_are_not_named(tmp_path):
    write(tmp_path / "npu", text_export(npu(1)) | exports.msprof_export(npu(1)))
    exports.write_database(tmp_path / "npu" / exports.DATABASE, exports.database_tables(npu(1)))
    trace = recording(tmp_path / "gpu/run.json")
    (tmp_path / "gpu/run.json.gz").write_bytes(gzip.compress(trace.read_bytes()))
    shutil.make_archive(tmp_path / "npu", "zip", tmp_path / "npu")
    shutil.move(tmp_path / "gpu", tmp_path / ".gpu")
    assert [find_job(path, None).warnings for path in (tmp_path, tmp_path / ".gpu")] == [[], []]


def zipped(path, text):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("trace.json", text)


def tarred(path, text):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("trace.json"))


@pytest.mark.parametrize("by_folder", [False, True])
@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("run.zip", zipped, "is a zip archive; unpack it"),
        ("trace.json", zipped, "is a zip archive; unpack it"),
        ("run.tar.gz", tarred, "is a tar archive; unpack it"),
        ("run.json.xz", lambda path, text: path.write_bytes(lzma.compress(text.encode())), "with xz; unpack it"),
        ("run.nsys-rep", lambda path, text: path.write_bytes(b"\0"), "nsys export --type sqlite run.nsys-rep"),
        *(
            (name, lambda path, text: path.write_text(POINTER), "is a Git LFS pointer.*git lfs pull")
            for name in ("a.json.gz", "h_1.2.pt.trace.json", "trace_view.json", "kernel_details.csv", "a.sqlite")
        ),
    ],
)
def test_a_stand_in_says_what_it_is_and_what_to_do(name, save, message, by_folder, tmp_path):
    save(tmp_path / name, json.dumps({"traceEvents": []}))
    with pytest.raises(InputError, match=rf"{name}.*{message}"):
        compare(*[tmp_path if by_folder else tmp_path / name] * 2)


def test_a_pointer_in_place_of_a_rank_makes_it_unreadable_and_any_other_is_only_named(tmp_path):
    for rank in range(2):
        recording(tmp_path / f"rank{rank}-a.json", rank=rank)
    for name in ("rank2-a.json", "tokenizer.json"):
        (tmp_path / name).write_text(POINTER)
    job = find_job(tmp_path, None)
    assert ["Git LFS" in run.source.problem for run in job.runs.values()] == [False, False, True]
    assert ["tokenizer.json: the file is a Git LFS pointer" in say(notice) for notice in job.warnings] == [True]


def test_stand_ins_beside_tensors_do_not_stop_their_comparison(tmp_path):
    (tmp_path / "tokenizer.json").write_text(POINTER)
    np.save(tmp_path / "out.npy", np.ones(3))
    zipped(tmp_path / "profile.zip", "")
    result = compare(tmp_path, tmp_path)
    assert result.verdict == "unchanged"
    assert any("profile.zip: the file is a zip archive" in warning for warning in result.warnings)


def test_the_eager_step_of_a_run_folder_is_no_second_capture(tmp_path):
    for name, duration in (("main", 3), ("eager/main", 9)):
        write(tmp_path / name, text_export(npu(duration)))
    (tmp_path / "modules.json").write_text("[]")
    assert ([by_kind(trace) for trace in traces(tmp_path).values()], unused(tmp_path)) == ([{"compute": 3}], {})


def test_tensors_in_subfolders_are_compared_alone_and_only_named_beside_a_trace(tmp_path):
    (tmp_path / "epoch_3").mkdir()
    np.save(tmp_path / "epoch_3/out.npy", np.ones(3))
    assert find_job(tmp_path, None).runs[0].tensors == tmp_path
    recording(tmp_path / "run.json")
    job = find_job(tmp_path, None)
    assert (job.runs[0].tensors, ["epoch_3/out.npy" in say(notice) for notice in job.warnings]) == (None, [True])


def test_the_cycles_that_pytorch_itself_writes_are_all_read(tmp_path):
    torch = pytest.importorskip("torch")
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=2)
    handler = torch.profiler.tensorboard_trace_handler(str(tmp_path), worker_name="trainer", use_gzip=True)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=handler) as profiler:
        for _ in range(8):
            torch.ones(4).sum()
            profiler.step()
    assert traces(tmp_path)[0].steps.number.tolist() == [2, 3, 6, 7]


def test_a_checkpoint_named_like_an_archive_is_no_stand_in(tmp_path):
    with zipfile.ZipFile(tmp_path / "best.pth.tar", "w") as checkpoint:
        checkpoint.writestr("best/data.pkl", "")
    assert find_job(tmp_path, None).warnings == []
