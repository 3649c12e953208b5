import polars as pl
import pytest
from polars.testing import assert_series_equal
from tables import make_rank2_frame, mask_random_cells

import subspace_fill as sf

MASKED = mask_random_cells(make_rank2_frame(), 0.3, columns=["a"])
IS_MISSING = MASKED["a"].is_null()


@pytest.mark.parametrize("options", [{"rank": 2}, {"rank": 2, "method": "project"}, {}], ids=str)
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int32, pl.Decimal(6, 1)], ids=str)
def test_bounds_clip_only_missing_cells(options, dtype):
    frame = MASKED.with_columns((pl.col("a") * 10).cast(dtype))
    lower = 95.33
    upper = 104.77
    model = sf.fit(frame, bounds={"a": (lower, upper)}, **options)
    filled = sf.fill(frame, model=model, interval=0.99)
    for values in [*filled.select("a", "a_lower", "a_upper"), sf.draw(frame, 1, model=model)["a"]]:
        imputed = values.filter(IS_MISSING).cast(pl.Float64)
        assert imputed.null_count() == 0
        assert lower <= imputed.min() < lower + 1
        assert upper - 1 < imputed.max() <= upper
        assert_series_equal(
            values.filter(~IS_MISSING), frame["a"].filter(~IS_MISSING), check_names=False, check_exact=True
        )


@pytest.mark.parametrize("limits", [(10, None), (None, 10), (10, float("inf"))])
def test_open_bound_clips_nothing(limits):
    unbounded = sf.fill(MASKED, rank=2)["a"].filter(IS_MISSING)
    assert_series_equal(
        sf.fill(MASKED, rank=2, bounds={"a": limits})["a"].filter(IS_MISSING), unbounded.clip(*limits), abs_tol=0.02
    )
    assert unbounded.min() < 9.5 and unbounded.max() > 10.5
