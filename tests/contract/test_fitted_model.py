"""Columns match a model by name, and a row's result depends neither on chunking nor on the other rows."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from call_variants import FAST_PROFILE, for_each_variant
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from tables import COLUMNS, add_offsets, assert_filled_or_flagged, make_rank2_frame, mask_random_cells

import subspace_fill as sf

# Nonlinear, so that rank="auto" selects a mixture.
TRAINING_DATA, BATCH = (
    mask_random_cells(make_rank2_frame(row_count, seed).with_columns(h=(pl.col("a") - 10) ** 2 + pl.col("h")), 0.2)
    for row_count, seed in [(400, 0), (300, 1)]
)
OUTLIER_INDICES = [4, 200]
BATCH = add_offsets(BATCH, OUTLIER_INDICES, b=50)

TOLERANCES = {"rel_tol": 1e-10, "abs_tol": 1e-10}


@cache
def compute_batch_result(variant):
    result = variant(BATCH, training_data=TRAINING_DATA)
    assert_filled_or_flagged(result, BATCH, OUTLIER_INDICES)
    if variant.operation == "draw":
        assert not result.equals(compute_batch_result(replace(variant, operation="fill")))
    return result


@for_each_variant("fill", "draw", "flag", with_model=[True])
def test_columns_match_by_name(variant):
    shuffled = BATCH.select(pl.lit(1.0).alias("extra"), *reversed(COLUMNS))
    result = variant(shuffled, training_data=TRAINING_DATA)
    expected = compute_batch_result(variant)
    assert result.columns[:9] == shuffled.columns
    assert_frame_equal(result.select(expected.columns), expected, check_exact=True)


@for_each_variant("fill", "draw", "flag", with_model=[True], entry_points=["dataframe", "lazyframe", "function"])
def test_absent_column_raises(variant):
    with pytest.raises(sf.SubspaceError, match="'c'"):
        variant(BATCH.drop("c"), training_data=TRAINING_DATA)


@for_each_variant("fill", "draw", "flag", with_model=[True])
@FAST_PROFILE
@given(st.sets(st.integers(1, len(BATCH) - 1), min_size=1, max_size=6))
def test_result_ignores_chunk_boundaries(variant, split_indices):
    boundaries = [0, *sorted(split_indices), len(BATCH)]
    chunked = pl.concat([BATCH[start:stop] for start, stop in pairwise(boundaries)], rechunk=False)
    assert chunked.n_chunks() > 1
    assert_frame_equal(variant(chunked, training_data=TRAINING_DATA), compute_batch_result(variant), **TOLERANCES)


@for_each_variant("fill", "flag", with_model=[True])
@FAST_PROFILE
@given(st.lists(st.integers(0, len(BATCH) - 1), min_size=1, max_size=40))
def test_result_ignores_other_rows(variant, row_indices):
    assert_frame_equal(
        variant(BATCH[row_indices], training_data=TRAINING_DATA),
        compute_batch_result(variant)[row_indices],
        **TOLERANCES,
    )


@for_each_variant("fill", "flag", with_model=[True])
def test_result_matches_in_large_batch(variant):
    row_indices = np.random.default_rng(0).integers(len(BATCH), size=9_000)
    assert_frame_equal(
        variant(BATCH[row_indices], training_data=TRAINING_DATA),
        compute_batch_result(variant)[row_indices],
        **TOLERANCES,
    )
