import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import COLUMNS, make_rank2_frame, mask_random_cells

import subspace_fill as sf

FRAME = mask_random_cells(make_rank2_frame(500, noise_std=0.05)).with_columns(
    pl.col("b") * 1000, noise=pl.Series(np.random.default_rng(5).normal(size=500))
)


@pytest.fixture(scope="module", params=["no model", "model"])
def options(request):
    return {"rank": 2} if request.param == "no model" else {"model": sf.fit(FRAME.head(250), rank=2)}


def test_errors_use_column_units(options):
    result = sf.evaluate(FRAME, **options)
    assert result["column"].to_list() == FRAME.columns
    assert result["missing"].to_list() == pytest.approx([column.is_null().mean() for column in FRAME])
    sensors = result.head(8)
    units = np.array([1, 1000, 1, 1, 1, 1, 1, 1])
    np.testing.assert_allclose(sensors["error"] / units, 0.06, rtol=0.35)
    np.testing.assert_allclose(sensors["mean_fill_error"] / units, 1, rtol=0.25)


def test_unrelated_column_has_no_skill(options):
    skill = sf.evaluate(FRAME, **options)["skill"]
    assert skill.head(8).min() > 0.9
    assert abs(skill[-1]) < 0.1


def test_coverage_matches_level(options):
    for level in (0.5, 0.9):
        assert sf.evaluate(FRAME, interval=level, **options)["coverage"].mean() == pytest.approx(level, abs=0.07)


def test_result_depends_on_seed_not_laziness():
    result = FRAME.subspace.evaluate(COLUMNS, rank=2)
    assert_frame_equal(FRAME.lazy().subspace.evaluate(COLUMNS, rank=2), result)
    assert not FRAME.subspace.evaluate(COLUMNS, rank=2, seed=1).equals(result)


def test_empty_column_gives_null_scores(options):
    model = options.get("model") or sf.fit(FRAME, **options)
    result = sf.evaluate(FRAME.with_columns(a=pl.lit(None, pl.Float64)), model=model)
    assert result.select("missing", "hidden", "error", "coverage").row(0) == (1, 0, None, None)
    assert result.filter(column="c")["error"].item() < 0.5
