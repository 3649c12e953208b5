import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import COLUMNS, add_offsets, make_rank2_frame, mask_cells, mask_random_cells, set_cells

import subspace_fill as sf

ACTUAL = make_rank2_frame(50, seed=1)
CORRUPTED = set_cells(add_offsets(mask_cells(ACTUAL, [7, 20], "d"), [7], e=1), [30], a=np.inf, f=-999.0)
REPAIR_OPTIONS = {"repair": True, "alpha": 1e-4}


@pytest.fixture(scope="module", params=[2, "auto"])
def model(request):
    return sf.fit(mask_random_cells(make_rank2_frame(400)), rank=request.param)


def test_repair_replaces_only_suspect_cells(model):
    result = sf.fill(CORRUPTED, model=model, indicator=True, **REPAIR_OPTIONS)
    is_filled = result.drop(COLUMNS).to_numpy()
    filled_cells = [(row, COLUMNS[k]) for row, k in np.argwhere(is_filled)]
    assert filled_cells == [(7, "d"), (7, "e"), (20, "d"), (30, "a"), (30, "f")]
    assert_frame_equal(result.select(COLUMNS), ACTUAL, abs_tol=0.1)
    assert (result.select(COLUMNS).to_numpy() == CORRUPTED.to_numpy())[~is_filled].all()


def test_repair_matches_explain_and_passes(model):
    result = sf.fill(CORRUPTED, model=model, interval=0.95, **REPAIR_OPTIONS)
    cell = sf.explain(CORRUPTED, model=model, alpha=1e-4).row(0, named=True)
    assert result.select("e", "e_lower", "e_upper").row(7) == pytest.approx(
        [cell[k] for k in ("expected", "lower", "upper")]
    )
    assert not sf.flag(result, model=model, alpha=1e-4)["subspace_flag"].any()


def test_threshold_selects_repaired_cells(model):
    assert sf.fill(CORRUPTED, model=model, repair=True, max_residual=5)[7, "e"] == CORRUPTED[7, "e"]
    assert sf.fill(CORRUPTED, model=model, repair=True, max_residual=0.5)[7, "e"] != CORRUPTED[7, "e"]


def test_repair_agrees_across_entry_points(model):
    expected = sf.fill(CORRUPTED, model=model, **REPAIR_OPTIONS)
    assert_frame_equal(sf.fill(CORRUPTED.lazy(), model=model, **REPAIR_OPTIONS).collect(), expected)
    assert_frame_equal(
        CORRUPTED.select(pl.struct(COLUMNS).subspace.fill(model=model, **REPAIR_OPTIONS).struct.unnest()), expected
    )
    assert_frame_equal(expected, ACTUAL, abs_tol=0.3)
    assert_frame_equal(expected[:7], CORRUPTED[:7], check_exact=True)


@pytest.mark.parametrize("dtype", [pl.Int32, pl.Decimal(8, 1), pl.Float32], ids=str)
def test_repair_preserves_dtype(dtype):
    frame = add_offsets(make_rank2_frame(), [7], e=2).select(pl.all() * 100).cast(dtype)
    result = sf.fill(frame, rank=2, **REPAIR_OPTIONS)
    assert result.schema == frame.schema
    assert float(result[7, "e"]) == pytest.approx(100 * make_rank2_frame()[7, "e"], abs=10)
    assert sum(row != original for row, original in zip(result.rows(), frame.rows(), strict=True)) < len(frame) / 2
