"""Files from `torch.save` as trainers and other devices write them, and the folders that they lie in."""

import argparse
import collections
import dataclasses
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from compare_backend.accuracy.dumps.files import read_file
from compare_backend.model.errors import InputError
from compare_interface import compare
from tests.accuracy.reports import column, compared, counts, noise, results, said, saved
from tests.captures import SAMPLES

Hidden = collections.namedtuple("Hidden", "state count")


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    owner: object = None


def values(path):
    return {name: tensor.values().tolist() for name, tensor in read_file(path).tensors.items()}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("name", ["last.ckpt", "pytorch_model.bin", "best.pth.tar"])
def test_a_checkpoint_in_a_subfolder_is_compared(tmp_path, name, zipped):
    for side, scale in (("base", 1), ("new", 2)):
        content = {
            "hparams": argparse.Namespace(lr=None),
            "rng": np.arange(3),
            "a": noise(3),
            "b": scale * noise(2, 3).T,
        }
        saved(tmp_path / side / "version_0/checkpoints" / name, content, _use_new_zipfile_serialization=zipped)
    result = compare(tmp_path / "base", tmp_path / "new")
    assert counts(result) == (2, 1)
    assert "hparams (argparse.Namespace), rng (numpy.ndarray)" in result.warnings[-1]
    assert values(tmp_path / "new/version_0/checkpoints" / name)["b"] == (2 * noise(2, 3).T).tolist()


@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_inside_objects_are_found(tmp_path, protocol):
    output = Output(torch.tensor(1.0))
    output.owner = [output]
    content = {
        "output": output,
        "hidden": Hidden(torch.tensor(2.0), 1),
        "by_name": collections.defaultdict(list, x=[torch.tensor(3.0)]),
        "negated": torch._neg_view(torch.tensor(4.0)),
        "conjugated": torch.tensor(1j).conj(),
    }
    expected = {"output.logits": 1, "hidden.0": 2, "by_name.x.0": 3, "negated": -4, "conjugated": -1j}
    assert values(saved(tmp_path / "x.pt", content, pickle_protocol=protocol)) == expected


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_pickled_model_has_the_names_of_its_state_dict(tmp_path, zipped):
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.BatchNorm1d(2))
    path = saved(tmp_path / "model.pt", model, _use_new_zipfile_serialization=zipped)
    assert values(path) == {name: tensor.tolist() for name, tensor in model.state_dict().items()}


def test_a_tensor_that_cannot_be_read_is_a_row_with_its_cause(tmp_path):
    bits = torch.zeros(2, dtype=torch.uint8).view(torch.bits8)
    path = saved(tmp_path / "x.pt", {"plain": noise(2), "bits": bits, "sparse": torch.eye(2).to_sparse()})
    report = compared(path, saved(tmp_path / "y.pt", {"plain": noise(2), "bits": bits, "sparse": torch.eye(2)}))
    assert results(report) == {"plain": "pass", "bits": "not compared", "sparse": "not compared"}
    assert "bits8" in column(report, "Reason")["bits"]


def test_an_unknown_dtype_leaves_the_rest_of_a_safetensors_file_readable(tmp_path):
    entries = {"x": ("U8", [0, 2]), "future": ("F3_E1M1", [2, 3])}
    header = json.dumps({k: {"dtype": d, "shape": [2], "data_offsets": at} for k, (d, at) in entries.items()}).encode()
    (path := tmp_path / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\1\2\3")
    assert results(compared(path, path)) == {"future": "not compared", "x": "pass"}


@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble])
def test_long_doubles_are_read_as_numbers(tmp_path, dtype):
    np.save(tmp_path / "x.npy", np.array([0.5, -3, 300], dtype))
    assert values(tmp_path / "x.npy") == {"": [0.5, -3, 300]}


def with_pickle(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, change(data) if name.endswith("data.pkl") else data)
    return path


def saved_on_npu(path, tensor, npu_format):
    """Adds the seventh argument, as torch_npu does: a dict in its newer versions, a number in the older."""
    older = isinstance(npu_format, int)
    argument = pickle.dumps(npu_format if older else {f"npu_format_/{npu_format}": True}, 1)[:-1]
    rebuild = b"torch_npu.utils.storage\n_rebuild_npu_tensor" if older else b"torch._utils\n_rebuild_tensor_v2"

    def change(data):
        data, end = data.replace(b"torch._utils\n_rebuild_tensor_v2", rebuild), b"tq"
        return data[: data.rindex(end)] + argument + data[data.rindex(end) :]

    return with_pickle(saved(path, tensor), change)


@pytest.mark.parametrize(("npu_format", "result"), [("NCHW", "pass"), (0, "pass"), ("FRACTAL_NZ", None), (29, None)])
def test_a_tensor_from_an_npu_is_read_unless_it_is_tiled(tmp_path, npu_format, result):
    tensor = noise(1, 2, 3, 4).half()
    report = compared(saved(tmp_path / "cpu.pt", tensor), saved_on_npu(tmp_path / "npu.pt", tensor, npu_format))
    assert results(report) == {"npu": result or "not compared"}
    assert (f"tiled format {npu_format}" in said(report)) == (not result)


def test_expansion_is_limited_for_the_whole_file(tmp_path):
    wide = torch.ones(1).expand(20_000, 20_000)
    assert read_file(saved(tmp_path / "one.pt", wide)).tensors[""].size == 400_000_000
    for content in ([wide, wide], torch.ones(80_000).as_strided((40_000, 40_000), (1, 1))):
        with pytest.raises(InputError, match=r"x\.pt: .*limit of 500,000,000 elements"):
            read_file(saved(tmp_path / "x.pt", content))


def test_a_pickle_cannot_ask_for_gigabytes_of_slots(tmp_path):
    path = with_pickle(saved(tmp_path / "x.pt", []), lambda _: b"\x80\x02]r\xff\xff\xff\x0f.")
    with pytest.raises(InputError, match="its index is damaged"):
        read_file(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("mindspore.ckpt", b"\n\x10conv1.weight", "torch.save"),
        ("model.gguf", b"GGUF", "not a format that is read"),
    ],
)
def test_another_kind_of_file_is_refused_as_what_it_is(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        compare(tmp_path / name, tmp_path / name)


def test_files_and_linked_folders_that_were_not_compared_are_named(tmp_path):
    save_file({"x": noise(2)}, saved(tmp_path / "run/y.pt", noise(2)).with_name("model.safetensors"))
    (tmp_path / "run/golden.bin").write_bytes(bytes(8))
    (tmp_path / "run/latest").symlink_to(saved(tmp_path / "elsewhere/z.pt", noise(2)).parent)
    report = compared(tmp_path / "run", tmp_path / "run")
    assert (report.compared, [notice.files for notice in report.warnings]) == (2, [("latest",), ("golden.bin",)])


def test_checkpoints_below_a_trace_are_named_but_not_compared(tmp_path):
    for side in (0, 1):
        saved(tmp_path / f"{side}/checkpoints/last.pt", noise(2, seed=side))
        (tmp_path / f"{side}/trace.json.gz").write_bytes((SAMPLES / "gpt/base/rank0.pt.trace.json.gz").read_bytes())
    result = compare(tmp_path / "0", tmp_path / "1")
    assert (result.verdict, counts(result)[0]) == ("unchanged", 0)
    assert any("checkpoints/last.pt" in warning for warning in result.warnings)
