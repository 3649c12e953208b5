import datetime as dt
import zipfile
from pathlib import Path

import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from subspace_fill.files import AmbiguousError, ReadError, ReadOptions, WriteError, read_table, write_table

NOON = dt.datetime(2024, 1, 2, 12, 30)
DATA = [
    ["Plant report"],
    [],
    [None, "id", "when", "x", "n"],
    [None, "0017", NOON, 1.23456789e-12, 3],
    [],
    [None, "=1+1", dt.date(2024, 1, 3), "n/a", "4"],
]


def read_cells(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python(False)


def test_read_locates_table_in_sheet(write_workbook):
    table = read_table(write_workbook(Notes=[["Read me"]], Data=DATA), ReadOptions(time=["when"]))
    assert table.frame.collect().rows() == [
        ("0017", NOON, 1.23456789e-12, 3),
        ("=1+1", dt.datetime(2024, 1, 3), None, 4),
    ]
    assert str(table.locate_rows([1])[0]).endswith("in.xlsx, sheet 'Data', row 6")


def test_read_formats_midnight_as_datetime(write_workbook):
    frame = read_table(write_workbook(Data=DATA), ReadOptions(keys=["when"])).frame.collect()
    assert frame["when"].to_list() == ["2024-01-02 12:30:00", "2024-01-03 00:00:00"]


def test_read_two_tables_is_ambiguous(write_workbook):
    path = write_workbook(May=[["a", "b"], [1, 2]], June=[["a", "b"], [3, 4]])
    with pytest.raises(AmbiguousError, match="--sheet with one of 'May', 'June'"):
        read_table(path)
    for sheet in ("june", "2"):
        assert read_table(path, ReadOptions(sheet=sheet)).frame.collect().rows() == [(3, 4)]


def test_read_reports_late_non_numeric_cell(write_workbook):
    with pytest.raises(ReadError, match=r"row 1202: '<0\.5'"):
        read_table(write_workbook(Data=[["a", "b"], *[[1.5, 2]] * 1200, ["<0.5", 2]]))


def test_read_mixes_decimal_commas_and_numbers(write_workbook):
    table = read_table(write_workbook(Data=[["a", "b"], ["2,5", 1.234], [1.125, 2]]))
    assert table.frame.collect().rows() == [(2.5, 1.234), (1.125, 2)]


def test_write_preserves_unchanged_cells(write_workbook, tmp_path):
    path = write_workbook(Data=DATA)
    table = read_table(path, ReadOptions(time=["when"]))
    write_table(table, table.frame.fill_null(2.5), tmp_path / "out.xlsx")
    expected = read_cells(path)
    expected[5][3] = 2.5
    assert read_cells(tmp_path / "out.xlsx") == expected


def test_write_selected_rows_with_added_column(write_workbook, tmp_path):
    table = read_table(write_workbook(Data=DATA))
    write_table(table, table.frame.with_columns(bad=pl.col("n") == 3), tmp_path / "out.xlsx", predicate=pl.col("bad"))
    assert read_cells(tmp_path / "out.xlsx") == [
        ["id", "when", "x", "n", "bad"],
        ["0017", NOON, 1.23456789e-12, 3, True],
    ]


def test_write_keeps_formulas_and_ids_as_text(write_text_file, tmp_path):
    table = read_table(write_text_file(f"=A1,n,x\n{{=SUM(1)}},{2**53 + 1},inf\n=1+1,2,0.5\n"))
    write_table(table, table.frame, tmp_path / "out.xlsx")
    assert read_cells(tmp_path / "out.xlsx") == [
        ["=A1", "n", "x"],
        ["{=SUM(1)}", str(2**53 + 1), "inf"],
        ["=1+1", 2, 0.5],
    ]
    with zipfile.ZipFile(tmp_path / "out.xlsx") as archive:
        assert b"<f" not in archive.read("xl/worksheets/sheet1.xml")


def test_size_limits_raise_errors(write_workbook, tmp_path, monkeypatch):
    pl.select(x=pl.int_range(2**20)).write_parquet(tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet")
    with pytest.raises(WriteError, match="A sheet holds 1,048,575 rows"):
        write_table(table, table.frame, tmp_path / "out.xlsx")
    monkeypatch.setattr("subspace_fill.files.excel.MAX_UNPACKED_BYTES", 100)
    with pytest.raises(ReadError, match="Save it as CSV or Parquet"):
        read_table(write_workbook(Data=DATA))


def test_read_rejects_damaged_workbook(write_text_file):
    with pytest.raises(ReadError, match="not a readable workbook"):
        read_table(write_text_file("a,b\n1,2\n", "in.xlsx"))


@pytest.mark.parametrize("suffix", [".xls", ".xlsb", ".ods"])
def test_read_other_formats_keeps_dates(suffix, tmp_path):
    """The fixtures were written with xlwt, pyxlsbwriter and odfpy."""
    table = read_table(Path(__file__).parent / "fixtures" / f"readings{suffix}")
    write_table(table, table.frame.fill_null(2.0), tmp_path / "out.xlsx")
    assert (table.numeric_columns, table.suffix) == (["x", "n"], ".xlsx")
    assert read_cells(tmp_path / "out.xlsx") == [
        ["day", "when", "site", "x", "n"],
        [dt.date(2024, 1, 2), NOON, "Zürich", 1.25, 3],
        [dt.date(2024, 1, 3), dt.date(2024, 1, 3), "0017", 2, 4],
        [dt.date(2024, 1, 4), dt.datetime(2024, 1, 4, 6, 0, 1), "Oslo", 2.5, 5],
    ]


@pytest.mark.parametrize("time", [[], ["when"], ["day", "clock"]])
def test_parquet_output_keeps_temporal_types(write_workbook, tmp_path, time):
    day = dt.date(2024, 1, 3)
    precise_time = NOON + dt.timedelta(milliseconds=500)
    rows = [
        [day, precise_time, precise_time.time(), day, 1],
        [day, day, dt.time(6), "soon", 2],
        [None, None, None, None, 3],
    ]
    table = read_table(write_workbook(Data=[["day", "when", "clock", "due", "x"], *rows]), ReadOptions(time=time))
    write_table(table, table.frame, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").rows() == [
        (day, precise_time, precise_time.time(), "2024-01-03", 1),
        (day, dt.datetime(2024, 1, 3), dt.time(6), "soon", 2),
        (None, None, None, None, 3),
    ]


def test_parquet_output_merges_dates_and_datetimes(write_workbook, tmp_path):
    first = write_workbook(Data=[["when", "x"], [dt.date(2024, 1, 1), 1]]).rename(tmp_path / "first.xlsx")
    table = read_table([first, write_workbook(Data=[["x", "when"], [2, NOON]])])
    write_table(table, table.frame, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").rows() == [(dt.datetime(2024, 1, 1), 1), (NOON, 2)]


def test_serial_dates_excluded_unless_named(write_workbook):
    path = write_workbook(Data=[["Date", "x", "time"], [45292, 1.5, 3], [None, 2.5, 4], [45294, 3.5, 5]])
    table = read_table(path)
    assert table.numeric_columns == ["x", "time"]
    assert "'Date' looks like dates" in table.notices[0]
    assert read_table(path, ReadOptions(numbers=["Date", "x"])).numeric_columns == ["Date", "x"]
    assert read_table(path, ReadOptions(time=["Date"])).frame.collect()["Date"].to_list() == [45292, None, 45294]
