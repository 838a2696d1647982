"""OperatorEfficiency, against values worked out from the captures by hand."""

from functools import cache

import openpyxl
import pytest

from compare_interface import analyze, compare
from tests.captures import CAPTURES, SAMPLES, needs_captures
from tests.synthetic import Kineto

SHEET = "OperatorEfficiency"
H100 = "NVIDIA H100 80GB HBM3"


@cache
def alone(path):
    return analyze(path, disable_details=True, jobs=1).tables[SHEET]


@cache
def port(model):
    folder = CAPTURES / "kineto" / model
    return compare(folder / "h100.json.gz", folder / "mi300.json.gz", disable_details=True, jobs=1)


def row_of(rows, operator, size):
    (place,) = rows.index[rows["Operator"].str.endswith(operator) & (rows["Size"] == size)]
    return rows.loc[place]


def rates(row, side=""):
    return [row[side + name] for name in ("Duration(us)", "TFLOP/s", "GB/s")]


def near(*values):
    return pytest.approx([float("nan") if value is None else value for value in values], rel=0.02, nan_ok=True)


@pytest.mark.parametrize(
    ("operator", "size", "expected"),
    [
        ("addmm", "M=16384 N=4096 K=1024", (193.20, 711, 912)),
        ("attention", "B=16 H=16 Sq=1024 Sk=1024 D=64", (107.33, 320, 1251)),
        ("attention_backward", "B=16 H=16 Sq=1024 Sk=1024 D=64, backward", (355.60, 242, 755)),
        ("mul", "16x1024x4096, 16x1024x4096", (92.82, None, 4338)),
        ("layer_norm", "16x1024x1024, 1024, ...", (41.12, None, 1632)),
    ],
)
def test_worked_values_on_an_h200(operator, size, expected):
    assert rates(row_of(alone(SAMPLES / "gpt/base"), operator, size)) == near(*expected)


def test_one_run_has_the_costliest_first():
    assert alone(SAMPLES / "gpt/base")["Step Total(ms)"].is_monotonic_decreasing


@needs_captures
def test_worked_values_on_ascend():
    first = min((CAPTURES / "ascend/alexnet-910b/text-level1").glob("*_ascend_pt"))
    rows = alone(first)
    assert rates(row_of(rows, "Conv2D", "32x64x27x27 to 32x192x27x27, 307200 weights")) == near(158.60, 90, 158)
    assert rates(row_of(rows, "addmm", "M=32 N=4096 K=9216")) == near(346.57, 7.0, 441)
    unpadded = row_of(rows, "Conv2D", "32x3x224x224 to 32x64x55x55, 23232 weights")
    assert unpadded["TFLOP/s"] * unpadded["Duration(us)"] == pytest.approx(4498, rel=0.001)
    matmul = row_of(alone(CAPTURES / "ascend/qwen3-csv-only/rank_0_ascend_pt"), "MatMulV3", "M=4096 N=6144 K=1024")
    assert [*rates(matmul), matmul["Share of Peak"]] == near(239.34, 215, 298, 215 / 270)


@needs_captures
def test_owlv2_across_vendors():
    rows = port("owlv2").tables[SHEET]
    addmm, bmm = row_of(rows, "addmm", "M=5185 N=1024 K=4096"), row_of(rows, "bmm", "B=16 M=5185 N=5185 K=64")
    assert rates(addmm, "Base ") + rates(addmm, "Comparison ") == near(65.63, 663, 937, 101.07, 430, 608)
    assert rates(bmm, "Base ") + rates(bmm, "Comparison ") == near(1082.96, 51, 814, 331.82, 166, 2657)
    assert [bmm["Base Share of Peak"], bmm["Comparison Share of Peak"]] == near(0.24, 0.50)
    assert (bmm["Base Bound"], bmm["Comparison Bound"], addmm["Base Bound"]) == ("memory", "memory", "compute")
    assert rows["Diff(ms)"].abs().is_monotonic_decreasing


@needs_captures
@pytest.mark.parametrize("model", ["bert", "qwen", "owlv2"])
def test_a_port_pairs_by_shape_and_ten_findings_tell_most(model):
    result = port(model)
    rows = result.tables[SHEET]
    matrix = rows[rows["Operator"].str.contains("mm$|conv|attention")]
    paired = matrix[(matrix["Base Calls"] > 0) & (matrix["Comparison Calls"] > 0)]
    for total in ("Base Step Total(ms)", "Comparison Step Total(ms)"):
        assert paired[total].sum() >= 0.9 * matrix[total].sum() > 0
    told = sum(abs(finding.diff_ms) for finding in result.findings[:10] if finding.kind != "idle")
    assert told >= 0.8 * rows["Diff(ms)"].abs().sum()


def matmul_run(path, device, dtype="c10::BFloat16", kernel="gemm", name="aten::mm"):
    """2 x 4000^3 = 128 GFLOP in 4 ms: 32 TFLOP/s."""
    trace = Kineto(device=device)
    with trace.step(1):
        with trace.span("cpu_op", name, **{"Input Dims": [[4000, 4000]] * 2, "Input type": [dtype] * 2}):
            trace.kernel(kernel, 4000)
        trace.synchronize()
    return trace.write(path)


def test_given_peaks_are_for_the_device_that_lacks_them(tmp_path):
    runs = matmul_run(tmp_path / "a.json", H100), matmul_run(tmp_path / "b.json", "NVIDIA H100 NVL")
    columns = ["Base Share of Peak", "Comparison Share of Peak", "Comparison TFLOP/s"]
    assert list(compare(*runs).tables[SHEET].loc[0, columns]) == near(32 / 989, None, 32)
    given = compare(*runs, peak_tflops=64, peak_gbps=1000).tables[SHEET]
    assert list(given.loc[0, columns]) == near(32 / 989, 0.5, 32)


@pytest.mark.parametrize(("kernel", "peak"), [("xmma_gemm_tf32f32", 494.5), ("ampere_sgemm", 67), ("nameless", None)])
def test_float32_has_a_peak_only_where_the_kernel_tells_its_format(kernel, peak, tmp_path):
    row = analyze(matmul_run(tmp_path / "a.json", H100, "float", kernel)).tables[SHEET].loc[0]
    assert [row["Share of Peak"]] == near(peak and 32 / peak)


def test_an_unknown_operator_has_a_row_without_rates(tmp_path):
    row = analyze(matmul_run(tmp_path / "a.json", H100, name="custom::thing")).tables[SHEET].loc[0]
    assert [*rates(row), row["Share of Peak"]] == near(4000, None, None, None)


def test_another_type_pairs_and_a_repeat_adds_no_row(tmp_path):
    base, again = (matmul_run(tmp_path / name, H100, "float") for name in ("a.json", "again.json"))
    rows = compare(base, matmul_run(tmp_path / "b.json", H100), base_repeats=[again]).tables[SHEET]
    columns = ["Base Calls", "Comparison Calls", "Base Step Total(ms)", "Comparison Type"]
    assert rows[columns].to_numpy().tolist() == [[1, 1, 4, "bfloat16"]]


def test_the_roofline_has_each_run_and_its_roof(tmp_path):
    runs = matmul_run(tmp_path / "a.json", H100), matmul_run(tmp_path / "b.json", "Test GPU")
    book = openpyxl.load_workbook(compare(*runs).to_excel(tmp_path / "report.xlsx"))
    (chart,) = book[SHEET]._charts

    def values(reference):
        name, _, cells = reference.numRef.f.partition("!")
        cells = book[name][cells.replace("$", "")]
        return [cell.value for cell in cells[0]] if isinstance(cells, tuple) else [cells.value]

    point, roof, other = ((values(series.xVal), values(series.yVal)) for series in chart.series)
    assert point == other == (near(4000 / 3), near(32))
    assert [roof[0][1], roof[1][1]] == near(989 / 3.35, 989)


def test_work_that_one_run_recorded_without_shapes_has_no_diff(tmp_path):
    trace = Kineto(device=H100)
    with trace.step(1):
        trace.op("aten::mm", 4000)
        trace.synchronize()
    rows = compare(matmul_run(tmp_path / "a.json", H100), trace.write(tmp_path / "b.json")).tables[SHEET]
    assert rows["Diff(ms)"].isna().tolist() == [True, True]
