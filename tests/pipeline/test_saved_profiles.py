import dataclasses
import gzip
import json
import shutil
import typing
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.model.columns import Columns
from compare_backend.model.trace import Capture
from compare_backend.pipeline.saved import schema
from compare_backend.pipeline.saved.file import load_rank, saved_ranks
from compare_backend.profiles.profile import Profile
from compare_interface import InputError, analyze, compare
from tests.captures import SAMPLES
from tests.jobs import host_bound, recorded
from tests.synthetic import Kineto

BASE, CANDIDATE = (SAMPLES / "gpt" / name for name in ("base", "candidate"))
RELEASED = Path(__file__).parent.parent / "released" / "cfec5ed"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    analyze(recorded(folder / "run.json", host_bound(10)), save=folder / "run.profile")
    return folder / "run.profile"


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            document = json.loads(old.read(name))
            change(document)
            new.writestr(name, json.dumps(document))
    return target


def test_a_profile_is_small_and_answers_as_its_trace_does(tmp_path):
    saved = tmp_path / "base.profile"
    analyze(BASE, save=saved, enable_kernel_compare=True)
    assert saved.stat().st_size < 200_000
    whole, result = compare(BASE, CANDIDATE, disable_details=True), compare(saved, CANDIDATE, base_tensors=BASE)
    assert (result.verdict, result.findings, result.bridge) == (whole.verdict, whole.findings, whole.bridge)
    left_out = {name for name, why in result.sheets_not_made.items() if "saved profile" in why}
    assert left_out == {"OverallMetrics", "ModuleCompare", "OperatorCompare", "MemoryCompare"}
    for name in whole.tables.keys() - left_out:
        pd.testing.assert_frame_equal(result.tables[name], whole.tables[name], obj=name)


def test_the_same_run_gives_the_same_bytes_wherever_it_lies(small, tmp_path):
    moved = tmp_path / "elsewhere" / "trace.json.gz"
    moved.parent.mkdir()
    trace = json.loads(small.with_suffix(".json").read_text())
    moved.write_bytes(gzip.compress(json.dumps(trace | {"traceEvents": trace["traceEvents"][::-1]}).encode()))
    analyze(moved, save=tmp_path / "again.profile")
    analyze(small, save=tmp_path / "twice.profile")
    assert (tmp_path / "again.profile").read_bytes() == (tmp_path / "twice.profile").read_bytes() == small.read_bytes()


def test_a_job_is_saved_with_all_its_ranks(tmp_path):
    for side, slow in (("base", 100), ("new", 300)):
        for rank in (0, 3):
            trace = Kineto(rank)
            trace.op("aten::mm", slow if rank else 100)
            trace.write(tmp_path / side / f"rank{rank}.json")
    analyze(tmp_path / "base", save=tmp_path / "job.profile", jobs=1)
    result = compare(tmp_path / "job.profile", tmp_path / "new", jobs=1)
    assert [(finding.name, finding.rank) for finding in result.findings] == [("aten::mm", 3)]


def test_a_profile_is_a_repeat_like_any_other_under_any_name(small, tmp_path):
    copy = shutil.copy(small, tmp_path / "baseline.bin")
    result = compare(recorded(tmp_path / "run.json", host_bound(11)), small, base_repeats=[copy])
    assert result.verdict == "unchanged"
    assert result._outcome.runs[0].recordings == 2


def test_a_capture_that_lost_kernels_does_not_replace_a_baseline(small, tmp_path):
    trace = json.loads(small.with_suffix(".json").read_text())
    kernels = [event for event in trace["traceEvents"] if event["cat"] == "kernel"][::3]
    trace["traceEvents"] = [event for event in trace["traceEvents"] if event not in kernels]
    (tmp_path / "lossy.json").write_text(json.dumps(trace))
    good = small.read_bytes()
    with pytest.raises(InputError, match=r"lossy\.json: not saved.*lost device work"):
        analyze(tmp_path / "lossy.json", save=small)
    assert small.read_bytes() == good


def test_a_newer_format_is_refused(small, tmp_path):
    newer = rewritten(small, tmp_path / "new.profile", lambda document: document.update(format_version=3, ranks=7))
    with pytest.raises(InputError, match=r"new\.profile: the profile is of the newer format 3.*upgrade"):
        compare(newer, small)


@pytest.mark.parametrize(
    ("table", "column"), [("costs", "site"), ("sites", "kernel"), ("modules", "parent"), ("idle", "step")]
)
def test_a_reference_that_leads_nowhere_is_refused(small, tmp_path, table, column):
    def spoil(document):
        if "tables" in document:
            document["tables"][table][column][-1] = 5000

    with pytest.raises(InputError, match=r"bad\.profile: the file is damaged"):
        compare(rewritten(small, tmp_path / "bad.profile", spoil), small)


@settings(max_examples=40)
@given(place=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_a_damaged_file_is_refused_or_unharmed(small, place, cut):
    data, damaged = bytearray(small.read_bytes()), small.with_name("damaged.profile")
    offset = int(place * len(data))
    data[offset] ^= 0x55
    damaged.write_bytes(data[:offset] if cut else data)
    try:
        outcome = compare(damaged, small, enable_kernel_compare=True).step.diff_ms
    except InputError as error:
        outcome = str(error).startswith(f"{damaged}: the file is damaged") - 1
    assert outcome == 0


@pytest.mark.parametrize("format_1", [False, True])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tables: tables["costs"].update(active=tables["costs"].pop("busy")), "costs lacks the column busy"),
        (lambda tables: tables["steps"]["duration"].__setitem__(0, -1), "time is negative"),
        (lambda tables: tables["costs"]["busy"].__setitem__(0, -1), "time is negative"),
        (lambda tables: [column.clear() for column in tables["costs"].values()], "times are missing"),
        (lambda tables: tables.pop("idle"), "lacks the table idle"),
        (lambda tables: tables["costs"]["busy"].pop(), "costs.busy: there are"),
        (lambda tables: tables["costs"]["busy"].__setitem__(0, "7"), "costs.busy: Expected"),
        (lambda tables: tables["costs"]["calls"].__setitem__(0, 2**40), "costs.calls: a number is too large"),
    ],
)
def test_a_missing_or_unfit_column_is_refused(small, tmp_path, format_1, change, cause):
    source = RELEASED / "gpt.profile" if format_1 else small
    bad = rewritten(source, tmp_path / "bad.profile", lambda one: "tables" in one and change(one["tables"]))
    with pytest.raises(InputError, match=rf"bad\.profile: the file is damaged.*{cause}"):
        analyze(bad)


def test_a_file_that_would_unpack_too_far_is_refused_unread(small, tmp_path):
    with zipfile.ZipFile(small) as old, zipfile.ZipFile(tmp_path / "big.profile", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
        new.filelist[-1].file_size = 3 << 30  # reading it would find the sizes at odds
    with pytest.raises(InputError, match=r"big\.profile: .* would unpack to 3,072 MiB; the limit is 512"):
        analyze(tmp_path / "big.profile")


def test_the_schema_leaves_nothing_of_a_profile_out():
    def names(kind):
        return {field.name for field in dataclasses.fields(kind)}

    tables = {table.field or name: table for name, table in schema.TABLES.items()}
    assert names(Profile) == {*tables, *schema.StoredFacts.__struct_fields__, "capture", "text", "dims", "lost_work"}
    assert names(Capture) == {*schema.StoredCapture.__struct_fields__, "path", "warnings"}
    for name, table in tables.items():
        assert typing.get_type_hints(Profile)[name] is table.kind
        assert issubclass(table.kind, Columns)
        columns = {column.field or key: column for key, column in table.columns.items()}
        assert set(columns) == names(table.kind), name
        for field in dataclasses.fields(table.kind):
            column = columns[field.name]
            assert (column.type == "text") == bool(field.metadata.get("text")), (name, field.name)
            assert not column.codes or set(column.codes) == set(type(column.codes[0])), (name, field.name)


def test_a_released_profile_keeps_every_value():
    path = RELEASED / "gpt.profile"
    (rank,) = saved_ranks(path)
    profile = load_rank(path, rank).profiles[0]
    with zipfile.ZipFile(path) as archive:
        stored = json.loads(archive.read(f"rank{rank}/recording0.json"))
    assert profile.text.tolist() == stored["text"]
    for name in stored["tables"].keys() - {"gaps"}:
        table = schema.TABLES[name]
        for key, values in stored["tables"][name].items():
            column = table.columns[key]
            found = getattr(getattr(profile, table.field or name), column.field or key).tolist()
            assert found == ([column.codes[value] for value in values] if column.codes else values), (name, key)


def test_a_released_profile_answers_as_it_did_and_can_be_saved_again(tmp_path):
    then = json.loads((RELEASED / "gpt_report.json").read_text())
    analyze(RELEASED / "gpt.profile", save=tmp_path / "new.profile")
    for saved in (RELEASED / "gpt.profile", tmp_path / "new.profile"):
        now = compare(saved, CANDIDATE)
        assert (now.verdict, now.peak_memory.base_bytes) == (then["verdict"], then["peak_memory"]["base_bytes"])
        assert now.device.base_ms == pytest.approx(then["device"]["base_ms"], rel=0.01)
        assert {one.name for one in now.findings} == {one["name"] for one in then["findings"]}
        assert compare(saved, BASE).verdict == "unchanged"
