"""Results are equivariant to units and offsets, and do not depend on column order or on the entry point."""

import numpy as np
import polars as pl
from call_variants import DEFAULT_METHOD, MASKED, for_each_variant, get_baseline
from polars.testing import assert_frame_equal
from tables import COLUMNS, add_offsets, assert_flagged, make_rank2_frame, mask_random_cells

NOISE_STD = 0.02  # of `make_rank2_frame`
CORRUPTED = add_offsets(mask_random_cells(make_rank2_frame(80), columns=COLUMNS[:4]), [7], g=2)
UNITS = np.array([1e-9, 1e12, 1, 1e-3, 37.5, 1e6, 1e-9, 1e12])
OFFSETS = np.array([1e9, -1e9, 0, 1e6, 1.7e9, 0, -1e3, 1e8])


def convert_units(frame, units=1.0, offsets=0.0):
    return pl.DataFrame(frame.to_numpy() * units + offsets, COLUMNS, orient="row").fill_nan(None)


@for_each_variant("fill", "draw")
def test_fill_scales_with_units(variant):
    result = variant(convert_units(MASKED, UNITS)).to_numpy() / UNITS
    np.testing.assert_allclose(result, get_baseline(variant), rtol=1e-6)


@for_each_variant("fill")
def test_large_offset_preserves_precision(variant):
    # A float near 1e9 has a resolution of 1e-7.
    result = variant(convert_units(MASKED, offsets=OFFSETS)).to_numpy() - OFFSETS
    np.testing.assert_allclose(result, get_baseline(variant), atol=1e-5)


@for_each_variant("flag", methods=DEFAULT_METHOD)
def test_flag_ignores_units_and_offsets(variant):
    expected = variant(CORRUPTED).drop(COLUMNS)
    assert_flagged(expected, [7])
    assert expected[7, "subspace_suspect"] == "g"
    assert_frame_equal(variant(convert_units(CORRUPTED, UNITS, OFFSETS * UNITS)).drop(COLUMNS), expected, abs_tol=1e-2)


@for_each_variant("fill")
def test_fill_ignores_column_order(variant):
    result = variant(MASKED.select(list("dhbfcaeg"))).select(COLUMNS)
    np.testing.assert_allclose(result, get_baseline(variant), atol=NOISE_STD)


@for_each_variant("fill", "draw", "flag", methods=DEFAULT_METHOD)
def test_entry_points_agree_for_fixed_seed(variant):
    options = {"n": 1} if variant.operation == "draw" else {}
    expected = getattr(MASKED.subspace, variant.operation)(rank=variant.rank, **options)
    expected = expected.drop("subspace_draw", strict=False)
    assert_frame_equal(get_baseline(variant), expected, rel_tol=1e-10, abs_tol=1e-10)
