"""The upper tail of a statistic among valid rows, estimated from a sample that also holds invalid ones."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from . import hyperparameters as hp
from .arrays import Floats, Ints

_GRID_SIZE = 16


@dataclass(frozen=True, eq=False)
class TailModel:
    """A Weibull-type tail: value = intercept + slope * boxcox(h, shape), where h = -log P(a valid value is larger).

    Attributes:
        intercepts: One for each stratum.
        slopes: One for each stratum.
        shape: Shared by the strata. Near 0 it is a Gaussian tail and at 1 a power law, as the statistic is a logarithm.
        max_neg_log_sf: Beyond this h, the model continues linearly and only ranks rows.
    """

    intercepts: Floats
    slopes: Floats
    shape: float
    max_neg_log_sf: float = field(default_factory=lambda: hp.MAX_NEG_LOG_SF)

    @classmethod
    def fit(cls, samples: list[Floats]) -> Self:
        """Fit a line to each stratum's upper quantiles, at the shape that fits all strata best."""
        points = [_compute_tail_quantiles(np.sort(sample)) for sample in samples]
        shapes = np.linspace(*hp.TAIL_SHAPE_RANGE, _GRID_SIZE)
        fits = np.array([[_fit_line(_apply_boxcox(h, shape), y, 1 / h) for h, y in points] for shape in shapes])
        best = int(np.argmin(fits[:, :, 2].sum(axis=1)))
        return cls(fits[best, :, 0].copy(), np.maximum(fits[best, :, 1], 2 * hp.MIN_SCALE), float(shapes[best]))

    def compute_neg_log_sf(self, values: Floats, strata: Ints) -> Floats:
        """Return h for each value. Below the tail it decreases smoothly to zero."""
        position = (values - self.intercepts[strata]) / self.slopes[strata]
        max_position = _apply_boxcox(np.array(self.max_neg_log_sf), self.shape)
        inside = (1 + self.shape * np.clip(position, 0.0, max_position)) ** (1 / self.shape)
        beyond = np.maximum(position - max_position, 0.0) * self.max_neg_log_sf ** (1 - self.shape)
        return np.where(position < 0, 1 / (1 + np.abs(position)), inside + beyond)


def _compute_tail_quantiles(ordered: Floats) -> tuple[Floats, Floats]:
    """Return values of h and the valid rows' quantiles at them, as far out as contamination and sample size allow."""
    valid_count, cutoff = _estimate_contamination(ordered)
    tail_count = max(valid_count - int(np.searchsorted(ordered, cutoff)), hp.PRIOR_SAMPLE_SIZE)
    start, end = hp.TAIL_FIT_RANGE
    neg_log_sf = np.linspace(start, np.clip(np.log(valid_count / tail_count), start + 1, end), _GRID_SIZE)
    return neg_log_sf, np.quantile(ordered[:valid_count], -np.expm1(-neg_log_sf), method="weibull")


def _estimate_contamination(ordered: Floats) -> tuple[int, float]:
    """Return the number of valid values, and the value from which invalid ones mix with them.

    Invalid values are the excess over even a power-law continuation of the bulk. The count starts at its maximum,
    since too low a count would let them shape that continuation.
    """
    size = len(ordered)
    start, end = hp.CONTAMINATION_BULK_RANGE
    bulk = np.linspace(start, end, _GRID_SIZE)
    tail = np.linspace(end + 1, hp.MAX_NEG_LOG_SF, _GRID_SIZE)
    invalid_count = hp.MAX_CONTAMINATION * size
    cutoff = np.inf
    for _ in range(_GRID_SIZE):
        quantiles = np.quantile(ordered[: round(size - invalid_count)], -np.expm1(-bulk))
        intercept, slope, _ = _fit_line(bulk, quantiles, np.ones(_GRID_SIZE))
        cutoffs = intercept + slope * tail
        expected = (size - invalid_count) * np.exp(-tail)
        excess = size - np.searchsorted(ordered, cutoffs, side="right") - expected
        excess[excess < expected + hp.OUTLIER_Z * np.sqrt(expected)] = 0.0
        cutoff = cutoffs[excess.argmax()] if excess.any() else np.inf
        if excess.max() >= invalid_count:
            break
        invalid_count = excess.max()
    return round(size - invalid_count), cutoff


def _apply_boxcox(values: Floats, shape: float) -> Floats:
    return (values**shape - 1) / shape


def _fit_line(x: Floats, y: Floats, weights: Floats) -> tuple[float, float, float]:
    """Return the intercept, the slope and the weighted residual sum of squares."""
    x_mean, y_mean = weights @ x / weights.sum(), weights @ y / weights.sum()
    slope = (weights * (x - x_mean)) @ (y - y_mean) / (weights @ (x - x_mean) ** 2)
    return float(y_mean - slope * x_mean), float(slope), float(weights @ (y - y_mean - slope * (x - x_mean)) ** 2)
