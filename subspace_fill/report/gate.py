"""The quality gate: whether a batch has too many flagged rows, or too few rows that can be checked."""

import math
from dataclasses import dataclass

import numpy as np

from ..config import Threshold, compute_max_count
from ..core import hyperparameters as hp
from ..core.arrays import Floats
from ..frame.model import Model
from .aggregates import DetectionStats
from .formatting import format_count, format_list, format_percent, truncate_text

_MAX_BINOMIAL_ROWS = 10_000  # This only bounds the cost. In a larger batch the margin for chance is negligible.


@dataclass(frozen=True)
class GateResult:
    """The result of the gate.

    Attributes:
        passed: Whether the batch passed.
        reason: The counts, and the cause of a failure.
        max_flagged: The gate, as a fraction of the checked rows.
        allowed: The gate, as a number of rows.
    """

    passed: bool
    reason: str
    max_flagged: float
    allowed: int

    def __str__(self) -> str:
        return f"{'Passed' if self.passed else 'Failed'}: {self.reason}"


def evaluate_gate(stats: DetectionStats, model: Model, max_flagged: float | None, fitted_on_input: bool) -> GateResult:
    """Apply `max_flagged` exactly. With None, apply the default, which has a margin for chance in a small batch.

    Too few checked rows fail at any `max_flagged` below 1, so that a stricter gate never passes more batches.
    """
    flagged_count = stats.flagged_count
    checked_count = stats.checked_count
    fraction = _get_default_fraction(stats.threshold.alpha) if max_flagged is None else max_flagged
    if not checked_count:
        cause = "the table has no rows."
        if stats.row_counts["total"]:
            cause = f"every row lacks too many of its cells.{_describe_missing_columns(stats, model, fitted_on_input)}"
        return GateResult(False, f"Nothing could be checked, because {cause}", fraction, 0)
    allowed = compute_max_count(fraction, checked_count)
    description = f"{100 * fraction:g}%, which is {format_count(allowed, 'row')}"
    if max_flagged is None and (margin := _compute_small_batch_limit(checked_count, fraction)) > allowed:
        allowed = margin
        description = f"{format_count(allowed, 'row')}: {100 * fraction:g}%, and a margin for chance in a small batch"
    reason = (
        f"{flagged_count:,} of {format_count(checked_count, 'checked row')} "
        f"({format_percent(flagged_count / checked_count)}) {'is' if flagged_count == 1 else 'are'} "
        f"flagged as inconsistent. The gate allows {description}."
    )
    if fraction < 1 and _has_few_checked_rows(stats, model, fitted_on_input):
        row_count = stats.row_counts["total"]
        cause = (
            f"Only {checked_count:,} of {format_count(row_count, 'row')} ({format_percent(checked_count / row_count)}) "
            "could be checked, because the others lack too many of their cells."
            f"{_describe_missing_columns(stats, model, fitted_on_input)}"
        )
        return GateResult(False, cause if flagged_count <= allowed else f"{cause} {reason}", fraction, allowed)
    return GateResult(flagged_count <= allowed, reason, fraction, allowed)


def _has_few_checked_rows(stats: DetectionStats, model: Model, fitted_on_input: bool) -> bool:
    """Return whether a minority of the rows was checked, and the history's sparsity does not explain that."""
    row_count = stats.row_counts["total"]
    checked_fraction = stats.checked_count / row_count
    if fitted_on_input:
        return checked_fraction < hp.MIN_CHECKED_FRACTION_WITHOUT_HISTORY
    if checked_fraction >= hp.MIN_CHECKED_RATIO:
        return False
    is_feature = np.isin(model.names, model.feature_names)
    reference = np.array(list(model.missing.values()))[is_feature]
    current = _compute_missing_fractions(stats)[is_feature]
    min_checked_fraction = _compute_min_checked_fraction(reference, _get_min_observed_count(model, stats.threshold))
    # In a very sparse history that bound is 0, and only the fraction of observed cells can show a loss.
    comparisons = [(checked_fraction, min_checked_fraction), (1 - current.mean(), 1 - reference.mean())]
    return any(_is_far_below(actual, expected, row_count) for actual, expected in comparisons)


def _compute_missing_fractions(stats: DetectionStats) -> Floats:
    return np.asarray(stats.binned_counts.counts[2:].sum(axis=1) / stats.row_counts["total"])


def _get_min_observed_count(model: Model, threshold: Threshold) -> int:
    """Return a number of cells that suffices to check a row, whether or not it has neighbours in time."""
    count = model.fitted.min_observed_count
    if threshold.max_residual is not None:
        count = max(count, model.rank + 1)
    return min(count, len(model.feature_names))


def _compute_min_checked_fraction(missing_fractions: Floats, min_observed_count: int) -> float:
    """Return the least fraction of rows with `min_observed_count` cells, under any dependence between the columns.

    An unchecked row lacks at least k cells, and so at least k - j among the columns without the j sparsest. Markov's
    inequality bounds the probability of that for each j. Assuming independence would fail a source whose columns are
    measured in turns.
    """
    min_missing_count = len(missing_fractions) - min_observed_count + 1
    expected_counts = np.cumsum(np.sort(missing_fractions))[::-1][:min_missing_count]
    return max(1 - float((expected_counts / np.arange(min_missing_count, 0, -1)).min()), 0.0)


def _is_far_below(actual: float, expected: float, row_count: int) -> bool:
    """Compare two fractions, with a margin for chance in a small batch."""
    if actual >= hp.MIN_CHECKED_RATIO * expected:
        return False
    if expected >= 1 or row_count > _MAX_BINOMIAL_ROWS:
        return True
    return (1 - actual) * row_count > _compute_binomial_quantile(row_count, 1 - expected) + 1e-9


def _describe_missing_columns(stats: DetectionStats, model: Model, fitted_on_input: bool) -> str:
    """Return a sentence, with a leading space, on the columns whose missing fraction has risen most."""
    current = _compute_missing_fractions(stats)
    reference = np.zeros(len(current)) if fitted_on_input else np.array(list(model.missing.values()))
    increases = current - reference
    descriptions = [
        f"{truncate_text(model.names[index], 25)} ({format_percent(current[index])}"
        + (")" if fitted_on_input else f"; {format_percent(reference[index])} in the history)")
        for index in np.argsort(-increases, kind="stable")
        if increases[index] >= hp.MIN_MISSING_DIFFERENCE
    ]
    return f" Most often missing: {format_list(descriptions)}." if descriptions else ""


def _get_default_fraction(alpha: float) -> float:
    midpoint = (1 + alpha) / 2  # The gate stays below 1 for any alpha.
    return max(hp.DEFAULT_MAX_FLAGGED, min(hp.ALPHA_MULTIPLIER * alpha, midpoint))


def _compute_small_batch_limit(row_count: int, fraction: float) -> int:
    """Return the upper binomial quantile of the number of flags among valid rows."""
    if row_count > _MAX_BINOMIAL_ROWS:
        return 0
    quantile = _compute_binomial_quantile(row_count, hp.VALID_FLAG_RATIO * fraction)
    return min(quantile, int(hp.MAX_MARGIN_FRACTION * row_count))


def _compute_binomial_quantile(row_count: int, rate: float) -> int:
    """Return the count that is exceeded with a probability of at most FALSE_FAILURE_RATE."""
    counts = np.arange(1, row_count + 1)
    log_ratios = np.log((row_count - counts + 1) / counts * rate / (1 - rate))
    probabilities = np.exp(row_count * math.log1p(-rate) + np.cumsum(np.append(0.0, log_ratios)))
    return int(np.searchsorted(np.cumsum(probabilities), 1 - hp.FALSE_FAILURE_RATE))
