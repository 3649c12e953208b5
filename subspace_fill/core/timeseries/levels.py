"""The levels of a cumulative column between its readings, from predicted rates: fills, intervals and draws."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Floats, Ints, Mask, divide_safely
from ..kernels.compilation import as_contiguous, compile_kernel
from .readings import MAX_RATE_STEPS, Readings, Transition, compute_reset_times
from .time_index import MAX_CONTEXT_STEPS

# Prediction uses these, so they are part of what a stored model means.
DISTANCES = 3.0 ** np.arange(7)  # rows from a reading, at which interval widths are stored
NORMAL_SCORES = np.linspace(-3.0, 3.0, 11)  # at which quantiles are stored
_DEGREES_OF_FREEDOM = 4.0  # of the Student-t error of a sum of predicted increments
_MAX_AMBIGUITY = 0.2  # probability. A cell that is more likely to lie on the other side of a restart stays null.
_REPLACEMENT_PROBABILITY = 0.01  # that a fall leads to an arbitrary level, and not to zero


class LevelCalibration(NamedTuple):
    """The distribution of holdout z-scores. Index 0 is for cells with a reading on one side, and 1 on both.

    Attributes:
        log_scales: Shape (2, len(DISTANCES)). They account for the autocorrelation of the rates' errors.
        quantiles: Shape (2, len(NORMAL_SCORES)), of the z-scores divided by their scale.
    """

    log_scales: Floats
    quantiles: Floats

    @classmethod
    def create_default(cls) -> Self:
        """Assume fully correlated normal errors."""
        return cls(np.tile(np.log(DISTANCES) / 2, (2, 1)), np.tile(NORMAL_SCORES, (2, 1)))

    @classmethod
    def from_parameters(cls, parameters: tuple[float, ...]) -> Self:
        return cls(*np.hsplit(np.reshape(parameters, (2, -1)), [len(DISTANCES)]))

    def to_parameters(self) -> list[float]:
        return list(np.hstack(self).ravel().tolist())

    def compute_scales(self, distances: Floats, is_two_sided: Mask) -> Floats:
        one_sided, two_sided = (np.interp(np.log(distances), np.log(DISTANCES), row) for row in self.log_scales)
        return np.asarray(np.exp(np.where(is_two_sided, two_sided, one_sided)))

    def compute_quantiles(self, score: float) -> Floats:
        """Return both kinds' quantiles at a standard normal `score`. They have its sign."""
        quantiles = np.array([np.interp(score, NORMAL_SCORES, row) for row in self.quantiles])
        return np.maximum(quantiles * np.sign(score), 0.0) * np.sign(score) * max(abs(score) / NORMAL_SCORES[-1], 1.0)


class Levels(NamedTuple):
    """An estimate for each cell, before any rollover.

    Attributes:
        mean: NaN if no reading anchors it.
        std: Before calibration.
        distances: The effective number of rows from a reading.
        is_two_sided: Whether there is a known level on both sides.
        minimum: What monotonicity allows, as is `maximum`.
    """

    mean: Floats
    std: Floats
    distances: Floats
    is_two_sided: Mask
    minimum: Floats
    maximum: Floats

    def replace_where(self, mask: Mask, other: Levels) -> Levels:
        return Levels._make(np.where(mask, new, old) for new, old in zip(other, self, strict=True))

    def compute_interval_end(self, calibration: LevelCalibration, score: float) -> Floats:
        stds = self.std * calibration.compute_scales(self.distances, self.is_two_sided)
        z_scores = calibration.compute_quantiles(score)[self.is_two_sided.astype(np.int64)]
        return np.clip(self.mean + z_scores * stds, self.minimum, self.maximum)


def compute_increments(readings: Readings, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the variance of each row's increment, from those of its rate, which may be NaN."""
    parameters = readings.parameters
    exposures = _compute_row_exposures(readings)
    is_predicted = np.isfinite(means) & np.isfinite(variances)
    if parameters.max_row_distance > 1:  # The model knows mean rates between readings, and not those of single rows.
        variances = variances + parameters.rate_variance
    near = np.minimum(exposures, MAX_RATE_STEPS) * is_predicted
    far = exposures - near
    increments = near * np.where(is_predicted, np.maximum(means, 0.0), 0.0) + far * parameters.mean_rate
    variances = near**2 * np.where(is_predicted, variances, 0.0) + far**2 * parameters.rate_variance
    return increments, variances + exposures * (
        1e-9 * parameters.mean_rate + 1e-50
    ) ** 2  # Weights need a positive sum.


def _compute_row_exposures(readings: Readings) -> Floats:
    parameters = readings.parameters
    times = readings.data.times
    assert times is not None
    steps = _count_row_steps(readings)
    exposures = np.where(np.isnan(steps) | (not parameters.is_per_time), 1.0, steps)
    if parameters.period:
        since_reset = (times - compute_reset_times(times, parameters.period, parameters.phase)) / parameters.step
        shortened = np.clip(since_reset + parameters.reset_fraction - 1 / 2, 1e-6, np.maximum(exposures, 1e-6))
        exposures = np.where(since_reset < steps, shortened, exposures)
    return exposures


def _count_row_steps(readings: Readings) -> Floats:
    """Return the time since the previous row, or NaN at the start of a series."""
    data = readings.data
    assert data.times is not None
    steps = np.diff(data.times, prepend=np.nan) / readings.parameters.step
    steps[(steps > MAX_CONTEXT_STEPS) | (steps <= 0)] = np.nan
    if data.groups is not None:
        steps[1:][np.diff(data.groups) != 0] = np.nan
    return steps


@compile_kernel
def _accumulate_in_segments(values: Floats, is_start: Mask) -> None:
    """Unlike differences of one cumulative sum, the result does not depend on where the chunk starts."""
    for i in range(1, len(values)):
        if not is_start[i]:
            values[i] += values[i - 1]


@dataclass(frozen=True, eq=False)
class LevelInterpolator:
    """The missing runs of one column, cut into segments at scheduled resets.

    Each array has an entry for each row whose increment is unknown: a missing one, or the reading after it.

    Attributes:
        readings: The trusted readings.
        rows: The row of each entry.
        is_missing: False for a reading.
        is_start: Whether the entry is the first of its segment.
        last_entries: The index of the last entry of its segment.
        start: The level before its segment, or NaN.
        end: The level at the end of its segment, or NaN.
        moduli: The value at which the level rolls over, or infinity.
    """

    readings: Readings
    rows: Ints
    is_missing: Mask
    is_start: Mask
    last_entries: Ints
    start: Floats
    end: Floats
    moduli: Floats

    @classmethod
    def from_readings(cls, readings: Readings, causal: bool) -> Self:
        parameters = readings.parameters
        times = readings.data.times
        assert times is not None
        indices = np.arange(len(times))
        values = np.full(len(times), np.nan)
        values[readings.rows] = readings.values
        is_missing = np.isnan(values)
        is_first = np.isnan(_count_row_steps(readings))
        previous = np.where(is_first, np.nan, np.roll(values, 1))
        is_start = is_first | ~np.isnan(previous)
        rows = np.flatnonzero(is_missing | ~is_start)
        is_start = is_start[rows]

        # A run that is longer than the context stays null, since its cells could not all respect both of its ends.
        origins = (indices - ~is_first)[rows[is_start]][np.cumsum(is_start) - 1]
        ends = rows if causal else rows[_find_last_entries(is_start)]
        lengths = np.maximum(ends - origins, (times[ends] - times[origins]) / parameters.step)
        following = np.searchsorted(readings.rows, rows)
        transitions = np.append(readings.transitions, Transition.NONE)[following]
        start = previous[rows]
        if parameters.period:
            is_reset = compute_reset_times(times[rows], parameters.period, parameters.phase) > times[rows - 1]
            is_reset &= ~is_first[rows] & (causal | (transitions != Transition.RISE))
            is_start |= is_reset
            start[is_reset] = 0.0
        last_entries = _find_last_entries(is_start)
        is_anchored = lengths <= MAX_CONTEXT_STEPS
        start = np.where(is_anchored, start[is_start][np.cumsum(is_start) - 1], np.nan)
        end = np.where(is_anchored & (not causal), values[rows[last_entries]], np.nan)
        moduli = np.where(np.fmax(start, end) < parameters.modulus, parameters.modulus or np.inf, np.inf)
        is_rollover = (transitions == Transition.ROLLOVER) & (end < start)
        moduli[is_rollover] = readings.get_moduli(following[is_rollover] - 1)
        return cls(readings, rows, is_missing[rows], is_start, last_entries, start, end, moduli)

    def estimate_levels(self, means: Floats, variances: Floats) -> Levels:
        """Return the levels before any restart or rollover, given the moments of each row's rate."""
        return self._compute_branches(means, variances)[0]

    def compute_rates(self, means: Floats, variances: Floats) -> Floats:
        """Return each entry's expected rate given the levels at both ends of its segment, or NaN without them."""
        levels = self.estimate_levels(means, variances)
        increments = levels.mean - np.where(self.is_start, self.start, np.roll(levels.mean, 1))
        exposures = _compute_row_exposures(self.readings)[self.rows]
        is_valid = levels.is_two_sided & (exposures <= MAX_RATE_STEPS) & (~self.is_start | (self.start != 0))
        return np.where(is_valid, increments / exposures, np.nan)

    def impute_levels(
        self, means: Floats, variances: Floats, calibration: LevelCalibration, level: float | None
    ) -> list[Floats]:
        """Return the fills and, given a `level`, the ends of their intervals."""
        before, after, probabilities = self._compute_branches(means, variances)
        is_after = probabilities > 1 / 2
        ambiguity = np.minimum(probabilities, 1 - probabilities)
        likely = before.replace_where(is_after, after)
        fills = np.where(ambiguity > _MAX_AMBIGUITY, np.nan, likely.mean)
        if level is None:
            return [self._wrap_levels(fills)]
        tail = (1 - level) / 2
        score = NormalDist().inv_cdf(tail)
        other = likely.replace_where(ambiguity > tail, after.replace_where(is_after, before))
        lower = np.minimum(*(levels.compute_interval_end(calibration, score) for levels in (likely, other)))
        upper = np.maximum(*(levels.compute_interval_end(calibration, -score) for levels in (likely, other)))
        # No reading shows whether the column has restarted in between.
        hazards = self.readings.parameters.restart_rate * likely.distances
        lower = np.where(~likely.is_two_sided & ~is_after & (hazards > tail), np.minimum(lower, 0.0), lower)
        is_split = np.floor(lower / self.moduli) < np.floor(upper / self.moduli)
        lower = np.where(is_split, 0.0, self._wrap_levels(lower))
        upper = np.where(is_split, self.moduli, self._wrap_levels(upper))
        return [self._wrap_levels(fills), *(np.where(np.isnan(fills), np.nan, end) for end in (lower, upper))]

    def sample_levels(self, means: Floats, variances: Floats, drawn: Floats, uniforms: Floats) -> Floats:
        """Condition the `drawn` rates on the readings, by Matheron's rule. `uniforms` has two variates per entry."""
        before, after, probabilities = self._compute_branches(means, variances, (drawn, uniforms[0]))
        return self._wrap_levels(np.where(probabilities > uniforms[1, self.last_entries], after.mean, before.mean))

    def _compute_branches(
        self, means: Floats, variances: Floats, draw: tuple[Floats, Floats] | None = None
    ) -> tuple[Levels, Levels, Floats]:
        """Return the levels before and after a restart within the segment, and the probability of being after it."""
        increments, weights = (x[self.rows] for x in compute_increments(self.readings, means, variances))
        expected = self._accumulate_values(increments)[self.last_entries]
        variance = self._accumulate_values(weights)
        total_variance = variance[self.last_entries]
        total = self._unwrap_totals(expected, total_variance)
        probabilities = self._compute_restart_probabilities(increments, weights, total)
        is_two_sided = (total >= 0) & (probabilities[self.last_entries] == 0)
        if draw is not None:
            increments = compute_increments(self.readings, draw[0], variances)[0][self.rows]
        path = self._accumulate_values(increments)
        counts = self._accumulate_values(np.ones(len(path)))
        remaining_counts = counts[self.last_entries] - counts
        is_one_sided = np.zeros(len(path), bool)

        forward = Levels(
            self.start + self._round_increments(path),
            np.sqrt(variance),
            counts,
            is_one_sided,
            self.start,
            self.start + np.inf,
        )
        floor = np.where((self.end >= 0) & np.isinf(self.moduli), 0.0, -np.inf)
        backward = Levels(
            np.maximum(self.end - self._round_increments(path[self.last_entries] - path), floor),
            np.sqrt(total_variance - variance),
            np.maximum(remaining_counts, 1.0),
            is_one_sided,
            floor,
            self.end,
        )

        # The increments share the discrepancy by their variances. Those that would be negative are zero.
        total = np.where(is_two_sided, total, 0.0)
        discrepancy = total - path[self.last_entries]
        if draw is not None:  # What the variances cannot explain was a burst, which lies in random rows.
            burst_fraction = discrepancy**2 / (discrepancy**2 + _DEGREES_OF_FREEDOM**2 * total_variance)
            weights = weights * (1e-9 - np.log1p(-draw[1])) ** (2 * burst_fraction)
        shares = weights / self._accumulate_values(weights)[self.last_entries]
        adjusted = self._accumulate_values(np.maximum(increments + discrepancy * shares, 0.0))
        maximum = np.where(np.isinf(self.moduli), self.end, self.start + total)
        fractions = variance / total_variance
        # A large discrepancy shows a larger variance, and a small total leaves little to distribute.
        posterior = (_DEGREES_OF_FREEDOM * total_variance + discrepancy**2) / (_DEGREES_OF_FREEDOM + 1)
        two_sided = Levels(
            np.minimum(self.start + total * divide_safely(adjusted, adjusted[self.last_entries]), maximum),
            np.sqrt(fractions * (1 - fractions) * posterior * (total**2 / (posterior + total**2))),
            np.maximum(2 * counts * remaining_counts / counts[self.last_entries], 1.0),
            is_two_sided,
            self.start,
            maximum,
        )
        before = forward.replace_where(np.isnan(self.start), backward).replace_where(is_two_sided, two_sided)
        return before, backward, probabilities

    def _unwrap_totals(self, expected: Floats, variance: Floats) -> Floats:
        """Return each segment's total increment, with the number of rollovers that the rates suggest."""
        total = self.end - self.start
        moduli = np.where(np.isinf(self.moduli), 0.0, self.moduli)
        counts = np.maximum(np.rint(divide_safely(expected - total, moduli)), total < 0)
        unwrapped = total + counts * moduli
        # Otherwise the fall was a restart, or the column stood still.
        is_plausible = np.abs(unwrapped - expected) <= expected / 2 + _DEGREES_OF_FREEDOM * np.sqrt(variance)
        return np.where(is_plausible | ((total < 0) & (moduli == self.readings.parameters.modulus)), unwrapped, total)

    def _compute_restart_probabilities(self, increments: Floats, weights: Floats, total: Floats) -> Floats:
        """A restart lies where the increments after it add up to the next reading."""
        restart_rate = self.readings.parameters.restart_rate
        is_fall = total < 0
        if not (restart_rate or is_fall.any()):
            return np.zeros(len(total))
        path = self._accumulate_values(increments)
        variance = self._accumulate_values(weights)
        fraction = self.readings.parameters.reset_fraction
        densities = _compute_densities(
            self.end - (path[self.last_entries] - path + fraction * increments),
            variance[self.last_entries] - variance + weights + fraction * (1 - fraction) / 2 * increments**2,
        )
        densities += is_fall * _REPLACEMENT_PROBABILITY / (np.abs(self.start) + np.abs(self.end) + 1e-100)
        masses = self._accumulate_values(np.nan_to_num(densities) * _compute_row_exposures(self.readings)[self.rows])
        total_mass = masses[self.last_entries]
        rise_density = _compute_densities(total - path[self.last_entries], variance[self.last_entries])
        is_reachable = self.end < self.start + path[self.last_entries] / 2
        is_restart = is_fall | (is_reachable & (restart_rate * total_mass > rise_density))
        return np.where(is_restart, divide_safely(masses, total_mass), 0.0)

    def _round_increments(self, increments: Floats) -> Floats:
        """A gauge that rarely ticks would otherwise drift past its next reading in nearly every gap."""
        parameters = self.readings.parameters
        if not (parameters.rate_variance and parameters.resolution > parameters.mean_rate):
            return increments
        return np.rint(increments / parameters.resolution) * parameters.resolution

    def _wrap_levels(self, levels: Floats) -> Floats:
        wrapped = levels.copy()
        is_wrapped = np.isfinite(self.moduli) & np.isfinite(levels)
        moduli = self.moduli[is_wrapped]
        # Rounding must not reach the modulus.
        largest = np.fmax(moduli - min(self.readings.parameters.resolution, 1.0), self.start[is_wrapped])
        wrapped[is_wrapped] = np.minimum(levels[is_wrapped] % moduli, largest)
        return wrapped

    def _accumulate_values(self, values: Floats) -> Floats:
        sums = as_contiguous(values).copy()
        _accumulate_in_segments(sums, self.is_start)
        return sums


def _find_last_entries(is_start: Mask) -> Ints:
    return np.append(np.flatnonzero(is_start)[1:], len(is_start))[np.cumsum(is_start) - 1] - 1


def _compute_densities(residuals: Floats, variances: Floats) -> Floats:
    """Return Student-t densities, up to a constant near 0.4."""
    log_terms = np.log1p(np.minimum(np.abs(residuals) / np.sqrt(variances), 1e30) ** 2 / _DEGREES_OF_FREEDOM)
    return np.asarray(np.exp(-(_DEGREES_OF_FREEDOM + 1) / 2 * log_terms) / np.sqrt(variances))
