"""Attribution of a flagged row to its cells, by greedy backward elimination."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from . import hyperparameters as hp
from .anomaly import FLATLINE, AnomalyScores
from .arrays import Floats, Ints, Mask, count_observed
from .data import Dataset, Evidence, Prediction


class DetectionResult(NamedTuple):
    """Each row's evidence and scores, and the decision on it."""

    evidence: Evidence
    scores: AnomalyScores
    is_checkable: Mask
    is_flagged: Mask
    residuals: Floats | None = None  # if the threshold was on them


type Detector = Callable[[Dataset], DetectionResult]


class OutlierCells(NamedTuple):
    """The suspect cells of flagged rows."""

    mask: Mask
    is_flatline: Mask  # those among them that repeat their column's last value
    alternatives: dict[tuple[int, int], list[int]]  # by (column, row): the other columns that could be wrong instead


@dataclass(frozen=True)
class Attributor:
    """Finds the suspect cells.

    Attributes:
        max_cell_count: In one row. Within that, at most a third of its observed cells are suspect, or two.
        min_z: A cell after the first stays suspect only if its z-score, given the row's other cells, exceeds this.
        max_likelihood_ratio: A column is an alternative if the suspect explains the row less than this much better.
        degrees_of_freedom: Of the Student-t likelihood in that ratio.
        contradiction_level: A suspect cell is contradicted if it lies outside its interval at this level.
        max_distance_score: The rest of a row contradicts nothing if its score distance has a larger anomaly score.
        max_extrapolation_error: At the end of its range, a prediction may miss by this fraction of that range.
        max_sparse_z: A column whose mean is fewer standard deviations from a bound lies there in nearly all rows.
        max_unexplained_fraction: Of such a column's variance. With more, its rare values are no evidence.
    """

    max_cell_count: int = field(default_factory=lambda: hp.MAX_SUSPECT_CELLS)
    min_z: float = field(default_factory=lambda: hp.OUTLIER_Z)
    max_likelihood_ratio: float = field(default_factory=lambda: hp.MAX_LIKELIHOOD_RATIO)
    degrees_of_freedom: float = field(default_factory=lambda: hp.DEGREES_OF_FREEDOM)
    contradiction_level: float = field(default_factory=lambda: hp.CONTRADICTION_LEVEL)
    max_distance_score: float = field(default_factory=lambda: hp.MAX_ORDINARY_SCORE)
    max_extrapolation_error: float = field(default_factory=lambda: hp.MAX_EXTRAPOLATION_ERROR)
    max_sparse_z: float = field(default_factory=lambda: hp.MAX_SPARSE_Z)
    max_unexplained_fraction: float = field(default_factory=lambda: hp.MAX_UNEXPLAINED_FRACTION)

    def find_outlier_cells(self, detect: Detector, data: Dataset, initial: DetectionResult | None) -> OutlierCells:
        """Mask each flagged row's worst cell until the row passes. `initial` is `detect(data)`, if that is known."""
        mask, is_flatline, is_first = np.zeros((3, *data.values.shape), bool)
        alternatives: dict[tuple[int, int], list[int]] = {}
        max_counts = np.clip(count_observed(data.values, axis=0) // 3, 2, self.max_cell_count)
        is_open = np.ones(len(data), bool)
        for count in range(self.max_cell_count):
            current = data.mask_cells(mask)
            result = initial if initial and not count else detect(current)
            is_open &= result.is_flagged & (count < max_counts)
            if not len(rows := np.flatnonzero(is_open)):
                break
            _, suspects, sources = result.scores
            for source, prediction in enumerate(result.evidence.predictions):
                subset = rows[sources[rows] == source]
                is_close = self._find_alternatives(
                    prediction.take_rows(subset), current.values[:, subset], suspects[subset]
                )
                for i in np.flatnonzero(is_close.any(axis=0)):
                    alternatives[int(suspects[subset[i]]), int(subset[i])] = np.flatnonzero(is_close[:, i]).tolist()
            mask[suspects[rows], rows] = True
            is_flatline[suspects[rows], rows] = sources[rows] == FLATLINE
            is_first[suspects[rows], rows] = count == 0
        if mask.sum(axis=0).max(initial=0) > 1:
            # A cell may have looked wrong only beside a worse one, or in a row that has moved as a whole.
            predictions = detect(data.mask_cells(mask)).evidence.predictions
            is_outlier = np.any([np.abs(p.compute_z_scores(data.values)) > self.min_z for p in predictions], axis=0)
            mask &= is_first | is_flatline | is_outlier
        remaining = {cell: [j for j in columns if not mask[j, cell[1]]] for cell, columns in alternatives.items()}
        return OutlierCells(mask, is_flatline, remaining)

    def _find_alternatives(self, prediction: Prediction, values: Floats, suspects: Ints) -> Mask:
        degrees = self.degrees_of_freedom - 2 + prediction.observed_count
        rows = np.arange(len(suspects))
        log_ratios = degrees / 2 * np.log1p(np.square(prediction.compute_z_scores(values)) / degrees)
        is_close = log_ratios > np.maximum(log_ratios[suspects, rows] - np.log(self.max_likelihood_ratio), 2.0)
        is_close[suspects, rows] = False
        return is_close
