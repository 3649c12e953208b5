"""Seeded frames of known rank, and functions that mask or corrupt their cells."""

import numpy as np
import polars as pl

COLUMNS = list("abcdefgh")

WORKED_EXAMPLE = pl.DataFrame(
    {
        "a": [2.0, 1, 4, 3, 6],
        "b": [3.0, 0, 5, 2, 7],
        "c": [4.0, -1, 6, 1, 8],
        "x": [1.0, 2, 3, None, 5],
        "y": [1.0, 1, None, 1, 1],
    }
)


def _mix_factors(factors, noise_std, rng):
    """Return eight columns: 10, plus a distinct unit-length combination of the two `factors`, plus noise."""
    angles = np.arange(len(COLUMNS)) * np.pi / len(COLUMNS)
    values = 10 + factors @ np.array([np.cos(angles), np.sin(angles)])
    return pl.DataFrame(values + noise_std * rng.normal(size=values.shape), COLUMNS, orient="row")


def make_rank2_frame(row_count=200, seed=0, noise_std=0.02):
    """Return independent rows near a subspace of rank 2, which does not depend on `seed`."""
    rng = np.random.default_rng(seed)
    return _mix_factors(rng.normal(size=(row_count, 2)), noise_std, rng)


def make_rank2_series(row_count=600, seed=0, noise_std=0.02):
    """Return rows near the same subspace whose factors are sums of sinusoids, with the time in column `t`."""
    rng = np.random.default_rng(seed)
    t = np.arange(row_count)
    sinusoids = np.sin(t[:, None, None] / np.array([[7.0, 17.0], [11.0, 23.0]]) + rng.uniform(0, 2 * np.pi, (2, 2)))
    return _mix_factors(sinusoids.sum(axis=2), noise_std, rng).with_columns(t=pl.Series(t))


def mask_random_cells(frame, fraction=0.1, seed=0, columns=COLUMNS):
    """Set each cell of `columns` to null with probability `fraction`."""
    rng = np.random.default_rng([seed, 1])
    return frame.with_columns(
        frame[name].clone().scatter(np.flatnonzero(rng.random(len(frame)) < fraction), None) for name in columns
    )


def set_cells(frame, row_indices, **values):
    """Set each named column to its value at `row_indices`."""
    return frame.with_columns(frame[name].clone().scatter(row_indices, value) for name, value in values.items())


def add_offsets(frame, row_indices, **offsets):
    """Add its offset to each named column at `row_indices`."""
    values = {name: frame[name].gather(row_indices) + offset for name, offset in offsets.items()}
    return set_cells(frame, row_indices, **values)


def mask_cells(frame, row_indices, columns=COLUMNS):
    return set_cells(frame, row_indices, **dict.fromkeys(columns))


def compute_fill_rmse(filled, masked, actual, columns=COLUMNS):
    """Return the RMSE over the missing cells of `masked`, or NaN if one of them is not filled."""
    filled, masked, actual = (frame.select(columns).cast(pl.Float64).to_numpy() for frame in (filled, masked, actual))
    assert np.isnan(masked).any()
    return float(np.sqrt(np.mean((filled - actual)[np.isnan(masked)] ** 2)))


def assert_filled(result, masked, columns=COLUMNS):
    """Assert that most missing cells of `masked` are filled, with values that vary within a column.

    Two results are also equal if both leave every cell missing or fill it with the mean, so a test that compares
    results calls this on one of them. Where `result` has intervals, most must have a positive width.
    """
    values, original = (frame.select(columns).cast(pl.Float64).to_numpy() for frame in (result, masked))
    is_missing = np.isnan(original)
    is_filled = is_missing & np.isfinite(values)
    assert is_filled.sum() > 0.5 * is_missing.sum(), f"{is_filled.sum()} of {is_missing.sum()} cells are filled."
    fills = np.ma.masked_array(values, ~is_filled)
    relative_std = (fills.std(axis=0) / np.ma.masked_invalid(original).std(axis=0)).max()
    assert relative_std > 0.2, f"The std of the fills is at most {relative_std:.2g} times that of the observed cells."
    if f"{columns[0]}_lower" in result.columns:
        lower, upper = (result.select(name + suffix for name in columns).to_numpy() for suffix in ("_lower", "_upper"))
        assert (lower < upper)[is_filled].mean() > 0.5, "Most intervals have zero width."


def assert_flagged(result, row_indices):
    """Assert that the rows at `row_indices` are flagged, and that most rows are not."""
    flags = result["subspace_flag"].fill_null(False)
    assert flags.gather(row_indices).all(), f"The flags at {row_indices} are {flags.gather(row_indices).to_list()}."
    assert flags.mean() < 0.5, f"{flags.sum()} of {len(flags)} rows are flagged."


def assert_filled_or_flagged(result, frame, outlier_indices, columns=COLUMNS):
    """Call `assert_flagged` on a result of `flag`, and `assert_filled` on a result of `fill` or `draw`."""
    if "subspace_flag" in result.columns:
        assert_flagged(result, outlier_indices)
    else:
        assert_filled(result, frame, columns)
