import datetime as dt
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from subspace_fill.errors import SubspaceError
from subspace_fill.files import ReadError, ReadOptions, read_table, write_table

TYPED = pl.DataFrame(
    {
        "Id": [2**53 + 1, 2],
        "day": ["2024-01-02", "2024-01-03"],
        "x": pl.Series([-999.9, 1.5], dtype=pl.Float32),
        "y": [-999.9, None],
        "price": [Decimal("1.10"), None],
        "tags": [["a"], []],
    }
)


def test_parquet_keeps_types_names_and_sentinels(tmp_path):
    TYPED.write_parquet(tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet", ReadOptions(keys=["id"], time=["day"], missing=[-999.9]))
    assert table.numeric_columns == ["x", "y", "price"]
    assert table.frame.collect().row(0)[:4] == (2**53 + 1, dt.datetime(2024, 1, 2), None, None)
    write_table(table, table.frame.with_columns(pl.col("y").fill_null(1 / 3)), tmp_path / "out.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), TYPED.with_columns(y=1 / 3), check_exact=True)


def test_parquet_plan_is_plain_scan(tmp_path):
    TYPED.write_parquet(tmp_path / "in.parquet")
    plan = read_table(tmp_path / "in.parquet").frame.explain()
    assert "WITH_COLUMNS" not in plan and "ROW_INDEX" not in plan


def test_read_rejects_truncated_parquet(tmp_path):
    TYPED.write_parquet(path := tmp_path / "in.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ReadError, match="not a complete Parquet file"):
        read_table(path)


def test_directory_glob_and_list_agree(write_text_file, tmp_path):
    paths = [write_text_file("x,y\n1,\n", "a.csv"), write_text_file("Title\n\nY,X\n0.5,2\n", "b.csv")]
    write_text_file("not a table", "README.txt")
    write_text_file("x,y\n9,9\n", ".hidden.csv")
    for inputs in (tmp_path, f"{tmp_path}/*.csv", [*paths, paths[0]]):
        table = read_table(inputs)
        assert table.frame.collect().rows() == [(1, None), (2, 0.5)]
    assert str(table.locate_rows([1])[0]) == f"{paths[1]}, line 4"
    write_table(table, table.frame, tmp_path / "out" / "all.csv")
    assert (tmp_path / "out" / "all.csv").read_text() == "x,y\n1,\n2,0.5\n"


def test_parquet_columns_match_by_name(tmp_path):
    pl.DataFrame({"x": [1.5], "y": [None]}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"Y": [3.5], "x": [2]}).write_parquet(tmp_path / "b.parquet")
    table = read_table(tmp_path)
    assert table.frame.collect().rows() == [(1.5, None), (2, 3.5)]
    assert str(table.locate_rows([1])[0]).endswith("b.parquet, row 1")


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("x,z\n1,2\n", "b.csv", "b.csv has no column 'y'"),
        ("x,y,z\n1,2,3\n", "b.csv", "lacks: 'z'"),
        ("x;y\n1,234;2\n", "b.csv", "the separator"),
        ("", "b.parquet", "different formats"),
    ],
)
def test_read_rejects_incompatible_files(write_text_file, tmp_path, text, name, message):
    write_text_file("x,y\n1.5,2\n", "a.csv")
    write_text_file(text, name)
    with pytest.raises(SubspaceError, match=message):
        read_table(tmp_path)


@pytest.mark.parametrize(("name", "message"), [("a.csv", "does not exist"), ("*.csv", "There is no CSV")])
def test_read_rejects_absent_input(tmp_path, name, message):
    with pytest.raises(ReadError, match=message):
        read_table(tmp_path / name)


def test_numeric_dates_excluded_unless_named(tmp_path):
    pl.DataFrame({"date": [20240131, None], "x": [1.5, 2.5]}).write_parquet(tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet")
    assert table.numeric_columns == ["x"]
    assert "'date' looks like dates" in table.notices[0]
    assert read_table(tmp_path / "in.parquet", ReadOptions(numbers=["date", "x"])).numeric_columns == ["date", "x"]
