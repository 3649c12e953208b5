"""Malinowski's target test: does a vector, with any entries missing, lie in the factor space of a matrix?"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..errors import DataError
from .arrays import Floats

type Verdict = Literal["accept", "doubtful", "reject", "untestable"]

_RELATIVE_TOLERANCE = 1e-10  # A smaller error, relative to the data, is rounding.


@dataclass(frozen=True, eq=False)
class Target:
    """A target against the first `rank` left singular vectors of a complete matrix, neither centred nor scaled."""

    factors: Floats  # (row_count, rank)
    singular_values: Floats  # all of them
    column_count: int
    values: Floats  # NaN where missing
    coordinates: Floats

    @classmethod
    def fit(cls, matrix: Floats, values: Floats, rank: int | None) -> Target:
        vectors, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
        matrix_rank = int((singular_values > _RELATIVE_TOLERANCE * singular_values[0]).sum())
        rank = rank or _select_rank(singular_values, matrix_rank, max(matrix.shape))
        if rank > matrix_rank:
            raise DataError(f"rank must be at most the rank of the basis ({matrix_rank}); got rank={rank}.")
        factors = vectors[:, :rank]
        is_observed = ~np.isnan(values)
        factors = factors * np.where(factors.sum(axis=0) < 0, -1, 1)
        coordinates, _, _, observed_singular_values = np.linalg.lstsq(factors[is_observed], values[is_observed])
        if (observed_singular_values > _RELATIVE_TOLERANCE).sum() < rank:
            raise DataError(
                f"The target's {is_observed.sum()} observed entries do not determine its {rank} coordinates, so its "
                "missing entries have no unique solution. Lower the rank, or observe entries in rows that differ more."
            )
        return cls(factors, singular_values, matrix.shape[1], values, np.asarray(coordinates, float))

    @property
    def rank(self) -> int:
        return len(self.coordinates)

    @property
    def predicted(self) -> Floats:
        return self.factors @ self.coordinates

    @property
    def filled(self) -> Floats:
        return np.where(np.isnan(self.values), self.predicted, self.values)

    @property
    def residual(self) -> float:
        return float(np.linalg.norm(self.filled - self.predicted))

    def compute_statistics(self) -> dict[str, float]:
        row_count = len(self.values)
        error_rank = len(self.singular_values) - self.rank
        real_error = _compute_real_error(self.singular_values, self.rank, max(row_count, self.column_count))
        is_exact = self.residual <= _RELATIVE_TOLERANCE * np.linalg.norm(self.filled)
        apparent = 0.0 if is_exact else self.residual / row_count**0.5
        in_prediction = real_error * float(np.linalg.norm(self.coordinates / self.singular_values[: self.rank]))
        in_target = max(apparent**2 - in_prediction**2, 0.0) ** 0.5
        spoil = in_target / in_prediction if in_prediction else np.inf if in_target else 0.0
        indicator = real_error / error_rank**2 if error_rank else 0.0
        return {
            "RE": real_error,
            "IND": indicator,
            "AET": apparent,
            "REP": in_prediction,
            "RET": in_target,
            "SPOIL": spoil,
        }

    def compute_verdict(self) -> Verdict:
        if (~np.isnan(self.values)).sum() <= self.rank:  # Any such target fits exactly.
            return "untestable"
        spoil = self.compute_statistics()["SPOIL"]
        return "accept" if spoil < 3 else "doubtful" if spoil <= 6 else "reject"

    def compute_iterates(self, step_count: int, start: float) -> Floats:
        is_missing = np.isnan(self.values)
        vector = np.where(is_missing, start, self.values)
        history = np.empty((step_count, is_missing.sum()))
        for step in range(step_count):
            history[step] = vector[is_missing] = self.factors[is_missing] @ (self.factors.T @ vector)
        return history


def _compute_real_error(singular_values: Floats, rank: int, max_dimension: int) -> float:
    trailing = singular_values[rank:]
    if not len(trailing) or trailing[0] <= _RELATIVE_TOLERANCE * singular_values[0]:
        return 0.0
    return float(np.sqrt(np.square(trailing).mean() / max_dimension))


def _select_rank(singular_values: Floats, matrix_rank: int, max_dimension: int) -> int:
    """Return the rank that minimises Malinowski's indicator function."""
    count = len(singular_values)
    if matrix_rank < count or count == 1:
        return max(matrix_rank, 1)
    return min(
        range(1, count),
        key=lambda rank: _compute_real_error(singular_values, rank, max_dimension) / (count - rank) ** 2,
    )
