"""Seasonal profiles, and the inference of their periods."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from .. import hyperparameters as hp
from ..arrays import Floats, Ints, compute_means, divide_safely, zero_missing
from ..data import Dataset
from ..factor_model import FactorConfig, fit_factor_model

_DAY = 86_400e6  # in microseconds
_CALENDAR_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)

_PART_COUNT = 8  # Consecutive sets of cycles. What differs between their profiles is noise, or will not last.
_FREQUENCY_COUNT = 302_400  # A multiple of the usual periods, which a longer series then still resolves exactly.
_OVERSAMPLING = 6
_SEARCHED_COLUMN_COUNT = 8


@dataclass(frozen=True, eq=False)
class Season:
    """A periodic mean.

    Attributes:
        period: In the unit of the times.
        origin: The time of the first knot.
        profile: Shape (column_count, knot_count): the mean at evenly spaced phases, which is linear between them.
    """

    period: float
    origin: float
    profile: Floats

    @classmethod
    def fit(cls, data: Dataset, period: float, step: float) -> tuple[Self, float]:
        """Return the profile, with each harmonic shrunk by its noise (a Wiener filter), and its p-value.

        The level is estimated beside the profile, so that a trend is not taken for a season.
        """
        assert data.times is not None
        knot_count = int(np.clip(round(period / step), 2, hp.MAX_KNOT_COUNT))
        season = cls(period, float(data.times.min()), np.zeros((data.column_count, knot_count)))
        positions = np.rint((data.times - season.origin) / period * knot_count).astype(np.int64)
        cycles, knots = np.divmod(positions, knot_count)
        is_observed = ~np.isnan(data.values)
        bins = cycles * _PART_COUNT // (cycles.max() + 1) * knot_count + knots

        def sum_by_bin(values: Floats) -> Floats:
            sums = np.array([np.bincount(bins, column, _PART_COUNT * knot_count) for column in values])
            return sums.reshape(len(values), _PART_COUNT, knot_count)

        counts = sum_by_bin(is_observed * 1.0)
        part_counts = (counts > 0).sum(axis=1)
        totals = counts.sum(axis=1) * (part_counts > 1)  # A phase that was seen once shows no season.
        # A sample of a long table has only parts of cycles, so its level is estimated over several.
        cycle_count = max(round((positions.max() + 1) / len(np.unique(positions))), 1)
        epochs = _label_epochs(cycles // cycle_count, data.groups)
        for _ in range(3):
            residuals = _subtract_level(data.values - season.compute_means(data.times), epochs, data)
            sums = sum_by_bin(residuals)
            season.profile[:] += (change := divide_safely(sums.sum(axis=1), totals))
            season.profile[:] -= season.profile.mean(axis=1, keepdims=True)

        if data.column_count > 1 and not is_observed.all():
            # The noise that rows share must enter all columns' profiles alike, so a last step uses completed rows.
            residuals = _subtract_level(data.values - season.compute_means(data.times), epochs, data)
            residuals = _complete_rows(np.where(is_observed, residuals, np.nan))
            row_counts = np.bincount(knots, is_observed.any(axis=0), knot_count)
            season.profile[:] += divide_safely(sum_by_bin(residuals).sum(axis=1), row_counts * (totals > 0))

        deviations = divide_safely(sums - counts * change[:, None], totals[:, None])
        deviations *= np.sqrt(part_counts / np.maximum(part_counts - 1, 1))[:, None]
        degrees = max(int(np.sum(part_counts**2)) / max(int(part_counts.sum()), 1) - 1, 1e-9)
        covariance = residuals @ residuals.T
        season.profile[:], p_value = _filter_profile(season.profile, deviations, covariance, degrees)
        min_variances = hp.MIN_SEASONAL_FRACTION * divide_safely(np.diag(covariance), is_observed.sum(axis=1))
        return season, p_value if (season.profile.var(axis=1) > min_variances).any() else 1.0

    def compute_means(self, times: Floats) -> Floats:
        """Return shape (column_count, row_count)."""
        position = (times - self.origin) % self.period / self.period * self.profile.shape[1]
        knots = position.astype(np.int64)
        below, above = (self.profile.take(k, axis=1, mode="wrap") for k in (knots, knots + 1))
        return below + (above - below) * (position - knots)


def _complete_rows(residuals: Floats) -> Floats:
    config = FactorConfig(min(len(residuals) // 2, hp.SHORT_EM_ITER), center=False)
    return fit_factor_model(residuals, config, max_iter=hp.SHORT_EM_ITER).complete_values(residuals)


def _filter_profile(profile: Floats, deviations: Floats, covariance: Floats, degrees: float) -> tuple[Floats, float]:
    """Return the shrunk profile and its p-value. `deviations` holds each part's contribution to its error.

    Each principal component of `covariance` is filtered apart, so that noise breaks no relation between columns.
    """
    axes = np.linalg.eigh(covariance).eigenvectors
    noise = np.square(np.abs(np.fft.rfft(np.tensordot(axes.T, deviations, 1)))).sum(axis=1)[:, 1:] + 1e-300
    harmonics = np.fft.rfft(axes.T @ profile)
    power = np.square(np.abs(harmonics[:, 1:]))
    harmonics[:, 1:] *= np.maximum(1 - divide_safely(_pool_harmonics(noise), _pool_harmonics(power), np.inf), 0) ** 2
    return axes @ np.fft.irfft(harmonics, profile.shape[1]), _compute_p_value(power, noise, degrees)


def _pool_harmonics(power: Floats) -> Floats:
    """Sum each harmonic with those within a quarter of its frequency, since one alone is too noisy to judge."""
    orders = np.arange(1, power.shape[1] + 1)
    return power @ (np.abs(orders - orders[:, None]) <= orders // 4)


def _compute_p_value(power: Floats, noise: Floats, degrees: float) -> float:
    """Test each component's harmonics together (an F test, by its Chernoff bound), with a Bonferroni correction."""
    noise = 2 * noise  # A profile that is weaker than its own noise is of no use.
    noise_sums = noise.sum(axis=1)
    ratios = np.clip(power.sum(axis=1), noise_sums, 1e30 * noise_sums) / noise_sums
    spectrum = power + noise  # Under the null hypothesis both are noise. If it is slow, it lies in few harmonics.
    harmonic_counts = 1 / np.square(spectrum / spectrum.sum(axis=1, keepdims=True)).sum(axis=1)
    exponents = harmonic_counts * ((degrees + 1) * np.log((degrees + ratios) / (degrees + 1)) - np.log(ratios))
    return float(np.exp(-np.maximum(exponents, degrees * np.log1p(ratios / degrees)).max()) * len(power))


def _label_epochs(epochs: Ints, groups: Ints | None) -> Ints:
    is_start = np.diff(epochs, prepend=epochs[0]) != 0
    return np.cumsum(is_start if groups is None else is_start | (np.diff(groups, prepend=groups[0]) != 0))


def _subtract_level(values: Floats, epochs: Ints, data: Dataset) -> Floats:
    """Subtract the line through the epochs' means, and return zero in the missing cells."""
    assert data.times is not None
    axis = data.times - data.times.min()
    if data.groups is not None:  # Groups lie far apart, so that the line is flat beyond a group's last epoch.
        axis = axis + data.groups * 100 * axis.max()
    residuals = np.zeros(values.shape)
    for j, column in enumerate(values):
        if len(rows := np.flatnonzero(~np.isnan(column))):
            counts = np.bincount(epochs[rows])
            centers, means = (
                np.bincount(epochs[rows], x[rows])[counts > 0] / counts[counts > 0] for x in (axis, column)
            )
            residuals[j, rows] = column[rows] - np.interp(axis[rows], centers, means)
    return residuals


def fit_seasons(data: Dataset, periods: tuple[float, ...], step: float) -> tuple[Season, ...]:
    """Fit each profile to what those of the shorter periods leave."""
    assert data.times is not None
    times = data.times
    seasons = []
    for period in sorted(periods):
        seasons.append(Season.fit(data, period, step)[0])
        data = data.with_values(data.values - seasons[-1].compute_means(times))
    return tuple(seasons)


def infer_periods(data: Dataset, step: float, has_numeric_time: bool) -> tuple[float, ...]:
    """Return the significant calendar periods, and those of the spectral lines that remain in standardised `data`."""
    assert data.times is not None
    times = data.times
    data = data.with_values(data.values[:: -(-data.column_count // hp.MAX_PROCESS_COLUMNS)])
    periods: list[float] = []

    def accept_period(period: float, max_p_value: float) -> bool:
        nonlocal data
        if not 2 * step <= period <= np.ptp(times) / 1.9:
            return False
        season, p_value = Season.fit(data, period, step)
        if is_significant := p_value < max_p_value:
            periods.append(period)
            data = data.with_values(data.values - season.compute_means(times))
        return is_significant

    for period in () if has_numeric_time else _CALENDAR_PERIODS:
        accept_period(period, hp.CALENDAR_SEASON_P_VALUE)
    while len(periods) < hp.MAX_SEASON_COUNT and (line := _find_spectral_line(data, step, periods)):
        if not accept_period(line, hp.SEARCHED_SEASON_P_VALUE):
            break
        # In an unknown unit, the first cycle may be a day or a week. Holidays then recur, but make no spectral line.
        if has_numeric_time and len(periods) == 1 and _FREQUENCY_COUNT % round(line / step, 6) == 0:
            first, *others = _CALENDAR_PERIODS[round(line / step) % 7 == 0 :]
            for other in others:
                accept_period(line * other / first, hp.SEARCHED_SEASON_P_VALUE)
    # A profile contains those of its first harmonics.
    harmonics = [period / k for period in periods for k in (2, 3, 4)]
    return tuple(sorted(period for period in periods if not np.isclose(period, harmonics, 0.01, 0).any()))


def _find_spectral_line(data: Dataset, step: float, known_periods: list[float]) -> float | None:
    """Return the period of the strongest peak that stands out of a column's periodogram."""
    assert data.times is not None
    positions = np.rint((data.times - data.times.min()) / step).astype(np.int64)
    span = int(positions.max()) + 1
    size = min(1 << (_OVERSAMPLING * span).bit_length(), _FREQUENCY_COUNT)
    resolution = size / span
    edges = np.unique(np.geomspace(max(resolution, 1) * 2, size // 2 + 1, hp.MIN_SAMPLE_SIZE).astype(int))
    if span < hp.MIN_SAMPLE_SIZE:
        return None
    values = data.values[:: -(-data.column_count // _SEARCHED_COLUMN_COUNT)]
    tapered = zero_missing(values - compute_means(values)[:, None]) * np.sin(np.pi * (positions + 0.5) / span)
    power = np.square(np.abs(np.fft.rfft([np.bincount(positions % size, column, size) for column in tapered])))
    strength = np.zeros(power.shape[1])
    for start, stop in pairwise(edges):
        surroundings = power[:, start // 2 : 2 * stop : max((stop - start) // hp.MIN_BIN_SIZE, 1)]
        background = np.median(surroundings, axis=1, keepdims=True)
        band = power[:, start:stop]
        strength[start:stop] = np.sum(band, axis=0, where=band > hp.MIN_PEAK_RATIO * background)
    strength[: int(hp.MIN_CYCLE_COUNT * resolution) + 1] = 0.0
    for period in known_periods:  # A season whose amplitude varies leaves lines beside its harmonics.
        harmonics = np.arange(len(strength)) * period / step / size
        strength[(harmonics > 1 / 2) & (np.abs(harmonics - np.rint(harmonics)) < 0.1)] = 0.0
    if not strength[peak := int(strength.argmax())]:
        return None
    below, center, above = np.log(power.take([peak - 1, peak, peak + 1], axis=1, mode="clip").sum(axis=0) + 1e-300)
    shift = (above - below) / (4 * center - 2 * below - 2 * above) if center > max(below, above) and span < size else 0
    length = size / (peak + shift)
    # Most periods are a round number of steps, or else a whole one, and the peak may be one of their harmonics.
    for harmonic in range(1, 5):
        divisors = np.flatnonzero(_FREQUENCY_COUNT % np.arange(1, 2 * harmonic * int(length) + 1) == 0) + 1
        for period, tolerance in (
            (divisors[np.abs(divisors - harmonic * length).argmin()], 1),
            (round(harmonic * length), 1 / 3),
        ):
            if abs(harmonic / period - 1 / length) * span < hp.MAX_PHASE_DRIFT * tolerance / harmonic:
                return float(period * step)
    return float(length * step)
