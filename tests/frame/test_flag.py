import numpy as np
import polars as pl
import pytest
from tables import COLUMNS, add_offsets, assert_flagged, make_rank2_frame, mask_cells, mask_random_cells

import subspace_fill as sf

TRAINING_DATA = mask_random_cells(make_rank2_frame(400))
BATCH = add_offsets(mask_random_cells(make_rank2_frame(100, seed=1), columns="ab"), [5], e=0.5)


@pytest.fixture(scope="module", params=[2, "auto"])
def model(request):
    return sf.fit(TRAINING_DATA, rank=request.param)


def test_flag_only_appends_four_columns(model):
    result = sf.flag(BATCH, model=model)
    assert result.select(COLUMNS).equals(BATCH)
    assert list(result.drop(COLUMNS).schema.items()) == [
        ("subspace_residual", pl.Float64),
        ("subspace_score", pl.Float64),
        ("subspace_flag", pl.Boolean),
        ("subspace_suspect", pl.String),
    ]
    assert_flagged(result, [5])


def test_in_range_outlier_scores_highest(model):
    result = sf.flag(BATCH, model=model)
    assert TRAINING_DATA["e"].min() < BATCH[5, "e"] < TRAINING_DATA["e"].max()
    assert result["subspace_score"].arg_max() == result["subspace_residual"].arg_max() == 5
    assert result[5, "subspace_suspect"] == "e"
    assert result["subspace_suspect"].is_not_null().to_list() == result["subspace_flag"].to_list()
    assert_flagged(result, [5])


def test_training_outliers_are_detected():
    row_indices = [3, 50, 51, 120]
    result = sf.flag(add_offsets(make_rank2_frame(), row_indices, c=1))
    assert result["subspace_suspect"].gather(row_indices).to_list() == ["c"] * 4
    assert_flagged(result, row_indices)


def test_alpha_thresholds_score(model):
    strict, default, loose = (sf.flag(BATCH, model=model, alpha=alpha) for alpha in (1e-4, 0.01, 0.3))
    assert default.equals(sf.flag(BATCH, model=model))
    assert strict["subspace_score"].equals(loose["subspace_score"])
    assert strict["subspace_flag"].sum() <= default["subspace_flag"].sum() < loose["subspace_flag"].sum()
    assert loose.sort("subspace_score")["subspace_flag"].is_sorted()


def test_max_residual_thresholds_residual(model):
    residuals = sf.flag(BATCH, model=model)["subspace_residual"]
    threshold = residuals.sort()[60]
    flags = sf.flag(BATCH, model=model, max_residual=threshold)["subspace_flag"]
    assert flags.to_list() == (residuals > threshold).to_list()


def test_residual_is_scaled_orthogonal_distance():
    training_data = make_rank2_frame(2_000).select(pl.col(name) * 10**k for k, name in enumerate(COLUMNS))
    batch = BATCH.select(pl.col(name) * 10**k for k, name in enumerate(COLUMNS))
    model = sf.fit(training_data, rank=2)
    values = training_data.to_numpy()
    axes = model.loadings.drop("column").to_numpy()
    distances = []
    for row in (batch.to_numpy() - values.mean(axis=0)) / values.std(axis=0):
        is_observed = ~np.isnan(row)
        distances.append(np.sqrt(np.linalg.lstsq(axes[is_observed], row[is_observed])[1][0]))
    np.testing.assert_allclose(sf.flag(batch, model=model)["subspace_residual"], distances, rtol=0.03, atol=0.003)


@pytest.mark.parametrize("threshold", [{}, {"max_residual": 1}], ids=str)
def test_check_requires_more_cells_than_rank(model, threshold):
    rows = pl.concat(mask_cells(make_rank2_frame(1), [0], COLUMNS[observed_count:]) for observed_count in range(4))
    result = sf.flag(rows, model=model, **threshold).drop(COLUMNS)
    assert result.head(3).rows() == [(None,) * 4] * 3
    assert result[3, "subspace_flag"] is False
