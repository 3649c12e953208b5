"""Constant, empty and unrelated columns."""

import numpy as np
import polars as pl
import pytest
from call_variants import ACTUAL, DEFAULT_METHOD, MASKED, clear_model_cache, for_each_variant, get_baseline
from tables import COLUMNS, add_offsets, compute_fill_rmse, make_rank2_frame, mask_random_cells

import subspace_fill as sf

WITH_EMPTY = MASKED.with_columns(empty=pl.lit(None, pl.Float64))


@for_each_variant("fill", "draw")
def test_constant_column_fills_with_constant(variant):
    frame = mask_random_cells(
        MASKED.with_columns(tenth=0.1, zero=0.0, integer=-7), 0.2, columns=["tenth", "zero", "integer"]
    )
    result = variant(frame)
    assert result.select("tenth", "zero", "integer").unique().rows() == [(0.1, 0.0, -7)]
    assert compute_fill_rmse(result, MASKED, ACTUAL) < 0.1


# An expression receives a struct, and cannot know whether its fields were named.
@for_each_variant("fill", "draw", "flag", entry_points=["dataframe", "lazyframe", "function"])
def test_named_empty_column_raises(variant):
    with pytest.raises(sf.SubspaceError, match="'empty'"):
        variant(WITH_EMPTY, [*COLUMNS, "empty"])


@for_each_variant("fill", "draw", methods=DEFAULT_METHOD)
def test_unnamed_empty_column_warns(variant):
    clear_model_cache()
    with pytest.warns(sf.SubspaceWarning, match="'empty'"):
        result = variant(WITH_EMPTY)
    assert result["empty"].null_count() == len(result)
    assert compute_fill_rmse(result, MASKED, ACTUAL) < 0.1


@for_each_variant("fill", "draw", with_model=[True])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Null, pl.String])  # Readers differ in an empty column's dtype.
def test_model_fills_empty_batch_column(variant, dtype):
    actual = make_rank2_frame(20, seed=1)
    batch = actual.with_columns(c=pl.lit(None, dtype))
    assert compute_fill_rmse(variant(batch, training_data=MASKED), batch, actual) < 0.1


def add_unrelated_columns(frame, first_id):
    rng = np.random.default_rng(first_id)
    return frame.with_row_index("id", first_id).with_columns(noise=pl.Series(rng.uniform(0, 1e6, len(frame))))


@for_each_variant("fill", methods=DEFAULT_METHOD)
def test_fill_ignores_unrelated_columns(variant):
    result = variant(add_unrelated_columns(MASKED, 50_000), training_data=add_unrelated_columns(MASKED, 0))
    assert compute_fill_rmse(result, MASKED, ACTUAL) < 1.25 * compute_fill_rmse(get_baseline(variant), MASKED, ACTUAL)


@for_each_variant("flag", methods=DEFAULT_METHOD)
def test_flag_ignores_unrelated_columns(variant):
    batch = add_offsets(make_rank2_frame(80, seed=1), [7], g=1)
    result = variant(add_unrelated_columns(batch, 50_000), training_data=add_unrelated_columns(MASKED, 0))
    assert result[7, "subspace_suspect"] == "g"
    assert result["subspace_flag"].sum() <= 5
