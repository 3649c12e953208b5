"""The support of the columns: where fills, interval ends and draws may lie.

What is inferred holds unless the row itself shows otherwise: by an observed cell outside the support, as in the first
frost after a summer's history, or by cells that determine the fill exactly. In a time series, the
neighbouring cells of the same column can show it too.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from . import hyperparameters as hp
from .arrays import MAX_MAGNITUDE, Floats, Ints, Mask, compute_means, compute_ranges, mask_values
from .data import Dataset, PredictionMode
from .factor_model import get_linear_model
from .protocol import ConditionalModel
from .sentinels import find_repeated_extremes

_SIGNS = np.array([[-1.0], [1.0]])  # They make both ends upper ends.
_MAX_PAIR_DISTANCE = 48  # Columns further apart in the order of their means are not compared, which bounds the time.
_MIN_BLOCK_ROWS = 8  # Pairs are compared in blocks of rows that double in size. The result does not depend on them.


@dataclass(frozen=True, eq=False)
class ValueBounds:
    """Arrays of shape (2, column_count) hold the lower and the upper end. An open end is infinite.

    Attributes:
        declared: The user's bounds, which always hold.
        inferred: Where a column has always stopped: zero, the end of a rating scale, or a saturation level.
        soft_width: Within this distance of an inferred bound that no cell has reached, a value only approaches it.
        tolerance: Where a row overrides the inferred bounds, a fill up to this far beyond one is still clipped.
        value_range: The training range.
        margin: How far a value may lie beyond both `value_range` and its fill, plus the fill's own excess.
        exact_variances: Shape (column_count,): a fill with a smaller variance is determined by its row, as is any
            by least squares.
        inequalities: Pairs of columns such that the first never exceeded the second.
    """

    declared: Floats
    inferred: Floats
    soft_width: Floats
    tolerance: Floats
    value_range: Floats
    margin: Floats
    exact_variances: Floats
    inequalities: tuple[tuple[int, ...], ...]

    @classmethod
    def fit(cls, model: ConditionalModel, data: Dataset, values: Floats, declared: Floats, is_integer: Mask) -> Self:
        """Infer the support. `model` predicts a row from its own cells, and `data` is `values` without outliers."""
        linear_model = get_linear_model(model)
        value_range = compute_ranges(data.values)
        # The outliers may be a rare regime, such as a shutdown at zero.
        full_range = value_range if values is data.values else compute_ranges(values)
        gap = -_SIGNS * np.where(_SIGNS * full_range <= 0, full_range, value_range)  # To zero, if there is one sign.
        has_sign = np.array([gap[0] >= 0, gap[1] > 0])
        zero = np.where(has_sign, -_SIGNS * (is_integer & (gap >= 1)), _SIGNS * np.inf)  # Rounding must not reach it.
        saturation_levels = find_saturation_levels(values, full_range)
        inferred = np.where(np.isnan(saturation_levels), zero, saturation_levels)
        # Declaring a wider bound than the inferred one turns off what is inferred of that column.
        is_widened = np.isfinite(declared) & (_SIGNS * declared > _SIGNS * inferred)
        inferred = np.where(is_widened, declared, inferred)
        is_free = ~is_widened.any(axis=0) & (not linear_model.least_squares)
        bounds = cls(
            declared,
            inferred,
            np.where((inferred == 0) & has_sign, gap / 2, 0.0),
            np.zeros(inferred.shape),
            value_range,
            np.full(inferred.shape, np.inf),
            linear_model.column_variance * (MAX_MAGNITUDE if linear_model.least_squares else hp.EXACT_VARIANCE_RATIO),
            _find_inequalities(data.values, linear_model.mean, np.where(is_free, value_range, np.nan)),
        )
        if np.isinf(inferred).all():
            return bounds
        subsample = data.take_rows(slice(None, None, 2 * len(data) // hp.TARGET_SAMPLE_SIZE + 1))
        prediction = model.predict(subsample, PredictionMode.LEAVE_ONE_OUT)
        # Least squares gives extreme predictions for a cell that the rest of its row hardly determines.
        is_informative = prediction.variance < hp.SIGNIFICANCE_Z**2 * linear_model.column_variance[:, None]
        mean = np.where(is_informative, prediction.mean, linear_model.mean[:, None])
        rmse = np.sqrt(compute_means(np.square(mean - subsample.values)))
        overshoot = _SIGNS * (compute_ranges(mask_values(mean, np.isnan(subsample.values))) - inferred)
        return replace(bounds, tolerance=np.fmax(hp.OUTLIER_Z * rmse + overshoot + np.maximum(overshoot, 0), 0))

    def with_margin(self, rmse: Floats) -> Self:
        """Limit intervals and draws. Tail z-scores of low-variance fills are too large for high-variance ones."""
        margin = np.fmax(hp.RANGE_MARGIN * np.ptp(self.value_range, axis=0), hp.OUTLIER_Z * rmse)
        return replace(self, margin=np.array([margin, margin]))

    def find_affected_rows(self, completed: Floats) -> Mask:
        """Return the rows with a cell that the support may change."""
        is_affected = self.find_inequality_violations(completed)
        for compare, end in self._nearest_ends:
            is_affected |= compare(completed, end[:, None]).any(axis=0)
        return is_affected

    def find_overriding_rows(self, observed: Floats) -> Mask:
        """Return the rows whose own cells lie outside the inferred support. `observed` has no outliers."""
        # A cell that has moved far out of its range and most of the way to a bound shows that bound to be accidental.
        far_ends = _SIGNS * self.value_range + np.ptp(self.value_range, axis=0) / 2
        lower, upper = _SIGNS * np.clip(far_ends, _SIGNS * self.inferred - self.soft_width, _SIGNS * self.inferred)
        is_outside = (observed < lower[:, None]) | (observed > upper[:, None])
        return is_outside.any(axis=0) | self.find_inequality_violations(observed)

    def clip_cells(self, values: Floats, fills: Floats, columns: Ints, is_overridden: Mask) -> Floats:
        """Return `values` within the support of their `columns`, given the `fills` of the same cells."""
        for side, sign in enumerate((-1.0, 1.0)):
            inferred, extreme = (sign * array[side][columns] for array in (self.inferred, self.value_range))
            signed = sign * values
            is_beyond = sign * fills > inferred + self.tolerance[side][columns]
            # A prediction that is far beyond a bound has failed, so its interval must reach the training range.
            is_failed = is_beyond & ~is_overridden & (extreme < inferred)
            signed = np.where(is_failed & (signed < sign * fills), extreme + signed - sign * fills, signed)
            signed = np.minimum(signed, extreme + 2 * np.fmax(sign * fills - extreme, 0.0) + self.margin[side][columns])
            width = self.soft_width[side][columns] * ~is_overridden
            soft = np.flatnonzero((signed > inferred - width) & (width > 0))
            # A hyperbola with a continuous slope, which unlike an exponential never underflows to the bound.
            signed[soft] = inferred[soft] - width[soft] / (2 + (signed[soft] - inferred[soft]) / width[soft])
            values = sign * np.minimum(signed, np.where(is_beyond & is_overridden, np.inf, inferred))
        return np.clip(values, *self.declared[:, columns]) + 0.0  # The sum turns -0.0 into 0.0.

    def find_undecidable_cells(self, fills: Floats, observed: Floats) -> Mask:
        """Return the fills far beyond a bound that no cell has reached, in rows outside the training range.

        The history cannot show whether such a bound is real, as for a price, or accidental, as for a temperature.
        """
        lower, upper = np.where(self.soft_width > 0, self.inferred + _SIGNS * self.tolerance, _SIGNS * np.inf)
        is_outside = (observed < self.value_range[0, :, None]) | (observed > self.value_range[1, :, None])
        return ((fills < lower[:, None]) | (fills > upper[:, None])) & is_outside.any(axis=0)

    def enforce_inequalities(self, completed: Floats, observed: Floats, is_free: Mask) -> Floats:
        """Return `completed` with the cells under `is_free` moved to satisfy the inequalities.

        `observed` holds the cells that may constrain them, and NaN for missing cells and outliers.
        """
        values = np.where(is_free, completed, observed)
        for lower, upper in self.inequalities * 2:  # Twice, since their order is only roughly topological.
            np.fmax(values[upper], values[lower], out=values[upper], where=is_free[upper])
        for lower, upper in self.inequalities[::-1] * 2:
            np.fmin(values[lower], values[upper], out=values[lower], where=is_free[lower])
        # A move by more than the column's whole range shows an accidental order, or a wrong constraining cell.
        is_plausible = np.abs(np.where(is_free, values, 0.0) - completed) <= np.ptp(self.value_range, axis=0)[:, None]
        return np.where(is_free & is_plausible, np.clip(values, *self.declared[:, :, None]), completed)

    def find_inequality_violations(self, values: Floats) -> Mask:
        is_violated = np.zeros(values.shape[1], bool)
        for lower, upper in self.inequalities:
            is_violated |= values[lower] > values[upper]
        return is_violated

    @cached_property
    def _nearest_ends(self) -> list[tuple[np.ufunc, Floats]]:
        """The sides on which any column is bounded. Most tables need no test on one side, or on both."""
        lower, upper = _SIGNS * np.minimum(_SIGNS * self.declared, _SIGNS * self.inferred - self.soft_width)
        return [(compare, end) for compare, end in ((np.less, lower), (np.greater, upper)) if np.isfinite(end).any()]


def _find_inequalities(values: Floats, means: Floats, value_range: Floats) -> tuple[tuple[int, ...], ...]:
    """Return the pairs of columns that are ordered in every row although their ranges overlap, without implied ones."""
    order = np.argsort(means, kind="stable")
    offsets = np.arange(1, min(_MAX_PAIR_DISTANCE + 1, len(order)))
    first, offset = np.nonzero(np.arange(len(order))[:, None] + offsets < len(order))
    pairs = order[np.array([first, first + offsets[offset]])]
    pairs = np.hstack([pairs, pairs[::-1]])  # The means of columns that occur in different rows may mislead.
    pairs = pairs[:, value_range[1, pairs[0]] > value_range[0, pairs[1]]]
    counts = np.zeros(pairs.shape[1], np.int64)
    start = 0
    while pairs.size and start < values.shape[1]:  # Most pairs fail in the first few rows.
        stop = start + min(start + _MIN_BLOCK_ROWS, max(hp.SAMPLE_CELLS // pairs.shape[1], _MIN_BLOCK_ROWS))
        lower, upper = values[:, start:stop][pairs]
        is_ordered = ~(lower > upper).any(axis=1)
        pairs, counts, start = pairs[:, is_ordered], (counts + (lower <= upper).sum(axis=1))[is_ordered], stop
    larger: dict[int, set[int]] = {}
    for smaller, other in pairs[:, counts >= hp.MIN_SAMPLE_SIZE].T.tolist():
        if smaller not in larger.get(other, ()):  # Equal columns would make a cycle.
            larger.setdefault(smaller, set()).add(other)
    direct = tuple((j, k) for j, ks in larger.items() for k in sorted(ks.difference(*(larger.get(k, ()) for k in ks))))
    # Real constraints form a few chains. Among many chance orderings, a new row would break some.
    return direct if len(direct) <= 2 * len(values) else ()


def find_saturation_levels(values: Floats, value_range: Floats) -> Floats:
    """Return the ends of `value_range` that end a short scale or at which cells accumulate, and NaN for the others."""
    is_saturated = find_repeated_extremes(values, value_range) & (value_range[0] < value_range[1])
    for j in np.flatnonzero(is_saturated.any(axis=0)):  # Rounding alone also makes many cells share an extreme.
        value_counts = np.unique(values[j][~np.isnan(values[j])], return_counts=True)[1]
        at_ends, beside_ends = value_counts[[0, -1]], value_counts[[1, -2]]
        is_peak = at_ends - beside_ends > hp.SIGNIFICANCE_Z * np.sqrt(at_ends + beside_ends)
        is_saturated[:, j] &= is_peak | (len(value_counts) <= hp.MAX_SCALE_LEVELS)
    return np.where(is_saturated, value_range, np.nan)
