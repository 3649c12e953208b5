import numpy as np
import pytest
from simulations import mask_at_random, simulate_curve, simulate_low_rank, to_frame

import subspace_fill as sf


def compute_flags(values, model, **threshold):
    return sf.flag(to_frame(values), model=model, **threshold)["subspace_flag"]


@pytest.mark.parametrize("rank", ["auto", 3])
@pytest.mark.parametrize("outlier_fraction", [0.0, 0.05])
@pytest.mark.parametrize("degrees_of_freedom", [None, 4])
def test_false_positive_rate_matches_default_alpha(degrees_of_freedom, outlier_fraction, rank):
    rng = np.random.default_rng(0)
    training_data, batch = (
        simulate_low_rank(row_count, rng, column_count=16, degrees_of_freedom=degrees_of_freedom)
        for row_count in (6000, 20_000)
    )
    outlier_rows = np.flatnonzero(rng.random(len(training_data)) < outlier_fraction)
    columns = rng.integers(16, size=len(outlier_rows))
    offsets = rng.choice([-1, 1], len(outlier_rows)) * rng.uniform(4, 10, len(outlier_rows))
    training_data[outlier_rows, columns] += offsets * training_data.std(axis=0)[columns]
    model = sf.fit(to_frame(training_data), rank=rank)
    for fraction in (0.0, 0.2, 0.5):
        assert 0.006 <= compute_flags(mask_at_random(batch, fraction, rng), model, alpha=0.01).mean() <= 0.016
    training_flags = compute_flags(training_data, model).to_numpy()
    assert 0.006 <= np.delete(training_flags, outlier_rows).mean() <= 0.016
    assert training_flags[outlier_rows].sum() >= 0.95 * len(outlier_rows)


@pytest.mark.parametrize("alpha", [0.1, 0.001])
def test_false_positive_rate_follows_alpha(alpha):
    rng = np.random.default_rng(0)
    model = sf.fit(to_frame(simulate_low_rank(10_000, rng)), rank=3)
    assert 0.5 * alpha < compute_flags(simulate_low_rank(60_000, rng), model, alpha=alpha).mean() < 1.7 * alpha


def test_flag_detects_diffuse_row_noise():
    rng = np.random.default_rng(0)
    model = sf.fit(to_frame(simulate_low_rank(3000, rng, column_count=40)), rank=3)
    assert compute_flags(simulate_low_rank(300, rng, column_count=40, noise_std=0.45), model).mean() > 0.95


def test_mixture_detects_training_outliers():
    rng = np.random.default_rng(0)
    values = simulate_curve(1500, rng)
    outlier_rows = np.arange(0, 1500, 40)
    columns = rng.integers(6, size=len(outlier_rows))
    # Each offset points toward the column's mean, so that the value stays in range.
    values[outlier_rows, columns] -= np.sign(values[outlier_rows, columns] - values.mean(axis=0)[columns]) * 0.9
    flagged = sf.flag(to_frame(values))
    assert flagged["subspace_flag"][outlier_rows].mean() > 0.9
    assert np.mean(flagged["subspace_suspect"][outlier_rows].to_numpy() == [f"c{j}" for j in columns]) > 0.85
    assert np.delete(flagged["subspace_flag"].to_numpy(), outlier_rows).mean() < 0.025
    residuals = flagged["subspace_residual"].to_numpy()
    assert np.median(residuals[outlier_rows]) > 3 * np.median(residuals)
