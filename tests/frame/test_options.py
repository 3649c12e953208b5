import dataclasses

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from tables import COLUMNS, assert_filled, make_rank2_frame, mask_random_cells

import subspace_fill as sf

MASKED = mask_random_cells(make_rank2_frame())


@pytest.mark.parametrize("cols", [list("abcd"), tuple("abcd"), cs.matches("[a-d]"), pl.col("a", "b", "c", "d")])
def test_fill_changes_only_selected_columns(cols):
    expected = sf.fill(MASKED.select(list("abcd")), rank=2).hstack(MASKED.select(list("efgh")))
    assert_frame_equal(sf.fill(MASKED, cols, rank=2), expected)
    assert_filled(expected, MASKED, list("abcd"))


def test_default_selection_is_numeric():
    frame = MASKED.with_columns(text=pl.lit("1"), boolean=True, day=pl.date(2020, 1, 1))
    assert sf.fit(frame, rank=2).columns == COLUMNS


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("scale", [True, False])
def test_project_matches_svd_least_squares(center, scale):
    training_data = make_rank2_frame(noise_std=0.3).select(pl.col(name) * (k + 1) for k, name in enumerate(COLUMNS))
    values = training_data.to_numpy()
    row = np.array([np.nan, 21, 29, 42, np.nan, 63, 70, 77])
    origin = values.mean(axis=0) * center
    unit = np.sqrt(((values - origin) ** 2).mean(axis=0)) if scale else np.ones(8)
    axes = np.linalg.svd((values - origin) / unit)[2][:2].T
    is_observed = ~np.isnan(row)
    projection = origin + unit * (axes @ np.linalg.lstsq(axes[is_observed], ((row - origin) / unit)[is_observed])[0])
    model = sf.fit(training_data, rank=2, method="project", center=center, scale=scale)
    filled = sf.fill(pl.DataFrame([row], COLUMNS, orient="row"), model=model)
    np.testing.assert_allclose(filled.row(0), np.where(is_observed, row, projection), rtol=1e-4)


@pytest.mark.parametrize("rank", [1, 2, 5])
def test_model_attributes_describe_fit(rank):
    model = sf.fit(MASKED, rank=rank)
    assert (model.rank, model.columns, model.converged) == (rank, COLUMNS, True)
    assert model.loadings.select(cs.numeric()).shape == (8, rank)
    assert model.explained_variance == sorted(model.explained_variance, reverse=True)
    assert (0.99 < sum(model.explained_variance) <= 1) == (rank >= 2)
    assert f"rank {rank}" in repr(model)
    assert len(repr(model)) < 120


def test_auto_selects_true_rank():
    assert sf.fit(MASKED).rank == 2


def test_model_is_immutable():
    model = sf.fit(MASKED, rank=2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.rank = 3
    model.columns.clear()
    assert model.columns == COLUMNS


def test_draws_are_stacked_and_seeded():
    model = sf.fit(MASKED, rank=2)
    draws = sf.draw(MASKED, 3, model=model, seed=1)
    assert draws["subspace_draw"].to_list() == np.repeat([0, 1, 2], len(MASKED)).tolist()
    distinct = draws.group_by(pl.int_range(pl.len()) % len(MASKED), maintain_order=True).agg(n=pl.col("a").n_unique())
    assert distinct["n"].to_list() == [3 if is_missing else 1 for is_missing in MASKED["a"].is_null()]
    assert draws.equals(sf.draw(MASKED, 3, model=model, seed=1))
    assert not draws.equals(sf.draw(MASKED, 3, model=model, seed=2))
