"""The hour that a naive local time repeats is taken in file order. Other duplicate times are refused."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import make_rank2_series, mask_cells

import subspace_fill as sf
from subspace_fill.frame.keys import sort_times


def make_local_times(step, start=datetime(2024, 10, 26, 20), zone="Europe/Paris"):
    times = pl.datetime_range(start, start.replace(day=start.day + 3), step, time_zone=zone, eager=True)
    return times.dt.replace_time_zone(None).alias("t")


def get_order(times, groups=None):
    return list(np.argsort(sort_times(times, groups)[0]))


@pytest.mark.parametrize("step", ["1h", "30m", "10m"])
@pytest.mark.parametrize(
    ("start", "zone"),
    [
        (datetime(2024, 10, 26), "Europe/Paris"),
        (datetime(2023, 11, 4), "America/Chicago"),
        (datetime(2024, 4, 6), "Australia/Sydney"),
    ],
)
def test_repeated_hour_keeps_file_order(step, start, zone):
    times = make_local_times(step, start, zone)
    assert times.n_unique() < len(times)
    assert get_order(times) == list(range(len(times)))
    assert get_order(times.reverse()) == list(reversed(range(len(times))))


def test_jittered_passes_are_not_interleaved():
    times = make_local_times("10m")
    times += pl.Series(np.random.default_rng(0).integers(0, 10**7, len(times))).cast(pl.Duration("us"))
    assert get_order(times) == list(range(len(times)))


def test_sorted_file_is_separated_by_occurrence():
    times = make_local_times("10m")
    np.testing.assert_array_equal(np.sort(sort_times(times.sort(), None)[0]), sort_times(times, None)[0])


def test_each_group_is_separated():
    times = make_local_times("30m")
    actual = sort_times(times.gather(np.repeat(np.arange(len(times)), 2)), np.tile([0, 1], len(times)))[0]
    np.testing.assert_array_equal(actual, np.repeat(sort_times(times, None)[0], 2))


@pytest.mark.parametrize("step", ["1h", "15m"])
def test_fill_keeps_times_and_inserts_only_absent_rows(step):
    times = make_local_times(step)
    actual = make_rank2_series(len(times)).with_columns(t=times)
    frame = mask_cells(actual, times.is_duplicated().arg_true(), "a").filter(pl.int_range(pl.len()) != 50)
    result = sf.fill(frame.lazy(), rank=2, order_by="t", insert_missing_rows=True).collect()
    assert_frame_equal(result, actual, abs_tol=0.5)


@pytest.mark.parametrize(
    ("times", "row", "message"),
    [
        (make_local_times("1h"), 30, "2024-10-28 01:00:00"),
        (make_local_times("1h"), 6, "2024-10-27 02:00:00"),
        (make_local_times("10m", zone="UTC"), 38, "2024-10-27 02:20:00"),
        (pl.datetime_range(datetime(2024, 10, 20), datetime(2024, 11, 9), "1d", eager=True), 7, "2024-10-27 00:00:00"),
    ],
    ids=["other hour", "three times", "one row of the hour", "daily"],
)
def test_duplicate_is_refused(times, row, message):
    with pytest.raises(sf.DataError, match=f"= {message}.*daylight saving time does not explain.*by="):
        sort_times(pl.concat([times[: row + 1], times[row:]]), None)
