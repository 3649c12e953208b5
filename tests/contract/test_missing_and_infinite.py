"""Null and NaN both mean missing. An infinite cell is preserved, ignored as evidence, and flags its row."""

import numpy as np
import polars as pl
from call_variants import ACTUAL, MASKED, for_each_variant, get_baseline
from polars.testing import assert_frame_equal
from tables import COLUMNS, assert_filled, compute_fill_rmse, set_cells


@for_each_variant("fill", "draw")
def test_fill_treats_nan_as_null(variant):
    result = get_baseline(variant)
    assert compute_fill_rmse(result, MASKED, ACTUAL) < 0.1
    assert_frame_equal(variant(MASKED.with_columns(pl.col(COLUMNS[::2]).fill_null(np.nan))), result, check_exact=True)


@for_each_variant("flag")
def test_flag_treats_nan_as_null(variant):
    assert_frame_equal(
        variant(MASKED.fill_null(np.nan)).drop(COLUMNS), get_baseline(variant).drop(COLUMNS), check_exact=True
    )


WITH_INFINITY = set_cells(set_cells(MASKED, [3], a=np.inf, b=None), [9], c=-np.inf, d=None)
WITH_NULL = set_cells(set_cells(MASKED, [3], a=None, b=None), [9], c=None, d=None)


@for_each_variant("fill")
def test_fill_preserves_and_ignores_infinity(variant):
    expected = set_cells(set_cells(variant(WITH_NULL), [3], a=np.inf), [9], c=-np.inf)
    assert_frame_equal(variant(WITH_INFINITY), expected)
    assert_filled(expected, WITH_INFINITY)
    assert expected["b"][3] is not None and expected["d"][9] is not None


@for_each_variant("draw")
def test_draw_preserves_and_ignores_infinity(variant):
    result = variant(WITH_INFINITY)
    assert (result[3, "a"], result[9, "c"]) == (np.inf, -np.inf)
    assert compute_fill_rmse(result, WITH_INFINITY, ACTUAL) < 0.1


@for_each_variant("flag")
def test_infinity_flags_its_row(variant):
    assert variant(WITH_INFINITY)[[3, 9], ["subspace_flag", "subspace_suspect"]].rows() == [(True, "a"), (True, "c")]
