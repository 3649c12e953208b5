import polars as pl
import pytest

from subspace_fill.errors import ColumnError, OptionError
from subspace_fill.files import AmbiguousError, ReadError, ReadOptions, csv, read_table

pytestmark = pytest.mark.usefixtures("each_parser")

CLEAN = "site,flow,count\nOrléans,1234.5,7\nNîmes,,8\nSète,-0.25,9\n"
ROWS = [("Orléans", 1234.5, 7), ("Nîmes", None, 8), ("Sète", -0.25, 9)]
VARIANTS = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "padding": CLEAN.replace(",", " , "),
    "title": "Plant report\n\n" + CLEAN,
    "details": "Exported,2024-01-05\nRows,3\n\n" + CLEAN,
    "group names": "where,what,what\n" + CLEAN,
    "units": CLEAN.replace("count\n", "count\n,l/s,pieces\n"),
    "dashes for units": CLEAN.replace("count\n", "count\n,-,-\n"),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "blank rows": CLEAN.replace("8\n", "8\n\n,,\n  \n") + ",,\n\n",
    "blank columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "total": CLEAN + "Total,1234.25,24\n",
    "note": CLEAN + "\nMeasured by the night shift\n",
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": CLEAN.replace("1234", "1\u00a0234"),
    "brackets": CLEAN.replace("-0.25", "(0.25)"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "trailing minus": CLEAN.replace("-0.25", "0.25-"),
    "padded quotes": CLEAN.replace(",1234.5", ', "1,234.5"'),
    **{token: CLEAN.replace(",,", f",{token},") for token in ("NA", "N/A", "#N/A", "null", "NaN", "-", " nan ")},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_format_variants_give_same_table(write_text_file, variant):
    table = read_table(write_text_file(VARIANTS[variant]))
    assert table.frame.collect_schema() == {"site": pl.String, "flow": pl.Float64, "count": pl.Int64}
    assert table.frame.collect().rows() == ROWS
    assert (table.numeric_columns, table.row_count) == (["flow", "count"], 3)


@pytest.mark.parametrize("encoding", ["utf_8_sig", "utf_16", "cp1252"])
def test_read_detects_encoding(write_text_file, encoding):
    assert read_table(write_text_file(CLEAN, encoding=encoding)).frame.collect().to_dict(as_series=False)["site"] == [
        row[0] for row in ROWS
    ]


def test_columns_take_requested_names(write_text_file):
    table = read_table(write_text_file("ID,Flow Rate ,n\n1,2.5,3\n"), ReadOptions(numbers=["flow_rate"], keys=["id"]))
    assert table.frame.collect().to_dicts() == [{"id": "1", "flow_rate": 2.5, "n": 3}]
    assert table.numeric_columns == ["flow_rate"]


def test_absent_column_lists_available_names(write_text_file):
    with pytest.raises(ColumnError, match=r"no column 'x'\. Its columns are 'site', 'flow', 'count'"):
        read_table(write_text_file(CLEAN), ReadOptions(numbers=["x"]))


def test_ids_and_large_integers_stay_exact(write_text_file):
    table = read_table(write_text_file(f"id,serial,n\n00017,{10**20},{2**53 + 1}\n00018,5,1\n"))
    assert table.frame.collect().row(0) == ("00017", str(10**20), 2**53 + 1)
    assert "'id' looks like ids" in table.notices[0]


def test_late_non_numeric_cell_reports_line(write_text_file):
    path = write_text_file('note,x\n"two\nlines",1.5\n' + "a,2.5\n" * 300 + "b,<0.5\n")
    with pytest.raises(ReadError, match=r"in.csv, line 304: '<0.5' in column 'x' is not a number"):
        read_table(path)
    assert read_table(path, ReadOptions(missing=["<0.5"])).frame.collect()["x"][-2:].to_list() == [2.5, None]


def test_excluded_text_column_gives_notice(write_text_file):
    table = read_table(write_text_file("lead,share,y\n<0.5,4%,1\n<0.5,5%,2\n0.7,6%,3\n"))
    assert table.numeric_columns == ["y"]
    for name, notice in zip(("lead", "share"), table.notices, strict=True):
        assert notice.startswith(f"Column '{name}' stays text") and notice.endswith("line 2.")


def test_declared_sentinels_match_by_value(write_text_file):
    table = read_table(write_text_file("a;b\n-200,0;-200\n2,5;3\n"), ReadOptions(missing=["-200"]))
    assert table.frame.collect().rows() == [(None, None), (2.5, 3)]


def test_decimal_mark_is_ambiguous(write_text_file):
    path = write_text_file("a;b\n950;1\n1.234;2\n")
    with pytest.raises(AmbiguousError, match=r"line 3: '1.234' in column 'a' .* --decimal"):
        read_table(path)
    assert read_table(path, ReadOptions(decimal=",")).frame.collect()["a"].to_list() == [950, 1234]
    assert read_table(path, ReadOptions(decimal=".")).frame.collect()["a"].to_list() == [950, 1.234]


def test_read_rejects_mixed_decimal_marks(write_text_file):
    with pytest.raises(ReadError, match=r"line 4: '3.5' .* --decimal"):
        read_table(write_text_file("a;b\n1,5;1\n2,5;2\n3.5;3\n"))


def test_read_rejects_column_with_other_mark(write_text_file):
    with pytest.raises(ReadError, match=r"line 2: '2.5' in column 'c' .* --decimal"):
        read_table(write_text_file("a;b;c\n1,5;1,5;2.5\n"))


def test_thousands_commas_are_ambiguous(write_text_file):
    with pytest.raises(AmbiguousError, match="'b' seems to have ',' between thousands"):
        read_table(write_text_file("a;b\n1,5;1,360\n2,5;955\n3,5;939\n"))


def test_read_keeps_nul_character(write_text_file):
    assert read_table(write_text_file("a,b\nx\0,1\n")).frame.collect().rows() == [("x\0", 1)]


@pytest.mark.parametrize("title", ["", "Depths, May\n\n"])
def test_separator_detection_ignores_header_commas(write_text_file, title):
    table = read_table(write_text_file(title + "a, m;b, m\n1,5;2,5\n"))
    assert table.frame.collect().to_dicts() == [{"a, m": 1.5, "b, m": 2.5}]


def test_failed_measurements_are_not_units(write_text_file):
    with pytest.raises(ReadError, match="line 2: 'ND'"):
        read_table(write_text_file("id,a,b\nx,ND,ND\ny,2,3\nz,5,6\n"))


def test_headerless_file_is_ambiguous(write_text_file):
    path = write_text_file("1.5,7,2\n2.5,8,3\n")
    with pytest.raises(AmbiguousError, match="--header-row 0"):
        read_table(path)
    assert read_table(path, ReadOptions(header_row=0)).frame.collect()["column_1"].to_list() == [1.5, 2.5]


def test_wavelength_header_gives_names(write_text_file):
    assert read_table(write_text_file("id,400,402,404\na,0.1,0.3,0.2\n")).numeric_columns == ["400", "402", "404"]


def test_read_handles_unusual_names(write_text_file):
    table = read_table(write_text_file(",a,a,^a.*$,*\n0,1,2,3,4\n", "x[1].csv"))
    assert table.frame.collect().to_dicts() == [{"column_1": 0, "a": 1, "a_2": 2, "^a.*$": 3, "*": 4}]


def test_empty_columns_are_numeric(write_text_file):
    assert read_table(write_text_file("a,b\n1,\n2,\n")).frame.collect_schema()["b"] == pl.Float64
    assert read_table(write_text_file("a,b\n")).frame.collect().shape == (0, 2)


def test_average_category_is_not_footer(write_text_file):
    assert read_table(write_text_file("grade,x\nAverage,1\nGood,2\nAverage,3\n")).row_count == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n" + "1,2\n" * 300 + "1,234,5\n", "line 302 has 3 cells but the header has 2"),
        ("a,b\n" + "1,2\n" * 300 + '"3,4\n5,6\n', "line 302 has a quotation mark"),
        ("a,b,c\n1,2,3\n4,5", "truncated in its last line"),
        ("a,b\nx,y\n", "no numeric column"),
    ],
    ids=["empty", "long row", "open quote", "truncated", "text only"],
)
def test_read_rejects_damaged_file(write_text_file, text, message):
    with pytest.raises(ReadError, match=message):
        read_table(write_text_file(text))


def test_large_file_requires_utf8(write_text_file, monkeypatch):
    monkeypatch.setattr(csv, "MAX_DECODE_BYTES", 10)
    with pytest.raises(ReadError, match="must be UTF-8"):
        read_table(write_text_file(CLEAN, encoding="cp1252"))


def test_locate_rows_counts_skipped_lines(write_text_file):
    path = write_text_file('Title\n\nnote,x,y\n"a\nb",1,2\n\nc,3,4\n')
    assert list(map(str, read_table(path).locate_rows([1, 0]))) == [f"{path}, line 7", f"{path}, line 4"]


def test_read_options_validate_values():
    assert ReadOptions(separator="tab").separator == "\t"
    with pytest.raises(OptionError, match=r"^decimal must be '\.' or ','; got decimal='point'"):
        ReadOptions(decimal="point")
