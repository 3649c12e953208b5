"""Holdout error beside other imputers, on the datasets of scikit-learn and statsmodels or a directory of Parquet."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn import datasets
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from statsmodels import datasets as statsmodels_datasets

import subspace_fill as sf

MAX_ROW_COUNT = 2000
MAX_COLUMN_COUNT = 40
HOLDOUT_FRACTION = 0.2
FOREST = ExtraTreesRegressor(50, max_features=0.5, min_samples_leaf=2, n_jobs=-1, random_state=0)
BASELINES = {
    "missForest": IterativeImputer(FOREST, max_iter=4),
    "IterativeImputer": IterativeImputer(),
    "KNNImputer": KNNImputer(),
}


def load_tables():
    if sys.argv[1:]:
        paths = sorted(Path(sys.argv[1]).glob("*.parquet"))
        return {path.stem: pl.read_parquet(path).select(cs.numeric()).to_numpy() for path in paths}
    tables = {
        name: getattr(datasets, f"load_{name}")().data
        for name in ("breast_cancer", "diabetes", "digits", "iris", "wine")
    }
    for name in ("anes96", "elnino", "fair", "macrodata", "randhie", "star98"):
        tables[name] = getattr(statsmodels_datasets, name).load_pandas().data.select_dtypes("number").to_numpy()
    return tables


def prepare_table(values, rng):
    """Return scaled complete rows and varying columns, at a size that every baseline finishes, and a holdout mask."""
    values = values.astype(float)
    values = rng.permutation(values[np.isfinite(values).all(axis=1)])[:MAX_ROW_COUNT]
    values = values[:, values.std(axis=0) > 0]
    values = values[:, :: -(-values.shape[1] // MAX_COLUMN_COUNT)]
    holdout_mask = rng.random(values.shape) < HOLDOUT_FRACTION
    holdout_mask[holdout_mask.all(axis=1)] = False
    return values / values.std(axis=0), holdout_mask


def compare_imputers(actual, holdout_mask):
    masked = np.where(holdout_mask, np.nan, actual)
    frame = pl.DataFrame(masked, orient="row")
    methods = {"ours": lambda _: sf.fill(frame).to_numpy()}
    methods |= {name: imputer.fit_transform for name, imputer in BASELINES.items()}
    errors = []
    seconds = []
    for method in methods.values():
        start = time.perf_counter()
        errors.append(np.sqrt(np.mean((method(masked) - actual)[holdout_mask] ** 2)))
        seconds.append(time.perf_counter() - start)
    filled = sf.fill(frame, interval=0.9)
    lower, upper = (filled.select(cs.ends_with(suffix)).to_numpy() for suffix in ("_lower", "_upper"))
    return errors, seconds[1] / seconds[0], ((lower <= actual) & (actual <= upper))[holdout_mask].mean()


def main():
    warnings.simplefilter("ignore")  # The baselines warn that they stopped early.
    print(f"| table | shape | ours | {' | '.join(BASELINES)} | speed over missForest | 90% coverage |")
    print(f"|---|---|{'--:|' * 6}")
    table_errors = []
    for name, values in load_tables().items():
        actual, holdout_mask = prepare_table(values, np.random.default_rng(0))
        errors, speedup, coverage = compare_imputers(actual, holdout_mask)
        table_errors.append(errors)
        formatted_errors = " | ".join(f"{error:.3f}" for error in errors)
        print(
            f"| {name} | {len(actual)} x {actual.shape[1]} | {formatted_errors} | {speedup:.0f}x | {coverage:.0%} |",
            flush=True,
        )
    log_errors, *baseline_log_errors = np.log(table_errors).T
    references = dict(zip(BASELINES, baseline_log_errors, strict=True))
    references["each table's best"] = np.min(baseline_log_errors, axis=0)
    for name, errors in references.items():
        print(f"\nOur error over {name}: {np.exp(np.mean(log_errors - errors)):.3f} (geometric mean)", end="")
    print()


if __name__ == "__main__":
    main()
