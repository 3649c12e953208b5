"""Flagging, explaining and repairing rows with a fitted model."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..config import Threshold
from .arrays import CellIndices, Floats, Ints, Mask
from .attribution import DetectionResult
from .data import Dataset, Evidence, PredictionMode
from .grouped import InterceptModel, subtract_intercepts
from .linearization import OrthogonalDistance, linearize_model
from .model import FittedModel
from .protocol import ConditionalModel
from .sentinels import is_known_sentinel
from .timeseries.cumulative import EncodedTable

REPAIRED_REASONS = ("impossible", "stuck", "contradicted")


class RowFlags(NamedTuple):
    """One entry for each row, which is NaN where it is undefined."""

    residuals: Floats
    scores: Floats
    flags: Floats  # 1 or 0
    suspects: Floats  # a column index, in a flagged row


class CellExplanations(NamedTuple):
    """One entry for each suspect cell, in row order."""

    rows: Ints
    columns: Ints
    observed: Floats
    expected: Floats
    lower: Floats
    upper: Floats
    reasons: list[str]
    alternatives: list[list[int]]


class _Suspects(NamedTuple):
    cells: CellIndices  # in row order
    reasons: NDArray[np.str_]
    alternatives: dict[tuple[int, int], list[int]]
    cleaned: Dataset  # without the cells


@dataclass(frozen=True, eq=False)
class RowDetector:
    """Applies a threshold to a model's scores or residuals. Datasets hold all of the table's modelled columns."""

    model: FittedModel
    threshold: Threshold

    def flag(self, data: Dataset) -> RowFlags:
        table, is_invalid, result = self._detect_table(data)
        features = table.features
        residuals = self._compute_residuals(features, result.evidence) if result.residuals is None else result.residuals
        flags = RowFlags(
            residuals,
            np.where(result.is_checkable, result.scores.scores, np.nan),
            np.where(result.is_checkable, result.is_flagged, np.nan),
            np.where(result.is_flagged, self.model.preprocessor.feature_columns[result.scores.suspects], np.nan),
        )
        is_certain = is_invalid | self.model.preprocessor.find_novel_cells(data.values)
        is_certain |= table.is_wrong | table.is_unconfirmed
        if len(rows := np.flatnonzero(is_certain.any(axis=0))):
            flags.scores[rows] = np.inf
            flags.flags[rows] = True
            flags.suspects[rows] = is_certain[:, rows].argmax(axis=0)
        return flags

    def explain(self, data: Dataset, level: float) -> CellExplanations:
        """Return each suspect cell with its prediction from the rest of its row, and an interval at `level`."""
        suspects = self._find_suspects(data)
        columns, rows = suspects.cells
        expected, lower, upper = self._predict_cells(suspects.cleaned, suspects.cells, level)
        alternatives = [
            suspects.alternatives.get(cell, []) for cell in zip(columns.tolist(), rows.tolist(), strict=True)
        ]
        return CellExplanations(
            rows, columns, data.values[columns, rows], expected, lower, upper, suspects.reasons.tolist(), alternatives
        )

    def repair_values(self, data: Dataset, level: float | None) -> tuple[list[Floats], Mask]:
        """As `FittedModel.impute_values`, with the wrong cells replaced too. Also return which cells those are."""
        suspects = self._find_suspects(data)
        is_wrong = np.zeros(data.values.shape, bool)
        is_wrong[suspects.cells] = np.isin(suspects.reasons, REPAIRED_REASONS)
        results = self.model.impute_values(_mask_suspects(data, is_wrong, suspects.cleaned.folds), level)
        is_kept = is_wrong & np.isnan(results[0])  # A cell is replaced by a value or not at all.
        return [np.where(is_kept, data.values, values) for values in results], is_wrong & ~is_kept

    def _detect_table(self, data: Dataset) -> tuple[EncodedTable, Mask, DetectionResult]:
        table, is_invalid = self._prepare_features(data)
        result = self._detect_rows(table.features)
        if self.model.cumulative:  # A large increment is valid if the next reading continues from it.
            is_valid = self.model.cumulative.find_valid_increments(table, result.evidence, result.scores.suspects)
            table = table._replace(features=table.features.mask_cells(is_valid & result.is_flagged))
            result = self._detect_rows(table.features)
        return table, is_invalid, result

    def _prepare_features(self, data: Dataset) -> tuple[EncodedTable, Mask]:
        """Return the features with their folds, and the input cells that cannot be a measurement."""
        values, is_invalid = self.model.preprocessor.transform_for_detection(data.values)
        if len(columns := np.flatnonzero(~np.isnan(self._sparse_levels))):
            # Only the excess over the history's range counts, since a value within it is rare but not wrong.
            bounds = self.model.bounds
            ends = np.where(np.isfinite(bounds.inferred), bounds.inferred, bounds.value_range)[:, columns, None]
            values = values.copy()
            values[columns] += self._sparse_levels[columns, None] - np.clip(values[columns], *ends)
        table = self.model.encode_table(data, values)
        features = table.features
        if assigner := self.model.fold_assigner:
            features = replace(features, folds=assigner.assign_folds(features, self.model.linear_model))
        return table._replace(features=features), is_invalid

    @cached_property
    def _sparse_levels(self) -> Floats:
        """The bound at which a feature lies in nearly all rows, if nothing predicts its other values, or else NaN."""
        model = self.model
        linear_model = model.linear_model.gaussian
        bound_z = np.abs(model.bounds.inferred - linear_model.mean) / np.sqrt(linear_model.column_variance)
        is_sparse = (bound_z < model.attributor.max_sparse_z) & (model.bounds.inferred == model.bounds.value_range)
        variance = linear_model.predict(Dataset(linear_model.mean[:, None]), PredictionMode.LEAVE_ONE_OUT).variance
        is_unpredictable = variance[:, 0] > model.attributor.max_unexplained_fraction * linear_model.column_variance
        for grouped in islice(model.row_model.find_models(InterceptModel), 1):  # A row's group may predict them.
            is_unpredictable &= np.square(grouped.intercepts).max(axis=1) < linear_model.column_variance / 4
        is_unpredictable &= ~np.isnan(model.value_range[0, model.preprocessor.feature_columns])  # It is continuous.
        return np.fmin.reduce(np.where(is_sparse & is_unpredictable, model.bounds.inferred, np.nan))

    def _detect_rows(self, features: Dataset) -> DetectionResult:
        assert self.model.anomaly
        evidence = self.model.predictor.compute_evidence(features)
        scores = self.model.anomaly.compute_scores(evidence, features.values)
        distance_scores = self._compute_distance_scores(features)
        scores = scores._replace(scores=np.maximum(scores.scores, distance_scores))
        if (max_residual := self.threshold.max_residual) is not None:
            residuals = self._compute_residuals(features, evidence)
            return DetectionResult(evidence, scores, ~np.isnan(residuals), residuals > max_residual, residuals)
        counts = evidence.predictions[0].observed_count
        is_checkable = counts >= self.model.min_observed_count
        if evidence.has_neighbors is not None:
            is_checkable |= evidence.has_neighbors & (counts > 0)
        is_checkable |= distance_scores > self.threshold.max_score  # One cell is enough to show that.
        is_checkable &= ~np.isnan(scores.scores)
        return DetectionResult(
            evidence, scores, is_checkable, is_checkable & (scores.scores > self.threshold.max_score)
        )

    def _compute_distance_scores(self, features: Dataset) -> Floats:
        if self.model.score_distance is None:  # A model of format 1 has none.
            return np.zeros(len(features))
        return self.model.score_distance.compute_scores(subtract_intercepts(self.model.row_model, features).values)

    def _compute_residuals(self, features: Dataset, evidence: Evidence) -> Floats:
        """Return each row's Euclidean distance from the subspace, in scaled units.

        An ensemble has no single subspace, so there it is the distance from the leave-one-out predictions.
        """
        model = self.model
        prediction = evidence.predictions[0]
        if model.is_nonlinear:
            squares = np.nansum(np.square((features.values - prediction.mean) / model.scale[:, None]), axis=0)
        else:
            squares = self._distance_model.predict(replace(features, folds=None), PredictionMode.MEAN).distance
        min_count = model.min_observed_count if model.is_nonlinear else model.linear_model.rank + 1
        return np.where(prediction.observed_count < min_count, np.nan, np.sqrt(squares))

    @cached_property
    def _distance_model(self) -> ConditionalModel:
        return linearize_model(self.model.row_model, lambda linear: OrthogonalDistance(linear, self.model.scale))

    def _find_suspects(self, data: Dataset) -> _Suspects:
        table, is_invalid, result = self._detect_table(data)
        features = table.features
        is_novel = (self.model.preprocessor.find_novel_cells(data.values) | table.is_unconfirmed) & ~is_invalid
        mask = is_invalid | is_novel | table.is_wrong
        is_flatline = np.zeros(mask.shape, bool)
        alternatives = {}
        columns = self.model.preprocessor.feature_columns
        if result.is_flagged.any():
            needs_neighbors = data.times is not None
            rows = np.arange(len(data)) if needs_neighbors else np.flatnonzero(result.is_flagged)
            initial = result if needs_neighbors else None
            found = self.model.attributor.find_outlier_cells(self._detect_rows, features.take_rows(rows), initial)
            mask[np.ix_(columns, rows)] |= found.mask
            is_flatline[np.ix_(columns, rows)] = found.is_flatline
            for (j, i), others in found.alternatives.items():
                alternatives[int(columns[j]), int(rows[i])] = columns[others].tolist()

        cleaned = _mask_suspects(data, mask, features.folds)
        rows, columns = np.nonzero(mask.T)
        cells = columns, rows
        observed = data.values[cells]
        _, lower, upper = self._predict_cells(cleaned, cells, self.model.attributor.contradiction_level)
        # An unusual rate does not say which of its two readings is wrong, if any.
        is_rate = np.isin(columns, [column.column for column in self.model.cumulative.columns])
        conditions = {
            "impossible": is_invalid[cells] | (is_novel[cells] & is_known_sentinel(observed)),
            "stuck": is_flatline[cells],
            "contradicted": table.is_wrong[cells],
            "unlike history": is_novel[cells]
            | is_rate
            | self._find_extrapolated_cells(cleaned, cells, observed, lower, upper),
            "whole row": (lower <= observed) & (observed <= upper),
        }
        return _Suspects(
            cells, np.select(list(conditions.values()), list(conditions), "contradicted"), alternatives, cleaned
        )

    def _predict_cells(self, data: Dataset, cells: CellIndices, level: float) -> list[Floats]:
        """Return the fills of the missing `cells`, and the ends of their intervals."""
        columns, rows = cells
        if data.times is None:  # No neighbours are needed, so the other rows can be skipped.
            data = data.take_rows(rows)
            rows = np.arange(len(rows))
        return [values[columns, rows] for values in self.model.impute_values(data, level)]

    def _find_extrapolated_cells(
        self, cleaned: Dataset, cells: CellIndices, observed: Floats, lower: Floats, upper: Floats
    ) -> Mask:
        """Return the suspect cells whose prediction is an extrapolation, and so cannot contradict them.

        Either the rest of the row is far along the subspace, or it puts the cell at the end of its column's training
        range beyond which the cell lies.
        """
        columns, rows = cells
        features = self._prepare_features(cleaned.take_rows(rows))[0].features
        is_far = self._compute_distance_scores(features) > self.model.attributor.max_distance_score
        minimum, maximum = self.model.value_range[:, columns]
        max_error = self.model.attributor.max_extrapolation_error * (maximum - minimum)
        is_above = (maximum < observed) & (observed < upper + max_error) & (upper >= maximum)
        is_below = (minimum > observed) & (observed > lower - max_error) & (lower <= minimum)
        is_possible = np.clip(observed, *self.model.support[:, columns]) == observed
        return is_far | ((is_above | is_below) & is_possible)


def _mask_suspects(data: Dataset, mask: Mask, folds: Ints | None) -> Dataset:
    """A row with a suspect cell keeps its fold, so that it is predicted by a model that did not fit the wrong value."""
    return replace(data.mask_cells(mask), folds=None if folds is None else np.where(mask.any(axis=0), folds, -1))
