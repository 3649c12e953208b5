"""Holdout validation: mask observed cells, fit without them, predict them and score the predictions.

Every choice of the fit goes through `Validator`: the rank, the ensemble's members, a group's own model and the
weight of time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from . import hyperparameters as hp
from .arrays import GOLDEN_RATIO, Floats, Ints, Mask, compute_run_lengths, count_observed, find_cells, zero_missing
from .data import Dataset, Prediction, PredictionMode
from .parallel import map_parallel
from .protocol import ConditionalModel

type Fitter = Callable[[Dataset, int, np.random.Generator], ConditionalModel]  # training data, holdout index, rng


@dataclass(frozen=True)
class Holdout:
    """A dataset, and a mask of the observed cells that are withheld from models."""

    data: Dataset
    mask: Mask

    @classmethod
    def sample(
        cls, data: Dataset, rng: np.random.Generator, fraction: float | None = None, is_for_training: bool = True
    ) -> Self:
        """Withhold a `fraction` of the cells, in patterns like the table's own missing cells.

        Args:
            data: The dataset. Without times, each row keeps at least one cell.
            rng: The random generator.
            fraction: Of the observed cells. By default `HOLDOUT_FRACTION`.
            is_for_training: Whether a model will be fitted on the rest. Each column then keeps most of its cells.
        """
        is_observed = ~np.isnan(data.values)
        fraction = fraction or hp.HOLDOUT_FRACTION
        row_count = len(data)

        def sample_runs(shape: tuple[int, ...], probability: float | Floats, length: int) -> Mask:
            return np.repeat(rng.random((*shape, row_count // length + 1)) < probability, length, -1)[..., :row_count]

        # Half of the cells copy other rows' patterns. Scattered cells make up the rest, so every column is tested.
        cell_count = fraction * is_observed.sum()
        mask = is_observed & ~np.roll(is_observed, rng.integers(row_count // 4, 3 * row_count // 4 + 1), axis=1)
        run_length = int(np.clip(row_count // hp.MIN_SAMPLE_SIZE, 1, hp.HOLDOUT_RUN_LENGTH))
        # In a time series, the copies are long enough to hold its outages whole.
        copy_length = run_length if data.times is None else max(run_length, _measure_runs(mask, row_count))
        mask &= sample_runs((), cell_count / 2 / max(mask.sum(), 1), copy_length)
        if data.times is not None:  # The copied pattern of a column that is seldom logged covers nearly all its cells.
            max_counts = hp.MAX_WITHHELD_RATIO * fraction * is_observed.sum(axis=1)
            mask &= sample_runs((len(mask),), (max_counts / np.maximum(mask.sum(axis=1), 1))[:, None], copy_length)
        mask |= is_observed & (rng.random(mask.shape) < (cell_count - mask.sum()) / max(is_observed.sum(), 1))
        if data.times is None:
            mask = mask[:, _find_originals(data.values)]
            mask[:, ~(is_observed & ~mask).any(axis=0)] = False
        else:  # A history without missing runs may still be followed by one.
            mask |= is_observed & sample_runs((len(mask),), fraction / 3, run_length)
        if is_for_training:  # A short-lived column may lie wholly under a copied pattern.
            max_counts = (is_observed.sum(axis=1) - 1) // 2
            for j in np.flatnonzero(mask.sum(axis=1) > max_counts):
                mask[j] &= mask[j].cumsum() <= max_counts[j]
        return cls(data, mask)

    @cached_property
    def train(self) -> Dataset:
        """The dataset without the withheld cells."""
        return self.data.mask_cells(self.mask)

    @cached_property
    def actual(self) -> Floats:
        """The withheld cells, with NaN everywhere else."""
        return np.where(self.mask, self.data.values, np.nan)


def _measure_runs(mask: Mask, row_count: int) -> int:
    """Return twice the length of the run that an average masked cell lies in, up to a small part of the rows."""
    lengths = compute_run_lengths(mask)
    return int(min(2 * np.square(lengths).sum() / max(lengths.sum(), 1), row_count * hp.HOLDOUT_FRACTION / 3))


def _find_originals(values: Floats) -> Ints:
    """Return each row's first copy, whose mask it must share lest a withheld cell be learnt from another copy.

    A row that makes up a noticeable fraction of the table will recur in new rows too, so its copies are independent.
    """
    weights = 1 + np.arange(len(values)) * GOLDEN_RATIO % 1
    keys = (zero_missing(values) * weights[:, None]).sum(axis=0) + count_observed(values, axis=0)
    _, first, inverse, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    if len(first) == len(keys):
        return np.arange(len(keys))
    originals = first[inverse]
    is_rare = counts[inverse] <= max(hp.MAX_COPY_FRACTION * len(keys), 2 * np.median(counts))
    is_equal = ((values == values[:, originals]) | (np.isnan(values) & np.isnan(values[:, originals]))).all(axis=0)
    return np.where(is_rare & is_equal, originals, np.arange(len(keys)))


@dataclass(frozen=True)
class Candidate:
    """One way of fitting, applied to each holdout.

    Attributes:
        models: The model fitted on each holdout's training cells.
        predictions: Its prediction for those training cells.
        errors: Predicted minus actual for all withheld cells, divided by their column's scale and weighted.
    """

    models: list[ConditionalModel]
    predictions: list[Prediction]
    errors: Floats

    @property
    def mse(self) -> float:
        return float(np.square(self.errors).sum() / max(len(self.errors), 1))


class Validator:
    """Scores candidates on the same withheld cells."""

    def __init__(
        self,
        data: Dataset,
        rng: np.random.Generator,
        scaling: tuple[Floats, Floats] | None = None,
        max_repeats: int | None = None,
    ) -> None:
        """Sample the holdouts.

        Args:
            data: The rows to validate on.
            rng: The random generator.
            scaling: Each column's center and scale. By default `data` is taken to be standardised.
            max_repeats: A small dataset gets up to this many holdouts, so that no choice rests on a few cells.
        """
        cell_count = hp.HOLDOUT_FRACTION * max(len(data), 1) * data.column_count
        repeat_count = int(np.clip(hp.TARGET_SAMPLE_SIZE / cell_count, 1, max_repeats or hp.MAX_REPEATS))
        self.holdouts = [Holdout.sample(data, rng) for _ in range(repeat_count)]
        self._center, self._scale = scaling or (np.zeros(data.column_count), np.ones(data.column_count))
        # A withheld cell also stands for its column's missing cells, which are the ones to be filled.
        holdout_counts = self.holdouts[0].mask.sum(axis=1)
        weights = 1 + (len(data) - count_observed(data.values)) / (holdout_counts + hp.MIN_SAMPLE_SIZE)
        self._scale = self._scale / np.sqrt(weights)
        self._rng = rng

    def evaluate(self, fitters: Sequence[Fitter], mode: PredictionMode = PredictionMode.MEAN) -> list[Candidate]:
        """Fit, predict and score with each fitter on each holdout, in parallel."""

        def run_task(
            task: tuple[tuple[Fitter, int], np.random.Generator],
        ) -> tuple[ConditionalModel, Prediction, Floats]:
            (fitter, index), rng = task
            holdout = self.holdouts[index]
            model = fitter(holdout.train, index, rng)
            prediction = model.predict(holdout.train, mode)
            columns = np.flatnonzero(holdout.mask) // len(holdout.data)
            # A cell that the model leaves missing counts as predicted by the center.
            predicted = prediction.mean[holdout.mask]
            residuals = (
                np.where(np.isnan(predicted), self._center[columns], predicted) - holdout.data.values[holdout.mask]
            )
            return model, prediction, residuals / self._scale[columns]

        tasks = list(product(fitters, range(len(self.holdouts))))
        results = map_parallel(run_task, list(zip(tasks, self._rng.spawn(len(tasks)), strict=True)))
        candidates = []
        for start in range(0, len(results), len(self.holdouts)):
            models, predictions, errors = zip(*results[start : start + len(self.holdouts)], strict=True)
            candidates.append(Candidate(list(models), list(predictions), np.concatenate(errors)))
        return candidates

    def get_withheld_cells(self) -> tuple[Ints, Floats]:
        """Return the column and the value of each withheld cell."""
        columns = np.concatenate([find_cells(holdout.mask)[0] for holdout in self.holdouts])
        return columns, np.concatenate([holdout.data.values[holdout.mask] for holdout in self.holdouts])

    def get_moments(self, candidate: Candidate) -> tuple[Floats, Floats]:
        """Return the mean and the variance of each withheld cell. The candidate must have been evaluated with both."""
        pairs = zip(self.holdouts, candidate.predictions, strict=True)
        mean, variance = np.hstack([[prediction.mean[h.mask], prediction.variance[h.mask]] for h, prediction in pairs])
        return mean, variance

    def compute_log_losses(self, candidate: Candidate) -> Floats:
        """Return the log loss of each withheld cell. The candidate must have been evaluated with variances."""
        pairs = zip(self.holdouts, candidate.predictions, strict=True)
        return np.concatenate([prediction.compute_log_losses(h.data.values)[h.mask] for h, prediction in pairs])


def has_stalled(losses: Sequence[float]) -> bool:
    """Return whether the last `MAX_ITER_NO_CHANGE` losses of a search improved on none of the earlier ones."""
    earlier = losses[: -hp.MAX_ITER_NO_CHANGE]
    return bool(earlier) and min(losses) > (1 - hp.MIN_IMPROVEMENT) * min(earlier)


def is_significant(gains: Floats) -> bool:
    """Return whether the mean of paired `gains` is positive beyond chance."""
    gains = gains[~np.isnan(gains)]
    return len(gains) > 1 and bool(gains.mean() > hp.SIGNIFICANCE_Z * gains.std(ddof=1) / np.sqrt(len(gains)))
