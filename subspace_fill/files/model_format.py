"""Version 2 of the model format: every value that a prediction depends on, with its shape and its valid range.

The kernels index their arguments without bounds checks, so each array that reaches one is validated here. The unions
also fix the order in which models may wrap each other. The dimension "features" is the number of columns that a model
sees.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..config import FitConfig
from ..core.anomaly import ROW_STATISTICS, AnomalyCalibrator
from ..core.attribution import Attributor
from ..core.constraints import ConstrainedModel
from ..core.cross_fitting import CrossFittedModel, FoldAssigner
from ..core.ensemble import Ensemble
from ..core.factor_model import FactorModel
from ..core.grouped import SHARED, AbsentColumns, GroupedModel, InterceptModel
from ..core.intervals import IntervalCalibrator
from ..core.kernels.mixture_kernels import MAX_COMPONENT_COUNT
from ..core.mixture import StudentTMixture
from ..core.model import FittedModel, TableInfo
from ..core.preprocessing import COLUMN_TYPES, ColumnSpec, Preprocessor
from ..core.regimes import RegimeModel
from ..core.robust import RobustModel
from ..core.sampling import ParameterPosterior
from ..core.score_distance import ScoreDistance
from ..core.support import ValueBounds
from ..core.tail_model import TailModel
from ..core.timeseries.anomaly import FlatlineDetector, SpikeDetector
from ..core.timeseries.autoregression import Autoregression
from ..core.timeseries.model import TimeSeriesModel
from ..core.timeseries.process import RootScaler, SeriesProcess
from ..core.timeseries.routing import ProcessTable
from ..core.timeseries.seasons import Season
from ..core.timeseries.time_index import MAX_ABSENT_STEPS, MAX_CONTEXT_STEPS, SamplingInterval
from ..core.transforms import LogScaler, TransformedModel
from ..errors import OptionError
from .codecs import (
    Array,
    Dimensions,
    FormatError,
    ListOf,
    Nullable,
    OneOf,
    Record,
    Scalar,
    is_any_value,
    is_nonnegative,
    is_positive,
)

VERSION = 2


def _is_positive_definite(matrices: Any) -> bool:
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrices)).all() and np.isfinite(matrices).all())
    except np.linalg.LinAlgError:
        return False


def _is_fraction(value: Any) -> Any:
    return (value >= 0) & (value <= 1)


def _are_distinct(items: Any) -> bool:
    return len(set(items)) == len(items)


def _is_not_nan(value: Any) -> Any:
    return ~np.isnan(value)


BOOL = Scalar(bool)
TEXT = Scalar(str)
FINITE = Scalar(float, np.isfinite)
POSITIVE = Scalar(float, is_positive)
NONNEGATIVE = Scalar(float, is_nonnegative)
FRACTION = Scalar(float, _is_fraction)
COUNT = Scalar(int, is_positive)
ITERATION_COUNT = Scalar(int, lambda count: 0 < count <= 1000)
DEGREES_OF_FREEDOM = Scalar(float, lambda degrees: 2 < degrees < np.inf)  # The variance must exist.
PER_FEATURE = Array("features")
POSITIVE_PER_FEATURE = Array("features", condition=is_positive)

FACTOR = Record(
    FactorModel,
    {
        "mean": PER_FEATURE,
        "loadings": Array("features", "rank"),
        "noise_variance": POSITIVE_PER_FEATURE,
        "center": BOOL,
        "least_squares": BOOL,
        "converged": BOOL,
        "degrees_of_freedom": DEGREES_OF_FREEDOM,
    },
    is_consistent=lambda model: model.rank <= len(model.mean),
)
MIXTURE = Record(
    StudentTMixture,
    {
        "prior": FACTOR,
        "weights": Array("components", condition=is_positive),
        "means": Array("components", "features"),
        "scale_matrices": Array("components", "features", "features", condition=_is_positive_definite),
        "degrees_of_freedom": DEGREES_OF_FREEDOM,
        "top_k": COUNT,
    },
    is_consistent=lambda model: model.component_count <= MAX_COMPONENT_COUNT,
)
SCALER = Record(
    LogScaler,
    {
        "log_mask": Array("features", dtype="bool"),
        "origin": PER_FEATURE,
        "lower": Array("features", condition=is_any_value),
        "upper": Array("features", condition=is_any_value),
        "center": PER_FEATURE,
        "scale": POSITIVE_PER_FEATURE,
    },
)
MEMBER = Record(TransformedModel, {"model": OneOf({"factor": FACTOR, "mixture": MIXTURE}), "scaler": SCALER})
ENSEMBLE = Record(
    Ensemble,
    {
        "linear_model": FACTOR,
        "members": ListOf(MEMBER, "members"),
        "weights": Array("members", condition=is_positive),
        "value_range": Array(2, "features"),
        "linear_weight": FRACTION,
        "max_distance_ratio": POSITIVE,
    },
)
ROBUST = Record(
    RobustModel,
    {
        "model": OneOf({"factor": FACTOR, "ensemble": ENSEMBLE}),
        "z_limits": Array("features", condition=_is_not_nan),
        "extrapolation_z_limits": Array("features", condition=_is_not_nan),
        "max_row_scale": POSITIVE,
        "max_ordinary_z": POSITIVE,
        "max_unexplained_fraction": POSITIVE,
        "transition_width": POSITIVE,
        "tie_tolerance": POSITIVE,
        "marginal_weight": NONNEGATIVE,
        "max_hypothesis_count": ITERATION_COUNT,
        "max_masked_count": ITERATION_COUNT,
        "max_masked_fraction": FRACTION,
        "extreme_z": POSITIVE,
    },
)
UNGROUPED_MODEL = OneOf({"factor": FACTOR, "robust": ROBUST})
GROUPED = Record(
    GroupedModel,
    {
        "global_model": UNGROUPED_MODEL,
        "shared_model": Record(InterceptModel, {"model": UNGROUPED_MODEL, "intercepts": Array("features", "groups")}),
        "group_models": ListOf(UNGROUPED_MODEL),
        "model_indices": Array("groups", dtype="int64"),
        "intercept_variances": Array("features", "groups", condition=is_nonnegative),
    },
    is_consistent=lambda model: (
        SHARED <= model.model_indices.min() <= model.model_indices.max() < len(model.group_models)
    ),
)
ROW_MODEL = UNGROUPED_MODEL | {"grouped": GROUPED}
CROSS_FITTED = Record(CrossFittedModel, {"model": ROW_MODEL, "fold_models": ListOf(ROW_MODEL, "folds")})
CHECKED_ROW_MODEL = ROW_MODEL | {"cross_fitted": CROSS_FITTED}

FLATLINE_DETECTOR = Record(
    FlatlineDetector,
    {
        "min_lengths": Array("features", condition=lambda lengths: lengths > 0),
        "allowed_values": Array("features", 3, condition=is_any_value),
        "max_length": COUNT,
        "score_at_limit": POSITIVE,
    },
)
SEASON = Record(Season, {"period": POSITIVE, "origin": FINITE, "profile": Array("block", "knots")})
AUTOREGRESSION = Record(
    Autoregression,
    {
        "lags": ListOf(Scalar(int, lambda lag: 0 <= lag <= MAX_CONTEXT_STEPS)),
        "lag_counts": ListOf(COUNT),
        "whiteners": Array("whiteners", "block", "block"),
        "local_row_count": Scalar(int, lambda count: 0 <= count <= MAX_CONTEXT_STEPS),
        "prior_count": POSITIVE,
        "max_innovation": POSITIVE,
    },
    is_consistent=lambda model: (
        (model.lags[:1], model.lag_counts[:1], model.lag_counts[-1:]) == ((0,), (1,), (len(model.lags),))
        and all(is_positive(np.diff(items)).all() for items in (model.lags, model.lag_counts))
        and sum(model.lag_counts) == len(model.whiteners)
    ),
)
ROOT_SCALER = Record(
    RootScaler,
    {
        "curvature": Array("block", condition=is_nonnegative),
        "center": Array("block"),
        "scale": Array("block", condition=is_positive),
    },
)
INTERVAL = Record(
    SamplingInterval,
    {"step": POSITIVE, "max_step_ratio": POSITIVE, "subdivision": Scalar(int, lambda count: 0 < count <= 10)},
)
PROCESS = Record(
    SeriesProcess,
    {
        "interval": INTERVAL,
        "scaler": ROOT_SCALER,
        "seasons": ListOf(SEASON),
        "autoregression": AUTOREGRESSION,
        "degrees_of_freedom": DEGREES_OF_FREEDOM,
    },
    scopes={"seasons": lambda fields, _: {"block": len(fields["scaler"].center)}},
)
PROCESS_TABLE = Record(
    ProcessTable,
    {"processes": ListOf(ListOf(PROCESS)), "group_routes": ListOf(Scalar(int, is_nonnegative), "groups")},
    is_consistent=lambda table: (
        len({tuple(process.column_count for process in blocks) for blocks in table.processes}) == 1
        and max(table.group_routes, default=0) < len(table.processes)
    ),
)
SPIKE_DETECTOR = Record(
    SpikeDetector,
    {
        "lag_sets": ListOf(ListOf(Scalar(int, lambda lag: 0 < abs(lag) <= MAX_ABSENT_STEPS)), 2),
        "max_neighbor_distance": POSITIVE,
        "max_neighbor_z": POSITIVE,
    },
    is_consistent=lambda detector: all(lags and _are_distinct(lags) for lags in detector.lag_sets),
)
TIME_SERIES = Record(
    TimeSeriesModel,
    {
        "model": CHECKED_ROW_MODEL,
        "interval": INTERVAL,
        "causal": BOOL,
        "flatline_detector": FLATLINE_DETECTOR,
        "row_odds": Array("features", condition=is_nonnegative),
        "processes": Nullable(PROCESS_TABLE),
        "spike_detector": Nullable(SPIKE_DETECTOR),
        "max_lag": Scalar(int, is_nonnegative),
        "max_empty_steps": Scalar(float, lambda steps: steps >= 0),
        "max_disagreement": POSITIVE,
        "local_row_count": ITERATION_COUNT,
        "max_repeated_z": POSITIVE,
        "max_shift_z": POSITIVE,
        "min_shift_length": COUNT,
    },
    is_consistent=lambda model: (
        sum(process.column_count for process in model.processes.processes[0]) == len(model.row_odds)
        if model.processes
        else model.spike_detector is None
    ),
)
USUAL_MODEL = CHECKED_ROW_MODEL | {"time_series": TIME_SERIES}
REGIMES = Record(
    RegimeModel,
    {"model": USUAL_MODEL, "regimes": ListOf(FACTOR), "min_distance": POSITIVE, "max_distance_ratio": POSITIVE},
)
UNCONSTRAINED_MODEL = USUAL_MODEL | {"regimes": REGIMES}
CONSTRAINED = Record(ConstrainedModel, {"model": UNCONSTRAINED_MODEL, "max_variance_ratio": POSITIVE})
PREDICTOR = UNCONSTRAINED_MODEL | {"constrained": CONSTRAINED}

COLUMN = Record(
    ColumnSpec,
    {
        "name": TEXT,
        "is_integer": BOOL,
        "missing_fraction": FRACTION,
        "type": Scalar(str, COLUMN_TYPES.__contains__),
        "parameters": ListOf(FINITE),
        "sentinels": ListOf(FINITE),
    },
    is_consistent=lambda column: (
        bool(column.parameters)
        if (count := COLUMN_TYPES[column.type].parameter_count) is None
        else len(column.parameters) == count
    ),
)
TABLE = Record(
    TableInfo,
    {
        "columns": ListOf(COLUMN),
        "row_count": COUNT,
        "group_keys": ListOf(ListOf(Nullable(TEXT), "keys")),
        "has_numeric_time": BOOL,
    },
    is_consistent=lambda table: (
        _are_distinct([column.name for column in table.columns]) and _are_distinct(table.group_keys)
    ),
)
BOUNDS = Record(
    ValueBounds,
    dict.fromkeys(("declared", "inferred", "tolerance"), Array(2, "features", condition=_is_not_nan))
    | dict.fromkeys(("value_range", "margin"), Array(2, "features", condition=is_any_value))
    | {
        "soft_width": Array(2, "features", condition=is_nonnegative),
        "exact_variances": Array("features", condition=is_nonnegative),
        "inequalities": ListOf(ListOf(Scalar(int, is_nonnegative))),
    },
    is_consistent=lambda bounds: all(
        len(pair) == 2 and max(pair) < len(bounds.exact_variances) for pair in bounds.inequalities
    ),
)
ABSENT_COLUMNS = Record(
    AbsentColumns,
    {
        "mask": Array("features", "groups", dtype="bool"),
        "max_unexplained_fraction": FRACTION,
        "range_margin": NONNEGATIVE,
    },
)
INTERVALS = Record(
    IntervalCalibrator,
    {
        "log_distance_ratios": Array("knots"),
        "log_factors": Array("knots"),
        "normal_scores": Array("scores", condition=lambda scores: len(scores) > 1 and is_positive(np.diff(scores))),
        "quantiles": Array("features", "scores"),
        "gaussian_factors": POSITIVE_PER_FEATURE,
        "rmse": Array("features", condition=is_any_value),
        "baseline_rmse": Array("features", condition=is_any_value),
        "degrees_of_freedom": DEGREES_OF_FREEDOM,
    },
)
TAIL = Record(
    TailModel,
    {
        "intercepts": Array("observed_counts"),
        "slopes": Array("observed_counts", condition=is_positive),
        "shape": POSITIVE,
        "max_neg_log_sf": POSITIVE,
    },
)
ANOMALY = Record(
    AnomalyCalibrator,
    {
        "statistics": ListOf(Scalar(str, ROW_STATISTICS.__contains__)),
        "z_quantiles": Array("predictions", "features", condition=is_positive),
        "medians": Array("statistics", "observed_counts"),
        "scales": Array("statistics", "observed_counts", condition=is_positive),
        "tail": TAIL,
        "row_weight": NONNEGATIVE,
        "min_statistic": POSITIVE,
    },
)
ATTRIBUTOR = Record(
    Attributor,
    {
        "max_cell_count": ITERATION_COUNT,
        "min_z": POSITIVE,
        "max_likelihood_ratio": POSITIVE,
        "contradiction_level": Scalar(float, lambda level: 0 < level < 1),
        "max_distance_score": POSITIVE,
        "max_extrapolation_error": NONNEGATIVE,
        "max_sparse_z": NONNEGATIVE,
        "max_unexplained_fraction": FRACTION,
        "degrees_of_freedom": DEGREES_OF_FREEDOM,
    },
)
POSTERIOR = Record(
    ParameterPosterior,
    {
        "observed_counts": Array("features", condition=is_nonnegative),
        "factor_means": Array("features", "rank"),
        "factor_stds": Array("features", "rank", condition=is_nonnegative),
        "group_fractions": Array("groups_and_unseen", condition=is_positive),
    },
)
SCORE_DISTANCE = Record(
    ScoreDistance,
    {
        "model": FACTOR,
        "limits": Array("scores", condition=is_positive),
        "score_at_limit": POSITIVE,
        "tail_index": POSITIVE,
    },
    is_consistent=lambda distance: len(distance.limits) == distance.model.rank,
)
FOLD_ASSIGNER = Record(FoldAssigner, {"fold_count": COUNT, "block_duration": NONNEGATIVE, "hash_multiplier": POSITIVE})


class _ConfigCodec:
    """The options of `fit`, which validate themselves. An option that a file lacks has its default."""

    def encode_value(self, value: FitConfig) -> Any:
        return asdict(value)

    def decode_value(self, data: Any, dimensions: Dimensions) -> FitConfig:
        if not isinstance(data, dict):
            raise FormatError("expected an object")
        try:
            return FitConfig.from_options(data)
        except OptionError as error:
            raise FormatError(str(error).removesuffix(".")) from None


def _get_table_dimensions(fields: dict[str, Any], _: Dimensions) -> Dimensions:
    table = fields["table"]
    feature_count = len(Preprocessor(table.columns, is_ordered=False).feature_columns)
    return {
        "features": feature_count,
        "observed_counts": feature_count + 1,
        "groups": len(table.group_keys),
        "groups_and_unseen": len(table.group_keys) + 1,
        "folds": fields["fold_assigner"].fold_count if fields["fold_assigner"] else 0,
    }


def _is_consistent_model(model: FittedModel) -> bool:
    assert model.anomaly and model.posterior
    series = next(model.predictor.find_models(TimeSeriesModel), None)
    return (
        (series is None) == (model.config.order_by is None)
        and any(model.row_model.find_models(GroupedModel)) == bool(model.config.by)
        and len(model.anomaly.z_quantiles) == (2 if series and series.spike_detector else 1)
        and len(model.anomaly.z_quantiles) < len(model.anomaly.medians) == model.anomaly.count_statistics(bool(series))
        and model.posterior.factor_means.shape[1] == model.linear_model.rank
        and (model.fold_assigner is None or series is None or model.fold_assigner.block_duration > 0)
    )


MODEL = Record(
    FittedModel,
    {
        "config": _ConfigCodec(),
        "table": TABLE,
        "fold_assigner": Nullable(FOLD_ASSIGNER),
        "predictor": PREDICTOR,
        "scale": POSITIVE_PER_FEATURE,
        "bounds": BOUNDS,
        "min_observed_count": COUNT,
        "absent_columns": Nullable(ABSENT_COLUMNS),
        "attributor": ATTRIBUTOR,
        "intervals": INTERVALS,
        "anomaly": ANOMALY,
        "posterior": POSTERIOR,
        "score_distance": Nullable(SCORE_DISTANCE),
    },
    scopes={"table": lambda fields, _: {"keys": len(fields["config"].by)}, "predictor": _get_table_dimensions},
    is_consistent=_is_consistent_model,
)
