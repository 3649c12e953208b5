import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import COLUMNS, assert_filled, compute_fill_rmse, make_rank2_frame, mask_random_cells

import subspace_fill as sf


def make_site(key, row_count, seed=0):
    return make_rank2_frame(row_count, seed).with_columns(site=pl.lit(key, pl.String))


def reflect_columns(frame):
    """Negate two columns about their mean, which gives a different subspace."""
    return frame.with_columns(-pl.col("a", "d") + 20)


ACTUAL = pl.concat([make_site("north", 300), reflect_columns(make_site("south", 300, seed=1))]).sample(
    fraction=1, shuffle=True, seed=0
)
MASKED = mask_random_cells(ACTUAL)


@pytest.fixture(scope="module", params=[2, "auto"])
def model(request):
    return sf.fit(MASKED, rank=request.param, by="site")


def test_fill_uses_group_model(model):
    filled = sf.fill(MASKED, model=model)
    assert compute_fill_rmse(filled, MASKED, ACTUAL) < 0.05
    assert compute_fill_rmse(sf.fill(MASKED, rank=2), MASKED, ACTUAL) > 0.3
    assert filled["site"].equals(MASKED["site"])


def test_flag_uses_group_model(model):
    mislabelled = make_site("south", 50, seed=2)
    assert sf.flag(mislabelled, model=model)["subspace_flag"].mean() > 0.8
    assert sf.flag(reflect_columns(mislabelled), model=model)["subspace_flag"].mean() < 0.1


@pytest.mark.parametrize("rank", [2, "auto"])
def test_small_group_uses_shared_model(rank):
    actual = pl.concat([make_site("large", 300), make_site("tiny", 3, seed=1)])
    masked = mask_random_cells(actual, 0.25)
    model = sf.fit(masked, rank=rank, by="site")
    assert dict(model.groups.rows())["tiny"]
    assert "borrowing" in repr(model)
    assert compute_fill_rmse(sf.fill(masked.tail(3), model=model), masked.tail(3), actual.tail(3)) < 0.1


def test_unseen_group_uses_pooled_model():
    batch = mask_random_cells(make_site("east", 50, seed=2))
    grouped, pooled = (sf.fill(batch, model=sf.fit(MASKED, rank=2, by=by)) for by in ("site", None))
    assert_frame_equal(grouped, pooled, abs_tol=0.05)
    assert_filled(grouped, batch)


def test_unobserved_group_column_is_filled():
    actual = pl.concat([make_site("north", 200), make_site("south", 200, seed=1)])
    masked = actual.with_columns(pl.when(pl.col("site") == "north").then("c"))
    assert compute_fill_rmse(sf.fill(masked, rank=2, by="site"), masked, actual) < 0.1


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])
def test_null_key_forms_group(frame_type):
    frame = MASKED.with_columns(pl.col("site").replace("south", None))
    filled = sf.fill(frame_type(frame), rank=2, by="site").lazy().collect()
    assert compute_fill_rmse(filled, MASKED, ACTUAL) < 0.05
    assert filled["site"].equals(frame["site"])


def test_key_columns_are_not_modelled():
    frame = MASKED.with_columns(line=(pl.col("site") == "north").cast(pl.Int8), day=pl.date(2020, 1, 1)).drop("site")
    model = sf.fit(frame, rank=2, by=["day", "line"])
    assert model.columns == COLUMNS
    assert compute_fill_rmse(sf.fill(frame, model=model), MASKED, ACTUAL) < 0.05


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["south", "north"])])
def test_string_key_matches_categorical(model, dtype):
    result = sf.fill(MASKED.cast({"site": dtype}), model=model)
    assert_frame_equal(result.select(COLUMNS), sf.fill(MASKED, model=model).select(COLUMNS))
    assert_filled(result, MASKED)


def test_integer_key_matches_float():
    frame = MASKED.with_columns(site=(pl.col("site") == "north").cast(pl.Int64))
    filled = sf.fill(frame.cast({"site": pl.Float64}), model=sf.fit(frame, rank=2, by="site"))
    assert compute_fill_rmse(filled, MASKED, ACTUAL) < 0.05


@pytest.mark.parametrize(
    ("training_dtype", "batch_dtype"),
    [
        (pl.Int64, pl.Decimal(5, 2)),
        (pl.Float64, pl.String),
        (pl.Datetime("us"), pl.Datetime("ns")),
        (pl.Datetime("ms", "UTC"), pl.Datetime("us", "Asia/Tokyo")),
    ],
    ids=str,
)
def test_key_matches_equivalent_dtype(training_dtype, batch_dtype):
    frame = MASKED.with_columns(site=(10 * (pl.col("site") == "north")).cast(pl.Int64).cast(training_dtype))
    filled = sf.fill(frame.cast({"site": batch_dtype}), model=sf.fit(frame, rank=2, by="site"))
    assert compute_fill_rmse(filled, MASKED, ACTUAL) < 0.05


def test_absent_key_column_raises(model):
    with pytest.raises(sf.SubspaceError, match="'site'"):
        sf.fill(MASKED.drop("site"), model=model)
