"""Training curves, from a real loop to the verdict."""

import json
import math

import pytest
import torch
from torch import nn

from benchmarks.training.subjects import FAULT_STEP, record_training
from compare_interface import InputError, Recorder, compare, record
from compare_interface.cli import main
from tests.recording.runs import diagnosis, values


def curves(run):
    header, *steps = map(json.loads, (run / "curves.jsonl").read_text().splitlines())
    return header, steps


def train(folder, length=12, rate=lambda step: 0.05, data_seed=1, before_step=lambda step, model: None, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizer, data = torch.optim.SGD(model.parameters(), 0.1), torch.Generator().manual_seed(data_seed)
    with Recorder(model, folder, **{"steps": 0} | options):
        for step in range(length):
            optimizer.param_groups[0]["lr"] = rate(step)
            x = torch.randn(16, 4, generator=data)
            (model(x) - x[:, :1]).square().mean().backward()
            before_step(step, model)
            optimizer.step()
            optimizer.zero_grad()
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    record_training("classifier", 0, folder, 40)
    return folder


def test_each_step_keeps_its_loss_rate_and_norms(tmp_path):
    model = nn.Sequential(nn.Linear(2, 1, bias=False))
    nn.init.ones_(model[0].weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    with Recorder(model, tmp_path, steps=0):
        for _ in range(205):  # more than two batches of copies
            for x in ([3.0, 0.0], [0.0, 4.0]):
                model(torch.tensor(x)).backward()
            optimizer.step()
            optimizer.zero_grad()

    header, steps = curves(tmp_path)
    assert [block["name"] for block in header["blocks"]] == ["0"]
    assert [step["loss"] for step in steps] == [7 - 12.5 * number for number in range(205)]
    assert {(*step["gradient_norm"], *step["update_norm"], *step["non_finite"]) for step in steps} == {(5, 2.5, 0)}
    assert steps[0]["groups"][0]["lr"] == 0.5


@pytest.mark.parametrize(
    ("fault", "quantity"),
    [
        ("nan", "non-finite gradients"),
        ("learning rate", "learning rate"),
        ("momentum lost", "update norm"),
        ("clipping", "gradient norm"),
        ("weight decay", "weight decay"),
    ],
)
def test_a_late_fault_is_found_at_its_step_through_half_precision(base, tmp_path, fault, quantity):
    record_training("classifier", 0, tmp_path, 40, "bf16", fault)
    result = compare(base, tmp_path, fail_on=["accuracy"])
    assert (result.training.steps, result.training.departs_at, result.training.quantity) == (40, FAULT_STEP, quantity)
    assert (result.verdict, result.failed_gates) == ("regressed", ["accuracy"])
    assert f"step {FAULT_STEP}" in repr(result) and any(f"tensors_at={FAULT_STEP}" in line for line in result.remarks)


def test_a_pass_says_which_steps_it_covers(base, tmp_path):
    record_training("classifier", 0, tmp_path / "run", 35, "bf16")
    result = compare(base, tmp_path / "run", fail_on=["accuracy"], json=tmp_path / "report.json")
    assert (result.verdict, result.failed_gates) == ("unchanged", [])
    assert "pass in step 0" in repr(result) and "steps 0 to 34" in repr(result)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["training"] == {"steps": 35, "departs_at": None, "quantity": None, "block": None}
    table = result.tables["TrainingCurves"]
    assert list(table["Base Loss"]) == [step["loss"] for step in curves(base)[1]]
    assert table["Comparison Loss"].count() == 35


def test_other_data_is_inconclusive(tmp_path, capsys):
    runs = train(tmp_path / "base"), train(tmp_path / "other", data_seed=2)
    result = compare(*runs)
    assert (result.verdict, result.training.departs_at) == ("inconclusive", None)
    assert main([*map(str, runs), "--fail_on", "accuracy", "-o", str(tmp_path / "out")]) == 2


def test_the_update_that_is_checked_is_the_first_that_moves_the_weights(tmp_path):
    base = train(tmp_path / "base", rate=lambda step: 0.001 * step)
    same = train(tmp_path / "same", rate=lambda step: 0.001 * step)
    result = compare(base, train(tmp_path / "tenfold", rate=lambda step: 0.01 * step))
    assert any(map(any, diagnosis(base, "updates")["0.weight"]))
    assert "update in step 1" in repr(compare(base, same))
    (origin,) = result.findings
    assert origin.phase == "update" and "lr is 0.01, against 0.001" in origin.reason
    assert (result.training.departs_at, result.training.quantity) == (1, "learning rate")


def test_tensors_at_stores_the_step_at_which_a_block_goes_wrong(tmp_path):
    def fault(step, model):
        if step >= 7:
            model[0].weight.grad *= 2

    base = train(tmp_path / "base", tensors_at=7)
    result = compare(base, train(tmp_path / "faulty", before_step=fault, tensors_at=7))
    assert (result.training.departs_at, result.training.block) == (7, "0")
    assert [finding.phase for finding in result.findings] == ["update"]
    data = torch.Generator().manual_seed(1)
    assert values(base, "inputs")["0"] == [torch.randn(16, 4, generator=data) for _ in range(8)][7].tolist()

    other = compare(base, train(tmp_path / "first"))
    assert other.verdict == "inconclusive" and "same tensors_at" in repr(other)
    with pytest.raises(InputError, match="tensors_at"):
        train(tmp_path / "negative", tensors_at=-1)


def test_repeats_without_a_trace_serve_as_the_envelope(tmp_path):
    def noisy(seed):
        noise = torch.Generator().manual_seed(seed)

        def kick(step, model):
            if step >= 6:
                model[2].weight.grad *= 1.5 + torch.rand((), generator=noise)

        return kick

    base, comparison = train(tmp_path / "base"), train(tmp_path / "comparison", before_step=noisy(0))
    assert compare(base, comparison).training.departs_at == 6
    repeat = train(tmp_path / "repeat", before_step=noisy(1))
    assert compare(base, comparison, base_repeats=[repeat]).verdict == "unchanged"
    assert compare(base, comparison, ignore=["training"]).training is None


def test_a_step_that_a_scaler_skips_is_a_step_of_its_own(tmp_path):
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    nn.init.ones_(model[0].weight)
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.5), torch.amp.GradScaler("cpu", init_scale=2.0**127)
    with Recorder(model, tmp_path, steps=0):
        for _ in range(4):  # 4 * 2**127 and 4 * 2**126 overflow
            scaler.scale(model(torch.tensor([4.0]))).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    steps = curves(tmp_path)[1]
    assert [(step["loss"], step.get("skipped", False)) for step in steps] == [
        (4, True),
        (4, True),
        (4, False),
        (-4, False),
    ]
    assert list(values(tmp_path, "activations")) == ["0", "<root>"]
    assert diagnosis(tmp_path, "updates") == {"0.weight": [[-2]]}


def test_record_keeps_curves_for_a_hand_written_update_and_leaves_them_out_of_the_trace(tmp_path):
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    nn.init.ones_(weight := model[0].weight)

    def step():
        model(torch.tensor([2.0])).backward()
        with torch.no_grad():
            weight.sub_(weight.grad / 8)
        weight.grad = None

    result = compare(record(model, step, tmp_path, steps=2, warmup=1), tmp_path)
    table = result.tables["TrainingCurves"]
    assert list(table["Base Loss"]) == [2 - number / 2 for number in range(13)]
    assert [math.isnan(norm) or norm for norm in table["Base Update norm"]] == [0.25, 0.25, True, True, *[0.25] * 9]
    assert not any("norm" in name for name in result.tables["OperatorCompareStatistic"]["Operator Name"])


@pytest.mark.parametrize(("factor", "origins"), [(1, []), (2, ["1"])])
def test_weights_that_rounding_has_moved_by_a_later_step_are_no_origin(tmp_path, factor, origins):
    def recorded(name, nudge, factor):
        def disturb(step, model):
            model[0].weight.grad += nudge
            if step == 6:
                model[1].register_forward_hook(lambda _module, _inputs, output: factor * output)

        return train(tmp_path / name, before_step=disturb, tensors_at=7)

    result = compare(recorded("base", 0, 1), recorded("other", 2e-3, factor))
    assert [finding.name for finding in result.findings] == origins
    assert (result.verdict, result.training.departs_at) == (("regressed", 7) if origins else ("unchanged", None))


def test_other_random_numbers_leave_the_verdict_to_timing_but_pass_no_gate(tmp_path):
    def recorded(seed, steps):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        with Recorder(model, tmp_path / f"{seed}-{steps}", steps=steps, warmup=1) as recorder:
            for step in range(6):
                torch.manual_seed(seed * step)
                model(torch.ones(4, 8)).sum().backward()
                optimizer.step()
        return recorder.folder

    assert compare(recorded(1, 0), recorded(2, 0)).verdict == "inconclusive"
    timed = recorded(1, 2), recorded(2, 2)
    outcome = compare(*timed)._outcome
    assert (outcome.verdict, outcome.training.unfit.step) == (outcome.timing_verdict, 1)
    with pytest.raises(InputError, match="different random numbers from step 1"):
        compare(*timed, fail_on=["accuracy"])
