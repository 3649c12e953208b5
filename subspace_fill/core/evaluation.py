"""Holdout accuracy and interval coverage of the whole estimator."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..progress import track_progress
from . import hyperparameters as hp
from .arrays import Floats, Ints, compute_means, count_observed
from .data import Dataset
from .model import FittedModel
from .model_selection import Holdout


class Evaluation(NamedTuple):
    """One entry for each column. The floats are NaN where no cell was withheld."""

    holdout_counts: Ints
    rmse: Floats
    baseline_rmse: Floats  # of a fill with the column's mean
    coverage: Floats


def evaluate_model(
    data: Dataset, get_model: Callable[[Dataset], FittedModel], level: float, rng: np.random.Generator
) -> Evaluation:
    """Withhold cells, fill them with the model that `get_model` returns for the other cells, and score the fills."""
    repeat_count = int(np.clip(hp.TARGET_SAMPLE_SIZE / len(data), 1, hp.MAX_REPEATS // 2))
    scores = []
    for _ in track_progress(range(repeat_count), "Evaluating"):
        holdout = Holdout.sample(data, rng)
        model = get_model(holdout.train)
        fills, lower, upper = model.impute_values(holdout.train, level)
        actual = data.values.copy()  # An outlier is no ground truth.
        table = model.encode_table(data)
        actual[model.preprocessor.feature_columns] = model.predictor.mask_outliers(table.features).values
        for column, readings in zip(model.cumulative.columns, table.readings, strict=True):
            actual[column.column] = np.nan
            actual[column.column, readings.rows] = readings.values
        means = compute_means(np.where(holdout.mask, np.nan, actual))[:, None]
        outcomes = [(fills - actual) ** 2, (means - actual) ** 2, (lower <= actual) & (actual <= upper)]
        scores.append(np.where(holdout.mask & ~np.isnan(fills - actual), outcomes, np.nan))
    stacked = np.concatenate(scores, axis=2)
    counts = count_observed(stacked[0])
    mse, baseline_mse, coverage = (np.where(counts, compute_means(values), np.nan) for values in stacked)
    return Evaluation(counts, np.sqrt(mse), np.sqrt(baseline_mse), coverage)
