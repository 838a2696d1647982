import math
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

from compare_backend.findings.outcome import Outcome, RunSummary
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.report.document.layout import document_of
from compare_backend.report.workbook import tables
from compare_backend.report.workbook.book import workbook_bytes
from compare_interface import compare
from tests.captures import SAMPLES
from tests.jobs import scripted
from tests.synthetic import Kineto

EMPTY = Outcome((RunSummary("a"), RunSummary("b")), [], [])


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt") / "gpt.xlsx"
    return (
        compare(SAMPLES / "gpt/base", SAMPLES / "gpt/candidate", output_path=path),
        path,
        openpyxl.load_workbook(path),
    )


def as_written(value):
    if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
        return None
    return "INF" if value == math.inf else value


def written(tmp_path, *columns):
    path = tmp_path / "book.xlsx"
    path.write_bytes(workbook_bytes(document_of(EMPTY), replace(EMPTY, sheets=[Sheet("Table", columns)])))
    return openpyxl.load_workbook(path)


def test_openpyxl_reads_back_every_cell(gpt):
    result, _, book = gpt
    assert book.sheetnames == ["Summary", *result.tables]
    for name, table in result.tables.items():
        assert table.columns.is_unique
        expected = [tuple(map(as_written, row)) for row in table.itertuples(index=False)]
        assert list(book[name].iter_rows(min_row=4, values_only=True)) == expected, name


def test_pandas_reads_back_every_cell(gpt):
    result, path, _ = gpt
    for name, read in pd.read_excel(path, list(result.tables), header=2, keep_default_na=False).items():
        sides = (
            [list(map(as_written, row)) for row in table.itertuples(index=False)]
            for table in (read, result.tables[name])
        )
        assert next(sides) == next(sides), name


def test_tables_have_banners_frozen_headers_and_filters(gpt):
    result, _, book = gpt
    for name, table in result.tables.items():
        banners = [cell.value for cell in book[name][1] if cell.value]
        assert banners == [f"Base Profiling: {SAMPLES}/gpt/base", f"Comparison Profiling: {SAMPLES}/gpt/candidate"]
        assert book[name].freeze_panes.endswith("4")
        assert book[name].auto_filter.ref.startswith("A3:")
        assert book[name].auto_filter.ref.endswith(str(3 + len(table)))


def test_module_rows_fold_as_an_outline(gpt):
    sheet = gpt[2]["ModuleCompareStatistic"]
    rows = [
        (sheet.cell(row, 4).value, sheet.cell(row, 5).value, sheet.row_dimensions[row].outlineLevel)
        for row in (4, 5, 6)
    ]
    assert rows == [
        ("/ GPT_0", "[ TOTAL ]", 0),
        ("/ GPT_0/ Embedding_0", "[ TOTAL ]", 1),
        ("/ GPT_0/ Embedding_0", "aten::embedding", 2),
    ]


def test_summary_links_each_finding_to_its_row_and_has_charts(gpt):
    book = gpt[2]
    assert book["Summary"]["A1"].value.startswith("Regressed: an error begins in blocks.1.mlp")
    links = [cell for row in book["Summary"].iter_rows() for cell in row[1:] if cell.hyperlink]
    assert [cell.value for cell in links] == ["blocks.1.mlp", "blocks.2.attn", "blocks.3.mlp.act"]
    for cell in links:
        sheet, place = cell.hyperlink.location.split("!")
        assert book[sheet.strip("'")][place].value == cell.value
    assert (len(book["Summary"]._charts), len(book["TimingVsAccuracy"]._charts)) == (1, 1)


def linked_rows(path):
    """For each finding on the Summary sheet, the values of the row that its link leads to."""
    book = openpyxl.load_workbook(path)
    places = (cell.hyperlink.location.split("!") for row in book["Summary"].rows for cell in row[1:] if cell.hyperlink)
    return [[cell.value for cell in book[sheet.strip("'")][place[1:]]] for sheet, place in places]


def test_findings_on_shapes_of_one_operator_link_to_their_own_rows(tmp_path):
    def step(trace, changed, _):
        for block in range(12):
            columns, time = (512, 2000) if block % 2 else (256, 500)
            with trace.module(f"{'ABC'[block % 3]}Layer_{block}"):
                trace.op("aten::mm", time if changed else 1000, shapes=[[64, 128], [128, columns]])

    result = scripted(tmp_path, step, output_path=tmp_path / "out.xlsx")
    assert [finding.name for finding in result.findings] == ["aten::mm M=64 N=512 K=128", "aten::mm M=64 N=256 K=128"]
    assert [row[1] for row in linked_rows(tmp_path / "out.xlsx")] == ["M=64 N=512 K=128", "M=64 N=256 K=128"]


def test_findings_outside_modules_link_to_their_own_rows(tmp_path):
    def step(trace, changed, _):
        with trace.module("Linear_0"):
            trace.op("aten::mm", 5000)
        trace.op("aten::sum", 3000 if changed else 1000)
        trace.op("aten::mean", 2000 if changed else 1000)

    scripted(tmp_path, step, output_path=tmp_path / "out.xlsx")
    first, second = linked_rows(tmp_path / "out.xlsx")
    assert "aten::sum" in first
    assert "aten::mean" in second


def test_a_name_that_must_wrap_leaves_its_link_to_the_next_cell(tmp_path):
    name = "custom::" + "long_" * 10
    scripted(tmp_path, lambda trace, slow, _: trace.op(name, 1000 + 1000 * slow), output_path=tmp_path / "long.xlsx")
    (row,) = (row for row in openpyxl.load_workbook(tmp_path / "long.xlsx")["Summary"].rows if row[1].value == name)
    assert [cell.value for cell in row if cell.hyperlink] == ["operator"]


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_libreoffice_reads_the_same_numbers(gpt, tmp_path):
    result, path, _ = gpt
    command = ["soffice", f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless"]
    subprocess.run([*command, "--convert-to", "xlsx", "--outdir", tmp_path, path], check=True, capture_output=True)
    read = pd.read_excel(tmp_path / path.name, "ModuleCompareStatistic", header=2)
    assert read.iloc[:, 12].tolist() == pytest.approx(
        result.tables["ModuleCompareStatistic"].iloc[:, 12].tolist(), nan_ok=True
    )


@pytest.mark.parametrize(
    "name", ['=HYPERLINK("#A1","x")', "+1", "{=1}", "<r>a & <b></r>", "http://example.org", "1e3", "模型"]
)
def test_text_from_a_trace_stays_text(tmp_path, name):
    paths = []
    for duration in (5, 50):
        trace = Kineto()
        trace.op(name, duration, kernel=name)
        paths.append(trace.write(tmp_path / f"{duration}.json"))
    compare(*paths, output_path=tmp_path / "out.xlsx")
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert not [cell for sheet in book for row in sheet.iter_rows() for cell in row if cell.data_type == "f"]
    assert book["OperatorCompareStatistic"]["B4"].value == name
    assert name in [cell.value for cell in book["Summary"]["B"]]


def test_odd_values_never_break_the_writer(tmp_path):
    texts = ["x" * 40_000, "\U0001f600" * 20_000, "bell\x07", "lone \ud800"]
    numbers = np.array([np.inf, -np.inf, np.nan, 1e-300])
    book = written(tmp_path, Column("Text", Format.TEXT, texts), Column("Ratio", Format.PERCENT, numbers))
    found, ratios = zip(*book["Table"].iter_rows(min_row=4, values_only=True), strict=True)
    assert ratios == ("INF", "-INF", None, 1e-300)
    assert all(text.endswith("[cut]") and 32_760 < len(text.encode("utf-16-le")) / 2 <= 32_767 for text in found[:2])
    assert found[2:] == ("bell_x0007_", "lone ?")


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        (" ±5 µs <模型> & 😀\x85", None),
        ("a\ufffeb", "a_xFFFE_b"),
        ("a\uffffb", "a_xFFFF_b"),
        ("a\0b", "a_x0000_b"),
        ("a;\r\nb", "a;_x000D_\nb"),  # an XML parser would drop a bare carriage return
    ],
)
def test_only_what_xml_forbids_is_escaped(tmp_path, text, stored):
    assert written(tmp_path, Column("Text", Format.TEXT, [text]))["Table"]["A4"].value == (stored or text)


def test_a_table_past_the_row_limit_continues_on_another_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "ROWS_PER_WORKSHEET", 4)
    book = written(tmp_path, Column("Id", Format.COUNT, np.arange(9)), Column("Name", Format.TEXT, list("abcdefghi")))
    assert book.sheetnames == ["Summary", "Table", "Table (2)", "Table (3)"]
    assert [cell.value for sheet in book.worksheets[1:] for cell in sheet["A"][3:]] == list(range(9))
    assert [sheet["A2"].value for sheet in book.worksheets[1:]] == [
        "Continues on Table (2).",
        "Continues on Table (3).",
        None,
    ]
    assert book["Table (3)"]["B3"].value == "Name"


def test_rows_grow_to_show_their_text_and_call_stacks_are_folded(tmp_path):
    details, stacks = ["a", "a\nb\nc", "x" * 5000], ["frame;\n" * 40] * 3
    sheet = written(tmp_path, Column("Details", Format.LINES, details), Column("Stack", Format.STACK, stacks))["Table"]
    assert [sheet.row_dimensions[row].height for row in (4, 5, 6)] == [15, 45, 405]
    assert sheet["A5"].alignment.wrap_text and sheet.column_dimensions["B"].hidden
