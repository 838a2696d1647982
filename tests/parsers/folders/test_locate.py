"""Which files are taken for a capture."""

import gzip
from pathlib import Path

import pytest

from compare_backend.parsers.folders.locate import find_sources
from compare_interface import InputError, compare
from sample_traces.make_ascend_synthetic import OUTPUT, Recording, text_export, write
from tests.parsers.ascend import exports
from tests.parsers.ascend.exports import DATABASE, KERNELS, MSPROF_OUTPUT, PROF, TRACE, without, write_database
from tests.parsers.ascend.reading import by_kind, read
from tests.synthetic import Kineto


def adding(duration, rank=0):
    run = Recording(rank)
    for _ in range(3):
        run.op("aten::add", "Add", duration)
    return run


def computing(path):
    """The duration given to `adding`, which tells which export was read."""
    return by_kind(read(path))["compute"] / 3


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def gpu_trace(path):
    trace = Kineto()
    trace.op("aten::add", 4, 4, 4)
    return trace.write(path)


def test_a_timeline_is_preferred_to_a_database_and_that_to_csvs(tmp_path):
    write(tmp_path, text_export(adding(1)) | exports.msprof_export(adding(3)))
    write_database(tmp_path / DATABASE, exports.database_tables(adding(2)))
    assert [computing(tmp_path / name) for name in ("", OUTPUT, TRACE, DATABASE, KERNELS, PROF)] == [1, 1, 1, 2, 1, 3]
    (tmp_path / TRACE).unlink()
    assert computing(tmp_path) == 2
    (tmp_path / DATABASE).unlink()
    assert computing(tmp_path) == 1


def test_msprofs_database_is_preferred_to_the_csvs_in_its_output_folder(tmp_path):
    write(tmp_path, {name: text for name, text in exports.msprof_export(adding(1)).items() if name.endswith(".csv")})
    write_database(tmp_path / PROF / "msprof_20260101000000.db", exports.database_tables(adding(2)))
    assert computing(tmp_path) == 2


def test_the_layout_of_2023_is_read_from_any_of_its_folders(tmp_path):
    device = write(tmp_path, exports.export_of_2023(adding(1))) / PROF / "device_0"
    assert [computing(path) for path in (tmp_path, device, device / "timeline", device / "summary")] == [1] * 4
    next(device.glob("timeline/*")).unlink()
    assert computing(tmp_path) == 1


@pytest.mark.parametrize("pattern", ["{}_TIME_slice_{}", "{}_slice_{}_TIME"])
def test_only_the_newest_export_is_read(pattern, tmp_path):
    write(tmp_path, exports.msprof_export(adding(1), "20260101000000"))
    write(tmp_path, exports.sliced_export(adding(2), pattern.replace("TIME", "20260102000000"), 3))
    assert computing(tmp_path) == 2
    write(tmp_path, exports.sliced_export(adding(3), pattern.replace("TIME", "20260103000000"), 2))
    assert computing(tmp_path) == 3
    write(tmp_path, exports.msprof_export(adding(4), "20260104000000") | {f"{MSPROF_OUTPUT}/msprof_tx_9.json": "[]"})
    assert computing(tmp_path) == 4


def test_a_missing_slice_is_refused(tmp_path):
    write(tmp_path, exports.sliced_export(adding(1), "{}_slice_{}"))
    (tmp_path / MSPROF_OUTPUT / "msprof_slice_1.json").unlink()
    with pytest.raises(InputError, match=r"the slice after msprof_slice_0\.json is missing"):
        read(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"profiler_info_0.json": "{}", "FRAMEWORK/torch.op_range": "", f"{PROF}/device_0/data/stars.slice_0": ""},
        {"profiler_info.json": "{}", f"{PROF}/host/data/a": "", f"{PROF}2/host/data/a": ""},
        {f"{PROF}/device_0/sqlite/ascend_task.db": ""},
        {"renamed/device_0/data/stars.slice_0": ""},
    ],
)
def test_an_unparsed_capture_says_how_to_parse_it(files, tmp_path):
    with pytest.raises(InputError, match=r"still unparsed.*analyse\(folder\) or msprof --export=on"):
        compare(write(tmp_path, files), tmp_path)


def test_raw_data_beside_a_renamed_output_folder_is_no_second_capture(tmp_path):
    files = {name.replace(OUTPUT, "parsed"): text for name, text in text_export(adding(1)).items()}
    assert computing(write(tmp_path, files | {f"{PROF}/host/data/a": ""})) == 1


def test_an_unparsed_rank_does_not_hide_the_others(tmp_path):
    write(tmp_path / "PROF_runs", under("a", text_export(adding(1))) | {"b/profiler_info_1.json": "{}"})
    assert [(found.path.name, bool(found.problem)) for found in find_sources(tmp_path)] == [("a", False), ("b", True)]


def test_several_ranks_databases_in_one_folder_keep_their_ranks(tmp_path):
    for rank in (0, 1):
        write_database(tmp_path / f"{'ba'[rank]}.db", exports.database_tables(adding(1, rank)))
        write(tmp_path, {f"profiler_info_{rank}.json": f'{{"rank_id": {rank}}}'})
    assert [read(source.path).capture.rank for source in find_sources(tmp_path)] == [1, 0]


def test_side_files_are_found_from_inside_the_output_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, text_export(adding(1, rank=5))) / OUTPUT)
    assert [read(Path(name)).capture.rank for name in (".", "trace_view.json")] == [5, 5]


def test_traces_are_told_by_content_and_other_files_are_passed_over(tmp_path):
    trace = gpu_trace(tmp_path / "logs/结果 1.json")
    others = {"config.json": '{"lr": 1}', "list.json": "[1]", "empty.json": "", "cache.db": "text", "._a.json": "\0"}
    write(tmp_path / "logs", others | {"结果 1.json.gz": gzip.compress(trace.read_bytes())})
    write_database(tmp_path / "logs/other.db", {"users": [{"id": 1}]})
    gpu_trace(tmp_path / ".ipynb_checkpoints/a.json")
    assert [source.timelines for source in find_sources(tmp_path)] == [(trace,)]


def test_a_damaged_file_named_like_a_capture_is_reported(tmp_path):
    with pytest.raises(InputError, match=r"rank0\.json: the file is empty"):
        read(write(tmp_path / "gpu", {"rank0.json": ""}))
    with pytest.raises(InputError, match=r"profiler_0\.db: the database cannot be read"):
        read(write(tmp_path / "npu", without(text_export(adding(1)), TRACE) | {DATABASE: "no database" * 99}))


def test_links_are_followed_and_a_loop_ends(tmp_path):
    write(tmp_path / "capture", text_export(adding(1)))
    (tmp_path / "link").symlink_to(tmp_path / "capture")
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty/loop").symlink_to(tmp_path / "empty")
    assert (computing(tmp_path / "link"), find_sources(tmp_path / "empty")) == (1, [])
    with pytest.raises(InputError, match="absent: no such file or folder"):
        find_sources(tmp_path / "absent")
