"""Findings by cause, and reasons that a user can act on."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from compare_interface import compare
from tests.synthetic import Kineto

BF16, BIG, SMALL = "c10::BFloat16", [[2000, 1000], [1000, 500]], [[100, 100], [100, 100]]  # BIG is 2 GFLOP


def call(trace, name, duration, shapes=BIG, dtypes=None, kernel="gemm_a", strides=None):
    recorded = {"Input Dims": shapes, "Input type": dtypes or [BF16] * len(shapes)}
    with trace.span("cpu_op", name, **recorded, **({"Input Strides": strides} if strides else {})):
        trace.kernel(kernel, duration)


def run(path, body, classes="ABCD", device="Test GPU"):
    trace = Kineto(device=device)
    for step in range(3):
        with trace.step(step), trace.module("Net_0"):
            for place, name in enumerate(classes):
                with trace.module(f"{name}_{classes[:place].count(name)}"):
                    call(trace, "aten::mm", 300, SMALL, kernel="steady")
                    body(trace, place)
            trace.synchronize()
    return trace.write(path)


def compared(tmp_path, base, comparison, classes="ABCD", device="Test GPU"):
    return compare(run(tmp_path / "a.json", base, classes), run(tmp_path / "b.json", comparison, classes, device))


def matmul(duration, **facts):
    return lambda trace, _: call(trace, "aten::mm", duration, **facts)


def test_one_shape_in_many_modules_is_one_finding(tmp_path):
    result = compared(tmp_path, matmul(100), matmul(200, kernel="void cutlass::Kernel2<gemm_b>(gemm_b::Params)"))
    (finding,) = result.findings
    assert (finding.kind, finding.name, finding.timing) == ("operator", "aten::mm M=2000 N=500 K=1000", "slower")
    assert finding.diff_ms == pytest.approx(0.4)
    assert finding.reason == "20 -> 10.0 TFLOP/s, kernel gemm_a -> gemm_b; in 4 modules: A_0, B_0, C_0, D_0"
    swapped = compare(tmp_path / "b.json", tmp_path / "a.json")
    there, back = ({row["name"]: row["diff_ms"] for row in each.bridge} for each in (result, swapped))
    assert there[finding.name] == pytest.approx(0.4)
    assert there == pytest.approx({name: -diff for name, diff in back.items()})


def test_a_module_with_a_cause_of_its_own_keeps_its_finding(tmp_path):
    def comparison(trace, place):
        call(trace, "aten::mm", 200)
        if place == 3:
            call(trace, "aten::sort", 900, kernel="sort")

    findings = compared(tmp_path, matmul(100), comparison).findings
    assert [(finding.name, round(finding.diff_ms, 3)) for finding in findings] == [
        ("D_0", 1.0),
        ("aten::mm M=2000 N=500 K=1000", 0.3),
    ]


def test_a_class_that_changed_alike_stays_one_finding_and_gives_the_shape(tmp_path):
    (finding,) = compared(tmp_path, matmul(100), matmul(200), "AAAA").findings
    assert (finding.kind, finding.name) == ("module_class", "A")
    assert "aten::mm M=2000 N=500 K=1000: 20 -> 10.0 TFLOP/s" in finding.reason


def test_a_cast_added_in_many_modules_is_one_finding(tmp_path):
    def comparison(trace, _):
        call(trace, "aten::copy_", 60, [[2000, 1000]] * 2, ["float", BF16], "cast")
        call(trace, "aten::mm", 100)

    (finding,) = compared(tmp_path, matmul(100), comparison).findings
    assert (finding.name, finding.timing) == ("aten::copy_ 2000x1000", "added")
    assert finding.reason.startswith("4 casts added (+0.24 ms)")


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"dtypes": ["float"] * 2}, "dtype bfloat16 -> float32"),
        ({"strides": [[1000, 1], [1, 1000]]}, "layout contiguous -> transposed"),
        ({"shapes": [[2000, 1001], [1001, 500]]}, "M=2000 N=500 K=1000 -> M=2000 N=500 K=1001"),
    ],
)
def test_what_changed_about_a_call_is_named(change, phrase, tmp_path):
    (finding,) = compared(tmp_path, matmul(100, strides=[[1000, 1], [500, 1]]), matmul(200, **change), "A").findings
    assert phrase in finding.reason


def test_unfused_attention_is_named_in_both_directions(tmp_path):
    def fused(trace, _):
        call(trace, "aten::_scaled_dot_product_flash_attention", 50, [[1, 2, 64, 8]] * 3, kernel="flash")

    def unfused(trace, _):
        call(trace, "aten::bmm", 60, [[2, 64, 8], [2, 8, 64]])
        call(trace, "aten::_softmax", 60, [[2, 64, 64]], kernel="softmax")

    assert "eager attention replaces fused" in compared(tmp_path, fused, unfused, "A").findings[0].reason
    assert "replaces unfused, eager attention" in compared(tmp_path, unfused, fused, "A").findings[0].reason


def test_a_port_is_told_by_kind_of_work_and_a_module_unlike_its_peers_stands_apart(tmp_path):
    def base(trace, _):
        call(trace, "aten::mm", 100)
        call(trace, "aten::mul", 1000, [[500, 500]] * 2, kernel="mul")

    def ported(trace, place):
        call(trace, "aten::mm", 600 if place == 4 else 150)
        call(trace, "aten::mul", 500, [[500, 500]] * 2, kernel="mul")

    result = compared(tmp_path, base, ported, "AAAAA", "Other GPU")
    assert [(finding.name, round(finding.diff_ms, 3)) for finding in result.findings] == [
        ("aten::mul 500x500, 500x500", -2.5),
        ("A_4", 0.5),
        ("aten::mm M=2000 N=500 K=1000", 0.2),
    ]
    outliers, kinds = json.loads(result.to_json(tmp_path / "report.json").read_text())["remarks"][:2]
    assert "0.74x as long, aten::mm M=2000 N=500 K=1000 takes 2.40x" in outliers  # 5.2 / 7, and 1.2 / 0.5
    assert kinds.endswith("elementwise 5.00 -> 2.50, matmul 2.00 -> 2.70.")


def test_an_origin_of_error_is_not_merged_into_a_cause(tmp_path):
    listed = [{"name": "", "class": "Net"}, *({"name": name.lower(), "class": name} for name in "ABCD")]
    values = np.linspace(1, 2, 64, dtype=np.float32)
    for side, (duration, error) in {"base": (200, 1), "new": (100, 1.5)}.items():
        folder = run(tmp_path / side / "rank0.pt.trace.json", matmul(duration)).parent
        (folder / "modules.json").write_text(json.dumps(listed))
        (folder / "tensors").mkdir()
        save_file(dict.fromkeys("abcd", values), folder / "tensors/inputs.safetensors")
        save_file(dict.fromkeys("abc", values) | {"d": values * error}, folder / "tensors/activations.safetensors")
    origin, shared = compare(tmp_path / "base", tmp_path / "new").findings
    assert (origin.name, origin.timing, origin.accuracy) == ("d", "faster", "origin")
    assert shared.reason.endswith("in 3 modules: a, b, c")


def test_a_fall_back_to_the_ai_cpu_is_named(tmp_path):
    header = "Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us)"
    for side, (core, duration) in {"base": ("AI_VECTOR_CORE", 100), "new": ("AI_CPU", 900)}.items():
        rows = ["1,MatMulV2,MatMulV2,AI_CORE,1000,2000", f"1,Sort,Sort,{core},3000,{duration}"]
        (tmp_path / side).mkdir()
        (tmp_path / side / "kernel_details.csv").write_text("\n".join([header, *rows, ""]))
    (finding,) = compare(tmp_path / "base", tmp_path / "new").findings
    assert finding.reason.startswith("Sort falls back to the AI CPU")


def test_a_shape_that_replaces_another_is_not_called_added(tmp_path):
    findings = compared(tmp_path, matmul(100), matmul(900, shapes=[[9000, 1000], [1000, 500]])).findings
    assert {finding.timing for finding in findings} == {"slower"}
    assert sum(finding.diff_ms for finding in findings) == pytest.approx(3.2)
