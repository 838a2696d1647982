"""Every file format, read right or refused in one line."""

import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from compare_backend.accuracy.discovery import holds_tensors, holds_tensors_below, steps_of, tensor_ranks
from compare_backend.accuracy.dumps import storage
from compare_backend.accuracy.dumps.files import read_file, read_only_tensor
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.runs import compare_dumps
from compare_backend.accuracy.tensors import BLOCK
from compare_backend.model.errors import InputError
from compare_backend.report.words import say
from tests.accuracy.reports import results
from tests.captures import CAPTURES, ROOT, SAMPLES, needs_captures

DEFAULTS = AccuracyOptions()
FORMATS = (".safetensors", ".pt", ".npy", ".npz")
DTYPES = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int64", "uint8", "bool")


def save(path, tensor):
    if path.suffix == ".safetensors":
        save_file({"x": tensor}, path)
    elif path.suffix == ".pt":
        torch.save(tensor, path)
    else:
        name = str(tensor.dtype).removeprefix("torch.")
        array = tensor.double().numpy().astype(getattr(ml_dtypes, name, name))
        np.save(path, array) if path.suffix == ".npy" else np.savez_compressed(path, x=array)
    return path


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_every_format(tmp_path, suffix, dtype):
    original = (torch.arange(3 * (11 * BLOCK + 1)) % 7).reshape(3, -1).to(getattr(torch, dtype))
    tensor = read_only_tensor(save(tmp_path / f"x{suffix}", original))
    assert tensor.dtype == dtype
    assert np.array_equal(tensor.values().astype(float), original.double().numpy())


def test_no_format_needs_torch(tmp_path):
    paths = [str(save(tmp_path / f"x{suffix}", torch.ones(3).bfloat16())) for suffix in FORMATS]
    script = (
        "import sys, pathlib; sys.modules['torch'] = None; import compare_interface.checks;"
        "from compare_backend.accuracy.runs import AccuracyOptions, compare_dumps;"
        "paths = list(map(pathlib.Path, sys.argv[1:]));"
        "print(sum(compare_dumps(paths[2], path, AccuracyOptions()).compared for path in paths))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *paths], cwd=ROOT, text=True).strip() == "4"


def test_an_assumed_fp8_format_is_announced(tmp_path):
    path = save(tmp_path / "x.npy", torch.ones(2).to(torch.float8_e4m3fn))
    assert "float8_e4m3fn was assumed" in say(compare_dumps(path, path, DEFAULTS).warnings[0])


def test_views_and_nested_containers_in_a_pt_file(tmp_path):
    matrix = torch.arange(12.0).reshape(3, 4)
    views = {"t": matrix.T, "part": matrix[1:, ::2], "wide": matrix[2].expand(2, 4), "one": matrix[1, 1]}
    torch.save({"views": views, "list": [torch.nn.Parameter(matrix)], "none": None, "epoch": 3}, tmp_path / "x.pt")
    tensors = dict(read_file(tmp_path / "x.pt").tensors)
    assert tensors.pop("none") is None
    expected = {**{f"views.{name}": view.tolist() for name, view in views.items()}, "list.0": matrix.tolist()}
    assert {name: tensor.values().tolist() for name, tensor in tensors.items()} == expected


def test_a_state_dict_is_read(tmp_path):
    torch.save(torch.nn.Linear(2, 3).state_dict(), tmp_path / "x.pth")
    assert {name: t.shape for name, t in read_file(tmp_path / "x.pth").tensors.items()} == {
        "weight": (3, 2),
        "bias": (3,),
    }


def test_column_major_and_big_endian_arrays(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray([[1, 2, 3], [4, 5, 6]], ">f4"))
    assert read_only_tensor(tmp_path / "x.npy").values().tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_file_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(MakesAFolder(), tmp_path / "x.pt")
    np.save(tmp_path / "x.npy", np.array([MakesAFolder()]))
    assert read_file(tmp_path / "x.pt") == ({}, {"": f"{os.mkdir.__module__}.mkdir"})
    with pytest.raises(InputError, match=r"x\.npy.*pickled Python objects"):
        read_file(tmp_path / "x.npy")
    assert not (tmp_path / "ran").exists()


def test_sizes_beyond_the_limit_are_refused(tmp_path, monkeypatch):
    torch.save(torch.ones(1).expand(1 << 40), tmp_path / "x.pt")
    with pytest.raises(InputError, match="limit of 500,000,000 elements"):
        read_file(tmp_path / "x.pt")
    monkeypatch.setattr(storage, "MAX_DECOMPRESSED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_file(save(tmp_path / "x.npz", torch.zeros(1000)))


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("kept", [0, 0.1, 0.9])
def test_a_cut_file_is_refused_by_name(tmp_path, suffix, kept):
    whole, cut = save(tmp_path / f"whole{suffix}", torch.arange(500.0)), tmp_path / f"cut{suffix}"
    cut.write_bytes(whole.read_bytes()[: int(kept * whole.stat().st_size)])
    with pytest.raises(InputError, match=rf"^[^\n]*cut{suffix}: [^\n]+$"):
        compare_dumps(whole, cut, DEFAULTS)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, suffix):
    whole, damaged = save(tmp_path / f"whole{suffix}", torch.arange(6.0)), tmp_path / f"damaged{suffix}"

    @given(st.integers(0, whole.stat().st_size - 1), st.integers(1, 255))
    def check(position, flip):
        data = bytearray(whole.read_bytes())
        data[position] ^= flip
        damaged.write_bytes(data)
        try:
            assert len(compare_dumps(whole, damaged, DEFAULTS).sheets[0]) >= 1
        except InputError as error:
            assert damaged.name in str(error)

    check()


def test_two_lone_files_pair_whatever_their_names(tmp_path):
    golden, output = save(tmp_path / "golden.npy", torch.ones(4)), save(tmp_path / "out.pt", torch.ones(4) + 2**-12)
    report = compare_dumps(golden, output, AccuracyOptions("mere_mare"))
    assert (report.compared, report.modules, [failure.name for failure in report.failures]) == (1, [], ["out"])
    assert report.sheets[0].column("MERE").values == [pytest.approx(2**-12 / (1 + 2**-14))]
    assert not compare_dumps(golden, output, AccuracyOptions("mere_mare", mere_threshold=2**-11)).failures


def test_a_setting_that_the_mode_ignores_is_reported(tmp_path):
    path = save(tmp_path / "x.npy", torch.ones(4))
    (warning,) = compare_dumps(path, path, AccuracyOptions("rel", abs_tol=1)).warnings
    assert say(warning) == "abs_tol: not used by verify_mode rel"


def test_folders_pair_by_name_across_formats_and_shards(tmp_path):
    base, other = tmp_path / "base 基准", tmp_path / "other"
    base.mkdir(), other.mkdir()
    for name in ("a.10.npy", "a.2.npy", "gone.npy", "model-00001-of-00002.safetensors"):
        save(base / name, torch.ones(2))
    for name, size in (("a.10.pt", 2), ("a.2.pt", 3), ("model-00003-of-00003.safetensors", 2)):
        save(other / name, torch.ones(size))
    (other / "._a.2.pt").write_bytes(b"resource fork")
    report = compare_dumps(base, other, DEFAULTS)
    assert list(results(report).items()) == [("a.2", "FAIL"), ("a.10", "pass"), ("gone", "only in base"), ("x", "pass")]
    assert (report.compared, report.one_sided, [failure.row for failure in report.failures]) == (3, 1, [0])


def test_dumps_with_nothing_in_common_compare_nothing(tmp_path):
    np.savez(tmp_path / "a.npz", a=[1.0], text=["words"])
    np.savez(tmp_path / "b.npz", b=[1.0], text=["words"])
    report = compare_dumps(tmp_path / "a.npz", tmp_path / "b.npz", DEFAULTS)
    assert (report.compared, results(report)["text"]) == (0, "not compared")
    assert say(report.warnings[0]).startswith("no tensors could be compared")


def test_a_golden_dump_adds_the_three_way_check(tmp_path):
    truth = torch.ones(8, dtype=torch.float64)
    golden, base, biased = (
        save(tmp_path / f"{name}.npy", values)
        for name, values in (("golden", truth), ("base", truth.float()), ("biased", truth.float() + 7e-5))
    )
    assert not compare_dumps(base, biased, DEFAULTS).failures
    assert not compare_dumps(base, base, DEFAULTS, golden).failures
    assert compare_dumps(base, biased, DEFAULTS, golden).failures[0].reason.startswith("three-way: error balance")


def test_samples_are_compared_along_with_their_original_shapes(tmp_path):
    sides = {"base": {"a": [4, 5], "b": [4, 5], "c": [4, 5]}, "other": {"a": [4, 5], "b": [5, 4], "c": [4, 5]}}
    for side, shapes in sides.items():
        (tmp_path / side).mkdir()
        tensors = {"a": torch.ones(3), "b": torch.ones(3), "c": torch.ones(len(side))}
        save_file(tensors, tmp_path / side / "activations.safetensors", {"sampled": json.dumps(shapes)})
    report = compare_dumps(tmp_path / "base", tmp_path / "other", DEFAULTS)
    assert results(report) == {"a": "pass", "b": "FAIL", "c": "not compared"}


def test_discovery(tmp_path):
    run = SAMPLES / "gpt" / "base"
    assert all(map(holds_tensors, (run, run / "tensors", run / "tensors" / "inputs.safetensors")))
    assert not any(map(holds_tensors, (run / "rank0.pt.trace.json.gz", tmp_path, tmp_path / "absent.npy")))
    for folder in ("step10/rank0", "step2/rank0", "step2/rank11"):
        (tmp_path / folder).mkdir(parents=True)
        save(tmp_path / folder / "x.npy", torch.ones(1))
    assert holds_tensors(tmp_path)
    steps = {rank: steps_of(dump) for rank, dump in tensor_ranks(tmp_path).items()}
    assert steps == {
        0: {2: tmp_path / "step2/rank0", 10: tmp_path / "step10/rank0"},
        11: {2: tmp_path / "step2/rank11"},
    }
    assert tensor_ranks(tmp_path / "step2") == {0: tmp_path / "step2/rank0", 11: tmp_path / "step2/rank11"}
    assert tensor_ranks(run) == {}


@needs_captures
def test_profiler_folders_hold_no_tensors():
    folders = [path for kind in ("ascend", "kineto") for path in (CAPTURES / kind).rglob("*")]
    assert folders and not any(map(holds_tensors_below, folders))


def folder_of(folder, files):
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        save(folder / name, torch.full((2,), float(value)))
    return folder


def test_subfolders_are_compared_unless_hidden_or_linked(tmp_path):
    base, other = (
        folder_of(tmp_path / str(n), {"x.npy": 1, "sub/y.npy": n, "sub/deep/y.npz": 1, ".cache/z.npy": n})
        for n in (1, 2)
    )
    (base / "link").symlink_to(other)
    assert results(compare_dumps(base, other, DEFAULTS)) == {"sub/deep/y/x": "pass", "sub/y": "FAIL", "x": "pass"}


@pytest.mark.parametrize("chosen", ["tensors", "step0"])
def test_files_outside_the_chosen_subfolder_are_announced(tmp_path, chosen):
    folder_of(tmp_path, {f"{chosen}/x.npy": 1, "left.npy": 1})
    assert "left.npy" in say(compare_dumps(tmp_path, tmp_path, DEFAULTS).warnings[0])


@pytest.mark.parametrize(("beside", "modules"), [("inputs", set()), ("activations", {"x"})])
def test_plain_files_beside_a_runs_files_are_compared(tmp_path, beside, modules):
    sides = (folder_of(tmp_path / str(n), {f"{beside}.safetensors": 1, "outputs.safetensors": n}) for n in (1, 2))
    report = compare_dumps(*sides, DEFAULTS)
    assert (report.compared, [failure.name for failure in report.failures]) == (2, ["outputs/x"])
    assert {module.name for module in report.modules} == modules


@pytest.mark.parametrize("place", ["", "unet/"])
def test_a_whole_file_pairs_with_its_shards(tmp_path, place):
    whole = folder_of(tmp_path / "whole", {f"{place}model.safetensors": 1})
    shards = folder_of(tmp_path / "shards", {f"{place}model-00001-of-00002.safetensors": 2})
    for sides in ((whole, shards), (shards, whole)):
        assert results(compare_dumps(*sides, DEFAULTS)) == {f"{place}x": "FAIL"}


def test_a_cosine_threshold_set_to_the_default_applies_under_a_verify_mode(tmp_path):
    sides = [save(tmp_path / f"{sign}.npy", sign * torch.full((2,), 1e-6)) for sign in (1, -1)]
    assert not compare_dumps(*sides, AccuracyOptions("abs")).failures
    assert "cosine" in compare_dumps(*sides, AccuracyOptions("abs", cosine_threshold=0.95)).failures[0].reason


@pytest.mark.parametrize("protocol", [2, 4])
def test_harmless_entries_leave_a_pt_file_readable(tmp_path, protocol):
    tagged = torch.tensor([1.0, 5.0])
    tagged.note = "text"
    content = {"loss": np.float32(1), "device": torch.device("cpu"), "max": tagged.max(0), "tagged": tagged}
    torch.save({**content, "version": torch.__version__}, tmp_path / "x.pt", pickle_protocol=protocol)
    found = {name: tensor.values().tolist() for name, tensor in read_file(tmp_path / "x.pt").tensors.items()}
    assert found == {"max.0": 5, "max.1": 1, "tagged": [1, 5]}


def test_an_object_in_an_npz_file_is_a_row(tmp_path):
    np.savez(path := tmp_path / "x.npz", x=[1.0], meta={"epoch": 1})
    assert results(compare_dumps(path, path, DEFAULTS)) == {"x": "pass", "meta": "not compared"}
