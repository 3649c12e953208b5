"""Observed cells are preserved bit for bit, as are row order, column order and unmodelled columns."""

import numpy as np
import polars as pl
from call_variants import DEFAULT_METHOD, FAST_PROFILE, for_each_variant
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from tables import COLUMNS, make_rank2_frame, mask_random_cells, set_cells

TRAINING_DATA = mask_random_cells(make_rank2_frame(80))


def assert_input_preserved(result, frame):
    assert result.columns[: frame.width] == frame.columns
    for original in frame:
        returned = result[original.name]
        assert returned.dtype == original.dtype
        if original.name not in COLUMNS:
            assert_frame_equal(returned.to_frame(), original.to_frame(), check_exact=True)
        else:  # repr distinguishes -0.0 from 0.0, and shows every digit.
            is_observed = original.is_not_null() & original.cast(pl.Float64).is_not_nan()
            assert repr(returned.filter(is_observed).to_list()) == repr(original.filter(is_observed).to_list())


@for_each_variant("fill", "draw", "flag")
def test_extreme_values_and_unmodelled_columns_are_preserved(variant):
    frame = set_cells(TRAINING_DATA, [5], d=-0.0, e=5e-324, f=-999.0).with_columns(
        a=(pl.col("a") * 1e6).cast(pl.Int64) * 2 + (2**53 + 1),
        b=pl.col("b").cast(pl.Float32),
        c=pl.col("c").cast(pl.Decimal(30, 20)) + pl.lit("0.00000000000000000001").cast(pl.Decimal(30, 20)),
        note=pl.lit("text").cast(pl.Categorical),
        unmodelled=pl.Series([1.5, None, float("nan"), 2.5] * 20),
        nested=pl.concat_list("g", "h"),
    )
    frame = frame.select("note", *reversed(COLUMNS), "unmodelled", "nested")
    before = frame.serialize()
    result = variant(frame, COLUMNS)
    assert_input_preserved(result, frame)
    assert frame.serialize() == before
    # Least squares fits a component to the -999, which may leave a sparse row underdetermined.
    assert variant.operation == "flag" or result["a"].null_count() <= (variant.method == "project")


@for_each_variant("fill", "draw", with_model=[True])
@FAST_PROFILE
@given(st.lists(st.lists(st.none() | st.floats(), min_size=8, max_size=8), min_size=5, max_size=30))
def test_arbitrary_floats_give_finite_fills(variant, rows):
    control_row = [None, *[10.0] * 7]
    frame = pl.DataFrame([*rows, control_row], dict.fromkeys(COLUMNS, pl.Float64), orient="row")
    result = variant(frame, training_data=TRAINING_DATA)
    assert_input_preserved(result, frame)
    assert not any(column.is_nan().any() for column in result)
    assert not np.isinf(result.to_numpy()[np.isnan(frame.to_numpy())]).any()
    assert result["a"][-1] is not None


@for_each_variant("fill", methods=DEFAULT_METHOD)
def test_complete_table_is_unchanged(variant):
    assert_frame_equal(variant(make_rank2_frame(80)), make_rank2_frame(80), check_exact=True)
