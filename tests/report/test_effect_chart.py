import io

import numpy as np
import openpyxl
from xlsxwriter import Workbook

from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.report.workbook.charts.accuracy import add_accuracy_charts


def drawn(effects):
    figures = {"Diff(ms)": [-2, 0.5, np.nan], "Relative Error": [0.1, 0.2, 0.3], "Effect": effects}
    columns = [Column("Module", Format.TEXT, ["a", "b", "c"]), Column("Accuracy", Format.TEXT, ["ok"] * 3)]
    columns += [Column(header, Format.DECIMAL, np.array(values)) for header, values in figures.items()]
    workbook = Workbook(output := io.BytesIO())
    workbook.add_worksheet("Summary")
    add_accuracy_charts(workbook, workbook.add_worksheet("Modules"), Sheet("Modules", columns))
    workbook.close()
    return openpyxl.load_workbook(output)


def test_effect_stands_against_time_saved_beside_the_errors():
    book = drawn([0.01, 0.04, 0.02])
    errors, effects = book["Modules"]._charts
    assert (errors.anchor.to.col, errors.anchor.to.colOff) < (effects.anchor._from.col, effects.anchor._from.colOff)
    saved, effect = (
        [point.v for point in values.numRef.numCache.pt] for values in (effects.series[0].xVal, effects.series[0].yVal)
    )
    assert list(zip(map(float, saved), map(float, effect), strict=True)) == [(-0.5, 0.04), (2, 0.01)]


def test_there_is_no_such_chart_without_effects():
    assert len(drawn([np.nan] * 3)["Modules"]._charts) == 1
