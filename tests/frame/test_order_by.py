from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import (
    COLUMNS,
    add_offsets,
    assert_filled,
    assert_filled_or_flagged,
    compute_fill_rmse,
    make_rank2_series,
    mask_cells,
    mask_random_cells,
    set_cells,
)

import subspace_fill as sf

ACTUAL = make_rank2_series(600)
MASKED = mask_random_cells(ACTUAL, 0.2)
BATCH = mask_random_cells(make_rank2_series(300, seed=1), 0.2, seed=1)
OPERATIONS = {
    "fill": lambda frame, model: sf.fill(frame, model=model, interval=0.9),
    "flag": lambda frame, model: sf.flag(frame, model=model),
    "repair": lambda frame, model: sf.fill(frame, model=model, repair=True),
    "draw": lambda frame, model: sf.draw(frame, 1, model=model),
}
for_each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
for_each_deterministic_operation = pytest.mark.parametrize(
    "operation", list(OPERATIONS.values())[:3], ids=list(OPERATIONS)[:3]
)


@pytest.fixture(scope="module", params=[2, "auto"])
def rank(request):
    return request.param


@pytest.fixture(scope="module")
def model(rank):
    return sf.fit(MASKED, rank=rank, order_by="t")


@pytest.fixture(scope="module")
def causal_model(rank):
    return sf.fit(MASKED, rank=rank, order_by="t", causal=True)


def add_spike(frame, row_index):
    """Return `frame` with a row that must be flagged at `row_index`."""
    return set_cells(frame, [row_index], a=16.0, b=4.0, c=16.0)


def shuffle_rows(frame):
    return frame.sample(fraction=1, shuffle=True, seed=0)


@for_each_deterministic_operation
@pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])
def test_unsorted_rows_keep_their_order(model, operation, frame_type):
    frame = add_spike(BATCH, 100)
    expected = operation(frame, model)
    assert_frame_equal(operation(frame_type(shuffle_rows(frame)), model).lazy().collect(), shuffle_rows(expected))
    assert_filled_or_flagged(expected, frame, [100])


def test_fit_ignores_row_order():
    expected = sf.fill(MASKED, rank=2, order_by="t")
    assert_frame_equal(sf.fill(shuffle_rows(MASKED), rank=2, order_by="t"), shuffle_rows(expected))
    assert_filled(expected, MASKED)


@pytest.mark.parametrize(
    "time",
    [
        pl.col("t") / 10,
        pl.col("t").cast(pl.Date),
        datetime(2025, 3, 20) + pl.duration(hours="t"),
        (datetime(2025, 3, 20) + pl.duration(hours="t")).dt.convert_time_zone("Europe/Paris").dt.cast_time_unit("ns"),
        (pl.col("t") * 100).cast(pl.Datetime("ns")),
    ],
    ids=["float", "date", "datetime", "across a DST change", "under a microsecond apart"],
)
def test_fill_ignores_time_dtype(time):
    result = sf.fill(MASKED.with_columns(t=time), rank=2, order_by="t")
    assert_frame_equal(result.drop("t"), sf.fill(MASKED, rank=2, order_by="t").drop("t"))
    assert_filled(result, MASKED)


@for_each_deterministic_operation
def test_context_stays_within_group(operation):
    def concat_sites(north, south):
        south = south.with_columns(pl.col("t") + len(north) - 5, site=pl.lit("south"))
        return pl.concat([north.with_columns(site=pl.lit("north")), south])

    model = sf.fit(concat_sites(MASKED, BATCH), rank=2, by="site", order_by="t")
    frame = concat_sites(
        mask_cells(add_spike(BATCH, 100), [298, 299]), mask_cells(add_spike(MASKED, 100), [0, 1])
    ).sort("t")
    for site in ("north", "south"):
        expected = operation(frame.filter(site=site), model)
        assert_frame_equal(operation(frame, model).filter(site=site), expected)
        assert_filled_or_flagged(expected, frame.filter(site=site), [100])


@for_each_deterministic_operation
def test_time_jump_splits_series(model, operation):
    before = mask_cells(add_spike(BATCH, 100), [299], COLUMNS[1:])
    after = mask_cells(MASKED, [0], COLUMNS[1:]).with_columns(pl.col("t") + 50_000)
    result = operation(pl.concat([before, after]), model)
    assert_frame_equal(result, pl.concat([operation(before, model), operation(after, model)]))
    assert_filled_or_flagged(result, pl.concat([before, after]), [100])


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize(("time", "message"), [(40, "'t' = 40.*by="), (None, "'t'.*Drop")], ids=["duplicate", "null"])
def test_duplicate_or_null_time_raises(model, frame_type, time, message):
    frame = frame_type(set_cells(BATCH, [41], t=time))
    for options in ({"model": model}, {"rank": 2, "order_by": "t"}):
        with pytest.raises(sf.SubspaceError, match=message):
            sf.fill(frame, **options).lazy().collect()


def test_model_requires_time_column(model):
    assert model.columns == COLUMNS
    with pytest.raises(sf.SubspaceError, match="'t'"):
        sf.fill(BATCH.drop("t"), model=model)


@for_each_operation
@pytest.mark.parametrize("split_index", [1, 101, 153, 202])
def test_causal_ignores_later_rows(causal_model, operation, split_index):
    # `split_index` falls after a spike, inside a missing run and inside a flatline.
    frame = mask_cells(add_offsets(BATCH, [100], a=3, b=3), range(150, 156))
    frame = set_cells(frame, range(198, 230), c=10.0)
    result = operation(frame, causal_model)
    assert_filled_or_flagged(result, frame, [100])
    expected = result.head(split_index)
    assert_frame_equal(operation(frame.head(split_index), causal_model), expected)
    assert_frame_equal(
        operation(pl.concat([frame.head(split_index), MASKED.slice(split_index)]), causal_model).head(split_index),
        expected,
    )


def test_noncausal_uses_later_rows(model):
    frame = mask_cells(BATCH, [100])
    assert sf.fill(frame, model=model).row(100) != sf.fill(frame.head(101), model=model).row(100)


def test_empty_row_fills_from_neighbors(model, causal_model):
    frame = mask_cells(ACTUAL, [100, 300])
    assert compute_fill_rmse(sf.fill(frame, model=model), frame, ACTUAL) < 0.1
    assert compute_fill_rmse(sf.fill(frame, model=causal_model), frame, ACTUAL) < 0.3


def test_interval_widens_inside_missing_run(model):
    result = sf.fill(mask_cells(ACTUAL, range(100, 109)), model=model, interval=0.9)
    width = result["a_upper"] - result["a_lower"]
    assert 0 < width[100] < width[104] > width[108] > 0


def test_isolated_empty_row_without_season_stays_null(rank):
    model = sf.fit(MASKED, rank=rank, order_by="t", periods=[])
    result = sf.fill(mask_cells(make_rank2_series(2_300), range(100, 2_200)), model=model)
    assert result.drop("t").row(1_150) == (None,) * 8
    assert None not in result.row(100)


@pytest.mark.parametrize("row_count", [0, 1, 2])
def test_fill_accepts_short_batch(model, row_count):
    result = sf.fill(BATCH.head(row_count), model=model)
    assert_frame_equal(result, make_rank2_series(300, seed=1).head(row_count), abs_tol=0.2)


@pytest.mark.parametrize("layout", ["one series", "interleaved groups", "group after group"])
def test_sorted_stream_matches_eager(layout):
    row_count = 230_000  # more than two batches
    frame = mask_random_cells(make_rank2_series(row_count)).with_columns(site=pl.lit(0))
    # A missing run spans each batch boundary that is a multiple of 500.
    frame = mask_cells(frame, np.flatnonzero(np.arange(row_count) % 500 > 480))
    frame = mask_cells(frame, np.flatnonzero(np.arange(row_count) % 500 < 10), "abc")
    if layout != "one series":
        frame = frame.with_columns(site=pl.col("t") // (row_count // 2), t=pl.col("t") % (row_count // 2))
        frame = frame.sort("t", "site") if layout == "interleaved groups" else frame
    model = sf.fit(frame.head(2_000), COLUMNS, rank=2, order_by="t", by=None if layout == "one series" else "site")
    frame = add_spike(frame, 200_100)
    stream = pl.concat(frame.iter_slices(33_333), rechunk=False).lazy()
    for operation in (sf.fill, sf.flag):
        expected = operation(frame, model=model)
        assert_frame_equal(operation(stream, model=model).collect(), expected, rel_tol=1e-9)
        assert_filled_or_flagged(expected, frame, [200_100])
