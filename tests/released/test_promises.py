"""What a release offered is still offered, and what it wrote still opens. Each folder here is one release's, unedited.

Its runs are a synthetic 3-layer model on a CPU, with SiLU for GELU in `faulty`.
"""

import inspect
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest
from safetensors.numpy import load_file

import compare_interface
from compare_interface import compare
from compare_interface.cli import main
from tests.captures import SAMPLES, SHARED

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.txt"))
# Values that a release got wrong, as CHANGELOG.md says. cfec5ed passed the updates of the model's four parameters,
# although each is off by 19% to 31%, as its gradient is.
CORRECTED = {"cfec5ed": {"json.tensors.failed": 14 + 4}}
NOT_A_FLAG = "--enable"  # the help's word for all the --enable_* flags


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def stored(release):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(release)
        return compare("base", "faulty")


@pytest.fixture(scope="module")
def results(release, stored, tmp_path_factory):
    """Between them they fill every sheet and key: tensors, an NPU with collectives, and ranks."""
    jobs = tmp_path_factory.mktemp("jobs")
    for run in ("base", "faulty"):
        (jobs / run).mkdir()
        for rank in (0, 1):
            shutil.copy(release / run / "rank0.pt.trace.json.gz", jobs / run / f"rank{rank}.pt.trace.json.gz")
    ascend = SAMPLES / "ascend_synthetic"
    return stored, compare(ascend / "base", ascend / "candidate"), compare(jobs / "base", jobs / "faulty", jobs=1)


def surface(release):
    """The lines of `surface.txt` by kind. Any line that is of no other kind is taken for a Python name."""
    kinds = {"flags": [], "columns": [], "keys": [], "names": []}
    for line in (release / "surface.txt").read_text().splitlines():
        is_key, is_column = line.split(".")[0] == "json", re.match(r"\w+\[", line)
        kinds["flags" if line[0] == "-" else "keys" if is_key else "columns" if is_column else "names"].append(line)
    return kinds


def missing(promised, offered):
    assert promised
    return sorted(set(promised) - set(offered))


def report_of(result, folder):
    return json.loads(result.to_json(folder / "report.json").read_text())


def leaves(value, path="json"):
    """Every value, containers included, with its path as `surface.txt` spells it."""
    yield path, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, f"{path}.[]")


def test_every_flag_is_listed_and_accepted(release, capsys):
    flags = surface(release)["flags"]
    main(["--help_all"])
    assert missing(set(flags) - {NOT_A_FLAG}, re.findall(r"--\w+", capsys.readouterr().out)) == []
    refused = []
    for flag in (*flags, "--never_offered"):
        main([flag])
        if "unrecognized" in capsys.readouterr().err:
            refused.append(flag)
    assert set(refused) - {NOT_A_FLAG} == {"--never_offered"}


def test_every_name_and_argument_keeps_its_place(release, stored):
    offered = list(compare_interface.__all__)
    for name in compare_interface.__all__:
        with suppress(ValueError):  # an exception class has no signature
            for place, argument in enumerate(inspect.signature(getattr(compare_interface, name)).parameters.values()):
                if argument.kind != argument.POSITIONAL_ONLY:
                    offered.append(f"{name}({argument.name}) at keyword")
                if argument.kind == argument.POSITIONAL_OR_KEYWORD:
                    offered.append(f"{name}({argument.name}) at {place}")
    for name, value in (("Result", stored), ("Finding", stored.findings[0])):
        assert isinstance(value, getattr(compare_interface, name))
        offered += [f"{name}.{attribute}" for attribute in dir(value)]
    assert missing(surface(release)["names"], offered) == []


def test_no_released_function_needs_a_new_argument(release):
    names = surface(release)["names"]
    for name in {line.partition("(")[0] for line in names if "(" in line}:
        for argument in inspect.signature(getattr(compare_interface, name)).parameters.values():
            if argument.default is argument.empty and argument.kind != argument.VAR_KEYWORD:
                assert any(line.startswith(f"{name}({argument.name}) at ") for line in names), (name, argument)


def test_every_key_is_in_the_json_report(release, results, tmp_path):
    offered = [path for result in results for path, _ in leaves(report_of(result, tmp_path))]
    assert missing(surface(release)["keys"], offered) == []


def test_every_column_is_in_its_table(release, results):
    offered = [f"{name}[{column}]" for result in results for name, table in result.tables.items() for column in table]
    assert missing(surface(release)["columns"], offered) == []


def test_every_sheet_is_in_the_workbook(release, results, tmp_path):
    offered = []
    for result in results:
        with result.to_excel(tmp_path).open("rb") as file:
            offered += openpyxl.load_workbook(file, read_only=True).sheetnames
    assert missing([line.partition("[")[0] for line in surface(release)["columns"]], offered) == []


def test_the_stored_runs_open_whole(release, stored):
    tensors = stored.tables["AccuracyCompare"]
    count = sum(len(load_file(path)) for path in (release / "base" / "tensors").rglob("*.safetensors"))
    assert len(tensors) == tensors["Relative Error"].count() >= count > 0
    assert [finding.name for finding in stored.findings if finding.accuracy == "origin"] == ["1"]


def test_every_key_keeps_its_meaning(release, stored, tmp_path):
    """Sentences may be reworded, and times are estimated as CHANGELOG.md says; the runs fix every other value."""
    then, now = json.loads((release / "report.json").read_text()), report_of(stored, tmp_path)
    now["findings"] = [finding for finding in now["findings"] if finding["accuracy"] == "origin"]
    free = re.compile(
        r"json\.(summary|warnings|remarks|sheets_not_made\.|bridge|peak_memory|(step|device|findings)\..*(_ms|timing|reason))"
    )
    values = dict(leaves(now))
    for path, value in (dict(leaves(then)) | CORRECTED.get(release.name, {})).items():
        if free.match(path) or (value and isinstance(value, dict | list)):
            assert type(values[path]) is type(value), path
        else:
            assert values[path] == (pytest.approx(value, abs=1e-6) if isinstance(value, float) else value), path


@pytest.mark.skipif(not (SHARED / "released").is_dir(), reason="the folder of releases is absent")
def test_the_copies_here_are_those_of_every_release():
    def files(folders):
        paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
        return {path.as_posix().rpartition("/released/")[2]: path.read_bytes() for path in paths}

    assert files(RELEASES) == files(path.parent for path in (SHARED / "released").glob("*/surface.txt"))
