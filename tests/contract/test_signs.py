"""A column that was never negative gets no negative fill from noise, but does where the rest of its row implies one."""

import numpy as np
import polars as pl
from call_variants import for_each_variant
from tables import compute_fill_rmse, make_rank2_frame, mask_random_cells

NONNEGATIVE = make_rank2_frame(200, noise_std=0.1).with_columns(rain=(pl.col("a") - 10).clip(0))
MASKED = mask_random_cells(NONNEGATIVE, 0.3, columns=["rain"])

ABOVE_ZERO = make_rank2_frame(200).with_columns(celsius=(pl.col("a") - 10) * 3 + 20)
BELOW_ZERO = (
    make_rank2_frame(20, seed=1)
    .with_columns(pl.col(name) - 11 * np.cos(k * np.pi / 8) for k, name in enumerate("abcdefgh"))
    .with_columns(celsius=(pl.col("a") - 10) * 3 + 20)
)


@for_each_variant("fill", "draw")
def test_nonnegative_column_stays_nonnegative(variant):
    assert variant(MASKED)["rain"].ge(0).all(ignore_nulls=False)


@for_each_variant("fill", "draw", with_model=[True])
def test_fill_extrapolates_below_inferred_lower_bound(variant):
    assert ABOVE_ZERO["celsius"].min() > 0 > BELOW_ZERO["celsius"].max()
    batch = BELOW_ZERO.with_columns(celsius=pl.lit(None, pl.Float64))
    assert compute_fill_rmse(variant(batch, training_data=ABOVE_ZERO), batch, BELOW_ZERO, ["celsius"]) < 1
