"""Which columns are cumulative, and their rates, rollovers and reset schedules."""

from dataclasses import replace

import numpy as np

from ...config import FitConfig
from ...errors import DataError
from ..arrays import Floats, Mask, compute_correlations
from ..data import Dataset
from ..preprocessing import ColumnSpec, mask_sentinels
from .levels import LevelCalibration
from .readings import MAX_RATE_GROWTH, MAX_RATE_STEPS, CumulativeParameters, Readings, Transition, compute_reset_times
from .time_index import SamplingInterval

SCREENING_ROW_COUNT = 1000  # rows. A column that falls about as often as it rises shows that within so many.
MAX_FALL_RATIO = 0.6  # falls per rise. Noise has 1, and a daily total of rare events stays below this.
MIN_READING_COUNT = 20  # per group. A shorter series is monotonic by chance, and its level says more than its rate.
MIN_RISE_COUNT = 12  # With fewer rises a column is a setting or a label.
MIN_RISES_PER_RESTART = 8  # A column that returns to zero more often is an intermittent quantity, such as rainfall.
MAX_UNEXPLAINED_FALL_FRACTION = 0.004  # of the rises. More small or lasting falls are noise, or real decreases.
MAX_NOISE_FALL_FRACTION = 0.0005  # of the rises. Falls within the spread of the rates are the tail of noise.
MAX_EXCURSION_FRACTION = 0.1  # of the readings that may be gross errors
MIN_RATE_COUNT = 5  # Fewer rates cannot be modelled.
MAX_PER_ROW_ERROR_RATIO = 0.9  # Increments count per row only if that explains them clearly better than time does.
HIGH_RATE_QUANTILE = 0.99  # of the positive rates. The maximum could be a wrong reading.
MIN_SCHEDULE_AGREEMENT = 0.9  # of the falls with a schedule, and of the scheduled resets with a fall
MAX_PHASE_COUNT = 32  # candidates for each period, which bounds the time
MIN_LEVEL_CORRELATION = 0.9  # Above it another column may measure the level itself, or share a trend by chance.
MIN_CHANGE_CORRELATION = 0.5  # Above it their changes agree too, which rules out chance.
CHANGE_LAGS = (1, 8)  # readings. The longer lag sees through the other column's noise.
CLOCK_TOLERANCE = 0.12  # relative. A clock ticks at equal intervals, or monthly.

_HOUR = 3.6e9  # microseconds
_CALENDAR_PERIODS = (_HOUR, 24 * _HOUR, 168 * _HOUR, -1.0, -12.0)


def infer_cumulative_columns(
    columns: tuple[ColumnSpec, ...], data: Dataset, config: FitConfig, has_numeric_time: bool, is_sampled: bool
) -> tuple[ColumnSpec, ...]:
    """Return `columns` with the type and parameters of those that are declared or found to be cumulative.

    Args:
        columns: With the types that need no times.
        data: The training rows, with times.
        config: The options of the fit.
        has_numeric_time: If so, the calendar does not apply.
        is_sampled: Whether `data` holds blocks of a larger table, between which rows are absent.
    """
    is_declared = np.array([column.type == "cumulative" for column in columns])
    is_open = np.array([c.name not in config.column_types and c.type not in ("constant", "label") for c in columns])
    is_rising = _screen_columns(data)
    is_open &= is_rising & (config.method != "project")
    if len(falling := np.flatnonzero(is_declared & ~is_rising)):
        raise DataError(
            f"Column {columns[falling[0]].name!r} is declared cumulative, but falls more than {MAX_FALL_RATIO} times "
            "as often as it rises. Remove it from column_types, or name its series with by=."
        )
    if not (is_declared | is_open).any():
        return columns
    values = mask_sentinels(columns, data.values)
    initial = CumulativeParameters(step=SamplingInterval.fit(data).step)
    fitted = {
        j: _fit_parameters(Readings.from_column(data, values[j], initial), has_numeric_time, is_sampled)
        for j in np.flatnonzero(is_declared | is_open).tolist()
    }
    fitted = {j: readings for j, readings in fitted.items() if is_declared[j] or _is_cumulative(readings, columns[j])}
    partners = np.delete(values, list(fitted), axis=0)
    specs = list(columns)
    for j, readings in fitted.items():
        if is_declared[j] or not _is_level_measured(readings, partners):
            parameters = (*readings.parameters, *LevelCalibration.create_default().to_parameters())
            specs[j] = replace(columns[j], type="cumulative", parameters=tuple(map(float, parameters)))
    return tuple(specs)


def _screen_columns(data: Dataset) -> Mask:
    """Return the columns that may be cumulative, at little cost for the others."""
    head = data.take_rows(slice(SCREENING_ROW_COUNT))
    changes = np.diff(head.values, axis=1)
    if head.groups is not None:
        changes = changes[:, np.diff(head.groups) == 0]
    return np.asarray((changes < 0).sum(axis=1) <= MAX_FALL_RATIO * (changes > 0).sum(axis=1) + MIN_RISE_COUNT)


def _fit_parameters(readings: Readings, has_numeric_time: bool, is_sampled: bool) -> Readings:
    # Each estimate needs the ones before it to classify the transitions.
    readings = readings.with_parameters(is_per_time=_is_per_time(readings, is_sampled))
    readings = readings.with_parameters(max_rate=_estimate_max_rate(readings))
    cleaned = readings.drop_readings(readings.find_excursions())
    cleaned = cleaned.with_parameters(**_fit_resets(cleaned, has_numeric_time))
    is_rise = cleaned.transitions <= Transition.ROLLOVER
    if not is_rise.any():
        return replace(readings, parameters=cleaned.parameters)
    usual_distance = np.quantile(np.diff(cleaned.rows)[is_rise[1:]], 1 / 4, method="lower")
    mean_rate = cleaned.increments[is_rise].sum() / cleaned.exposures[is_rise].sum()
    cleaned = cleaned.with_parameters(mean_rate=mean_rate, max_row_distance=2 * usual_distance - 1)
    rates = cleaned.compute_rates()
    rates = rates[~np.isnan(rates)]
    tolerance = 1e-5 * mean_rate + 4 * np.spacing(np.abs(cleaned.values).max())
    differences = np.diff(np.unique(np.append(cleaned.increments[is_rise], 0.0)))
    differences = differences[differences > tolerance]
    parameters = cleaned.parameters._replace(
        rate_variance=rates.var() if len(rates) >= MIN_RATE_COUNT and np.ptp(rates) > tolerance else 0.0,
        resolution=differences.min() if len(differences) else 0.0,
        reset_fraction=_estimate_reset_fraction(cleaned),
    )
    return replace(readings, parameters=parameters)


def _find_plain_rises(readings: Readings) -> Mask:
    """Return the transitions that neither fall nor adjoin a fall, as those of a wrong reading do."""
    is_fall = readings.values < readings.values[readings.previous]
    return ~np.isnan(readings.exposures) & ~is_fall & ~np.roll(is_fall, 1) & ~np.append(is_fall[1:], False)


def _is_per_time(readings: Readings, is_sampled: bool) -> bool:
    """Return whether increments grow with the time between rows. Those of a table of events do not."""
    row_counts = readings.rows - readings.rows[readings.previous]
    is_used = _find_plain_rises(readings)
    is_long = readings.exposures > MAX_RATE_STEPS * row_counts
    if is_sampled or 2 * (is_long & is_used).sum() < is_long.sum():  # Long intervals then hide rows, or resets.
        is_used &= ~is_long
    if not is_used.any():
        return True
    increments = readings.increments[is_used]
    per_time, per_row = (
        np.abs(increments - exposures * increments.sum() / exposures.sum()).sum()
        for exposures in (readings.exposures[is_used], row_counts[is_used])
    )
    return bool(per_row >= MAX_PER_ROW_ERROR_RATIO * per_time)


def _estimate_max_rate(readings: Readings) -> float:
    is_used = _find_plain_rises(readings) & (readings.increments > 0)
    if not is_used.any():
        return readings.parameters.max_rate
    rates = readings.increments[is_used] / np.maximum(readings.exposures[is_used], 1.0)
    return MAX_RATE_GROWTH * float(np.quantile(rates, HIGH_RATE_QUANTILE, method="lower"))


def _fit_resets(readings: Readings, has_numeric_time: bool) -> dict[str, float]:
    """Return the parameters that explain the falls to near zero: a modulus, a schedule, or a rate of restarts."""
    limits = readings.parameters.max_rate * np.maximum(readings.exposures, 1.0)
    is_fall = (readings.values < readings.values[readings.previous]) & (np.abs(readings.values) <= limits)
    if not is_fall.any():
        return {}
    moduli = readings.get_moduli(readings.previous)
    is_decisive = is_fall & (limits < moduli / 2)  # Across a long gap any fall could be a rollover.
    moduli = moduli[is_decisive & (readings.transitions == Transition.ROLLOVER)]
    if len(moduli) >= max(MIN_SCHEDULE_AGREEMENT * is_decisive.sum(), 1) and moduli.min() == moduli.max():
        return {"modulus": moduli[0]}
    schedule = _fit_schedule(readings, is_fall, has_numeric_time)
    is_fall &= readings.with_parameters(**schedule).transitions != Transition.RESET
    # One fall is an event, and no rate.
    return schedule | {"restart_rate": max(int(is_fall.sum()) - 1, 0) / float(np.nansum(readings.exposures))}


def _fit_schedule(readings: Readings, is_fall: Mask, has_numeric_time: bool) -> dict[str, float]:
    """Return a period and a phase such that the column falls at those times and at no others, if there are any."""
    step = readings.parameters.step
    ends = readings.times[is_fall]
    starts = readings.times[readings.previous[is_fall]]
    candidates = ends[np.argsort(ends - starts, kind="stable")[:MAX_PHASE_COUNT]]
    periods = [] if has_numeric_time or len(ends) < 2 else list(_CALENDAR_PERIODS)
    if len(spacings := np.diff(np.unique(ends))) > 1:
        lengths, counts = np.unique(spacings, return_counts=True)
        periods += [lengths[counts.argmax()], np.rint(np.median(spacings) / step) * step]
    for period in (period for period in periods if period < 0 or period > 2 * step):
        phases = candidates - compute_reset_times(candidates, period, 0.0)
        if period < 0:  # East of Greenwich a month starts before the end of the previous one in UTC.
            phases = np.append(phases, candidates - compute_reset_times(candidates + 24 * _HOUR, period, 0.0))
        phase = float(phases[np.argmax([(compute_reset_times(ends, period, x) > starts).sum() for x in phases])])
        margins = compute_reset_times(ends, period, phase) - starts
        if (margins > 0).mean() < MIN_SCHEDULE_AGREEMENT:
            continue
        phase -= margins[margins > 0].min() / 2  # Midway between two readings, whose times may jitter.
        is_due = compute_reset_times(readings.times, period, phase) > readings.times[readings.previous]
        # A reset shows as a fall only if the column had reached more than it has gained since.
        levels = readings.values[readings.previous]
        is_due &= levels > readings.values - levels
        is_due &= levels > np.quantile(readings.values[is_fall], MIN_SCHEDULE_AGREEMENT)
        is_due &= ~np.isnan(readings.exposures) & (readings.exposures * step < period if period > 0 else True)
        if is_due.any() and is_fall[is_due].mean() >= MIN_SCHEDULE_AGREEMENT:
            return {"period": period, "phase": phase}
    return {}


def _estimate_reset_fraction(readings: Readings) -> float:
    """A logger reads either just after the reset, or a whole step later."""
    is_adjacent = np.diff(readings.rows) == 1
    is_reset = np.isin(readings.transitions[1:-1], [Transition.RESET, Transition.RESTART])
    is_reset &= readings.transitions[2:] == Transition.RISE
    indices = 1 + np.flatnonzero(is_reset & is_adjacent[:-1] & is_adjacent[1:])
    total = readings.increments[indices + 1].sum()
    if len(indices) < MIN_RATE_COUNT or total <= 0:
        return 1.0 if readings.parameters.period else readings.parameters.reset_fraction
    return float(np.clip(readings.values[indices].sum() / total, 0.0, 1.0))


def _is_cumulative(readings: Readings, column: ColumnSpec) -> bool:
    is_wrong = readings.find_excursions()
    cleaned = readings.drop_readings(is_wrong)
    transitions = cleaned.transitions
    rise_count = np.count_nonzero((transitions <= Transition.ROLLOVER) & (cleaned.increments > 0))
    group_count = 1 if readings.data.groups is None else len(np.unique(readings.data.groups))
    if rise_count < MIN_RISE_COUNT or len(cleaned.rows) < MIN_READING_COUNT * group_count:
        return False
    is_restart = transitions == Transition.RESTART
    small_falls = (readings.transitions == Transition.JUMP) & (readings.increments < 0)
    small_falls &= readings.increments > -readings.parameters.max_rate
    noise_falls = small_falls & (readings.increments > -np.sqrt(readings.parameters.rate_variance))
    lasting_falls = (transitions == Transition.JUMP) & (cleaned.increments <= -readings.parameters.max_rate)
    # Noise near zero looks like restarts, but from no height.
    unexplained_count = small_falls.sum() + lasting_falls.sum()
    unexplained_count += np.count_nonzero(is_restart & (cleaned.values > -cleaned.increments))
    has_resets = is_restart.any() or (transitions == Transition.RESET).any()
    return bool(
        unexplained_count <= 1 + MAX_UNEXPLAINED_FALL_FRACTION * rise_count
        and noise_falls.sum() <= 1 + MAX_NOISE_FALL_FRACTION * rise_count
        and is_wrong.mean() <= MAX_EXCURSION_FRACTION
        and rise_count >= MIN_RISES_PER_RESTART * is_restart.sum()
        # The hour of the day is evidence by its level, and a row number is no measurement.
        and not ((has_resets or column.type == "identifier") and _is_clock(cleaned))
    )


def _is_clock(readings: Readings) -> bool:
    """Return whether the column rises by equal amounts, at equal intervals or in every row."""
    is_tick = (readings.transitions == Transition.RISE) & (readings.increments > 0)
    is_tick[1:] &= np.diff(readings.rows) <= readings.parameters.max_row_distance
    if is_tick.sum() < MIN_RATE_COUNT:
        return False
    sizes = np.quantile(readings.increments[is_tick], [0.1, 0.9])
    intervals = np.quantile(np.diff(readings.times[is_tick]), [0.1, 0.5])
    is_even = np.ptp(intervals) <= CLOCK_TOLERANCE * intervals[1] or not (readings.increments == 0).any()
    return bool(np.ptp(sizes) <= 1e-3 * sizes[1] and is_even)


def _is_level_measured(readings: Readings, partners: Floats) -> bool:
    """Return whether another column follows the level, which is then better evidence than the rate."""
    if not (len(partners) and readings.parameters.rate_variance):
        return False
    partners = partners[:, readings.rows]
    partners = partners[np.abs(compute_correlations(readings.values, partners)) > MIN_LEVEL_CORRELATION]
    for lag in CHANGE_LAGS if len(partners) else ():
        changes = readings.values[lag:] - readings.values[:-lag]
        if readings.data.groups is not None:
            groups = readings.data.groups[readings.rows]
            changes[groups[lag:] != groups[:-lag]] = np.nan
        changes[readings.times[lag:] - readings.times[:-lag] > lag * MAX_RATE_STEPS * readings.parameters.step] = np.nan
        if np.abs(compute_correlations(changes, partners[:, lag:] - partners[:, :-lag])).max() > MIN_CHANGE_CORRELATION:
            return True
    return False
