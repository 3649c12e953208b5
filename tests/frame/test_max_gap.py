"""`max_gap` leaves a longer run of missing cells wholly null."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import make_rank2_series, mask_cells

import subspace_fill as sf
from subspace_fill.frame import execution

ACTUAL = make_rank2_series(300).with_columns(t=datetime(2024, 1, 1) + pl.duration(hours="t"))
SHORT_RUNS = [0, 1, 2, 50, 51, 52]
LONG_RUNS = [100, 101, 102, 103, 296, 297, 298, 299]
MASKED = mask_cells(mask_cells(ACTUAL, SHORT_RUNS + LONG_RUNS, "a"), [101], "b")


@pytest.fixture(scope="module")
def model():
    return sf.fit(ACTUAL, rank=2, order_by="t")


def find_nulls(column):
    return column.is_null().arg_true().to_list()


@pytest.mark.parametrize("max_gap", [3, "3h", "3h59m", timedelta(hours=3)])
def test_only_longer_runs_stay_null(model, max_gap):
    options = {"model": model, "interval": 0.9, "indicator": True}
    expected = mask_cells(sf.fill(MASKED, **options), LONG_RUNS, ["a", "a_lower", "a_upper"])
    expected = expected.with_columns(pl.col("a_filled") & pl.col("a").is_not_null())
    assert_frame_equal(sf.fill(MASKED, max_gap=max_gap, **options), expected)
    assert find_nulls(MASKED["a"]) == SHORT_RUNS + LONG_RUNS


def test_every_interface(model):
    options = {"model": model, "max_gap": "3h"}
    struct = MASKED.select(pl.struct(pl.all()).subspace.fill(**options)).to_series().struct.unnest()
    shuffled = sf.fill(MASKED.sample(fraction=1, shuffle=True, seed=0).lazy(), **options).collect().sort("t")
    for result in (struct, shuffled, sf.draw(MASKED, 1, **options), sf.fill(MASKED, repair=True, **options)):
        assert find_nulls(result["a"]) == LONG_RUNS
    cells = sf.report(MASKED, **options).summary.cells
    assert (cells["filled"], cells["left"], cells["over_max_gap"]) == (7, 8, 8)


def test_absent_rows_count_toward_duration(model):
    frame = mask_cells(ACTUAL, [50], "a").filter(~pl.int_range(pl.len()).is_in([48, 49, 51]))
    assert find_nulls(sf.fill(frame, model=model, max_gap="3h")["a"]) == [48]
    assert find_nulls(sf.fill(frame, model=model, max_gap="4h")["a"]) == []
    assert find_nulls(sf.fill(frame, model=model, max_gap=3)["a"]) == []
    inserted = sf.fill(frame, model=model, max_gap=3, insert_missing_rows=True)
    assert (find_nulls(inserted["a"]), find_nulls(inserted["b"])) == ([48, 49, 50, 51], [])


@pytest.mark.parametrize(
    ("times", "max_gap"),
    [
        (ACTUAL["t"] + pl.Series(np.random.default_rng(0).integers(-60, 60, 300) * 1000).cast(pl.Duration("ms")), "3h"),
        (pl.date_range(date(2000, 1, 1), date(2024, 12, 1), "1mo", eager=True), "3mo"),
    ],
    ids=["jittered", "monthly"],
)
def test_duration_counts_whole_steps(times, max_gap):
    assert find_nulls(sf.fill(MASKED.with_columns(t=times), rank=2, order_by="t", max_gap=max_gap)["a"]) == LONG_RUNS


def test_runs_end_with_their_group():
    frame = mask_cells(ACTUAL, [148, 149, 150, 151, 200, 201, 202], "a").with_columns(site=pl.int_range(300) // 150)
    assert find_nulls(sf.fill(frame, rank=2, by="site", order_by="t", max_gap="2h")["a"]) == [200, 201, 202]


def test_run_may_be_longer_than_stream_window(model, monkeypatch):
    monkeypatch.setattr(execution, "STREAM_BATCH_ROWS", 1_000)
    length = 8 * model.fitted.predictor.context_row_count
    frame = make_rank2_series(2 * length + 30).with_columns(t=datetime(2024, 1, 1) + pl.duration(hours="t"))
    long_run = range(length + 20, 2 * length + 21)
    frame = mask_cells(frame, [*range(10, length + 10), *long_run], "a")
    assert len(list(execution.iterate_windows(frame.lazy(), model))) > 2
    assert find_nulls(sf.fill(frame.lazy(), model=model, max_gap=f"{length}h").collect()["a"]) == list(long_run)


@pytest.mark.parametrize("max_gap", [0, -1, 2.5, True, "6", "6 hours", "0h", "", timedelta(hours=-1)])
def test_invalid_value(model, max_gap):
    with pytest.raises(sf.OptionError, match="max_gap must be a positive duration"):
        sf.fill(MASKED, model=model, max_gap=max_gap)


def test_requires_matching_time_column():
    with pytest.raises(sf.OptionError, match=r"max_gap= requires a time column.*order_by="):
        sf.fill(MASKED.lazy(), max_gap=3)
    with pytest.raises(sf.OptionError, match="a row count, since 't' is numeric"):
        sf.fill(make_rank2_series(50).lazy(), order_by="t", max_gap="3h")
