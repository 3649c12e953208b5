"""Cross-fitting: refits without each fold of the rows, which give out-of-sample residuals for calibration.

A model that can overfit must not check a wrong row with parameters that were fitted to it. A time series keeps its
refits, and a row's time selects the one that did not see it. Any other model keeps one refit without the rows that
were anomalous out of sample, so that scores are continuous in the values.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Self

import numpy as np

from ..progress import track_progress
from . import hyperparameters as hp
from .arrays import MAX_MAGNITUDE, Floats, Ints, count_observed, split_by_label, zero_missing
from .data import Dataset
from .ensemble import Ensemble
from .factor_model import FactorModel, get_linear_model
from .grouped import GroupedModel
from .model_selection import Holdout
from .parallel import map_parallel
from .protocol import ConditionalModel, RoutingModel, WrapperModel
from .robust import RobustModel
from .timeseries.time_index import MAX_CONTEXT_STEPS


@dataclass(frozen=True, eq=False)
class CrossFittedModel(RoutingModel):
    """Predicts a row that has a fold with that entry of `fold_models`, and any other row with `model`."""

    model: ConditionalModel
    fold_models: tuple[ConditionalModel, ...]

    def route_rows(self, data: Dataset) -> Iterator[tuple[ConditionalModel, Ints]]:
        if data.folds is None:
            return iter([(self.model, np.arange(len(data)))])
        return (
            (self.fold_models[fold] if fold >= 0 else self.model, rows) for fold, rows in split_by_label(data.folds)
        )

    def mask_outliers(self, data: Dataset) -> Dataset:
        return self.model.mask_outliers(data) if data.folds is None else super().mask_outliers(data)


@dataclass(frozen=True)
class FoldAssigner:
    """Maps rows to the fold models that check them.

    Attributes:
        fold_count: The number of folds.
        block_duration: For a time series, the time that consecutive rows stay in one fold, and else 0.
        hash_multiplier: Spreads the row hashes over the folds, if there are several and there is no time.
    """

    fold_count: int
    block_duration: float
    hash_multiplier: float = 257.123

    @classmethod
    def from_data(cls, data: Dataset, group_count: int, step: float) -> Self:
        """Time blocks are long, so that held-out rows keep their neighbours, but each fold gets two of each column."""
        if data.times is None:
            return cls(1, 0.0)
        is_observed = ~np.isnan(data.values)
        lifetime = np.min(len(data) - is_observed[:, ::-1].argmax(axis=1) - is_observed.argmax(axis=1))
        row_count = max(lifetime, len(data) * hp.HOLDOUT_FRACTION) / max(group_count, 1)
        block_size = int(np.clip(row_count / (2 * hp.FOLD_COUNT), hp.FOLD_COUNT, MAX_CONTEXT_STEPS / 2))
        return cls(hp.FOLD_COUNT, step * block_size)

    def assign_folds(self, data: Dataset, linear_model: FactorModel) -> Ints:
        """Return fold indices, shape (row_count,)."""
        if self.fold_count == 1:
            return np.zeros(len(data), np.int64)
        if data.times is None:
            keys = hash_rows(data.values, linear_model) * self.hash_multiplier
        else:
            keys = data.times // self.block_duration + (0 if data.groups is None else np.maximum(data.groups, 0))
        return (keys % self.fold_count).astype(np.int64)


def hash_rows(values: Floats, linear_model: FactorModel) -> Floats:
    """Return a number that tells rows apart, and depends neither on units nor on column order."""
    deviations = zero_missing(np.minimum(np.abs(values - linear_model.mean[:, None]), MAX_MAGNITUDE))
    return (deviations / np.sqrt(linear_model.column_variance)[:, None]).sum(axis=0)


@dataclass(frozen=True)
class Fold:
    """A refit without one fold.

    Attributes:
        model: Fitted on `training.train`.
        training: The other folds' rows without outliers, and the cells withheld from them.
        rows: The indices of the fold's rows.
        sampled_rows: The indices of those that it is validated on.
        validation: These rows, with their outliers unless a column has many.
        cleaned: The same rows without any outliers.
    """

    model: ConditionalModel
    training: Holdout
    rows: Ints
    sampled_rows: Ints
    validation: Dataset
    cleaned: Dataset


def fit_folds(model: ConditionalModel, assigner: FoldAssigner, data: Dataset, rng: np.random.Generator) -> list[Fold]:
    """Refit `model` without each fold."""
    cleaned = model.mask_outliers(data)
    linear_model = get_linear_model(model)
    if data.times is None:  # Two thirds of a large table fit about as well as all of it.
        fold_count = hp.FOLD_COUNT - (len(data) > hp.MAX_VALIDATION_ROWS / 2)
        folds = _deal_folds(data, linear_model, fold_count)
    else:
        fold_count = assigner.fold_count
        folds = assigner.assign_folds(data, linear_model)
    if np.bincount(folds).max() > len(data) / 2:  # Mostly copies of one row, or one burst in time.
        folds = np.arange(len(data)) * fold_count // len(data)
    # A few outliers may be a valid heavy tail, which the calibration must see. Many in one column are errors.
    is_outlier = np.isnan(cleaned.values) & ~np.isnan(data.values)
    min_counts = np.maximum(hp.MIN_ERROR_FRACTION * count_observed(data.values), hp.MIN_CLUSTER_ROWS)
    valid = data.mask_cells(is_outlier & (is_outlier.sum(axis=1) >= min_counts)[:, None])

    def fit_fold(task: tuple[int, np.random.Generator]) -> Fold:
        fold, rng = task
        training = Holdout.sample(cleaned.take_rows(np.flatnonzero(folds != fold)), rng, hp.HOLDOUT_FRACTION / 2)
        rows = np.flatnonzero(folds == fold)
        sampled = rows[valid.take_rows(rows).sample_indices(hp.MAX_VALIDATION_ROWS // fold_count)]
        refit = model.refit(training.train, rng)
        return Fold(refit, training, rows, sampled, valid.take_rows(sampled), cleaned.take_rows(sampled))

    pairs = list(batched(enumerate(rng.spawn(fold_count)), 2, strict=False))
    return [fold for pair in track_progress(pairs, "Calibrating") for fold in map_parallel(fit_fold, pair)]


def _deal_folds(data: Dataset, linear_model: FactorModel, fold_count: int) -> Ints:
    """Spread each group's distinct rows evenly over the folds. Copies of a row share a fold, or they would leak."""
    keys = hash_rows(data.values, linear_model).round(9)  # Rounding errors depend on the units.
    order = np.lexsort((keys,) if data.groups is None else (keys, data.groups))
    folds = np.empty(len(data), np.int64)
    folds[order] = np.cumsum(np.diff(keys[order], prepend=keys[order[0]]) != 0) % fold_count
    return folds


def attach_fold_models(
    model: ConditionalModel, fold_models: Sequence[ConditionalModel], is_needed: Callable[[ConditionalModel], bool]
) -> ConditionalModel:
    """Return `model` with its refits in each part that `is_needed` accepts, below the wrappers that need all rows."""
    if isinstance(model, WrapperModel) and not isinstance(model, RobustModel):
        inner_refits = [refit.model for refit in fold_models if isinstance(refit, WrapperModel)]
        return replace(model, model=attach_fold_models(model.model, inner_refits, is_needed))
    return CrossFittedModel(model, tuple(fold_models)) if is_needed(model) else model


def can_overfit(model: ConditionalModel, data: Dataset) -> bool:
    """Mixtures adapt to single training rows and would hide their errors. So does a factor model of few rows."""
    rows_per_parameter = [len(data) / (get_linear_model(model).rank + 1)]
    if isinstance(model, GroupedModel) and data.groups is not None:
        # A group on the shared model has only its intercept.
        ranks = np.array([*(get_linear_model(own).rank for own in model.group_models), 0])[model.model_indices]
        rows_per_parameter.append(np.median(np.bincount(data.groups, minlength=len(ranks)) / (ranks + 1)))
    return min(rows_per_parameter) < hp.MIN_SAMPLE_SIZE or any(model.find_models(Ensemble))
