import gzip
import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_interface import InputError, analyze, compare
from tests.captures import SAMPLES
from tests.jobs import host_bound, recorded
from tests.synthetic import Kineto

BASE, CANDIDATE = (SAMPLES / "gpt" / name for name in ("base", "candidate"))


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
    assert any("2 and 1 recordings" in warning for warning in result.warnings)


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
    newer = rewritten(small, tmp_path / "new.profile", lambda document: document.update(format_version=2, ranks=7))
    with pytest.raises(InputError, match=r"new\.profile: the profile is of the newer format 2.*upgrade"):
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


def test_a_profile_of_format_1_opens():
    """The stored one is of a synthetic run: six steps of ten 100 us kernels, each 1 ms after the one before."""
    stored = Path(__file__).with_name("format1.profile")
    result = compare(stored, stored)
    assert (result.verdict, result.base.steps, result.device.base_ms) == ("unchanged", 6, pytest.approx(1))
