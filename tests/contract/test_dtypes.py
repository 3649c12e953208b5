"""Dtypes are preserved. A fill in an integer or Decimal column is rounded to nearest, and fits the dtype."""

from decimal import Decimal

import numpy as np
import polars as pl
from call_variants import for_each_variant
from tables import COLUMNS, compute_fill_rmse, make_rank2_frame, mask_random_cells

DTYPES = [pl.Int8, pl.UInt8, pl.Int16, pl.UInt64, pl.Int128, pl.Decimal(6, 1), pl.Float32, pl.Float64]
ACTUAL = make_rank2_frame(80).select((pl.all() - 10) * 15).with_columns(pl.col("b", "d") + 100)
TYPED = mask_random_cells(ACTUAL.select(pl.all().round())).cast(dict(zip(COLUMNS, DTYPES, strict=True)))


@for_each_variant("fill", "draw")
def test_numeric_dtypes_are_preserved(variant):
    result = variant(TYPED)
    assert result.schema == TYPED.schema
    assert compute_fill_rmse(result, TYPED, ACTUAL) < 2


@for_each_variant("fill")
def test_fill_rounds_to_nearest(variant):
    exact = variant(TYPED.cast(pl.Float64)).to_numpy()
    rounded = variant(TYPED).cast(pl.Float64).to_numpy()
    half_steps = np.array([0.5] * 5 + [0.05, 1e-4, 0])
    assert (np.abs(rounded - exact) <= half_steps + 1e-9).all()


@for_each_variant("fill", "draw")
def test_fill_saturates_at_dtype_limits(variant):
    x = np.arange(-70, 71) * 2.0 + 0.25
    columns = {
        "x": x,
        "y": 3 * x + 1,
        "z": 5 - x,
        "small": pl.Series(x.round()).cast(pl.Int8, strict=False),
        "unsigned": pl.Series(x.round() + 128).cast(pl.UInt8, strict=False),
        "decimal": pl.Series(np.where(np.abs(x) < 100, x, np.nan), nan_to_null=True).cast(pl.Decimal(4, 2)),
    }
    result = variant(pl.DataFrame(columns), **variant.get_rank_options(1))
    assert result[[0, -1], ["small", "unsigned", "decimal"]].rows() == [
        (-128, 0, Decimal("-99.99")),
        (127, 255, Decimal("99.99")),
    ]
