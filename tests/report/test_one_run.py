"""One run alone. Durations are microseconds."""

import openpyxl
import pytest

from compare_interface import InputError, analyze
from compare_interface.cli import main
from tests.captures import SAMPLES
from tests.jobs import ALLREDUCE, recorded, summary


def step(trace, _):
    trace.wait(1994)
    for name, duration in (("Attention_0", 1000), ("Mlp_0", 2000), ("Mlp_1", 3000)):
        with trace.module(name):
            trace.op("aten::mm", duration)
    trace.kernel(ALLREDUCE, 2000)


def test_one_run_says_where_its_step_goes(tmp_path):
    result = analyze(recorded(tmp_path / "run.json", step), output_path=tmp_path / "one.xlsx")
    assert (result.verdict, result.findings, result.comparison) == ("inconclusive", [], None)
    assert (result.step.base_ms, result.step.comparison_ms, result.device.base_ms) == (
        pytest.approx(10),
        None,
        pytest.approx(6),
    )
    assert "computes for 60%, only communicates for 20% and is idle for 20%" in summary(result)
    assert not [name for table in result.tables.values() for name in table if "Diff" in name or "Comparison" in name]
    assert result.tables["StepBridge"]["Duration(ms)"].sum() == pytest.approx(10)
    rows = [
        [cell for cell in row if cell is not None]
        for row in openpyxl.load_workbook(tmp_path / "one.xlsx")["Summary"].values
    ]
    assert next(row[1:4] for row in rows if row[:1] == ["Mlp"]) == pytest.approx([5, 0.5, 2])


@pytest.mark.parametrize(("classes", "lead"), [("ABC", "C (3.00 ms)"), ("AAC", "aten::mm (7.00 ms)")])
def test_a_class_that_holds_most_of_the_work_is_no_lead(classes, lead, tmp_path):
    def three_modules(trace, _):
        for number, (name, duration) in enumerate(zip(classes, (2000, 2000, 3000), strict=True)):
            with trace.module(f"{name}_{number}"):
                trace.op("aten::mm", duration)

    assert f"compute is led by {lead}" in summary(analyze(recorded(tmp_path / "run.json", three_modules)))


def test_the_command_takes_one_run_and_one_of_its_steps(tmp_path, capsys):
    run = recorded(tmp_path / "run.json", lambda trace, number: trace.op("aten::mm", 1000 * (number + 1)))
    assert main([str(run), "--base_step", "2", "-o", str(tmp_path)]) == 0
    assert capsys.readouterr().out.startswith("One run: a step takes 3.00 ms")


@pytest.mark.parametrize(
    ("run", "options", "message"),
    [
        ("gpt/base", {"fail_on": "slower"}, "--fail_on takes two runs"),
        ("gpt/base/tensors/inputs.safetensors", {}, "holds only tensors"),
        ("gpt/base", {"save": SAMPLES / "gpt/base/base.profile"}, "would write into the input"),
    ],
)
def test_what_takes_two_runs_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        analyze(SAMPLES / run, **options)
