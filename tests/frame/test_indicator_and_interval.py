import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import COLUMNS, assert_filled, make_rank2_frame, mask_cells, mask_random_cells, set_cells

import subspace_fill as sf

MASKED = mask_cells(set_cells(mask_random_cells(make_rank2_frame()), [1], a=np.nan, b=np.inf), [2])


@pytest.fixture(scope="module", params=[2, "auto"])
def model(request):
    return sf.fit(MASKED, rank=request.param)


def test_indicator_marks_filled_cells(model):
    indicators = sf.fill(MASKED, model=model, indicator=True).drop(COLUMNS)
    expected = np.isnan(MASKED.to_numpy())
    expected[2] = False
    assert_frame_equal(indicators, pl.DataFrame(expected, [f"{name}_filled" for name in COLUMNS], orient="row"))


def test_added_columns_preserve_fills(model):
    result = sf.fill(MASKED, model=model, interval=0.9, indicator=True)
    assert result.columns == COLUMNS + [
        f"{name}_{suffix}" for name in COLUMNS for suffix in ("lower", "upper", "filled")
    ]
    assert_frame_equal(result.select(COLUMNS), sf.fill(MASKED, model=model))
    assert_filled(result, MASKED)


def test_interval_surrounds_only_fills(model):
    result = sf.fill(MASKED, model=model, interval=0.9, indicator=True)
    for name in COLUMNS:
        value, lower, upper, filled = (result[name + suffix] for suffix in ("", "_lower", "_upper", "_filled"))
        assert ((lower < value) & (value < upper)).filter(filled).all(ignore_nulls=False)
        assert (lower.eq_missing(value) & upper.eq_missing(value)).filter(~filled).all()
    assert_filled(result, MASKED)


def test_interval_widens_with_level_and_missingness(model):
    rows = mask_cells(mask_cells(make_rank2_frame(1)[[0, 0]], [0], "a"), [1], "abcdgh")
    widths_50, widths_95 = (
        sf.fill(rows, model=model, interval=level).select(pl.col("a_upper") - pl.col("a_lower")).to_series()
        for level in (0.5, 0.95)
    )
    assert (widths_50 < widths_95).all(ignore_nulls=False)
    assert widths_95[0] < widths_95[1]
