"""Anomaly statistics, and their calibration to one score: minus log10 of a row's p-value among valid rows.

To add a statistic, write an `AnomalyStatistic` and list it in `ROW_STATISTICS`. A model stores the names of the
statistics that it was calibrated on, so saved models are not affected.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

import numpy as np

from . import hyperparameters as hp
from .arrays import Floats, Ints, compute_quantiles, count_observed
from .cross_fitting import Fold
from .data import Dataset, Evidence, Prediction, PredictionMode, find_max_z_scores
from .parallel import map_parallel
from .protocol import ConditionalModel
from .tail_model import TailModel
from .timeseries.anomaly import compute_persistence

FLATLINE = -1


class AnomalyStatistic(Protocol):
    """A positive statistic that is larger for anomalous rows, and near 1 for valid ones: it is floored at 0.01."""

    def __call__(self, evidence: Evidence, values: Floats) -> list[Floats]:
        """Return arrays of shape (row_count,): one, one for each of `evidence.predictions`, or none if inapplicable."""


def compute_mean_distances(evidence: Evidence, values: Floats) -> list[Floats]:
    """Return the squared Mahalanobis distance per observed cell."""
    return [prediction.distance / np.maximum(prediction.observed_count, 1) for prediction in evidence.predictions]


ROW_STATISTICS: dict[str, AnomalyStatistic] = {"distance": compute_mean_distances, "persistence": compute_persistence}


class AnomalyScores(NamedTuple):
    """One entry for each row."""

    scores: Floats
    suspects: Ints  # the column most likely to be wrong
    sources: Ints  # the index of the prediction with the largest z-score, or FLATLINE


@dataclass(frozen=True, eq=False)
class AnomalyCalibrator:
    """Combines a row's largest cell z-score with its row statistics, given its number of observed cells.

    Attributes:
        statistics: Keys of `ROW_STATISTICS`.
        z_quantiles: Shape (prediction_count, column_count). Dividing by them equalises the columns' tails.
        medians: Shape (statistic_count, column_count + 1): of each log statistic, by observed count.
        scales: Of the same.
        tail: The distribution of the combined statistic, by observed count.
        row_weight: The weight of the row statistics beside the cell statistic.
        min_statistic: A floor, so that exact data is not scored on its rounding errors.
    """

    statistics: tuple[str, ...]
    z_quantiles: Floats
    medians: Floats
    scales: Floats
    tail: TailModel
    row_weight: float = field(default_factory=lambda: hp.ROW_STATISTIC_WEIGHT)
    min_statistic: float = field(default_factory=lambda: hp.MIN_STATISTIC)

    @classmethod
    def fit(
        cls,
        folds: list[Fold],
        min_observed_count: int,
        rng: np.random.Generator,
        masking_rates: tuple[float, ...] = hp.MASKING_RATES,
    ) -> Self:
        """Calibrate on the validation rows, with ever more cells masked so that sparse rows are covered too."""
        column_count = folds[0].validation.column_count
        row_count = sum(len(fold.validation) for fold in folds)
        z_quantiles = _estimate_z_quantiles(folds)
        repeat_count = int(np.clip(hp.TARGET_SAMPLE_SIZE // row_count, 1, hp.MAX_REPEATS // 2))
        tasks = [
            (fold.model, fold.validation.mask_cells(rng.random(fold.validation.values.shape) < rate))
            for rate in masking_rates
            for fold in folds * (repeat_count if rate else 1)
        ]

        def compute_table(task: tuple[ConditionalModel, Dataset]) -> tuple[Floats, Ints]:
            model, data = task
            evidence = model.compute_evidence(data)
            table, _ = _compute_log_statistics(
                evidence, data.values, tuple(ROW_STATISTICS), z_quantiles, hp.MIN_STATISTIC
            )
            return table, evidence.predictions[0].observed_count.astype(int)

        table, counts = map(np.hstack, zip(*map_parallel(compute_table, tasks), strict=True))
        is_usable = (counts >= min(min_observed_count, counts.max())) & np.isfinite(table).all(axis=0)
        table = table[:, is_usable]
        counts = counts[is_usable]
        bins = _bin_by_count(counts)
        bin_counts = [counts[rows].mean() for rows in bins]

        def interpolate_bins(values: Floats) -> Floats:
            return np.array([np.interp(np.arange(column_count + 1), bin_counts, row) for row in values])

        quantiles = np.array([compute_quantiles(table[:, rows], [1 / 2, hp.SCALE_QUANTILE]) for rows in bins])
        medians = interpolate_bins(quantiles[:, 0].T)
        scales = interpolate_bins(np.maximum(quantiles[:, 1] - quantiles[:, 0], hp.MIN_SCALE).T)
        combined = _combine_statistics(
            (table - medians[:, counts]) / scales[:, counts], len(z_quantiles), hp.ROW_STATISTIC_WEIGHT
        )
        tail = TailModel.fit([combined[rows] for rows in bins])
        # Too short a tail costs more than too long a one, so a tail from few rows is widened.
        intercepts, slopes = interpolate_bins(
            np.array([tail.intercepts, tail.slopes * (1 + hp.MIN_SAMPLE_SIZE / row_count)])
        )
        return cls(tuple(ROW_STATISTICS), z_quantiles, medians, scales, TailModel(intercepts, slopes, tail.shape))

    def count_statistics(self, is_ordered: bool) -> int:
        """Return the number of rows that `medians` and `scales` must have."""
        empty = Prediction.allocate_empty(0, 0, PredictionMode.LEAVE_ONE_OUT)
        evidence = Evidence((empty,) * len(self.z_quantiles), segments=np.zeros(0, np.int64) if is_ordered else None)
        return len(self.z_quantiles) + sum(len(ROW_STATISTICS[name](evidence, empty.mean)) for name in self.statistics)

    def compute_scores(self, evidence: Evidence, values: Floats) -> AnomalyScores:
        counts = evidence.predictions[0].observed_count.astype(int)
        table, columns = _compute_log_statistics(
            evidence, values, self.statistics, self.z_quantiles, self.min_statistic
        )
        table = (table - self.medians.take(counts, axis=1)) / self.scales.take(counts, axis=1)
        combined = _combine_statistics(table, len(columns), self.row_weight)
        scores = self.tail.compute_neg_log_sf(combined, counts) / np.log(10)
        sources = table[: len(columns)].argmax(axis=0) if len(columns) > 1 else np.zeros(len(counts), np.int64)
        suspects = np.choose(sources, columns) if len(columns) > 1 else columns[0]
        if evidence.flatline:
            flatline_scores, flatline_columns = evidence.flatline
            is_flatline = flatline_scores > scores
            suspects = np.where(is_flatline, flatline_columns, suspects)
            return AnomalyScores(
                np.maximum(scores, flatline_scores), suspects, np.where(is_flatline, FLATLINE, sources)
            )
        return AnomalyScores(scores, suspects, sources)


def _compute_log_statistics(
    evidence: Evidence, values: Floats, names: tuple[str, ...], z_quantiles: Floats, min_statistic: float
) -> tuple[Floats, list[Ints]]:
    """Return the log of each prediction's cell statistic and of each row statistic, and the cells' columns."""
    pairs = zip(evidence.predictions, z_quantiles, strict=True)
    cell_statistics, columns = zip(*(find_max_z_scores(p, values, quantiles) for p, quantiles in pairs), strict=True)
    row_statistics = [statistic for name in names for statistic in ROW_STATISTICS[name](evidence, values)]
    return np.log(np.clip([*cell_statistics, *row_statistics], min_statistic, 1e300)), list(columns)


def _combine_statistics(table: Floats, prediction_count: int, row_weight: float) -> Floats:
    """A wrong cell is the commoner fault, so the row statistics add to it, and lead only when far ahead."""
    cell_statistic = table[:prediction_count].max(axis=0)
    row_statistic = table[prediction_count:].max(axis=0)
    return np.maximum(cell_statistic + row_weight * row_statistic, row_statistic)


def _estimate_z_quantiles(folds: list[Fold]) -> Floats:
    """Return a high quantile of each column's absolute z-scores, shrunk toward the columns' median."""

    def compute_abs_z_scores(fold: Fold) -> list[Floats]:
        predictions: tuple[Prediction, ...] = fold.model.compute_evidence(fold.cleaned).predictions
        return [np.abs(prediction.compute_z_scores(fold.cleaned.values)) for prediction in predictions]

    quantiles = []
    for z_scores in map(np.hstack, zip(*map_parallel(compute_abs_z_scores, folds), strict=True)):
        own = np.nan_to_num(compute_quantiles(z_scores, [hp.TAIL_QUANTILE])[0])
        counts = count_observed(z_scores)
        shrunk = (counts * own + hp.MIN_SAMPLE_SIZE * np.median(own)) / (counts + hp.MIN_SAMPLE_SIZE)
        quantiles.append(np.maximum(shrunk, 1 / 2))
    return np.array(quantiles)


def _bin_by_count(counts: Ints) -> list[Ints]:
    """Return the rows of each bin of observed counts. Each bin is large enough to show a tail."""
    min_size = max(len(counts) / hp.MAX_BIN_COUNT, hp.MIN_BIN_SIZE)
    edges = [0]
    rows_below = np.append(0, np.cumsum(np.bincount(counts)))
    for count in range(1, len(rows_below) - 1):
        if min(rows_below[count] - rows_below[edges[-1]], len(counts) - rows_below[count]) >= min_size:
            edges.append(count)
    bins = np.searchsorted(edges, counts, side="right") - 1
    return [np.flatnonzero(bins == k) for k in range(len(edges))]
