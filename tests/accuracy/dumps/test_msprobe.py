"""msprobe dumps: real ones with known answers, and small synthetic ones in the same format."""

import json
import zlib

import pytest
import torch
from safetensors.torch import save_file

from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.runs import compare_dumps
from compare_backend.model.errors import InputError
from compare_backend.report.words import say
from tests.accuracy.reports import origins
from tests.captures import CAPTURES, needs_captures

DEFAULTS = AccuracyOptions()


def real(base, comparison):
    return compare_dumps(CAPTURES / "msprobe" / base, CAPTURES / "msprobe" / comparison, DEFAULTS)


@needs_captures
@pytest.mark.parametrize("task", ["tensor", "statistics", "md5"])
def test_the_wrong_activation_is_the_only_origin(task):
    report = real(f"base_{task}", f"faulty_{task}")
    assert origins(report) == ["blocks.1.mlp.act"]
    assert any("can miss a fault" in say(warning) for warning in report.warnings) == (task == "statistics")
    assert report.base_calls[:3] == [("embed", "Embedding"), ("blocks.0", "Block"), ("blocks.0.norm1", "LayerNorm")]
    if task == "tensor":
        act = next(module for module in report.modules if module.verdict == "origin")
        assert (act.cosine, act.max_difference) == pytest.approx((0.970497, 0.165990), abs=1e-6)


@needs_captures
@pytest.mark.parametrize("base", ["base_tensor", "base_statistics", "base_md5"])
def test_bf16_against_fp32_passes(base):
    report = real(base, "bf16_tensor")
    assert (report.failures, {module.verdict for module in report.modules if module.class_name}) == ([], {"ok"})


@needs_captures
def test_a_nan_in_a_weight_is_blamed_on_its_module():
    assert origins(real("base_statistics", "nan_statistics")) == ["blocks.1.mlp.fc1"]


def write_dump(folder, task, fault=lambda x: x, extra_api=False):
    """mlp(x) = out(act(x)), where act calls one API."""
    (folder / "dump_tensor_data").mkdir(parents=True)

    def record(name, tensor):
        figures = {"Max": tensor.max(), "Min": tensor.min(), "Mean": tensor.mean(), "Norm": tensor.norm()}
        entry = {"type": "torch.Tensor", "dtype": str(tensor.dtype), "shape": list(tensor.shape)}
        entry |= {key: float(value) for key, value in figures.items()}
        if task == "tensor":
            torch.save(tensor, folder / "dump_tensor_data" / f"{name}.pt")
            entry["data_name"] = f"{name}.pt"
        elif task == "md5":
            entry["md5"] = f"{zlib.crc32(tensor.numpy().tobytes()):08x}"
        return entry

    x = torch.tensor([1.0, 2.0, 3.0])
    hidden = fault(2 * x)
    mlp, act = "Module.mlp.MLP.forward.0", "Module.mlp.act.Act.forward.0"
    calls = [("Tensor.mul.0.forward", mlp, x, x)] * extra_api + [
        (f"Tensor.mul.{int(extra_api)}.forward", act, x, hidden),
        (act, mlp, x, hidden),
        ("Module.mlp.out.Linear.forward.0", mlp, hidden, hidden + 1),
        (mlp, None, x, hidden + 1),
    ]
    data = {
        name: {"input_args": [record(f"{name}.input.0", given), None], "output": [record(f"{name}.output.0", made)]}
        for name, _, given, made in calls
    }
    (folder / "dump.json").write_text(json.dumps({"task": task.replace("md5", "statistics"), "data": data}))
    (folder / "construct.json").write_text(json.dumps({name: parent for name, parent, *_ in calls}))
    return folder


@pytest.mark.parametrize("task", ["tensor", "statistics", "md5"])
@pytest.mark.parametrize("fault", [lambda x: 1.5 * x, lambda x: x * float("nan")])
def test_an_api_fault_is_blamed_on_its_module_despite_shifted_counters(tmp_path, task, fault):
    write_dump(tmp_path / "base/step0/proc1", task)
    write_dump(tmp_path / "other/step0/proc2", task, fault, extra_api=True)
    report = compare_dumps(tmp_path / "base", tmp_path / "other", DEFAULTS)
    verdicts = [(module.name, module.verdict) for module in report.modules]
    assert verdicts == [("mlp", "inherited"), ("mlp.act", "origin"), ("mlp.out", "inherited")]
    assert "Tensor.mul.0" in say(report.modules[1].reason)
    assert (report.compared, report.one_sided) == (8, 2)


def test_statistics_miss_a_permutation_that_a_checksum_catches(tmp_path):
    reports = {
        task: compare_dumps(
            write_dump(tmp_path / task / "a", task), write_dump(tmp_path / task / "b", task, torch.flipud), DEFAULTS
        )
        for task in ("statistics", "md5")
    }
    assert (origins(reports["statistics"]), origins(reports["md5"])) == ([], ["mlp.act"])
    assert "can miss a fault" in say(reports["statistics"].warnings[0])


def test_lost_files_leave_the_statistics_and_a_lost_structure_leaves_the_names(tmp_path):
    base, other = write_dump(tmp_path / "a", "tensor"), write_dump(tmp_path / "b", "tensor", lambda x: 2 * x)
    (other / "dump_tensor_data").rename(other / "elsewhere")
    report = compare_dumps(base, other, DEFAULTS)
    assert origins(report) == ["mlp.act"]
    assert "8 tensors have no file" in say(report.warnings[0])
    for folder in (base, other):
        (folder / "construct.json").unlink()
    assert origins(compare_dumps(base, other, DEFAULTS)) == ["Tensor.mul.0"]


@pytest.mark.parametrize("name", ["../outside.pt", "..\\outside.pt", "{folder}/outside.pt", "link.pt"])
def test_a_dump_cannot_name_a_file_outside_its_folder(tmp_path, name):
    write_dump(tmp_path, "tensor")
    torch.save(torch.ones(3), tmp_path / "outside.pt")
    (tmp_path / "dump_tensor_data" / "link.pt").symlink_to(tmp_path / "outside.pt")
    content = json.loads((tmp_path / "dump.json").read_text())
    content["data"]["Module.mlp.MLP.forward.0"]["output"][0]["data_name"] = name.format(folder=tmp_path)
    (tmp_path / "dump.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="outside the dump's folder"):
        compare_dumps(tmp_path, tmp_path, DEFAULTS)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"data": [1]}', '{"data": {"Tensor.mul.0.forward": 1}}', "[" * 100_000], ids=len
)
def test_a_broken_index_is_refused_by_name(tmp_path, text):
    (tmp_path / "dump.json").write_text(text)
    with pytest.raises(InputError, match=r"dump\.json: not a readable msprobe dump"):
        compare_dumps(tmp_path, tmp_path, DEFAULTS)


def test_sorted_keys_are_noticed_without_a_call_structure_too(tmp_path):
    base, other = write_dump(tmp_path / "a", "statistics"), write_dump(tmp_path / "b", "statistics", lambda x: 2 * x)
    for folder in (base, other):
        (folder / "construct.json").unlink()
    index = other / "dump.json"
    index.write_text(json.dumps(json.loads(index.read_text()), sort_keys=True))
    assert origins(compare_dumps(base, other, DEFAULTS)) == ["Tensor.mul.0"]


def test_an_index_whose_keys_were_sorted_is_not_taken_for_the_order_of_execution(tmp_path):
    base, other = write_dump(tmp_path / "a", "tensor"), write_dump(tmp_path / "b", "tensor", lambda x: 2 * x)
    for index in (base / "dump.json", other / "dump.json"):
        index.write_text(json.dumps(json.loads(index.read_text()), sort_keys=True))
    report = compare_dumps(base, other, DEFAULTS)
    assert (origins(report), report.base_calls) == (["mlp.act"], None)
    assert "no longer in the order" in say(report.warnings[0])


def summary(value, dtype="torch.float32"):
    return {"dtype": dtype, "shape": [1, 1], **dict.fromkeys(("Max", "Min", "Mean", "Norm"), value)}


def test_mindspores_spelling_pairs_with_pytorchs(tmp_path):
    for prefix, dtype, value in (("Module", "torch.float32", 1.0), ("Cell", "BFloat16", 1.01)):
        entry = {"input_args": [summary(1.0, dtype)], "output": [summary(value, dtype)]}
        (tmp_path / prefix).mkdir()
        (tmp_path / prefix / "dump.json").write_text(json.dumps({"data": {f"{prefix}.fc.Dense.forward.0": entry}}))
    report = compare_dumps(tmp_path / "Module", tmp_path / "Cell", DEFAULTS)
    assert (report.compared, report.failures, report.comparison_calls) == (2, [], [("fc", "Dense")])


@pytest.mark.parametrize("sums", [{1: 5.0}, {0: 2.0, 1: 5.0}])
def test_the_last_running_sum_is_a_parameters_gradient(tmp_path, sums):
    data = {f"Module.fc.Linear.parameters_grad.{n}": {"weight": [summary(value)]} for n, value in sums.items()}
    (tmp_path / "dump.json").write_text(json.dumps({"data": data}))
    save_file({"fc.weight": torch.tensor([[5.0]])}, tmp_path / "gradients.safetensors")
    report = compare_dumps(tmp_path / "gradients.safetensors", tmp_path / "dump.json", DEFAULTS)
    assert (report.compared, report.failures, report.one_sided) == (1, [], 0)
