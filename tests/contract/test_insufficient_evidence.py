"""A row with no observed cell stays null, and so does one that "project" cannot determine."""

import numpy as np
import polars as pl
from call_variants import DEFAULT_METHOD, for_each_variant
from tables import COLUMNS, assert_filled, make_rank2_frame, mask_cells, mask_random_cells, set_cells

import subspace_fill as sf

MASKED = mask_random_cells(make_rank2_frame(80), 0.05)
# Row 2 is all null, row 4 all NaN, row 6 has one infinite cell, and row 8 one valid cell.
SPARSE = set_cells(mask_cells(MASKED, [2, 6, 8]), [4], **dict.fromkeys(COLUMNS, np.nan))
SPARSE = set_cells(set_cells(SPARSE, [6], a=np.inf), [8], a=11.0)


@for_each_variant("fill", "draw")
def test_row_without_evidence_stays_null(variant):
    result = variant(SPARSE)
    assert result[[2, 4, 6]].rows() == [(None,) * 8, (None,) * 8, (np.inf, *[None] * 7)]
    assert_filled(result[9:], SPARSE[9:])


@for_each_variant("flag")
def test_sparse_row_never_passes(variant):
    assert variant(SPARSE)["subspace_flag"].gather([2, 4, 6, 8]).to_list() == [None, None, True, None]


@for_each_variant("fill", "draw", methods=["project"])
def test_project_skips_underdetermined_row(variant):
    result = variant(SPARSE)
    assert result.row(8) == (11.0, *[None] * 7)
    assert_filled(result[9:], SPARSE[9:])


def test_project_interval_preserves_underdetermined_row():
    result = sf.fill(SPARSE, rank=2, method="project", interval=0.9)
    assert result.select(COLUMNS).row(8) == (11.0, *[None] * 7)
    assert_filled(result[9:], SPARSE[9:])


@for_each_variant("fill", methods=["project"])
def test_project_skips_collinear_cells(variant):
    frame = mask_cells(make_rank2_frame(80, noise_std=0).with_columns(b=2 * pl.col("a")), [8], COLUMNS[2:])
    assert variant(frame).row(8) == frame.row(8)


@for_each_variant("fill", methods=DEFAULT_METHOD)
def test_regularized_fills_from_one_cell(variant):
    row = variant(SPARSE).row(8, named=True)
    assert abs(row["b"] - (10 + np.cos(np.pi / 8))) < 0.3
    assert None not in row.values()
