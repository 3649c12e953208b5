"""The grade of a column's fills, from the cells that were filled. Holdout errors describe only rows that observe it."""

from dataclasses import replace
from statistics import NormalDist
from typing import Literal

import numpy as np
import polars as pl

from ..core import hyperparameters as hp
from ..core.arrays import Floats, Ints, Mask, compute_means, compute_ranges
from ..frame.conversion import select_columns, to_values
from ..frame.execution import Chunk, Window, map_chunks
from ..frame.model import Model
from .aggregates import ImputationStats
from .formatting import format_count, format_number, truncate_text

type Grade = Literal["high", "fair", "low", "none", "untested", "moved", "constant", "label", "unknown"]

_ERROR_GRADES: tuple[Grade, ...] = ("high", "fair", "low")
_MAX_EXTRAPOLATION_WARNINGS = 5


def add_predicted_errors(stats: ImputationStats, window: Window, model: Model, filled: pl.DataFrame) -> ImputationStats:
    """Return the `stats` of the window's output rows with the predictive variances of the fills in `filled`."""
    if not stats.filled_count:
        return stats
    frame = window.frame
    is_selected = np.zeros((len(model.names), len(frame)), bool)
    rows = window.output_slice
    is_selected[:, rows] = np.isnan(to_values(select_columns(frame, model.names)[rows]))
    if model.config.order_by:  # The cells that `max_gap` left null have a variance too.
        is_selected[:, rows] &= ~np.isnan(to_values(select_columns(filled, model.names)))
    else:  # The other rows are not needed as neighbours.
        row_indices = _sample_incomplete_rows(is_selected)
        frame = frame[row_indices]
        is_selected = is_selected[:, row_indices]
    stds = np.empty(is_selected.shape)

    def process_chunk(chunk: Chunk) -> None:
        _, lower, upper = model.fitted.impute_values(chunk.data, hp.TRUST_INTERVAL_LEVEL)
        chunk.write_results(stds, (upper - lower) / (2 * NormalDist().inv_cdf((1 + hp.TRUST_INTERVAL_LEVEL) / 2)))

    map_chunks(frame, model, process_chunk)
    # Capped at a mean fill's error, so that the wide interval of one outlier row does not decide the grade.
    stds = np.minimum(stds, model.accuracy["mean_fill_error"].to_numpy()[:, None])
    variances = compute_means(np.where(is_selected, stds**2, np.nan)).tolist()
    columns = {
        name: replace(column, variance_sum=variance * column.filled_count)
        for (name, column), variance in zip(stats.columns.items(), variances, strict=True)
    }
    return replace(stats, columns=columns)


def _sample_incomplete_rows(is_missing: Mask) -> Ints:
    """Return a uniform sample of the rows with a missing cell, and more for each column that is rarely missing."""
    rng = np.random.default_rng(0)
    is_sampled = np.zeros(is_missing.shape[1], bool)

    def add_rows(is_candidate: Mask, count: int) -> None:
        candidates = np.flatnonzero(is_candidate)
        is_sampled[rng.choice(candidates, min(count, len(candidates)), replace=False)] = True

    add_rows(is_missing.any(axis=0), hp.TRUST_SAMPLE_ROWS)
    for column in np.flatnonzero(is_missing[:, is_sampled].sum(axis=1) < hp.MIN_TRUST_SAMPLE_CELLS):
        add_rows(is_missing[column], hp.MIN_TRUST_SAMPLE_CELLS)
    return np.flatnonzero(is_sampled)


def grade_fills(stats: ImputationStats, row_sample: Floats, model: Model, fitted_on_input: bool) -> list[Grade]:
    """Return each column's grade. `row_sample` holds input rows, in the shape (column_count, row_count)."""
    features = np.flatnonzero(np.isin(model.names, model.feature_names))
    features = features[:: -(-len(features) // hp.MAX_COMPARED_COLUMNS)]
    errors = model.accuracy.select("error", "mean_fill_error").rows()
    grades = []
    for index, (spec, (error, mean_fill_error)) in enumerate(zip(model.table.columns, errors, strict=True)):
        column = stats.columns[spec.name]
        if error is not None and column.filled_count:
            error = max(error, (column.variance_sum / column.filled_count) ** 0.5)
        grade = _grade_error(error, mean_fill_error)
        if grade in ("high", "fair") and column.filled_count >= hp.MIN_EXTRAPOLATED_COUNT:
            # A history that rarely lacked the column has observed it in all kinds of rows, whatever this table lacks.
            may_be_unobserved = fitted_on_input or spec.missing_fraction >= hp.MIN_EXTRAPOLATED_FRACTION
            if _is_substantial(column.extrapolated_count, column.filled_count) or (
                may_be_unobserved and _has_covariate_shift(row_sample[index], row_sample[features[features != index]])
            ):
                grade = "untested"
        grades.append(grade)
    return grades


def _grade_error(error: float | None, mean_fill_error: float | None) -> Grade:
    if error is None or not mean_fill_error:
        return "unknown"
    grades = zip(_ERROR_GRADES, hp.MAX_RELATIVE_ERRORS, strict=True)
    return next((grade for grade, max_ratio in grades if error < max_ratio * mean_fill_error), "none")


def _is_substantial(count: int, filled_count: int) -> bool:
    return count >= max(hp.MIN_EXTRAPOLATED_COUNT, hp.MIN_EXTRAPOLATED_FRACTION * filled_count)


def _has_covariate_shift(target: Floats, others: Floats) -> bool:
    """Return whether many rows that lack `target` lie outside the ranges of `others` in the rows that observe it.

    Their predictive variance can be small, since it assumes that the fitted relations hold there too.
    """
    is_missing = np.isnan(target)
    if np.count_nonzero(~is_missing) < hp.MIN_EXTRAPOLATED_COUNT:
        return False
    lower, upper = compute_ranges(others[:, ~is_missing])[:, :, None]
    evidence = others[:, is_missing]
    observed_counts = np.count_nonzero(~np.isnan(evidence), axis=0)
    outside_counts = np.count_nonzero((evidence < lower) | (evidence > upper), axis=0)
    is_shifted = outside_counts > hp.MIN_SHIFTED_CELL_FRACTION * observed_counts
    return _is_substantial(int(is_shifted.sum()), int((observed_counts > 0).sum()))


def list_extrapolation_warnings(stats: ImputationStats, model: Model) -> list[str]:
    """Return a sentence for each of the columns with the most fills outside their training range."""
    names = [
        name
        for name, column in sorted(stats.columns.items(), key=lambda item: -item[1].extrapolated_count)
        if column.extrapolated_count > hp.MAX_UNREPORTED_EXTRAPOLATED_FRACTION * column.filled_count
    ]
    warnings = []
    for name in names[:_MAX_EXTRAPOLATION_WARNINGS]:
        column = stats.columns[name]
        lower, upper = map(format_number, model.training_ranges[name])
        warnings.append(
            f"The model extrapolates in {column.extrapolated_count:,} of {format_count(column.filled_count, 'fill')} "
            f"of {truncate_text(name)}, outside its training range of {lower} to {upper}. Their error is unknown."
        )
    if others := names[_MAX_EXTRAPOLATION_WARNINGS:]:
        warnings.append(f"The model also extrapolates in {format_count(len(others), 'other column')}.")
    return warnings
