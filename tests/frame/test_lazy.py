import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal
from tables import (
    COLUMNS,
    add_offsets,
    assert_filled,
    assert_filled_or_flagged,
    compute_fill_rmse,
    make_rank2_frame,
    make_rank2_series,
    mask_random_cells,
)

import subspace_fill as sf

FRAME = add_offsets(mask_random_cells(make_rank2_series(300), columns=COLUMNS[:6]), [20, 250], g=3).with_columns(
    site=pl.Series(["north", "south", "east"] * 100)
)
FIT_OPTIONS = {"cols": COLUMNS, "rank": 2}


@pytest.fixture(scope="module", params=["no model", "model", "ordered model"])
def options(request):
    if request.param == "no model":
        return FIT_OPTIONS
    return {"model": sf.fit(FRAME, **FIT_OPTIONS, order_by="t" if request.param == "ordered model" else None)}


def create_recording_source(frame):
    """Return a LazyFrame, and a list that records the columns and predicate of each read."""
    reads = []

    def generate_batches(names, predicate, limit, _):
        reads.append((names, predicate))
        rows = frame if predicate is None else frame.filter(predicate)
        yield rows.select(names or frame.columns)[:limit]

    return register_io_source(generate_batches, schema=frame.schema), reads


@pytest.mark.parametrize("operation", [sf.fill, sf.flag, sf.draw, sf.explain])
def test_source_is_unread_until_collect(options, operation):
    source, reads = create_recording_source(FRAME)
    result = operation(source, **options)
    schema = result.collect_schema()
    result.explain()
    assert reads == []
    expected = operation(FRAME, **options)
    assert_frame_equal(result.collect(), expected)
    assert reads
    assert schema == expected.schema
    if operation is sf.explain:
        assert {20, 250} <= set(expected["row"])
    else:
        assert_filled_or_flagged(expected.head(len(FRAME)), FRAME, [20, 250])


QUERIES = {
    "filter on a filled column": lambda frame: frame.filter(pl.col("a") > 10),
    "filter for nulls": lambda frame: frame.filter(pl.col("a").is_null()),
    "filter on an added column": lambda frame: frame.filter("a_filled"),
    "filter on another column": lambda frame: frame.filter(pl.col("site") == "north"),
    "filter against an aggregate": lambda frame: frame.filter(pl.col("a") > pl.col("a").mean()),
    "head": lambda frame: frame.head(7),
    "no rows": lambda frame: frame.head(0),
    "tail": lambda frame: frame.tail(7),
    "slice": lambda frame: frame.slice(100, 30),
    "filter, then head": lambda frame: frame.filter(pl.col("b") < 10).head(9),
    "head, then filter": lambda frame: frame.head(60).filter(pl.col("b") < 10),
    "one filled column": lambda frame: frame.select("c"),
    "other columns only": lambda frame: frame.select("site", "t"),
    "filter on a dropped column": lambda frame: frame.filter(pl.col("a") > 10).select("c"),
    "count": lambda frame: frame.select(pl.len()),
    "row index": lambda frame: frame.with_row_index().filter(pl.col("a") > 10),
    "top rows": lambda frame: frame.sort("a").head(5),
    "self join": lambda frame: frame.join(frame.select(pl.col("t") + 1, "a"), on="t").sort("t"),
}


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_later_query_preserves_fills(options, query, engine):
    lazy, eager = (sf.fill(frame, indicator=True, **options) for frame in (FRAME.lazy(), FRAME))
    assert_frame_equal(query(lazy).collect(engine=engine), query(eager))
    assert_filled(eager, FRAME)


def test_filter_and_projection_are_pushed_down():
    source, reads = create_recording_source(FRAME)
    sf.fill(source, model=sf.fit(FRAME, **FIT_OPTIONS)).filter(pl.col("site") == "north").select("a").collect()
    [(names, predicate)] = reads
    assert "t" not in names
    assert predicate.meta.root_names() == ["site"]


def test_scan_fill_sink_matches_eager(options, tmp_path):
    FRAME.write_parquet(tmp_path / "in.parquet", row_group_size=40)
    pl.scan_parquet(tmp_path / "in.parquet").subspace.fill(**options).sink_parquet(tmp_path / "out.parquet")
    expected = sf.fill(FRAME, **options)
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), expected)
    assert_filled(expected, FRAME)


def test_fit_samples_whole_input():
    rank1_rows = make_rank2_frame(90_000).select(
        pl.col(name) * 0 + 10 + (pl.col("a") - 10) * np.cos(k * np.pi / 8) for k, name in enumerate(COLUMNS)
    )
    model = sf.fit(pl.concat([rank1_rows, make_rank2_frame(30_000, seed=1)]).lazy(), rank=2)
    actual = make_rank2_frame(seed=2)
    masked = mask_random_cells(actual)
    assert model.table.row_count == 120_000
    assert compute_fill_rmse(sf.fill(masked, model=model), masked, actual) < 0.1


def test_fit_samples_rarely_observed_column():
    training_data = make_rank2_frame(300_000).with_columns(
        pl.when(pl.int_range(pl.len()).is_between(200_001, 200_030)).then("h")
    )
    actual = make_rank2_frame(seed=2)
    masked = mask_random_cells(actual, columns=["h"])
    assert compute_fill_rmse(sf.fill(masked, model=sf.fit(training_data.lazy(), rank=2)), masked, actual) < 0.1
