"""`insert_missing_rows` restores each group's time grid, and a report counts the absent rows."""

from datetime import date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from tables import COLUMNS, make_rank2_series, mask_cells

import subspace_fill as sf
from subspace_fill.config import FitConfig
from subspace_fill.frame import absent_rows

ACTUAL = make_rank2_series(300)
DROPPED = [3, 20, 21, 22, 41]
STEPS = pl.int_range(60, eager=True)


def make_range(start, step, count=60, **options):
    first = pl.Series([start]).dt.replace_time_zone(options.get("time_zone")) if options else pl.Series([start])
    return pl.concat(first.dt.offset_by(f"{index * step[0]}{step[1]}") for index in range(count))


DAYS = make_range(date(2024, 1, 1), (1, "d"), 84)
HOURS = pl.datetime_range(datetime(2024, 1, 1), datetime(2024, 2, 1), "1h", eager=True)
GRIDS = {
    "int": 5 * STEPS.cast(pl.Int16) - 70,
    "large uint": STEPS.cast(pl.UInt64) + 2**50,
    "float": (STEPS / 10).round(1),
    "float32": (STEPS / 10).round(1).cast(pl.Float32),
    "decimal": (STEPS / 4).cast(pl.Decimal(8, 2)),
    "date": DAYS,
    "week": make_range(date(2024, 1, 3), (1, "w")),
    "nanoseconds": (STEPS * 7_001 + 1_700_000_000 * 10**9).cast(pl.Datetime("ns")),
    "duration": (STEPS * 250).cast(pl.Duration("ms")),
    "time of day": pl.time_range(time(8), time(9), "1m", eager=True),
    "hours across DST": make_range(datetime(2024, 10, 26, 5), (1, "h"), time_zone="Europe/Paris"),
    "days across DST": make_range(datetime(2024, 3, 10), (1, "d"), time_zone="Europe/Paris"),
    "UTC days across DST": make_range(datetime(2024, 3, 10), (24, "h"), time_zone="Europe/Paris"),
    "month start": make_range(date(2020, 1, 1), (1, "mo")),
    "month end": make_range(date(2020, 1, 31), (1, "mo")),
    "day 30 after February": make_range(date(2019, 12, 30), (1, "mo")),
    "zoned quarter": make_range(datetime(2000, 1, 15, 6), (3, "mo"), time_zone="America/New_York"),
    "year": make_range(date(1950, 7, 1), (1, "y")),
    "weekdays": DAYS.filter(DAYS.dt.weekday() < 6),
    "business hours": HOURS.filter((HOURS.dt.weekday() < 6) & HOURS.dt.hour().is_between(9, 16)),
}


@pytest.fixture(scope="module")
def model():
    return sf.fit(ACTUAL, rank=2, order_by="t")


def drop_rows(frame, indices):
    return frame.filter(~pl.int_range(pl.len()).is_in(list(indices)))


def find_absent_keys(keys, by=None):
    config = FitConfig.from_options({"order_by": "t", "by": by})
    return absent_rows.find_absent_rows(keys.lazy(), config, None).keys


@pytest.mark.parametrize("times", GRIDS.values(), ids=GRIDS)
def test_grid_is_restored(times):
    keys = times.to_frame("t")
    assert find_absent_keys(keys).is_empty()
    assert_frame_equal(find_absent_keys(drop_rows(keys, DROPPED)), keys[DROPPED], check_exact=True)


def test_step_of_sparse_series():
    kept = np.flatnonzero(np.random.default_rng(0).random(1000) < 0.25)
    expected = np.setdiff1d(np.arange(kept[0], kept[-1]), kept)
    assert find_absent_keys(pl.DataFrame({"t": 10 * kept}))["t"].to_list() == list(10 * expected)


@pytest.mark.parametrize("jitter_seconds", [1, 40])
def test_jittered_times(jitter_seconds):
    seconds = 600 * np.arange(300) + np.random.default_rng(0).integers(-jitter_seconds, jitter_seconds + 1, 300)
    keys = pl.DataFrame({"t": pl.Series(1000 * seconds).cast(pl.Datetime("ms"))})
    dropped = [*DROPPED, *range(100, 150)]
    actual = find_absent_keys(drop_rows(keys, dropped))["t"].dt.epoch("ms").to_numpy() / 1000
    np.testing.assert_allclose(actual, 600 * np.array(dropped), atol=2 * jitter_seconds)
    assert (actual % 1 == 0).all()


def test_row_off_the_grid_does_not_shift_it():
    times = [*range(0, 200, 10), 193, *range(220, 400, 10)]
    assert find_absent_keys(pl.DataFrame({"t": times}))["t"].to_list() == [200, 210]


def test_long_outage_is_no_schedule():
    keys = DAYS.to_frame("t")[:40]
    assert_frame_equal(find_absent_keys(drop_rows(keys, range(3, 37))), keys[3:37])


@pytest.mark.parametrize("fraction", [0.1, 0.3, 0.6])
def test_random_absence_is_no_schedule(fraction):
    keys = pl.datetime_range(datetime(2024, 1, 1), datetime(2024, 1, 4), "1m", eager=True).to_frame("t")
    dropped = 1 + np.flatnonzero(np.random.default_rng(0).random(len(keys) - 2) < fraction)
    assert_frame_equal(find_absent_keys(drop_rows(keys, dropped)), keys[dropped])


def test_each_group_has_its_own_step_and_span():
    grids = {"daily": DAYS, None: GRIDS["week"], "monthly": GRIDS["month end"]}
    parts = [pl.DataFrame({"t": times}).select(site=pl.lit(site, pl.String), t="t") for site, times in grids.items()]
    actual = find_absent_keys(pl.concat(drop_rows(part, DROPPED) for part in parts), "site")
    assert_frame_equal(actual, pl.concat(part[DROPPED] for part in parts))


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize("is_descending", [False, True])
def test_fill_equals_fill_of_empty_rows(model, frame_type, is_descending):
    complete = ACTUAL.with_columns(pl.col("a").cast(pl.Float32), note=pl.lit("x"), tags=pl.lit([1]))
    empty_rows = complete.with_columns(pl.when(~pl.col("t").is_in(DROPPED)).then(pl.exclude("t")))
    options = {"model": model, "interval": 0.9, "indicator": True}
    frame = frame_type(drop_rows(complete, DROPPED).sort("t", descending=is_descending))
    actual = frame.subspace.fill(insert_missing_rows=True, **options).lazy().collect()
    assert_frame_equal(actual, sf.fill(empty_rows, **options).sort("t", descending=is_descending))
    assert sorted(actual.filter("a_filled")["t"]) == DROPPED


def test_unsorted_rows_keep_their_order(model):
    frame = drop_rows(ACTUAL, DROPPED).sample(fraction=1, shuffle=True, seed=0)
    actual = sf.fill(frame, model=model, insert_missing_rows=True)
    assert_frame_equal(actual.filter(~pl.col("t").is_in(DROPPED)), frame)
    assert_frame_equal(actual.sort("t"), sf.fill(mask_cells(ACTUAL, DROPPED), model=model))


@pytest.mark.parametrize("sort_columns", [["t", "site"], ["site", "t"]])
def test_groups_keep_keys_and_sort_order(sort_columns):
    sites = pl.Enum(["north", "south"])
    complete = pl.concat(ACTUAL.with_columns(site=pl.lit(site, sites)) for site in sites.categories).sort(sort_columns)
    frame = complete.filter(~(pl.col("t").is_in(DROPPED) & (pl.col("site") == "south")) & (pl.col("t") != 90))
    actual = sf.fill(frame, rank=2, by="site", order_by="t", insert_missing_rows=True)
    assert_frame_equal(actual, complete, abs_tol=1)


def test_short_batch_takes_model_step(model):
    assert sf.fill(ACTUAL[[0, 2, 4]], model=model, insert_missing_rows=True)["t"].to_list() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("row_count", [0, 1])
def test_batch_without_gap(model, row_count):
    frame = ACTUAL.head(row_count)
    assert_frame_equal(sf.fill(frame.lazy(), model=model, insert_missing_rows=True, max_gap=1).collect(), frame)


def test_draw_inserts_rows(model):
    draws = sf.draw(drop_rows(ACTUAL, DROPPED), 2, model=model, insert_missing_rows=True)
    assert_series_equal(draws["t"], pl.concat([ACTUAL["t"]] * 2))
    assert not draws["a"].has_nulls()


@pytest.mark.parametrize("is_inserted", [False, True])
def test_report_counts_absent_rows(model, is_inserted):
    report = sf.report(drop_rows(ACTUAL, DROPPED).lazy(), model=model, insert_missing_rows=is_inserted)
    rows = report.summary.rows
    assert (rows["total"], rows["absent"], rows["inserted"]) == (295, 5, 5 * is_inserted)
    assert report.summary.cells["filled"] == 5 * len(COLUMNS) * is_inserted
    assert "lacks <b>5 rows</b>" in report.html


def test_count_spans_block_boundaries(model, monkeypatch):
    monkeypatch.setattr(absent_rows, "_COUNT_BLOCK_ROWS", 20)
    frame = ACTUAL.filter(pl.col("t") % 21 != 20)
    assert absent_rows.count_absent_rows(frame.lazy(), model, len(frame)) == 14


def test_irregular_times_are_refused_and_not_counted(model):
    frame = ACTUAL.with_columns(t=np.random.default_rng(0).exponential(size=300).cumsum())
    with pytest.raises(sf.DataError, match=r"requires a regular step.*'t'"):
        sf.fill(frame, model=model, insert_missing_rows=True)
    assert sf.report(frame, model=model).summary.rows["absent"] == 0


def test_mistyped_year_is_refused():
    times = [datetime(2024, 1, 1) + timedelta(seconds=index) for index in range(299)] + [datetime(2204, 1, 1)]
    with pytest.raises(sf.DataError, match=r"limit .* is 100,000\. At a step of 0:00:01, .* to 2204-01-01"):
        sf.fill(ACTUAL.with_columns(t=pl.Series(times)), order_by="t", insert_missing_rows=True)


def test_requires_time_column_and_frame():
    with pytest.raises(sf.OptionError, match=r"insert_missing_rows=True requires a time column.*order_by="):
        sf.fill(ACTUAL.lazy(), insert_missing_rows=True)
    with pytest.raises(sf.OptionError, match="Call fill on the frame"):
        pl.struct(pl.all()).subspace.fill(order_by="t", insert_missing_rows=True)
