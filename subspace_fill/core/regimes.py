"""Rare regimes far from the bulk of the rows, such as a shutdown, whose cells would otherwise be masked as outliers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from . import hyperparameters as hp
from .arrays import MAX_MAGNITUDE, Floats, Ints, Mask, count_observed
from .data import Dataset, Prediction, PredictionMode
from .factor_model import FactorConfig, FactorModel, compute_scaling, fit_factor_model, get_linear_model
from .linearization import MahalanobisDistance, linearize_model
from .protocol import ConditionalModel, Sampler, WrapperModel
from .robust import mask_univariate_outliers

_MAX_LEADER_COUNT = 30  # Each leader costs a pass over the outlier rows.


@dataclass(frozen=True, eq=False)
class RegimeModel(WrapperModel):
    """Predicts the rows of each rare regime with its own factor model. They are still checked against `model`.

    Attributes:
        model: The model of the usual rows.
        regimes: A factor model for each regime.
        min_distance: A row of a regime exceeds its expected squared Mahalanobis distance under `model` by this much.
        max_distance_ratio: And its squared distance from the regime's mean is below this fraction of that from the
            usual mean.
    """

    model: ConditionalModel
    regimes: tuple[FactorModel, ...]
    min_distance: float = field(default_factory=lambda: hp.MIN_REGIME_DISTANCE)
    max_distance_ratio: float = field(default_factory=lambda: hp.REGIME_DISTANCE_RATIO)

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        prediction = self.model.predict(data, mode)
        for regime, rows in self._assign_regimes(data) if mode < PredictionMode.LEAVE_ONE_OUT else ():
            prediction.overwrite_rows(rows, regime.predict(data.take_rows(rows), mode))
        return prediction

    def sample(self, data: Dataset, sampler: Sampler) -> Floats:
        values = self.model.sample(data, sampler)
        for regime, rows in self._assign_regimes(data):
            values[:, rows] = regime.sample(data.take_rows(rows), sampler.take_rows(rows))
        return values

    def refit(self, data: Dataset, rng: np.random.Generator) -> Self:
        """The regimes are kept, since data without outliers has none of their rows."""
        return replace(self, model=self.model.refit(data, rng))

    @cached_property
    def _distance_model(self) -> ConditionalModel:
        """Cells are masked by their distance under the factor models, so the same distance assigns the regimes."""
        return linearize_model(self.model, MahalanobisDistance)

    def _assign_regimes(self, data: Dataset) -> Iterator[tuple[FactorModel, Ints]]:
        usual = get_linear_model(self.model)
        center = usual.mean[:, None]
        scale = np.sqrt(usual.column_variance)[:, None]
        standardized = (np.clip(data.values, -MAX_MAGNITUDE, MAX_MAGNITUDE) - center) / scale
        for regime in self.regimes:
            is_near = _find_near_rows(standardized, (regime.mean[:, None] - center) / scale, self.max_distance_ratio)
            subset = data.take_rows(rows := np.flatnonzero(is_near))
            prediction = self._distance_model.predict(subset, PredictionMode.MEAN)
            yield regime, rows[prediction.distance > prediction.observed_count + self.min_distance]


def fit_regimes(model: ConditionalModel, data: Dataset) -> list[tuple[FactorModel, Ints]]:
    """Return a factor model and its rows for each cluster of outlier rows. Random errors do not cluster."""
    cleaned = model.mask_outliers(data).values
    is_masked = np.isnan(cleaned) & ~np.isnan(data.values)
    if np.count_nonzero(is_masked) < hp.MIN_CLUSTER_ROWS:
        return []
    inliers = mask_univariate_outliers(data.values)  # The model may have fitted half of a regime.
    is_outlier = is_masked | (np.isnan(inliers) & ~np.isnan(data.values))
    candidates = np.flatnonzero(is_outlier.sum(axis=0) >= 2)
    center, scale = (vector[:, None] for vector in compute_scaling(inliers, FactorConfig()))
    linear = linearize_model(model)
    regimes = []
    for cluster in _find_clusters((data.values[:, candidates] - center) / scale):
        rows = candidates[cluster]
        subset = data.take_rows(rows)
        regime = _fit_regime(get_linear_model(model), subset.values)
        alternatives = [(regime, subset), (linear, subset), (linear, subset.with_values(cleaned[:, rows]))]
        means = (candidate.predict(given, PredictionMode.LEAVE_ONE_OUT).mean for candidate, given in alternatives)
        squared_errors = (np.square((mean - subset.values) / scale) for mean in means)
        error, *others = (np.median(np.mean(e, axis=0, where=is_outlier[:, rows])) for e in squared_errors)
        if is_masked[:, rows].any(axis=0).sum() >= hp.MIN_CLUSTER_ROWS and error < hp.REGIME_DISTANCE_RATIO * min(
            others
        ):
            regimes.append((regime, rows))
    return regimes


def _fit_regime(usual: FactorModel, values: Floats) -> FactorModel:
    """Fit in the usual rows' units, since a column that is constant in the regime has no scale of its own."""
    scale = np.sqrt(usual.column_variance)
    is_unobserved = count_observed(values) == 0
    standardized = (values - usual.mean[:, None]) / scale[:, None]
    standardized[is_unobserved] = 0.0
    center, _ = compute_scaling(standardized, FactorConfig())
    rank = int(np.clip(values.shape[1] // hp.MIN_SAMPLE_SIZE, 1, usual.rank))
    regime = fit_factor_model(standardized - center[:, None], FactorConfig(rank))
    noise_variance = np.maximum(regime.noise_variance, np.where(is_unobserved, 1.0, hp.NOISE_FLOOR))
    return replace(regime, noise_variance=noise_variance).apply_affine(usual.mean + scale * center, scale)


def _find_clusters(standardized: Floats) -> Iterator[Ints]:
    """Yield clusters of rows, each around the most complete row that remains (leader clustering)."""
    remaining = np.argsort(-count_observed(standardized, axis=0), kind="stable")
    for _ in range(_MAX_LEADER_COUNT):
        if len(remaining) < hp.MIN_CLUSTER_ROWS:
            return
        leader = standardized[:, remaining[:1]]
        is_near = _find_near_rows(standardized[:, remaining], leader, hp.REGIME_DISTANCE_RATIO)
        is_near[0] = True
        if is_near.sum() >= hp.MIN_CLUSTER_ROWS:
            yield remaining[is_near]
        remaining = remaining[~is_near]


def _find_near_rows(standardized: Floats, point: Floats, max_ratio: float) -> Mask:
    """Return the rows whose squared distance from `point` is below `max_ratio` times that from the origin."""
    squares = np.square(standardized - point)
    return np.nansum(squares, axis=0) < max_ratio * np.sum(np.square(standardized), axis=0, where=~np.isnan(squares))
