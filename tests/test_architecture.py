import re

from tests.captures import ROOT

STAGES = [
    "model",
    "statistics",
    "parsers",
    "trees",
    "profiles",
    "placement",
    "beans",
    "accuracy",
    "findings",
    "report",
    "pipeline",
    "recording",
    "commands",
]


def imported_by(stage):
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "compare_backend" / stage).rglob("*.py"))
    return set(re.findall(r"(?:from|import) compare_(?:backend\.(\w+)|interface)", sources))


def test_each_stage_imports_only_from_those_before_it():
    assert {path.parent.name for path in (ROOT / "compare_backend").glob("*/__init__.py")} == set(STAGES)
    for place, stage in enumerate(STAGES):
        assert imported_by(stage) <= set(STAGES[: place + 1]), stage


def test_accuracy_knows_nothing_of_traces():
    assert imported_by("accuracy") == {"model", "accuracy"}
