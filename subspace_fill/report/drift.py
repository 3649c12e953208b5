"""How a batch differs from the training data: outlier rows, changed missing fractions, and changed relations.

`relation_drift` has the test of the last.
"""

import math
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ..core import hyperparameters as hp
from ..core.arrays import Floats
from ..frame.model import Model
from .aggregates import BinnedCounts, DetectionStats
from .formatting import format_count, format_list, format_percent, truncate_text
from .relation_drift import ColumnDrift, count_comparable_rows, iterate_drifted_columns, to_dataset


@dataclass(frozen=True)
class OutlierRows:
    """The result of the test for outlier rows.

    Attributes:
        found: Whether more rows are flagged than false positives and drifted columns explain.
        finding: The result, as a sentence.
    """

    found: bool
    finding: str


@dataclass(frozen=True)
class MissingnessDrift:
    """A change in a column's fraction of missing cells.

    Attributes:
        column: Its name.
        reference_fraction: In the training data.
        current_fraction: In the batch.
        finding: The change, as a sentence.
    """

    column: str
    reference_fraction: float = field(metadata={"json_key": "usual"})
    current_fraction: float = field(metadata={"json_key": "now"})
    finding: str


@dataclass(frozen=True)
class Drift:
    """The results of the drift tests.

    Attributes:
        bad_rows: Whether individual rows are outliers.
        gaps: The columns whose fraction of missing cells changed, largest change first.
        moved: The columns whose relation to the others changed, largest effect first.
        more_moved: Whether there are more such columns than `moved` lists.
        rows_compared: The rows on which relations were tested. It is 0 without earlier data, or with too few rows.
    """

    bad_rows: OutlierRows
    gaps: list[MissingnessDrift]
    moved: list[ColumnDrift]
    more_moved: bool
    rows_compared: int

    @property
    def findings(self) -> list[str]:
        """A sentence for each difference from the training data."""
        return [column.finding for column in self.moved] + [column.finding for column in self.gaps]


def compute_drift(stats: DetectionStats, model: Model, fitted_on_input: bool) -> Drift:
    """Run all tests. A model that was `fitted_on_input` is no reference, so only outlier rows are then tested."""
    if fitted_on_input:
        return Drift(_test_outlier_rows(stats, []), gaps=[], moved=[], more_moved=False, rows_compared=0)
    data = to_dataset(stats.row_sample, model)
    row_count = count_comparable_rows(data)
    max_count = hp.MAX_DRIFTED_COLUMNS
    drifted = list(islice(iterate_drifted_columns(data, model), max_count + 1)) if row_count else []
    return Drift(
        bad_rows=_test_outlier_rows(stats, drifted),
        gaps=_find_missingness_drift(stats.binned_counts, model),
        moved=drifted[:max_count],
        more_moved=len(drifted) > max_count,
        rows_compared=row_count,
    )


def _test_outlier_rows(stats: DetectionStats, drifted: list[ColumnDrift]) -> OutlierRows:
    flagged_count = stats.flagged_count
    if not flagged_count:
        return OutlierRows(False, "No row is flagged." if stats.checked_count else "No row could be checked.")
    drifted_names = {name for column in drifted for name in (column.column, *column.ambiguous_with)}
    explained_count = sum(stats.suspect_counts[name] for name in drifted_names)
    unexplained_count = flagged_count - explained_count
    significant_score = math.log10(stats.checked_count / hp.BATCH_ALPHA)
    has_significant_row = any(
        row.value > significant_score and drifted_names.isdisjoint(suspect.column for suspect in row.suspects)
        for row in stats.top_anomalies
    )
    found = unexplained_count > (0 if has_significant_row else _compute_max_false_positives(stats))
    flagged_rows = format_count(flagged_count, "flagged row")
    if explained_count:
        names = [column.column for column in drifted if stats.suspect_counts[column.column]] or sorted(drifted_names)
        cause = f"The change in {format_list(names, 3)} may account for {explained_count:,} of {flagged_rows}."
        return OutlierRows(found, cause + (f" Other columns are suspect in {unexplained_count:,}." if found else ""))
    if not found:
        return OutlierRows(False, f"None is clearly wrong. Chance alone can explain {flagged_rows}.")
    if flagged_count > max(hp.DEFAULT_MAX_FLAGGED * stats.checked_count, hp.MAX_ISOLATED_OUTLIERS):
        return OutlierRows(True, f"Many rows do not fit the usual pattern: {flagged_count:,} are flagged.")
    if flagged_count == 1:
        return OutlierRows(True, "One bad row was found.")
    return OutlierRows(True, f"A few bad rows were found among the {flagged_count:,} flagged.")


def _compute_max_false_positives(stats: DetectionStats) -> float:
    """Return an upper bound for a Poisson count. Under a `max_residual`, every flagged row is an outlier."""
    if (expected := stats.expected_false_positives) is None:
        return 0.0
    return hp.MAX_FALSE_POSITIVE_RATIO * expected + hp.DRIFT_Z * math.sqrt(expected) + 1


def _find_missingness_drift(bins: BinnedCounts, model: Model) -> list[MissingnessDrift]:
    if not (bin_count := len(bins.bin_starts)):
        return []
    block_count = hp.MISSING_BLOCK_COUNT
    block_starts = np.unique(np.arange(block_count) * bin_count // block_count)
    row_counts, _, *columns = np.add.reduceat(bins.counts, block_starts, axis=1).astype(float)
    changes = []
    for (name, reference), missing_counts in zip(model.missing.items(), columns, strict=True):
        if _has_missingness_drift(missing_counts, row_counts, reference, model.table.row_count):
            current = float(missing_counts.sum() / row_counts.sum())
            finding = (
                f"{truncate_text(name)} is missing in {format_percent(current)} of the rows, "
                f"against {format_percent(reference)} in the history."
            )
            changes.append(MissingnessDrift(name, reference, current, finding))
    return sorted(changes, key=lambda change: -abs(change.current_fraction - change.reference_fraction))


def _has_missingness_drift(missing_counts: Floats, row_counts: Floats, reference: float, reference_rows: int) -> bool:
    """Run a G-test of two proportions, corrected by the design effect. The counts are by consecutive block."""
    row_count = row_counts.sum()
    current = missing_counts.sum() / row_count
    lower, upper = sorted((current, reference))
    if upper - lower < hp.MIN_MISSING_DIFFERENCE:
        return False
    if upper * (1 - lower) < hp.MIN_MISSING_ODDS_RATIO * lower * (1 - upper):
        return False
    # A missing run is one event however long it is, so `design_effect` rows count as one.
    block_sum_sq = np.sum((missing_counts - current * row_counts) ** 2 / row_counts)
    design_effect = float(block_sum_sq / (max(len(row_counts) - 1, 1) * current * (1 - current) or 1))
    if current < reference:  # The training data may have had missing runs, whose length this batch cannot show.
        run_length = min(row_count / hp.MISSING_BLOCK_COUNT, hp.MAX_MISSING_RUN_ROWS)
        design_effect = max(design_effect, run_length)
    pooled = (current * row_count + reference * reference_rows) / (row_count + reference_rows)
    g_statistic = 2 * row_count * _compute_kl_divergence(current, pooled)
    g_statistic += 2 * reference_rows * _compute_kl_divergence(reference, pooled)
    return bool(g_statistic / max(design_effect, 1) > hp.MISSING_DRIFT_Z**2)


def _compute_kl_divergence(first: float, second: float) -> float:
    """Return the Kullback-Leibler divergence between two Bernoulli distributions."""
    return sum(p * math.log(p / q) for p, q in ((first, second), (1 - first, 1 - second)) if p > 0)
