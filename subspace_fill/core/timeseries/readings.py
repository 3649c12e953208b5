"""The readings of a cumulative column: how each follows the one before, which are wrong, and the rates between them."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..arrays import MAX_MAGNITUDE, Floats, Ints, Mask
from ..data import Dataset
from .time_index import MAX_CONTEXT_STEPS

# Prediction uses these, so they are part of what a stored model means.
MAX_RATE_STEPS = 4.0  # steps per row. Over a longer time the mean rate says little about the row's other cells.
MAX_RATE_GROWTH = 3.0  # ratio. A rate is plausible up to this multiple of the preceding one, or of a high quantile.
_MAX_EXCURSION_LENGTH = 8  # readings. It must fit into the margin between MAX_CONTEXT_STEPS and the context.
_MIN_MODULUS_STEPS = 10.0  # at the maximum rate. A smaller round number is near any reading by chance.
_MODULI = np.sort([*10.0 ** np.arange(1, 16), *2.0 ** np.array([8, 12, 15, 16, 20, 24, 31, 32]), np.inf])


class CumulativeParameters(NamedTuple):
    """What is known of a cumulative column. A rate is an increment per unit of exposure.

    Attributes:
        rate_variance: It is 0 if the rate is constant or was too rarely observed, and the feature is then the level.
        mean_rate: Used where the model predicts no rate.
        max_rate: A larger rate needs a later reading to confirm it.
        resolution: The smallest difference between increments.
        step: The usual time between rows.
        is_per_time: 1 if the exposure is time in steps, and 0 if it is rows.
        max_row_distance: Readings that are further apart give no rate.
        modulus: Where the column has rolled over, or 0.
        restart_rate: Unscheduled resets per unit of exposure.
        period: Of scheduled resets, in the time's units. It is 0 for none, and if negative, a count of calendar months.
        phase: The time from the start of a period to its reset.
        reset_fraction: The part of a usual increment that the first reading after a reset holds.
        max_z: A reading is wrong if the rates on its two sides have larger z-scores, which cancel.
        rmse: The holdout error of fills, or -1 if unknown.
        baseline_rmse: The same for a fill with the column's mean.
    """

    rate_variance: float = 0.0
    mean_rate: float = 0.0
    max_rate: float = MAX_MAGNITUDE
    resolution: float = 0.0
    step: float = 1.0
    is_per_time: float = 1.0
    max_row_distance: float = 1.0
    modulus: float = 0.0
    restart_rate: float = 0.0
    period: float = 0.0
    phase: float = 0.0
    reset_fraction: float = 0.5
    max_z: float = MAX_MAGNITUDE
    rmse: float = -1.0
    baseline_rmse: float = -1.0


class Transition(IntEnum):
    """How a reading follows an earlier one. The first three are regular."""

    RISE = 0  # by a plausible increment, which may be zero
    ROLLOVER = 1
    RESET = 2  # on schedule
    RESTART = 3  # an unscheduled fall to near zero
    JUMP = 4  # any other change
    NONE = 5  # The readings are in different groups, or too far apart.


def compute_reset_times(times: Floats, period: float, phase: float) -> Floats:
    """Return the last scheduled reset at or before each time. Calendar months need times in microseconds."""
    if period > 0:
        return np.floor((times - phase) / period) * period + phase
    months = (times - phase).astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
    starts = (months - months % int(-period)).astype("datetime64[M]")
    return starts.astype("datetime64[us]").astype(np.float64) + phase


@dataclass(frozen=True, eq=False)
class Readings:
    """The observed cells of one cumulative column. Indices count readings, and not rows.

    Attributes:
        data: The table, for its times and groups.
        parameters: Of the column.
        rows: The row of each reading.
        values: The readings.
    """

    data: Dataset
    parameters: CumulativeParameters
    rows: Ints
    values: Floats

    @classmethod
    def from_column(cls, data: Dataset, column: Floats, parameters: CumulativeParameters) -> Self:
        rows = np.flatnonzero(np.abs(column) <= MAX_MAGNITUDE)
        return cls(data, parameters, rows, column[rows])

    def drop_readings(self, mask: Mask) -> Readings:
        return Readings(self.data, self.parameters, self.rows[~mask], self.values[~mask]) if mask.any() else self

    def with_parameters(self, **changes: float) -> Readings:
        return Readings(self.data, self.parameters._replace(**changes), self.rows, self.values)

    @cached_property
    def times(self) -> Floats:
        assert self.data.times is not None
        return self.data.times[self.rows]

    @cached_property
    def previous(self) -> Ints:
        return np.arange(len(self.rows)) - 1

    @cached_property
    def exposures(self) -> Floats:
        """From the previous reading to each, or NaN if there is none."""
        return self._compute_exposures(self.previous, self.previous + 1)

    @cached_property
    def increments(self) -> Floats:
        """From the previous reading to each, across a rollover too."""
        is_rollover = self.transitions == Transition.ROLLOVER
        increments = self.values - self.values[self.previous]
        increments[is_rollover] += self.get_moduli(self.previous[is_rollover])
        return np.where(self.transitions == Transition.NONE, np.nan, increments)

    @cached_property
    def transitions(self) -> Ints:
        """The `Transition` from the previous reading to each."""
        transitions = self._classify_pairs(self.previous, self.previous + 1)
        rates = (self.values - self.values[self.previous]) / self.exposures
        is_sustained = (rates > 0) & (rates <= MAX_RATE_GROWTH * rates[self.previous])
        return np.where((transitions == Transition.JUMP) & is_sustained, Transition.RISE, transitions)

    def get_moduli(self, indices: Ints) -> Floats:
        """Return the value at which each of these readings would roll over, or infinity."""
        parameters = self.parameters
        values = self.values[indices]
        if parameters.restart_rate or parameters.period:  # A fall from near a round number is then one more reset.
            moduli = np.full(len(values), np.inf)
        else:
            moduli = _MODULI[np.searchsorted(_MODULI, values, side="right")]
            moduli[moduli < _MIN_MODULUS_STEPS * parameters.max_rate] = np.inf
        return np.where((values >= 0) & (values < parameters.modulus), parameters.modulus, moduli)

    def compute_rates(self) -> Floats:
        """Return each row's rate since the previous reading, or NaN."""
        parameters = self.parameters
        is_valid = self.transitions <= Transition.ROLLOVER
        is_valid &= self.rows - self.rows[self.previous] <= parameters.max_row_distance
        is_valid &= self.exposures <= MAX_RATE_STEPS * parameters.max_row_distance
        increments = self.increments[is_valid]
        if parameters.mean_rate:  # Equal increments must stay equal, whatever the rounding error of the readings.
            unit = 2.0 ** np.floor(np.log2(parameters.mean_rate) - 20)
            increments = np.rint(increments / unit) * unit
        rates = np.full(len(self.data), np.nan)
        rates[self.rows[is_valid]] = increments / self.exposures[is_valid]
        return rates

    def find_excursions(self) -> Mask:
        """Return the short runs of readings that leave the column's course, to which the next reading returns."""
        count = len(self.rows)
        is_wrong = np.zeros(count, bool)
        is_jump = np.append(self.transitions == Transition.JUMP, False)
        is_irregular = is_jump | np.append(self.transitions == Transition.RESTART, False)
        if not is_irregular.any():
            return is_wrong
        is_fall = is_irregular & np.append(self.increments < 0, False)
        is_suspect = is_jump if self.parameters.restart_rate else is_irregular

        indices = np.flatnonzero((is_fall[:-1] | is_fall[1:]) & (is_suspect[:-1] | is_suspect[1:]))
        indices = indices[self._classify_pairs(indices - 1, indices + 1) <= Transition.RESET]
        # Either of the two readings at a fall may be wrong: the one that explains more, or else lies further out.
        deviations = np.abs(2 * self.values[indices] - self.values[indices - 1] - self.values[indices + 1])
        scores = np.zeros(count + 1)
        scores[indices] = 1.0 * is_irregular[indices] + is_irregular[indices + 1]
        scores[indices] += deviations / (deviations + self.parameters.max_rate)
        is_wrong[indices] = (~is_fall[indices] | (scores[indices] >= scores[indices - 1])) & (
            ~is_fall[indices + 1] | (scores[indices] > scores[indices + 1])
        )

        edges = np.flatnonzero(is_irregular[:-1] & ~is_wrong & ~is_wrong[self.previous])
        starts = edges[:-1]
        stops = edges[1:]
        is_excursion = (stops - starts > 1) & (stops - starts <= _MAX_EXCURSION_LENGTH)
        is_excursion &= (is_fall[starts] | is_fall[stops]) & (is_jump[starts] | is_jump[stops])
        is_excursion &= self._classify_pairs(starts - 1, stops) <= Transition.RESET
        for start, stop in zip(starts[is_excursion], stops[is_excursion], strict=True):
            is_wrong[start:stop] = True
        return is_wrong

    def find_unconfirmed_readings(self, causal: bool) -> Mask:
        """Return the readings at a jump that no other reading supports. They may be wrong, or start a new level."""
        is_jump = self.transitions == Transition.JUMP
        if not causal:
            following = np.append(self.transitions[1:], Transition.NONE)
            is_first = (self.transitions == Transition.NONE) & (following == Transition.JUMP)
            is_first[:-2] &= self.transitions[2:] <= Transition.RESTART  # Otherwise the second is the suspect.
            is_first[-2:] = False
            return is_first | (is_jump & (following > Transition.ROLLOVER))
        # A jump back to the course before the previous reading, or before the previous jump, ends an excursion.
        jumps = np.flatnonzero(is_jump)
        edges = np.flatnonzero(is_jump | (self.transitions == Transition.RESTART))
        starts = np.append(0, edges)[np.searchsorted(edges, jumps)]
        is_return = self._classify_pairs(jumps - 2, jumps) <= Transition.ROLLOVER
        is_return &= self.increments[jumps] < 0
        is_return |= (jumps - starts <= _MAX_EXCURSION_LENGTH) & (
            self._classify_pairs(starts - 1, jumps) <= Transition.RESET
        )
        is_jump[jumps[is_return]] = False
        return is_jump

    def compute_cancellation_scores(self, means: Floats, variances: Floats) -> Floats:
        """Return the smaller z-score of the increments on both sides of each reading if they cancel, and otherwise 0.

        `means` and `variances` describe each row's increment, as predicted from the row's other cells.
        """
        scores = np.zeros(len(self.rows))
        if len(self.rows) < 3:
            return scores
        expected, variance = (np.add.reduceat(x[: self.rows[-1] + 1], self.rows[:-1] + 1) for x in (means, variances))
        residuals = np.where(self.transitions <= Transition.ROLLOVER, self.increments, np.nan)[1:] - expected
        # The errors of the rows between two readings may be fully correlated.
        z_scores = np.abs(residuals) / np.sqrt(variance * np.diff(self.rows) + self.parameters.resolution**2)
        before = residuals[:-1]
        after = residuals[1:]
        is_cancelled = np.abs(before + after) < np.minimum(np.abs(before), np.abs(after)) / 2
        # Across a gap the increment is less certain, and only has to agree.
        has_gap = np.diff(self.rows) > self.parameters.max_row_distance
        decisive = np.where(has_gap, np.inf, z_scores)
        smaller = np.minimum(decisive[:-1], decisive[1:])
        smaller = np.where(np.isinf(smaller), np.minimum(z_scores[:-1], z_scores[1:]), smaller)
        scores[1:-1] = np.where(is_cancelled, smaller, 0.0)
        return scores

    def _compute_exposures(self, earlier: Ints, later: Ints) -> Floats:
        is_apart = (earlier < 0) | (later >= len(self.rows))
        earlier, later = (np.clip(indices, 0, len(self.rows) - 1) for indices in (earlier, later))
        steps = (self.times[later] - self.times[earlier]) / self.parameters.step
        row_counts = self.rows[later] - self.rows[earlier]
        is_apart |= (steps <= 0) | (np.maximum(steps, row_counts) > MAX_CONTEXT_STEPS)
        if self.data.groups is not None:
            is_apart |= self.data.groups[self.rows[earlier]] != self.data.groups[self.rows[later]]
        return np.where(is_apart, np.nan, steps if self.parameters.is_per_time else row_counts)

    def _classify_pairs(self, earlier: Ints, later: Ints) -> Ints:
        """Return the `Transition` between these readings. An index may be out of range."""
        parameters = self.parameters
        exposures = self._compute_exposures(earlier, later)
        earlier, later = (np.clip(indices, 0, len(self.rows) - 1) for indices in (earlier, later))
        start = self.values[earlier]
        end = self.values[later]
        limits = parameters.max_rate * np.maximum(exposures, 1.0)
        is_near_zero = (end >= 0) & (end <= limits)
        is_reset = np.zeros(len(end), bool)
        if parameters.period:
            reset_times = compute_reset_times(self.times[later], parameters.period, parameters.phase)
            max_ends = parameters.max_rate * ((self.times[later] - reset_times) / parameters.step + 1)
            is_reset = (reset_times > self.times[earlier]) & is_near_zero & (end <= max_ends)
        conditions = {
            Transition.NONE: np.isnan(exposures),
            Transition.RESET: is_reset,
            Transition.RISE: (end >= start) & (end - start <= limits),
            Transition.ROLLOVER: (end < start) & (end >= 0) & (end + self.get_moduli(earlier) - start <= limits),
            # Loggers write zero for a failed reading, so in a column that never restarted it needs confirmation.
            Transition.RESTART: (end < start) & is_near_zero & ((end > 0) | (parameters.restart_rate > 0)),
        }
        return np.select(list(conditions.values()), list(conditions), Transition.JUMP)
