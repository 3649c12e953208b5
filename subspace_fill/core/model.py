"""The whole estimator on NumPy arrays: `fit_model` assembles it, and `FittedModel` fills and draws with it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from functools import cached_property, partial

import numpy as np

from ..config import FitConfig
from ..errors import DataError, OptionError
from .anomaly import AnomalyCalibrator
from .arrays import MAX_MAGNITUDE, Floats, Ints, Mask, count_observed, find_cells
from .attribution import Attributor
from .constraints import ConstrainedModel, has_exact_relation
from .contamination import find_shifted_runs
from .cross_fitting import CrossFittedModel, FoldAssigner, attach_fold_models, can_overfit, fit_folds, hash_rows
from .data import Dataset, Prediction, PredictionMode
from .ensemble import Ensemble, add_ensemble
from .factor_model import FactorConfig, FactorModel, compute_scaling, get_linear_model
from .grouped import AbsentColumns, fit_grouped_model, subtract_intercepts
from .intervals import IntervalCalibrator
from .linearization import linearize_model
from .parallel import limit_blas_threads
from .preprocessing import ColumnSpec, Preprocessor, infer_column_specs
from .protocol import ConditionalModel, WrapperModel
from .regimes import RegimeModel, fit_regimes
from .robust import RobustModel, fit_robust_model
from .sampling import CalibratedSampler, ParameterPosterior
from .score_distance import ScoreDistance
from .support import ValueBounds
from .timeseries.cumulative import CumulativeCodec, EncodedTable
from .timeseries.cumulative_inference import infer_cumulative_columns
from .timeseries.model import TimeSeriesModel
from .timeseries.selection import fit_time_series_model
from .trimming import fit_trimmed_model

type GroupKey = tuple[str | None, ...]


class Calibration(Flag):
    """What is estimated beyond the fills. A function that fits for its own use requests only what it needs."""

    NONE = 0
    INTERVALS = auto()
    ANOMALY = auto()
    POSTERIOR = auto()
    ALL = INTERVALS | ANOMALY | POSTERIOR


@dataclass(frozen=True)
class TableInfo:
    """The table that the training rows were sampled from.

    Attributes:
        columns: The modelled columns.
        row_count: In the whole table.
        group_keys: The key of each group index, as text.
        has_numeric_time: Whether the time column held numbers, and not dates or durations.
    """

    columns: tuple[ColumnSpec, ...]
    row_count: int
    group_keys: tuple[GroupKey, ...] = ()
    has_numeric_time: bool = False


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Everything that a prediction depends on. Its methods take and return all of the table's modelled columns.

    Attributes:
        config: The options that it was fitted with.
        table: The training table's columns, with their inferred types.
        predictor: The model of the features.
        scale: Each feature's unit in a residual.
        bounds: The features' support.
        min_observed_count: A row needs this many cells to be checked on its own.
        absent_columns: None unless a group never has some feature.
        attributor: Finds the suspect cells of flagged rows.
        fold_assigner: None unless `predictor` has fold models.
        intervals: None unless requested, as are `anomaly`, `posterior` and `score_distance`.
    """

    config: FitConfig
    table: TableInfo
    predictor: ConditionalModel
    scale: Floats
    bounds: ValueBounds
    min_observed_count: int
    absent_columns: AbsentColumns | None = None
    attributor: Attributor = field(default_factory=Attributor)
    fold_assigner: FoldAssigner | None = None
    intervals: IntervalCalibrator | None = None
    anomaly: AnomalyCalibrator | None = None
    posterior: ParameterPosterior | None = None
    score_distance: ScoreDistance | None = None

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return Preprocessor(self.table.columns, is_ordered=self.config.order_by is not None)

    @cached_property
    def cumulative(self) -> CumulativeCodec:
        return CumulativeCodec.from_preprocessor(self.preprocessor, self.config.causal)

    @cached_property
    def linear_model(self) -> FactorModel:
        """The factor model that describes the whole table best."""
        return get_linear_model(self.predictor)

    @cached_property
    def row_model(self) -> ConditionalModel:
        """The part of `predictor` that predicts a usual row from its own cells."""
        return _get_row_model(self.predictor)

    @cached_property
    def _linearized_model(self) -> ConditionalModel:
        return linearize_model(self.row_model)

    @cached_property
    def time_series(self) -> TimeSeriesModel | None:
        return next(self.predictor.find_models(TimeSeriesModel)) if self.config.order_by else None

    @cached_property
    def is_nonlinear(self) -> bool:
        return any(self.row_model.find_models(Ensemble))

    @cached_property
    def declared_bounds(self) -> Floats:
        """Shape (2, column_count)."""
        return _get_declared_bounds(self.config, self.table.columns)

    @cached_property
    def value_range(self) -> Floats:
        """Shape (2, column_count): the training range of each continuous column, and NaN for the others."""
        return self._expand_to_columns(self.bounds.value_range)

    @cached_property
    def support(self) -> Floats:
        """The same for the declared and inferred bounds."""
        return self._expand_to_columns(np.clip(self.bounds.inferred, *self.bounds.declared))

    def _expand_to_columns(self, ends: Floats) -> Floats:
        expanded = np.full((2, len(self.table.columns)), np.nan)
        expanded[:, self.preprocessor.feature_columns] = ends
        return np.where([column.type == "continuous" for column in self.table.columns], expanded, np.nan)

    def encode_table(self, data: Dataset, features: Floats | None = None) -> EncodedTable:
        """Return the rows as `predictor` sees them. `features` replaces the preprocessor's usual output."""
        features = self.preprocessor.transform(data.values) if features is None else features
        return self.cumulative.encode_table(data, features, self.row_model)

    def impute_values(self, data: Dataset, level: float | None = None) -> list[Floats]:
        """Return the completed values and, given a `level`, the lower and upper ends of their intervals."""
        table = self.encode_table(data)
        features = table.features
        needs_variance = level is not None or self.cumulative
        prediction = self._predict_features(
            features, PredictionMode.VARIANCE if needs_variance else PredictionMode.MEAN
        )
        results = [prediction.mean]
        if self.cumulative:
            # The increment across a gap is evidence for the other cells in it. The variances stay, as upper limits.
            implied = self.cumulative.add_implied_rates(table, prediction)
            results = [self._predict_features(implied, PredictionMode.MEAN).mean if implied else prediction.mean.copy()]
        if level is not None:
            assert self.intervals
            cells = find_cells(np.isnan(features.values))
            stds = self.intervals.compute_stds(prediction, cells)
            for z_scores in self.intervals.compute_interval(level):
                results.append(end := results[0].copy())
                end[cells] += z_scores[cells[0]] * stds
        self._apply_support(results, features)
        self._clear_unsupported_cells(results, features)
        results = [self.preprocessor.inverse_transform(result, data.values, self.declared_bounds) for result in results]
        self.cumulative.write_fills(results, table, prediction, level, self.declared_bounds)
        return results

    def sample_values(self, data: Dataset, row_ids: Ints, seed: tuple[int, int]) -> Floats:
        """Return one random completion. A row's draw is a function of its values, its id and `seed`."""
        assert self.intervals and self.posterior
        table = self.encode_table(data)
        features = table.features
        rng = np.random.default_rng(seed)
        cleaned = self.predictor.mask_outliers(features)
        parameters = self.posterior.sample_parameters(self.linear_model, cleaned, rng)
        # A row's values enter its counter, or every batch of one row would get the same variates.
        row_hashes = (16 * hash_rows(features.values, self.linear_model) % 1024).astype(np.int64)
        key = np.uint64(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        is_overriding = self.bounds.find_overriding_rows(cleaned.values) | self._find_unbounded_cells(features).any(
            axis=0
        )
        counters = row_ids + (row_hashes << 33)
        sampler = CalibratedSampler(key, counters, is_overriding, *parameters, self.intervals, self.bounds)
        drawn = self.predictor.sample(features, sampler)
        drawn = self.bounds.enforce_inequalities(drawn, cleaned.values, np.isnan(features.values) & ~is_overriding)
        self._restore_empty_rows(drawn, features, np.arange(len(data)))
        self._clear_undecidable_draws(drawn, features)
        self._clear_unsupported_cells([drawn], features)
        result = self.preprocessor.inverse_transform(drawn, data.values, self.declared_bounds)
        if self.cumulative:
            prediction = self._predict_features(features, PredictionMode.VARIANCE)
            self.cumulative.write_draws(result, table, prediction, drawn, sampler, self.declared_bounds)
        return result

    def _clear_undecidable_draws(self, drawn: Floats, features: Dataset) -> None:
        """Set the draws to NaN where the support does that to the fills, in place."""
        lower, upper = self.bounds.value_range[:, :, None]  # It does so only in rows outside the training range.
        rows = np.flatnonzero(((features.values < lower) | (features.values > upper)).any(axis=0))
        if self.bounds.soft_width.any() and np.isnan(features.values[:, rows]).any():
            rows = np.arange(len(features)) if self.predictor.context_row_count else rows
            subset = features.take_rows(rows)
            fills = self.predictor.predict(subset, PredictionMode.MEAN).mean
            self._apply_support([fills], subset)
            drawn[:, rows] = np.where(np.isnan(fills), np.nan, drawn[:, rows])

    def _predict_features(self, features: Dataset, mode: PredictionMode) -> Prediction:
        prediction = self.predictor.predict(features, mode)
        self._restore_empty_rows(prediction.mean, features, np.flatnonzero(prediction.observed_count == 0))
        return prediction

    def _apply_support(self, results: list[Floats], features: Dataset) -> None:
        """Move the missing cells into the support, in place. The first of `results` holds the fills."""
        is_affected = np.logical_or.reduce([self.bounds.find_affected_rows(result) for result in results])
        if len(results) > 1:  # The margin limits interval ends, and never a fill.
            is_affected |= (results[1] < (self.bounds.value_range - self.bounds.margin)[0, :, None]).any(axis=0)
            is_affected |= (results[2] > (self.bounds.value_range + self.bounds.margin)[1, :, None]).any(axis=0)
        rows = np.flatnonzero(is_affected)
        if not len(rows := rows[np.isnan(features.values[:, rows]).any(axis=0)]):
            return
        subset = features.take_rows(rows)
        cleaned = self.row_model.mask_outliers(subset)
        variance = self._linearized_model.predict(cleaned, PredictionMode.VARIANCE).variance
        is_determined = variance < self.bounds.exact_variances[:, None]
        is_unbounded = self._find_unbounded_cells(features)[:, rows]
        is_overridden = is_determined | is_unbounded | self.bounds.find_overriding_rows(cleaned.values)
        cells = find_cells(is_missing := np.isnan(subset.values))
        fills = results[0][:, rows]
        is_undecidable = self.bounds.find_undecidable_cells(fills, cleaned.values) & is_missing & ~is_overridden
        for result in results:
            values = result[:, rows]
            clipped = self.bounds.clip_cells(values[cells], fills[cells], cells[0], is_overridden[cells])
            values[cells] = np.where(
                is_unbounded[cells], values[cells].clip(*self.bounds.declared[:, cells[0]]), clipped
            )
            values[is_undecidable] = np.nan
            fixed = np.where(is_missing, values, cleaned.values)
            result[:, rows] = self.bounds.enforce_inequalities(values, fixed, is_missing & ~is_overridden)

    def _find_unbounded_cells(self, features: Dataset) -> Mask:
        """Return the cells of a time series near which their own column has crossed its inferred bounds repeatedly."""
        lower, upper = self.bounds.inferred[:, :, None]
        if not (self.time_series and (is_beyond := (features.values < lower) | (features.values > upper)).any()):
            return np.zeros(features.values.shape, bool)
        is_beyond &= ~np.isnan(self.row_model.mask_outliers(features).values)
        return self.time_series.sum_nearby_rows(features, is_beyond) > 1

    def _clear_unsupported_cells(self, results: list[Floats], features: Dataset) -> None:
        if self.absent_columns:
            is_implausible = self.bounds.find_inequality_violations(results[0])
            mask = self.absent_columns.find_unsupported_cells(
                features, self.linear_model, self.bounds.value_range, is_implausible
            )
            for result in results:
                result[mask] = np.nan

    def _restore_empty_rows(self, completed: Floats, features: Dataset, rows: Ints) -> None:
        """Undo the fills of those `rows` that have neither a finite cell nor neighbours."""
        if len(rows) and not self.predictor.context_row_count:
            empty = rows[~np.isfinite(features.values[:, rows]).any(axis=0)]
            completed[:, empty] = features.values[:, empty]


def fit_model(
    data: Dataset, config: FitConfig, table: TableInfo | None = None, calibration: Calibration = Calibration.ALL
) -> FittedModel:
    """Fit the estimator.

    Args:
        data: The training rows. It has groups if `config.by` is set, and times if `config.order_by` is.
        config: The options.
        table: What is known of the table. By default the rows are all of it, and its columns are numbered.
        calibration: What to estimate beyond the fills. It does not affect the fills.
    """
    data = data.mask_cells(np.abs(data.values) > MAX_MAGNITUDE)
    table = table or _describe_table(data)
    is_least_squares = config.method == "project"
    columns = infer_column_specs(
        table.columns, data.values, data.groups, table.row_count, config.column_types, is_least_squares
    )
    if data.times is not None:
        columns = infer_cumulative_columns(
            columns, data, config, table.has_numeric_time, is_sampled=len(data) < table.row_count
        )
    preprocessor = Preprocessor(columns, is_ordered=data.times is not None)
    codec = CumulativeCodec.from_preprocessor(preprocessor, config.causal)
    readings = data
    data = codec.encode_table(data, preprocessor.transform(data.values), None).features
    if data.times is None and not (counts := count_observed(data.values, axis=0)).all():
        data = data.take_rows(np.flatnonzero(counts))
    _validate_rank(config, len(columns), data)
    factor_config = FactorConfig(
        None if config.rank == "auto" else config.rank, config.center, config.scale, is_least_squares
    )
    group_count = len(table.group_keys)

    def create_rng(stream: int) -> np.random.Generator:
        """Each part has its own stream, so that estimating one more changes no other."""
        return np.random.default_rng([config.seed, stream])

    with limit_blas_threads():
        add_time = partial(
            fit_time_series_model,
            causal=config.causal,
            periods=config.get_periods(),
            has_numeric_time=table.has_numeric_time,
            is_linear=not factor_config.allows_mixtures,
        )
        predictor, scale, cleaned = _fit_predictor(
            data, group_count, factor_config, add_time, bool(calibration), create_rng(0)
        )
        linear_model = get_linear_model(predictor)
        declared = preprocessor.transform_bounds(_get_declared_bounds(config, columns))
        # With at most `rank` cells a row fits the subspace whatever they are. A selected rank is a softer limit.
        min_observed_count = 1 + (factor_config.rank or max(min(linear_model.rank, data.column_count // 3), 1))
        is_integer = np.array([c.is_integer and c.type != "cumulative" for c in columns])[preprocessor.feature_columns]
        bounds = ValueBounds.fit(_get_row_model(predictor), cleaned, data.values, declared, is_integer)
        model = FittedModel(config, replace(table, columns=columns), predictor, scale, bounds, min_observed_count)
        model = replace(model, absent_columns=AbsentColumns.fit(data, group_count))
        if model.cumulative:
            model = _replace_columns(model, model.cumulative.fit_cancellation_limits(readings, model.row_model))
            if Calibration.INTERVALS in calibration:
                model = _replace_columns(
                    model, model.cumulative.calibrate_intervals(readings, predictor, create_rng(6))
                )
        return _calibrate_model(model, data, cleaned, calibration, create_rng) if calibration else model


def _replace_columns(model: FittedModel, columns: tuple[ColumnSpec, ...]) -> FittedModel:
    return replace(model, table=replace(model.table, columns=columns))


def _calibrate_model(
    model: FittedModel,
    data: Dataset,
    cleaned: Dataset,
    calibration: Calibration,
    create_rng: Callable[[int], np.random.Generator],
) -> FittedModel:
    """Return `model` with what `calibration` requests. `data` holds its features, and `cleaned` has no outliers."""
    predictor = model.predictor
    linear_model = model.linear_model
    min_observed_count = model.min_observed_count
    group_count = len(model.table.group_keys)
    assigner = FoldAssigner.from_data(data, group_count, model.time_series.interval.step if model.time_series else 0)
    centered = subtract_intercepts(predictor, cleaned)  # A group's rows differ from the others by design.
    in_run = find_shifted_runs(linear_model, centered, create_rng(4))
    usual = np.flatnonzero(~in_run)
    folds = fit_folds(predictor, assigner, data.take_rows(usual), create_rng(1))
    if Calibration.INTERVALS in calibration:
        intervals = IntervalCalibrator.fit(folds, create_rng(2))
        model = replace(model, intervals=intervals, bounds=model.bounds.with_margin(intervals.rmse))
    if Calibration.ANOMALY in calibration:

        def needs_refit(part: ConditionalModel) -> bool:
            return bool(in_run.any()) or can_overfit(part, data)

        if data.times is not None:
            predictor = attach_fold_models(predictor, [fold.model for fold in folds], needs_refit)
        elif needs_refit(model.row_model):
            refit, folds = fit_trimmed_model(
                predictor, cleaned.take_rows(usual), folds, min_observed_count, create_rng(5)
            )
            predictor = attach_fold_models(predictor, [refit], needs_refit)
        model = replace(
            model,
            predictor=predictor,
            score_distance=ScoreDistance.fit(linear_model, centered.take_rows(usual)),
            fold_assigner=assigner if any(predictor.find_models(CrossFittedModel)) else None,
            anomaly=AnomalyCalibrator.fit(folds, min_observed_count, create_rng(3)),
        )
    if Calibration.POSTERIOR in calibration:
        model = replace(model, posterior=ParameterPosterior.fit(linear_model, cleaned, group_count))
    return model


def _fit_predictor(
    data: Dataset,
    group_count: int,
    config: FactorConfig,
    add_time: Callable[[ConditionalModel, Dataset, np.random.Generator], ConditionalModel],
    is_reused: bool,
    rng: np.random.Generator,
) -> tuple[ConditionalModel, Floats, Dataset]:
    """Return the stack of wrappers, each feature's scale, and `data` without outliers.

    Unseen groups occur only if the model `is_reused`.
    """
    all_rows = data

    def fit_row_model(data: Dataset) -> tuple[ConditionalModel, Dataset]:
        data = replace(data, times=None)  # It is selected as for independent rows, and time is added afterwards.
        global_rng, group_rng = rng.spawn(2)
        robust, cleaned = fit_robust_model(data, config, global_rng)
        model = add_ensemble(robust, cleaned, config, global_rng) if is_reused or not group_count else robust
        return fit_grouped_model(model, data, group_count, config, group_rng) if group_count else model, cleaned

    model, cleaned = fit_row_model(data)
    regimes = fit_regimes(model, data) if config.center and not config.least_squares else []
    if regimes:
        usual = data.mask_cells(np.isin(np.arange(len(data)), np.concatenate([rows for _, rows in regimes])))
        if count_observed(usual.values).all():
            data = usual
            model, cleaned = fit_row_model(data)
    is_linear = not (data.times is not None or group_count or any(model.find_models(Ensemble)))
    if data.times is not None:
        model = add_time(model, data, rng)
    if regimes:
        model = RegimeModel(model, tuple(regime for regime, _ in regimes))
    if not is_linear and has_exact_relation(model):
        model = ConstrainedModel(model)
    has_no_outlier = cleaned.values is all_rows.values and not group_count
    return (
        model,
        compute_scaling(cleaned.values, config)[1],
        all_rows if has_no_outlier else model.mask_outliers(all_rows),
    )


def _get_row_model(model: ConditionalModel) -> ConditionalModel:
    while isinstance(model, WrapperModel) and not isinstance(model, RobustModel):
        model = model.model
    return model


def _get_declared_bounds(config: FitConfig, columns: tuple[ColumnSpec, ...]) -> Floats:
    return np.array([config.get_bounds(column.name) for column in columns]).T


def _describe_table(data: Dataset) -> TableInfo:
    fractions = np.isnan(data.values).mean(axis=1).tolist()
    columns = tuple(ColumnSpec(str(j), missing_fraction=fraction) for j, fraction in enumerate(fractions))
    group_count = 0 if data.groups is None else int(data.groups.max()) + 1
    return TableInfo(columns, len(data), tuple((str(group),) for group in range(group_count)), data.times is not None)


def _validate_rank(config: FitConfig, column_count: int, features: Dataset) -> None:
    rank = config.rank
    if rank == "auto":
        return
    if rank >= max(column_count, 2):
        raise OptionError.from_value("rank", rank, f"less than the column count ({column_count})")
    if rank > features.column_count:
        requirement = (
            f"at most the number of columns that are neither constant nor identifiers ({features.column_count})"
        )
        raise OptionError.from_value("rank", rank, requirement)
    if len(features) < (min_row_count := rank + config.center):
        raise DataError(f"rank={rank} requires at least {min_row_count} rows with values; got {len(features)}.")
