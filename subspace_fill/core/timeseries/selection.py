"""The fit of a time series model: its seasons, and on withheld cells its scale and the row model's weight."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import OptionError
from .. import hyperparameters as hp
from ..arrays import Floats, Ints, divide_safely, split_by_label
from ..data import Dataset, PredictionMode
from ..factor_model import FactorConfig, compute_scaling
from ..grouped import SHARED, GroupedModel
from ..model_selection import Validator
from ..parallel import map_parallel
from ..protocol import ConditionalModel
from .anomaly import FlatlineDetector, SpikeDetector
from .model import Moments, TimeSeriesModel
from .process import RootScaler, SeriesProcess, list_lags
from .routing import Part, ProcessTable
from .seasons import infer_periods
from .time_index import MAX_CONTEXT_STEPS, SamplingInterval

_ROW_ODDS = np.append(0.0, np.geomspace(1 / 16, 8, 8))


def fit_time_series_model(
    row_model: ConditionalModel,
    data: Dataset,
    rng: np.random.Generator,
    causal: bool = False,
    periods: tuple[float, ...] | None = None,
    has_numeric_time: bool = True,
    is_linear: bool = False,
) -> TimeSeriesModel:
    """Wrap `row_model`, with processes unless the rows are independent.

    Args:
        row_model: Fitted to `data`.
        data: The training rows.
        rng: The random generator.
        causal: Use earlier rows only.
        periods: Of the seasons. None infers them.
        has_numeric_time: Whether the times have an unknown unit, and not microseconds.
        is_linear: Use neither square roots nor local moments, which is several times faster.
    """
    interval = SamplingInterval.fit(data)
    if periods and min(periods) < 3 / 2 * interval.step:
        step_count = min(periods) / interval.step
        raise OptionError(f"periods must each span at least two time steps; the shortest spans {step_count:.2g}.")
    data = row_model.mask_outliers(data)
    flatline_detector = FlatlineDetector.fit(data, interval.assign_segments(data))
    independent = TimeSeriesModel(row_model, interval, causal, flatline_detector, np.zeros(data.column_count))
    if len(data) < hp.MIN_SAMPLE_SIZE / 2:
        return independent
    unfitted = ProcessTable((), _assign_routes(row_model, data, interval))

    def infer_timing(part: Part) -> tuple[SamplingInterval, tuple[float, ...]]:
        own = SamplingInterval.fit(part.data) if part.route else interval
        if periods is not None:
            return own, tuple(period for period in periods if period >= 3 / 2 * own.step)
        values = RootScaler.fit(part.data.values, False).transform(part.data.values)
        return own, infer_periods(part.data.with_values(values), own.step, has_numeric_time)

    parts = list(unfitted.split_parts(data, row_model, is_for_training=True))
    timings = dict(zip([(part.route, part.block) for part in parts], map_parallel(infer_timing, parts), strict=True))
    min_z = np.sqrt(2 * np.log(data.column_count * len(parts) / hp.MAX_AUTOCORRELATION_P_VALUE))
    if not any(
        found or _measure_autocorrelation(part.data, own) > min_z
        for part, (own, found) in zip(parts, timings.values(), strict=True)
    ):
        return independent

    def fit_candidate(use_roots: bool, train: Dataset, _: int, rng: np.random.Generator) -> TimeSeriesModel:
        def fit_part(part: Part, rng: np.random.Generator) -> SeriesProcess:
            scaler = RootScaler.fit(part.data.values, use_roots and not part.offsets.any())
            own, found = timings[part.route, part.block]
            lags = list_lags(part.data.column_count, own, found, causal)
            process = SeriesProcess.fit(part.data, own, scaler, found, lags, rng)
            return process.with_local_rows(0) if is_linear else process

        processes = unfitted.fit_parts(train, row_model, fit_part, rng)
        return replace(independent, processes=processes, max_empty_steps=np.inf)

    center, scale = compute_scaling(data.values, FactorConfig())
    variations = RootScaler.fit(data.values, True).curvature * hp.ROOT_OFFSET * scale
    scales = (False, True) if not is_linear and (variations > hp.MIN_ROOT_VARIATION).any() else (False,)
    validator = Validator(data, rng, (center, scale), hp.MAX_REPEATS // 2)
    fitters = [partial(fit_candidate, use_roots) for use_roots in scales]
    *candidates, alone = validator.evaluate(
        [*fitters, lambda train, _, rng: row_model.refit(train, rng)], PredictionMode.VARIANCE
    )
    best = min(candidates, key=lambda candidate: np.abs(candidate.errors).sum())

    columns, actual = validator.get_withheld_cells()
    process, row = map(validator.get_moments, (best, alone))
    grid = np.outer(_ROW_ODDS, _compute_reliability(row, actual, columns, data.column_count))
    means = np.array([independent.mix_moments(columns, process, row, odds[columns])[0] for odds in grid])
    errors = np.abs(np.where(np.isnan(means), center[columns], means) - actual) / scale[columns]
    choices = _select_row_odds(errors, columns, data.column_count)

    start = next(best.models[0].find_models(TimeSeriesModel)).processes
    assert start
    processes = start.refit(data, row_model, rng)
    return replace(
        independent,
        row_odds=np.choose(choices, grid),
        processes=processes,
        spike_detector=SpikeDetector.from_shape(data.column_count, causal),
        max_lag=max(-(-process.autoregression.lags[-1] // process.interval.subdivision) for process in processes),
        max_empty_steps=_estimate_memory(processes, interval),
    )


def _measure_autocorrelation(data: Dataset, interval: SamplingInterval) -> float:
    """Return the largest t statistic of the rank correlation between a column's consecutive observations."""
    statistics = [0.0]
    for column in data.values:
        rows = np.flatnonzero(~np.isnan(column))
        ordered = np.sort(column[rows])
        ranks = ordered.searchsorted(column[rows]) + ordered.searchsorted(column[rows], "right") - len(rows)
        is_pair = np.isfinite(interval.count_steps(data, rows[:-1], rows[1:]))
        first, second = ranks[:-1][is_pair] * 1.0, ranks[1:][is_pair] * 1.0
        correlation_sq = (first @ second) ** 2 / max((first @ first) * (second @ second), 1.0)
        statistics.append(np.sqrt(max(len(first) - 2, 0) * correlation_sq / max(1 - correlation_sq, hp.NOISE_FLOOR)))
    return max(statistics)


def _assign_routes(row_model: ConditionalModel, data: Dataset, interval: SamplingInterval) -> tuple[int, ...]:
    """A long group gets its own processes. Fewer rows suffice if its columns relate differently, or its steps do."""
    if data.groups is None:
        return ()
    is_shared = next(row_model.find_models(GroupedModel)).model_indices == SHARED
    sizes = np.bincount(data.groups, minlength=len(is_shared))
    is_separate = sizes >= np.where(is_shared, hp.TARGET_SAMPLE_SIZE, hp.MIN_BIN_SIZE / 2)
    for group, rows in split_by_label(data.groups):
        if len(rows) >= hp.MIN_SAMPLE_SIZE and not is_separate[group]:
            steps = np.median(interval.count_steps(data, rows[:-1], rows[1:], np.inf))
            is_separate[group] = max(steps, 1 / steps) > hp.MAX_SUBDIVISION
    return tuple((is_separate * is_separate.cumsum()).tolist())


def _compute_reliability(moments: Moments, actual: Floats, columns: Ints, column_count: int) -> Floats:
    """Return each column's inverse mean squared z-score, up to 1. Mixtures that memorise a path are overconfident."""
    z_sq = np.fmin(np.square(moments[0] - actual) / (moments[1] + 1e-300), hp.ERROR_Z**2)
    counts, sums = (np.bincount(columns, weights, column_count) for weights in (None, z_sq))
    return np.minimum((counts + 1.0) / (sums + 1), 1.0)


def _select_row_odds(errors: Floats, columns: Ints, column_count: int) -> Ints:
    """Return the row of the absolute `errors` that is best for each column, with losses shrunk toward all columns'."""
    # Between absolute errors, which ignore rare regimes, and squared ones, which a few cells dominate.
    losses = np.array([np.bincount(columns, row, column_count) for row in errors**1.5]) + hp.NOISE_FLOOR
    log_ratios = np.log(divide_safely(losses, losses.min(axis=0)))
    counts = np.bincount(columns, minlength=column_count)
    prior_losses = hp.MIN_BIN_SIZE / 4 * log_ratios.mean(axis=1) + _ROW_ODDS  # Large odds need evidence.
    return np.argmin(counts * log_ratios + prior_losses[:, None], axis=0)


def _estimate_memory(processes: ProcessTable, interval: SamplingInterval) -> float:
    """Return the steps after which a forecast is only the mean: a few time constants, and never if it has a season."""
    if any(process.seasons for process in processes):
        return np.inf
    time_constant = max(
        process.interval.grid_step / max(1 - process.autoregression.estimate_growth_rate(), 1 / MAX_CONTEXT_STEPS)
        for process in processes
    )
    return max(hp.OUTLIER_Z * time_constant / interval.step, hp.MIN_EMPTY_STEPS)
