"""Column types: which columns and cells are evidence for the model.

To add a column type, subclass `ColumnType` and list an instance in `COLUMN_TYPES`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import ClassVar

import numpy as np

from . import hyperparameters as hp
from .arrays import (
    MAX_MAGNITUDE,
    Floats,
    Ints,
    Mask,
    compute_correlations,
    compute_means,
    compute_ranges,
    mask_values,
    split_by_label,
)
from .sentinels import detect_sentinels, is_known_sentinel


@dataclass(frozen=True)
class ColumnSpec:
    """One input column.

    Attributes:
        name: Its name in the table.
        is_integer: Whether it had an integer data type.
        missing_fraction: The fraction of its cells that were missing in the whole training table.
        type: A key of `COLUMN_TYPES`.
        parameters: What that type inferred.
        sentinels: Values that stand for a missing cell.
    """

    name: str
    is_integer: bool = False
    missing_fraction: float = 0.0
    type: str = "continuous"
    parameters: tuple[float, ...] = ()
    sentinels: tuple[float, ...] = ()


@dataclass(frozen=True)
class ColumnSample:
    """The training values, from which types are inferred.

    Attributes:
        values: Shape (column_count, row_count), finite or NaN.
        value_range: Shape (2, column_count).
        total_row_count: The size of the table that the values were sampled from.
    """

    values: Floats
    value_range: Floats
    total_row_count: int

    def get_observed(self, column: int) -> Floats:
        return self.values[column][~np.isnan(self.values[column])]

    def find_integer_columns(self, candidates: Mask) -> list[int]:
        columns = np.flatnonzero(candidates & ~_has_fraction(self.values[:, : hp.MIN_SAMPLE_SIZE]).any(axis=1))
        return [j for j in columns.tolist() if not _has_fraction(self.values[j]).any()]

    def get_partners(self, column: int, others: Mask, candidates: Sequence[int]) -> Floats:
        """Return the values of `others` without `column`, and without the other `candidates` if any column remains."""
        others = others & (np.arange(len(others)) != column)
        independent = others & ~np.isin(np.arange(len(others)), candidates)
        return self.values[independent if independent.any() else others]


def _has_fraction(values: Floats) -> Mask:
    return np.floor(values) < values


def _compute_max_correlation(column: Floats, partners: Floats) -> float:
    return float(np.abs(compute_correlations(column, partners)).max()) if len(partners) else 1.0


def _compute_max_smoothness(column: Floats, partners: Floats) -> float:
    """Return the largest lag-1 autocorrelation of a partner along `column`: the R^2 of a relation of any shape."""
    ordered = partners[:, np.argsort(column)[: np.count_nonzero(~np.isnan(column))]]
    return max((compute_correlations(values[1:], values[None, :-1])[0] for values in ordered), default=1.0)


def _are_years(values: Floats) -> bool:
    return bool((np.clip(values.round(), *hp.YEAR_RANGE) == values).all())


class ColumnType:
    """How the columns of one type are recognised, given to the model and filled. This base class is "continuous".

    The arrays `values` and `parameters` have one row for each column of the type, and shorter rows of parameters are
    padded with NaN. The errors in `Model.accuracy` are in the units of the encoded feature.
    """

    is_feature: ClassVar[bool] = True  # Whether the model sees the column.
    parameter_count: ClassVar[int | None] = 0  # None for any number.

    def find_columns(self, sample: ColumnSample, candidates: Mask) -> list[int]:
        """Return the indices of those `candidates` that have this type."""
        return []

    def fit_parameters(self, observed: Floats) -> tuple[float, ...]:
        """Return the parameters of a column that was inferred or declared to have this type."""
        return ()

    def encode_values(self, values: Floats, parameters: Floats, is_ordered: bool) -> Floats:
        """Return the features that the model conditions on."""
        return values

    def find_unchecked_cells(self, values: Floats, parameters: Floats) -> Mask:
        """Return the cells that anomaly detection ignores."""
        return np.zeros(values.shape, bool)

    def find_novel_cells(self, values: Floats, parameters: Floats) -> Mask:
        """Return the cells that are unlike the history whatever the rest of their row holds."""
        return np.zeros(values.shape, bool)

    def decode_values(self, predicted: Floats, parameters: Floats) -> Floats:
        """Return the fills for the model's predictions, which are NaN if the type is no feature."""
        return predicted


class Constant(ColumnType):
    """A column with one value, which is its fill. Its parameters are that value, and the change that is no anomaly."""

    is_feature = False
    parameter_count = 2

    def find_columns(self, sample: ColumnSample, candidates: Mask) -> list[int]:
        rounding_error = (
            4 * np.spacing(np.abs(sample.value_range[0])) + 1 / MAX_MAGNITUDE
        )  # Or no variance is representable.
        is_constant = np.ptp(sample.value_range, axis=0) < rounding_error
        return [int(j) for j in np.flatnonzero(candidates & is_constant)]

    def fit_parameters(self, observed: Floats) -> tuple[float, ...]:
        value = float(np.quantile(observed, 1 / 2, method="lower"))
        if len(observed) < hp.MIN_SAMPLE_SIZE:  # So few cells may be equal by chance.
            return value, MAX_MAGNITUDE
        return value, hp.MAX_YEAR_ADVANCE if _are_years(np.array(value)) else 1e-6 * abs(
            value
        )  # A file may have single precision.

    def find_novel_cells(self, values: Floats, parameters: Floats) -> Mask:
        return np.abs(values - parameters[:, :1]) > parameters[:, 1:] + 1 / MAX_MAGNITUDE

    def decode_values(self, predicted: Floats, parameters: Floats) -> Floats:
        return np.broadcast_to(parameters[:, :1], predicted.shape)


class Identifier(ColumnType):
    """Distinct integers that the other columns do not explain. A missing one is not filled."""

    is_feature = False

    def find_columns(self, sample: ColumnSample, candidates: Mask) -> list[int]:
        row_count = sample.values.shape[1]
        chance_level = 2 * hp.SIGNIFICANCE_Z / row_count**0.5
        columns = [j for j in sample.find_integer_columns(candidates) if self._is_distinct(sample, j)]
        identifiers = []
        for j in columns:
            observed = sample.get_observed(j)
            is_sorted = len(set(np.diff(observed) > 0)) == 1
            is_sequence = is_sorted or np.ptp(observed) < 2 * sample.total_row_count
            # A sequence correlates with any drift in the table. A missing cell would stay, so then the limit is strict.
            is_complete = len(observed) == row_count
            limit = hp.MAX_IDENTIFIER_CORRELATION if is_sequence and is_complete else chance_level
            partners = sample.get_partners(j, candidates, columns if is_complete else [])
            if (
                (is_sequence or is_complete)
                and _compute_max_correlation(sample.values[j], partners) < limit
                and (is_sorted or _compute_max_smoothness(sample.values[j], partners) < max(chance_level, 1 / 2))
            ):
                identifiers.append(j)
        return identifiers if candidates.sum() - len(identifiers) >= 2 else []  # A fill needs another column.

    def _is_distinct(self, sample: ColumnSample, column: int) -> bool:
        observed = np.sort(sample.get_observed(column))
        is_long = len(observed) >= max(hp.MIN_SAMPLE_SIZE, hp.MIN_CONSISTENT_FRACTION * sample.values.shape[1])
        return is_long and bool(np.diff(observed).all())


class Counter(ColumnType):
    """A monotonic, evenly spread column that the others follow loosely at most. Its later values are no anomaly.

    Its parameters are its last training value, and the value beyond which it cannot have advanced.
    """

    parameter_count = 2

    def find_columns(self, sample: ColumnSample, candidates: Mask) -> list[int]:
        row_count = sample.values.shape[1]
        steps = np.diff(sample.values[:, :: max(row_count // hp.MIN_BIN_SIZE, 1)], axis=1)
        rises, falls = (steps > 0).sum(axis=1), (steps < 0).sum(axis=1)
        is_monotonic = np.abs(rises - falls) >= np.maximum(hp.MIN_CONSISTENT_FRACTION * (rises + falls), 2)
        columns = np.flatnonzero(candidates & is_monotonic & (row_count >= hp.MIN_SAMPLE_SIZE)).tolist()
        return [
            j
            for j in columns
            if self._is_uniform(sample.get_observed(j))
            and _compute_max_correlation(sample.values[j], sample.get_partners(j, candidates, columns))
            < hp.MAX_COUNTER_CORRELATION
        ]

    def _is_uniform(self, observed: Floats) -> bool:
        """A measurement by which the table is sorted is monotonic too, but has thin tails."""
        return bool(np.mean(((observed - observed.mean()) / observed.std()) ** 4) < hp.MAX_COUNTER_KURTOSIS)

    def fit_parameters(self, observed: Floats) -> tuple[float, ...]:
        is_falling = np.sign(np.diff(observed[:: max(len(observed) // hp.MIN_BIN_SIZE, 1)])).sum() < 0
        first, last = sorted([float(observed.min()), float(observed.max())], reverse=bool(is_falling))
        return last, last + hp.MAX_COUNTER_ADVANCE * (last - first)

    def encode_values(self, values: Floats, parameters: Floats, is_ordered: bool) -> Floats:
        """Hold it at its last training value. In time order it keeps its values, which fill their neighbours."""
        if is_ordered:
            return values
        return np.where(self.find_unchecked_cells(values, parameters), parameters[:, :1], values)

    def find_unchecked_cells(self, values: Floats, parameters: Floats) -> Mask:
        """Return the cells that have advanced, except in a row that lacks a counter, which another may predict."""
        has_advanced = (values > parameters.min(axis=1, keepdims=True)) & (
            values < parameters.max(axis=1, keepdims=True)
        )
        return has_advanced & ~np.isnan(values).any(axis=0)


class Label(ColumnType):
    """Integers that name things, such as a store or a year. A new one is neither evidence nor an anomaly.

    Its parameters are its training values.
    """

    parameter_count = None

    def find_columns(self, sample: ColumnSample, candidates: Mask) -> list[int]:
        columns = [j for j in sample.find_integer_columns(candidates) if self._has_label_counts(sample.get_observed(j))]
        return [
            j for j in columns if not self._is_quantity(sample.values[j], sample.get_partners(j, candidates, columns))
        ]

    def _has_label_counts(self, observed: Floats) -> bool:
        """A measurement or a count has evenly spaced values with rare extremes."""
        levels, counts = np.unique(observed, return_counts=True)
        if (
            len(levels) < 2
            or levels[0] < 0
            or levels[-1] < hp.MIN_LABEL_VALUE
            or np.median(counts) < hp.MIN_CLUSTER_ROWS
        ):
            return False
        is_flat = counts.min() >= max(hp.MIN_CLUSTER_ROWS, np.median(counts) / hp.OUTLIER_Z)
        is_irregular = counts.min() >= hp.MIN_CLUSTER_ROWS and len(set(np.diff(levels))) > 1 and levels[0] > 0
        return bool(is_flat or is_irregular or (_are_years(levels) and np.diff(levels).min() == 1))

    def _is_quantity(self, column: Floats, partners: Floats) -> bool:
        """Return whether another column follows the values linearly, or smoothly from each value to the next."""
        if _compute_max_correlation(column, partners) >= hp.MAX_COUNTER_CORRELATION:
            return True
        rows = np.flatnonzero(~np.isnan(column))
        means = np.array(
            [
                compute_means(partners[:, rows[i]])
                for _, i in split_by_label(np.unique(column[rows], return_inverse=True)[1])
            ]
        ).T
        limit = max(hp.MAX_COUNTER_CORRELATION, hp.OUTLIER_Z / means.shape[1] ** 0.5)
        return limit < 1 and _compute_max_smoothness(np.arange(means.shape[1], dtype=float), means) > limit

    def fit_parameters(self, observed: Floats) -> tuple[float, ...]:
        return tuple(np.unique(observed).tolist())

    def encode_values(self, values: Floats, parameters: Floats, is_ordered: bool) -> Floats:
        is_new = np.array([~np.isin(column, levels) for column, levels in zip(values, parameters, strict=True)])
        return mask_values(values, is_new & ~self._find_malformed_cells(values, parameters))

    def decode_values(self, predicted: Floats, parameters: Floats) -> Floats:
        """Return the nearest training value."""
        decoded = predicted.copy()
        for values, padded in zip(decoded, parameters, strict=True):
            levels = padded[~np.isnan(padded)]
            values[:] = np.where(
                np.isnan(values), np.nan, levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
            )
        return decoded

    def _find_malformed_cells(self, values: Floats, parameters: Floats) -> Mask:
        """Return the cells that no new label could be: customary sentinels far out, and numbers of another kind."""
        lower, upper = compute_ranges(parameters)[:, :, None]
        is_sentinel = is_known_sentinel(values) & (values > upper + hp.SENTINEL_DISTANCE * (upper - lower))
        return is_sentinel | (values < np.minimum(lower, 0)) | (np.floor(values) != values)


class Cumulative(ColumnType):
    """A running total in a time series, such as a meter. Its feature is its rate.

    A rate needs the neighbouring rows, so `timeseries/cumulative.py` encodes and decodes it, and here it is missing.
    Its parameters are a `CumulativeParameters`, whose first is the rate's variance, and a `LevelCalibration`.
    """

    parameter_count = 51

    def encode_values(self, values: Floats, parameters: Floats, is_ordered: bool) -> Floats:
        """A constant rate tells nothing, so such a column keeps its level, which is evidence for trends."""
        return np.where(parameters[:, :1] > 0, np.nan, values)

    def find_unchecked_cells(self, values: Floats, parameters: Floats) -> Mask:
        return np.ones(values.shape, bool)

    def decode_values(self, predicted: Floats, parameters: Floats) -> Floats:
        return np.full(predicted.shape, np.nan)


# In the order of inference. A column that no type claims is continuous.
COLUMN_TYPES: dict[str, ColumnType] = {
    "constant": Constant(),
    "identifier": Identifier(),
    "counter": Counter(),
    "label": Label(),
    "cumulative": Cumulative(),
    "continuous": ColumnType(),
}


def infer_column_specs(
    columns: Sequence[ColumnSpec],
    values: Floats,
    groups: Ints | None,
    total_row_count: int,
    declared: Mapping[str, str],
    constants_only: bool,
) -> tuple[ColumnSpec, ...]:
    """Return `columns` with their types and sentinels.

    Args:
        columns: What is known from the table's schema.
        values: Shape (column_count, row_count), finite or NaN.
        groups: Each row's group index, if there are groups.
        total_row_count: The size of the table that the values were sampled from.
        declared: Types by column name, which are not inferred. A column declared continuous has no sentinel.
        constants_only: Infer no other type, and treat every value as valid.
    """
    specs = list(columns)
    for j, sentinels in enumerate([] if constants_only else detect_sentinels(values, groups)):
        if sentinels and declared.get(specs[j].name) != "continuous":
            specs[j] = replace(specs[j], sentinels=sentinels)
    values = mask_sentinels(specs, values)
    sample = ColumnSample(values, compute_ranges(values), total_row_count)
    types = {j: declared[column.name] for j, column in enumerate(columns) if column.name in declared}
    candidates = np.array([declared.get(column.name, "continuous") == "continuous" for column in columns])
    for name in ["constant"] if constants_only else COLUMN_TYPES:
        # A column that is declared continuous stays a candidate, so that it can be the partner of another.
        for j in COLUMN_TYPES[name].find_columns(sample, candidates):
            candidates[j] = types.setdefault(j, name) == "continuous"
    for j, name in types.items():
        specs[j] = replace(specs[j], type=name, parameters=COLUMN_TYPES[name].fit_parameters(sample.get_observed(j)))
    return tuple(specs)


def mask_sentinels(columns: Sequence[ColumnSpec], values: Floats) -> Floats:
    """Return `values` with NaN for the sentinels of their `columns`."""
    return mask_values(values, _find_sentinels(columns, values)) if any(c.sentinels for c in columns) else values


def _find_sentinels(columns: Sequence[ColumnSpec], values: Floats) -> Mask:
    is_sentinel = np.zeros(values.shape, bool)
    for j, column in enumerate(columns):
        for sentinel in column.sentinels:
            is_sentinel[j] |= values[j] == sentinel
    return is_sentinel


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Maps input columns to the model's features, and its predictions back."""

    columns: tuple[ColumnSpec, ...]
    is_ordered: bool

    @cached_property
    def feature_columns(self) -> Ints:
        """The input column of each feature. If no column is a feature all are, so that there is still a model."""
        is_feature = [COLUMN_TYPES[column.type].is_feature for column in self.columns]
        return np.flatnonzero(is_feature) if any(is_feature) else np.arange(len(self.columns))

    def transform(self, values: Floats) -> Floats:
        """Return the features, with NaN for sentinels."""
        if self._is_identity:
            return values
        encoded = np.where(_find_sentinels(self.columns, values), np.nan, values)
        for column_type, indices, parameters in self._blocks:
            encoded[indices] = column_type.encode_values(encoded[indices], parameters, self.is_ordered)
        return encoded[self.feature_columns]

    def transform_for_detection(self, values: Floats) -> tuple[Floats, Mask]:
        """Return the features that a row is checked on, and the input cells that cannot be a measurement."""
        is_invalid = np.abs(values) > MAX_MAGNITUDE
        if self._is_identity:
            return mask_values(values, is_invalid), is_invalid
        is_invalid |= _find_sentinels(self.columns, values)
        is_ignored = is_invalid.copy()
        for column_type, indices, parameters in self._blocks:
            is_ignored[indices] |= column_type.find_unchecked_cells(values[indices], parameters)
        return self.transform(mask_values(values, is_ignored)), is_invalid

    def find_novel_cells(self, values: Floats) -> Mask:
        """Return the input cells that their column's type marks as unlike the history."""
        is_novel = np.zeros(values.shape, bool)
        for column_type, indices, parameters in self._blocks:
            is_novel[indices] = column_type.find_novel_cells(values[indices], parameters)
        return is_novel

    def inverse_transform(self, features: Floats, values: Floats, bounds: Floats) -> Floats:
        """Return `values` with each missing cell decoded from `features`, and clipped to `bounds`."""
        if self._is_identity:
            return features
        decoded = np.full(values.shape, np.nan)
        decoded[self.feature_columns] = features
        has_evidence = np.isfinite(values).any(axis=0) | np.isfinite(features).any(axis=0)
        for column_type, indices, parameters in self._blocks:
            fills = np.clip(column_type.decode_values(decoded[indices], parameters), *bounds[:, indices, None])
            decoded[indices] = np.where(has_evidence, fills, np.nan)
        return np.where(np.isnan(values), decoded, values)

    def transform_bounds(self, bounds: Floats) -> Floats:
        """Return the features' bounds. An encoded feature has none, since its column is clipped after decoding."""
        bounds = bounds.copy()
        for _, indices, _ in self._blocks:
            bounds[:, indices] = [[-np.inf], [np.inf]]
        return bounds.take(self.feature_columns, axis=1)

    @cached_property
    def _is_identity(self) -> bool:
        return not self._blocks and not any(column.sentinels for column in self.columns)

    @cached_property
    def _blocks(self) -> list[tuple[ColumnType, Ints, Floats]]:
        """Each type that changes values, with its columns' indices and parameters."""
        blocks = []
        for name, column_type in COLUMN_TYPES.items():
            indices = [j for j, column in enumerate(self.columns) if column.type == name]
            if indices and type(column_type) is not ColumnType:
                padded = list(zip_longest(*(self.columns[j].parameters for j in indices), fillvalue=np.nan))
                blocks.append((column_type, np.array(indices), np.reshape(padded, (len(padded), len(indices))).T))
        return blocks
