"""Histories with many wrong cells or a shifted run, rows that are unlike the history, and repeated rows."""

import numpy as np
import pytest
from simulations import compute_scaled_rmse, mask_at_random, simulate_curve, simulate_low_rank, to_frame

import subspace_fill as sf
from subspace_fill.core.contamination import find_shifted_runs
from subspace_fill.core.data import Dataset


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_flags(values, **options):
    return sf.flag(to_frame(values), **options)["subspace_flag"].fill_null(False).to_numpy()


FAULTS = {
    "offset": lambda column, rng: column + 6,
    "noise": lambda column, rng: column + rng.choice([-1, 1], len(column)) * rng.uniform(4, 9, len(column)),
    "unit": lambda column, rng: column * 1000,
}


@pytest.mark.parametrize("rank", ["auto", 3])
@pytest.mark.parametrize("fraction", [0.04, 0.2])
@pytest.mark.parametrize("fault", FAULTS)
def test_contaminated_column_is_flagged_and_ignored(rng, fault, fraction, rank):
    actual = 20 + simulate_low_rank(1200, rng)
    masked = mask_at_random(actual, 0.1, rng)
    corrupted = masked.copy()
    is_wrong = (rng.random(1200) < fraction) & ~np.isnan(masked[:, 4])
    corrupted[is_wrong, 4] = FAULTS[fault](actual[is_wrong, 4], rng)
    model = sf.fit(to_frame(corrupted), rank=rank)
    flags = compute_flags(corrupted, model=model)
    assert flags[is_wrong].mean() > 0.97
    assert flags[~is_wrong].mean() < 0.03
    clean_rmse = compute_scaled_rmse(sf.fill(to_frame(masked), rank=rank), masked, actual)
    assert compute_scaled_rmse(sf.fill(to_frame(corrupted), model=model), masked, actual) < 1.1 * clean_rmse


def test_locally_large_residuals_are_valid(rng):
    values = simulate_low_rank(2000, rng, column_count=6, rank=2, noise_std=0.05)
    is_noisy = values[:, 0] > np.quantile(values[:, 0], 0.88)
    values[is_noisy, 3] += rng.normal(size=is_noisy.sum())
    values[0, 5] += 3
    flags = compute_flags(values)
    assert flags[0]
    assert flags[is_noisy].mean() < 0.2


@pytest.mark.parametrize("options", [{}, {"rank": 3}, {"order_by": "t"}], ids=str)
@pytest.mark.parametrize("start", [300, 900])
def test_shifted_run_is_flagged(rng, start, options):
    values = simulate_low_rank(1000, rng)
    in_run = (np.arange(1000) >= start) & (np.arange(1000) < start + 100)
    values[in_run, :3] += [1.5, -1.5, 1.5]
    frame = to_frame(values).with_row_index("t") if "order_by" in options else to_frame(values)
    flags = sf.flag(frame, **options)["subspace_flag"].to_numpy()
    assert flags[in_run].mean() > 0.9
    assert flags[~in_run].mean() < 0.04


@pytest.mark.parametrize("kind", ["drift", "sorted classes"])
def test_valid_row_order_has_no_shifted_run(rng, kind):
    values = simulate_low_rank(1200, rng, autocorrelation=0.99, drift_std=0.5)
    if kind == "sorted classes":
        values = simulate_low_rank(1200, rng) + np.repeat(rng.normal(size=(10, 12)), 120, axis=0)
    linear_model = sf.fit(to_frame(values)).fitted.linear_model
    assert not find_shifted_runs(linear_model, Dataset(values.T.copy()), rng).any()


def test_rows_far_along_subspace_are_flagged_and_kept(rng):
    history, later = (simulate_low_rank(n, rng, column_count=80, degrees_of_freedom=3) for n in (400, 100))
    model = sf.fit(to_frame(history))
    axis = np.linalg.svd(history, full_matrices=False).Vh[0]
    far = to_frame(later + 10 * (history @ axis).std() * axis)
    assert sf.flag(far, model=model)["subspace_flag"].all()
    assert set(sf.explain(far, model=model)["reason"]) == {"unlike history"}
    assert sf.fill(far, model=model, repair=True).equals(far)


def test_repair_keeps_valid_record_and_replaces_error(rng):
    def simulate_weather(lower, upper, row_count):
        temperature = rng.uniform(lower, upper, row_count)
        curves = np.column_stack([temperature, np.exp(-temperature / 12), np.sqrt(temperature), np.log(temperature)])
        return curves * rng.normal(1, 0.003, curves.shape)

    model = sf.fit(to_frame(simulate_weather(2, 34, 2000)))
    hot = simulate_weather(36, 42, 100)
    hot[0, 0] = 420
    repaired = sf.fill(to_frame(hot), model=model, repair=True)["c0"].to_numpy()
    assert 30 < repaired[0] < 45
    assert np.mean(repaired[1:] == hot[1:, 0]) > 0.95


def test_lone_extreme_cell_is_flagged_and_ignored(rng):
    model = sf.fit(to_frame(30 + simulate_low_rank(600, rng)))
    rows = to_frame(np.array([[4000.0, *[np.nan] * 11], [31.0, *[np.nan] * 11]]))
    assert sf.flag(rows, model=model)["subspace_flag"].to_list() == [True, None]
    assert sf.fill(rows, model=model)["c5"].is_between(25, 35).to_list() == [True, True]


def test_repair_keeps_value_that_group_confirms(rng):
    groups = np.arange(800) // 4
    values = simulate_low_rank(800, rng, column_count=4, rank=1)
    values[:, 0] = np.round(rng.normal(165, 9, 200), 1)[groups]
    masked = mask_at_random(values, 0.1, rng)
    masked[40:44, 0] = values[40:44, 0] + [0, 0, 0, 25]
    repaired = sf.fill(to_frame(masked).with_columns(group=groups), by="group", repair=True)["c0"].to_numpy()
    is_changed = np.abs(repaired - masked[:, 0]) > 0.05
    assert is_changed[43]
    assert is_changed.sum() <= 2


def test_scores_are_continuous(rng):
    model = sf.fit(to_frame(simulate_curve(1000, rng)))
    later = simulate_curve(3000, rng)
    before, after = (sf.flag(to_frame(values), model=model)["subspace_score"] for values in (later, later + 1e-4))
    assert before.std() > 0.2
    assert (before - after).abs().max() < 0.1


def test_repeated_rows_do_not_leak(rng):
    unique, later = (simulate_low_rank(n, rng, column_count=8, rank=2, noise_std=1.0) for n in (200, 2000))
    repeated = rng.permutation(np.repeat(unique, rng.integers(4, 12, 200), axis=0))
    masked = mask_at_random(later, 0.15, rng)
    models = [sf.fit(to_frame(values)) for values in (unique, repeated)]
    unique_rmse, rmse = (compute_scaled_rmse(sf.fill(to_frame(masked), model=m), masked, later) for m in models)
    assert rmse < 1.05 * unique_rmse < 0.9
    assert models[1].accuracy["error"].mean() > 0.85 * models[0].accuracy["error"].mean()
