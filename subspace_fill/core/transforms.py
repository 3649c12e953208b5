"""Standardisation, after a logarithm for positive or skewed columns, as a wrapper of any model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from . import hyperparameters as hp
from .arrays import Floats, Mask, compute_means, compute_ranges
from .data import Dataset, Prediction, PredictionMode
from .factor_model import FactorConfig, compute_scaling
from .protocol import ConditionalModel


@dataclass(frozen=True, eq=False)
class LogScaler:
    """Maps x to (log(x - origin) - center) / scale in the columns of `log_mask`, and to (x - center) / scale in others.

    Outside the training range [lower, upper] the logarithm continues along its tangent, so it is defined everywhere.
    Every field has shape (column_count,).
    """

    log_mask: Mask
    origin: Floats
    lower: Floats
    upper: Floats
    center: Floats
    scale: Floats

    @classmethod
    def fit(cls, values: Floats, use_logarithms: bool) -> Self:
        center, scale = compute_scaling(values, FactorConfig())
        lower, upper = compute_ranges(values)
        z_scores = (values - center[:, None]) / scale[:, None]
        # With their origin at zero, logarithms make products, ratios and a row's size linear.
        log_mask = ((lower > 0) | (compute_means(z_scores * z_scores * z_scores) > hp.MIN_SKEWNESS)) & use_logarithms
        smallest = np.fmin.reduce(np.where(values > 0, values, center[:, None]), axis=1)
        origin = np.select([lower > 0, lower == 0], [0.0, -smallest], lower - hp.LOG_OFFSET * (center - lower))
        log_mask &= origin < lower
        unscaled = cls(log_mask, origin, lower, upper, np.zeros(len(values)), np.ones(len(values)))
        center, scale = compute_scaling(unscaled.transform(values), FactorConfig())
        return replace(unscaled, center=center, scale=scale)

    def transform(self, values: Floats) -> Floats:
        transformed = values - self.center[:, None]
        if len(columns := np.flatnonzero(self.log_mask)):
            clipped = np.clip(values[columns], self.lower[columns, None], self.upper[columns, None])
            shifted = clipped - self.origin[columns, None]
            transformed[columns] = np.log(shifted) + (values[columns] - clipped) / shifted - self.center[columns, None]
        transformed /= self.scale[:, None]
        return transformed

    def inverse_transform(self, prediction: Prediction) -> None:
        """Convert a prediction to the columns' units in place. Variances follow by the delta method."""
        mean = prediction.mean
        variance = prediction.variance
        mean *= self.scale[:, None]
        mean += self.center[:, None]
        variance *= self.scale[:, None] ** 2
        if len(columns := np.flatnonzero(self.log_mask)):
            origin = self.origin[columns, None]
            logarithms = mean[columns]
            log_range = (np.log(end[columns, None] - origin) for end in (self.lower, self.upper))
            clipped = np.clip(logarithms, *log_range)
            slope = np.exp(clipped)
            mean[columns] = origin + slope * (1 + logarithms - clipped)
            if variance.size:
                variance[columns] *= slope**2


@dataclass(frozen=True, eq=False)
class TransformedModel(ConditionalModel):
    """A `model` of the values as `scaler` transforms them."""

    model: ConditionalModel
    scaler: LogScaler

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        prediction = self.model.predict(self.transform(data), mode)
        self.scaler.inverse_transform(prediction)
        return prediction

    def refit(self, data: Dataset, rng: np.random.Generator) -> Self:
        return replace(self, model=self.model.refit(self.transform(data), rng))

    def transform(self, data: Dataset) -> Dataset:
        return data.with_values(self.scaler.transform(data.values))
