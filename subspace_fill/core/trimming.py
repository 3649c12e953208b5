"""The refit that checks rows: one without the training rows that hold a wrong cell, found out of sample."""

from dataclasses import replace

import numpy as np

from . import hyperparameters as hp
from .anomaly import AnomalyCalibrator
from .arrays import Mask, count_observed
from .cross_fitting import Fold
from .data import Dataset
from .parallel import map_parallel
from .protocol import ConditionalModel


def fit_trimmed_model(
    model: ConditionalModel, cleaned: Dataset, folds: list[Fold], min_observed_count: int, rng: np.random.Generator
) -> tuple[ConditionalModel, list[Fold]]:
    """Return the refit, and the folds on which to calibrate its scores. `cleaned` has the rows that `folds` index.

    Valid rows that were trimmed score higher under the refit than under their fold's model, so it validates them.
    """
    anomaly = AnomalyCalibrator.fit(folds, min_observed_count, rng, masking_rates=(0.0,))

    def find_wrong_rows(fold: Fold) -> Mask:
        """A row that stays unusual without its suspect cell is a rare kind, and its like are to be learnt."""
        data = cleaned.take_rows(fold.rows)
        scores, suspects, _ = anomaly.compute_scores(fold.model.compute_evidence(data), data.values)
        if len(rows := np.flatnonzero(is_wrong := scores > hp.MIN_TRIMMED_SCORE)):
            rest = data.take_rows(rows).mask_cells(np.arange(data.column_count)[:, None] == suspects[rows])
            scores, _, _ = anomaly.compute_scores(fold.model.compute_evidence(rest), rest.values)
            is_wrong[rows] = scores < hp.MAX_ORDINARY_SCORE
        return is_wrong

    is_trimmed = np.zeros(len(cleaned), bool)
    is_trimmed[np.concatenate([fold.rows for fold in folds])] = np.concatenate(map_parallel(find_wrong_rows, folds))
    is_emptied = count_observed(cleaned.values[:, ~is_trimmed]) == 0
    is_trimmed &= np.isnan(cleaned.values[is_emptied]).all(axis=0)
    refit = model.refit(cleaned.take_rows(np.flatnonzero(~is_trimmed)), rng)
    kept = [_select_rows(fold, ~is_trimmed) for fold in folds]
    trimmed = [replace(_select_rows(fold, is_trimmed), model=refit) for fold in folds]
    return refit, [fold for fold in kept + trimmed if len(fold.validation)]


def _select_rows(fold: Fold, is_selected: Mask) -> Fold:
    indices = np.flatnonzero(is_selected[fold.sampled_rows])
    validation = fold.validation.take_rows(indices)
    return replace(
        fold, sampled_rows=fold.sampled_rows[indices], validation=validation, cleaned=fold.cleaned.take_rows(indices)
    )
