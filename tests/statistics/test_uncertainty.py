import numpy as np
import polars as pl
import pytest
from simulations import (
    compute_coverage,
    get_interval_bounds,
    mask_at_random,
    simulate_curve,
    simulate_low_rank,
    simulate_skewed,
    to_frame,
)

import subspace_fill as sf

PROCESSES = {
    "linear": simulate_low_rank,
    "heavy-tailed": lambda row_count, rng: simulate_low_rank(row_count, rng, degrees_of_freedom=3),
    "curve": simulate_curve,
    "skewed": simulate_skewed,
}


@pytest.mark.parametrize("rank", ["auto", 2])
@pytest.mark.parametrize("process", PROCESSES)
def test_coverage_matches_level(process, rank):
    rng = np.random.default_rng(0)
    training_data = PROCESSES[process](1500, rng)
    batch = PROCESSES[process](1500, rng)
    masked = mask_at_random(training_data, 0.2, rng)
    model = sf.fit(to_frame(masked), rank=rank)
    for actual, values in ((training_data, masked), (batch, mask_at_random(batch, 0.2, rng))):
        for level in (0.5, 0.9):
            filled = sf.fill(to_frame(values), model=model, interval=level)
            assert compute_coverage(filled, actual, np.isnan(values)) == pytest.approx(level, abs=0.05)


def test_interval_widens_with_missing_count():
    rng = np.random.default_rng(0)
    training_data = simulate_low_rank(1000, rng)
    batch = np.repeat(training_data[:1], 3, axis=0)
    batch[0, :1] = batch[1, :9] = batch[2, :11] = np.nan
    filled = sf.fill(to_frame(batch), model=sf.fit(to_frame(training_data)), interval=0.9)
    lower, upper = get_interval_bounds(filled, 12)
    assert (np.diff((upper - lower)[:, 0]) > 0).all()


def test_interval_follows_residual_skew():
    rng = np.random.default_rng(0)
    actual = simulate_low_rank(3000, rng)
    actual[:, 0] += rng.exponential(2.0, 3000)
    filled = sf.fill(to_frame(mask_at_random(actual, 0.2, rng)), interval=0.9, indicator=True).filter("c0_filled")
    assert (filled["c0_upper"] - filled["c0"]).mean() > 1.4 * (filled["c0"] - filled["c0_lower"]).mean()


def pooled_interval_covers(estimates, variances, actual):
    """Rubin's rules, with a close approximation to the Student-t quantile."""
    between_variance = (1 + 1 / len(estimates)) * np.var(estimates, ddof=1)
    total_variance = np.mean(variances) + between_variance
    degrees_of_freedom = (len(estimates) - 1) * (total_variance / between_variance) ** 2
    return abs(np.mean(estimates) - actual) < (1.96 + 2.6 / degrees_of_freedom) * np.sqrt(total_variance)


@pytest.mark.parametrize("mechanism", ["at random", "where x is large"])
def test_pooled_draws_have_nominal_coverage(mechanism):
    rng = np.random.default_rng(0)
    row_count = 200
    is_covered = []
    for seed in range(200):
        factor = rng.normal(size=(row_count, 1))
        values = factor + 0.7 * rng.normal(size=(row_count, 2))
        missing_probability = 0.4 if mechanism == "at random" else np.where(values[:, 0] > 0, 0.65, 0.15)
        values[rng.random(row_count) < missing_probability, 1] = np.nan
        draws = sf.draw(to_frame(values), 10, rank=1, seed=seed)
        x, y = draws.select("c0", "c1").to_numpy().T.reshape(2, 10, row_count)
        x = x - x.mean(axis=1, keepdims=True)
        slopes = (x * y).sum(axis=1) / (x * x).sum(axis=1)
        residual_variances = (y - slopes[:, None] * x).var(axis=1, ddof=2)
        covers_mean = pooled_interval_covers(y.mean(axis=1), y.var(axis=1, ddof=1) / row_count, 0.0)
        covers_slope = pooled_interval_covers(slopes, residual_variances / (x * x).sum(axis=1), 1 / 1.49)
        is_covered.append((covers_mean, covers_slope))
    assert np.mean(is_covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.04)


def test_draws_preserve_joint_correlation():
    rng = np.random.default_rng(0)
    actual = simulate_low_rank(2000, rng, column_count=6, rank=2)
    masked = actual.copy()
    masked[:800, 1:] = np.nan
    drawn = sf.draw(to_frame(masked), 1).drop("subspace_draw").to_numpy()[:800]
    assert np.allclose(np.corrcoef(drawn.T), np.corrcoef(actual.T), atol=0.12)
    assert np.allclose(drawn.std(axis=0), actual.std(axis=0), rtol=0.12)


def test_draws_are_bimodal():
    rng = np.random.default_rng(0)
    training_data = simulate_curve(2000, rng)
    row = to_frame(np.array([[np.nan, np.nan, 0.0, np.nan, -1.0, np.nan]] * 200))  # t is pi/2 or -pi/2
    t = sf.draw(row, 1, model=sf.fit(to_frame(training_data)))["c0"]
    assert ((t.abs() - np.pi / 2).abs() < 0.5).mean() > 0.85
    assert 0.3 < (t > 0).mean() < 0.7


def test_draws_depend_on_seed_and_index():
    rng = np.random.default_rng(0)
    masked = to_frame(mask_at_random(simulate_low_rank(200, rng), 0.2, rng))
    model = sf.fit(masked, rank=3)
    drawn = sf.draw(masked, 2, model=model, seed=1)
    assert drawn.equals(sf.draw(masked.lazy(), 2, model=model, seed=1).collect())
    assert not drawn.equals(sf.draw(masked, 2, model=model, seed=2))
    first, second = (drawn.filter(pl.col("subspace_draw") == draw_index)["c0"] for draw_index in (0, 1))
    assert ((first != second) == masked["c0"].is_null()).all()


def test_single_row_draws_are_independent():
    rng = np.random.default_rng(0)
    model = sf.fit(to_frame(simulate_low_rank(1000, rng)), rank=3)
    batch = to_frame(simulate_low_rank(60, rng)).with_columns(c0=None)
    drawn = pl.concat(sf.draw(row, 1, model=model) for row in batch.iter_slices(1))
    assert (drawn["c0"] - sf.fill(batch, model=model)["c0"]).std() > 0.15
