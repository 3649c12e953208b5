import numpy as np
import polars as pl
import pytest

from subspace_fill.files import ReadOptions, WriteError, read_table, write_table

pytestmark = pytest.mark.usefixtures("each_parser")

REPORT = (
    "Relevé\r\n\r\nID;Day;Débit ;n;;\r\n"
    "00017;13/03/2004;2,60; 7;;\r\n00018;14/03/2004;-200;NA;;\r\n00019;15/03/2004;1.204,10;9;;\r\n"
    "Total;;1;2;;\r\n;;;;;\r\n"
)
OPTIONS = ReadOptions(missing=[-200], time=["day"], keys=["id"])


@pytest.mark.parametrize("encoding", ["utf_8", "utf_8_sig", "utf_16", "cp1252"])
def test_write_changes_only_filled_cell(write_text_file, tmp_path, encoding):
    table = read_table(write_text_file(REPORT, encoding=encoding), OPTIONS)
    write_table(table, table.frame.with_columns(pl.col("Débit").fill_null(3.14159)), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == REPORT.replace("-200", "3,14").encode(encoding)


@pytest.mark.parametrize(
    "text", ['"a","b"\n"x",1\nNA,2\n', '"a","b"\n"x","1"\n"NA",""\n', 'a,b\n"x, ""y""\nz",1e3\nw,inf\n']
)
def test_write_preserves_quoting(write_text_file, tmp_path, text):
    table = read_table(write_text_file(text))
    write_table(table, table.frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text


def test_write_repairs_and_selected_rows(write_text_file, tmp_path):
    table = read_table(write_text_file(REPORT), OPTIONS)
    result = table.frame.with_columns(n=pl.Series([7, 8, 90]), score=pl.Series([1 / 3, 0, 2.5]), bad=pl.col("n") > 0)
    write_table(table, result, tmp_path / "out.tsv", predicate=pl.col("bad"))
    assert (tmp_path / "out.tsv").read_text().splitlines() == [
        "ID\tDay\tDébit\tn\tscore\tbad",
        "00017\t13/03/2004\t2,60\t 7\t0,3333333333\ttrue",
        "00019\t15/03/2004\t1.204,10\t90\t2,5\ttrue",
    ]


@pytest.mark.parametrize(
    ("example", "fill", "expected"),
    [
        ("12.25", 13.33333, "13.33"),
        ("0.2", 0.123456, "0.123"),
        ("0.2", -1e-17, "0.0"),
        ("1.25e-9", 3.33333e-9, "3.33e-9"),
        ("1000000000.125", 1e9 + 1 / 3, "1000000000.333"),
        ("", 2 / 3, "0.6666666667"),
    ],
)
def test_write_rounds_to_column_digits(write_text_file, tmp_path, example, fill, expected):
    table = read_table(write_text_file(f"id,x\na,{example}\nb,\n"))
    write_table(table, table.frame.fill_null(fill), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[-1] == f"b,{expected}"


def test_write_aligns_rows_across_batches(write_text_file, tmp_path):
    values = np.random.default_rng(0).integers(0, 50, 150_000)
    table = read_table(write_text_file("id,x\n" + "".join(f"{i:07},{x or ''}\n" for i, x in enumerate(values))))
    write_table(table, table.frame.fill_null(0), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,x\n" + "".join(f"{i:07},{x}\n" for i, x in enumerate(values))


def test_parquet_output_is_typed(write_text_file, tmp_path):
    table = read_table(write_text_file(REPORT), OPTIONS)
    write_table(table, table.frame, tmp_path / "out.parquet")
    written = pl.read_parquet(tmp_path / "out.parquet")
    assert written.row(0, named=True) == {"ID": "00017", "Day": "13/03/2004", "Débit": 2.6, "n": 7}


def test_write_rejects_wrong_row_count(write_text_file, tmp_path):
    table = read_table(write_text_file(REPORT))
    with pytest.raises(WriteError, match="input's 3 rows"):
        write_table(table, table.frame.head(2), tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
