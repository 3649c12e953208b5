import datetime as dt

import polars as pl
import pytest

from subspace_fill.files import AmbiguousError, ReadError, ReadOptions, read_table

DAY = dt.datetime(2024, 1, 31)
EVENING = dt.datetime(2024, 1, 31, 18, 5)


@pytest.fixture
def parse_times(write_text_file):
    def parse_times(*values, **options):
        path = write_text_file("t;x\n" + "".join(f"{value};1\n" for value in values))
        return read_table(path, ReadOptions(time=["t"], **options)).frame.collect()["t"].to_list()

    return parse_times


@pytest.mark.parametrize(
    "text", ["2024-01-31", "2024/01/31", "31/01/2024", "1/31/24", "31.01.2024", "31 Jan 2024", "January 31, 2024"]
)
def test_parse_date_formats(parse_times, text):
    assert parse_times(text, "") == [DAY, None]


@pytest.mark.parametrize(
    "text", ["2024-01-31T18:05:00", "2024-01-31T19:05:00+01:00", "2024-01-31 18:05:00.000Z", "1/31/2024 6:05 PM"]
)
def test_parse_datetime_formats(parse_times, text):
    assert parse_times(text) == [EVENING]


def test_parse_midnight_without_time(parse_times):
    assert parse_times("31/01/2024", "31/01/2024 18:05") == [DAY, EVENING]


def test_day_month_order_is_ambiguous(parse_times):
    with pytest.raises(AmbiguousError, match=r"line 3: '01/02/2024' .* --day-first"):
        parse_times("01/01/2024", "01/02/2024")
    assert parse_times("01/02/2024", day_first=True) == [dt.datetime(2024, 2, 1)]
    assert parse_times("01/02/2024", day_first=False) == [dt.datetime(2024, 1, 2)]
    assert parse_times("01/02/24", date_format="%y/%m/%d") == [dt.datetime(2001, 2, 24)]


def test_late_row_determines_day_month_order(parse_times):
    assert parse_times(*["01/02/2024"] * 500, "13/02/2024")[0] == dt.datetime(2024, 2, 1)


def test_invalid_date_reports_line(parse_times):
    with pytest.raises(ReadError, match=r"line 3: '2024-02-30' .* --date-format"):
        parse_times("2024-02-28", "2024-02-30")


def test_numeric_time_requires_format_to_parse(parse_times):
    assert parse_times("10", "20") == [10, 20]
    assert parse_times("20240131", date_format="%Y%m%d") == [DAY]


@pytest.mark.parametrize("time_columns", [["Date"], ["Date", "Time"]])
def test_date_and_time_columns_are_joined(write_text_file, time_columns):
    table = read_table(write_text_file("Date;Time;x\n31/01/2024;18.05.00;2,6\n"), ReadOptions(time=time_columns))
    assert (table.time_column, table.numeric_columns) == ("Date", ["x"])
    assert table.frame.collect().rows() == [(EVENING, "18.05.00", 2.6)]


def test_typed_date_and_time_are_joined(tmp_path):
    pl.DataFrame({"d": [DAY.date()], "t": [EVENING.time()], "x": [1]}).write_parquet(tmp_path / "in.parquet")
    assert read_table(tmp_path / "in.parquet", ReadOptions(time=["d", "t"])).frame.collect()["d"][0] == EVENING
