"""Degenerate shapes give a correct result or a clear error: never a NaN, a LinAlgError or a silent fallback."""

import numpy as np
import polars as pl
import pytest
from call_variants import ACTUAL, FAST_PROFILE, MASKED, for_each_variant, get_baseline
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from tables import compute_fill_rmse, mask_random_cells, set_cells

import subspace_fill as sf


@for_each_variant("fill")
def test_fill_accepts_more_columns_than_rows(variant):
    rng = np.random.default_rng(0)
    actual = pl.DataFrame(rng.normal(size=(15, 2)) @ rng.normal(size=(2, 30)) + 0.01 * rng.normal(size=(15, 30)))
    masked = mask_random_cells(actual, 0.05, columns=actual.columns)
    assert compute_fill_rmse(variant(masked), masked, actual, actual.columns) < 0.1


@for_each_variant("fill", "draw")
def test_fill_accepts_duplicate_columns(variant):
    actual = ACTUAL.with_columns(duplicate="a")
    masked = mask_random_cells(actual, columns=actual.columns)
    assert compute_fill_rmse(variant(masked), masked, actual, actual.columns) < 0.1


@for_each_variant("fill", "draw", with_model=[True])
def test_model_fills_single_row(variant):
    row = set_cells(ACTUAL.head(1), [0], c=None)
    assert compute_fill_rmse(variant(row, training_data=MASKED), row, ACTUAL.head(1)) < 0.1


@for_each_variant("fill", "draw", "flag", ranks=[2])
def test_rank_above_row_count_raises(variant):
    with pytest.raises(sf.SubspaceError, match="rank=2"):
        variant(ACTUAL.head(1))


@for_each_variant("fill", "draw", ranks=["auto"])
def test_single_complete_row_is_unchanged(variant):
    assert_frame_equal(variant(ACTUAL.head(1)), ACTUAL.head(1), check_exact=True)


@for_each_variant("fill", "draw", "flag")
def test_empty_frame_keeps_output_schema(variant):
    assert_frame_equal(variant(MASKED.clear(), training_data=MASKED), get_baseline(variant).clear())


@for_each_variant("fill", with_model=[True])
def test_fit_rejects_empty_frame(variant):
    with pytest.raises(sf.SubspaceError, match="no rows"):
        variant(MASKED, training_data=MASKED.clear())


@for_each_variant("fill", "draw", "flag", ranks=[0, 8, 20], methods=["regularized"])
def test_invalid_rank_raises(variant):
    with pytest.raises(sf.SubspaceError, match=f"rank={variant.rank}"):
        variant(MASKED)


CELL_STRATEGY = st.sampled_from([None, 0.0, 1.0, 1.0, -2.5]) | st.floats(-1e6, 1e6)
TINY_TABLE_STRATEGY = st.integers(2, 5).flatmap(
    lambda n: st.lists(st.lists(CELL_STRATEGY, min_size=n, max_size=n), min_size=1, max_size=7)
)


@pytest.mark.filterwarnings("ignore::subspace_fill.SubspaceWarning", "error::RuntimeWarning")
@for_each_variant("fill", "flag", "draw", ranks=[1, "auto"])
@settings(FAST_PROFILE, max_examples=5)
@given(TINY_TABLE_STRATEGY)
@example([[-3.0, 0.0, 2.0, 6.0], [None, 0.0, None, -8.0]])  # No cell can be held out.
def test_tiny_table_gives_finite_values_or_raises(variant, rows):
    frame = pl.DataFrame(rows, dict.fromkeys("abcde"[: len(rows[0])], pl.Float64), orient="row")
    try:
        result = variant(frame)
    except sf.SubspaceError:
        return
    assert len(result) == len(frame)
    assert all(result[name].is_finite().all() for name in frame.columns)
    assert not any(column.is_nan().any() for column in result if column.dtype.is_float())
