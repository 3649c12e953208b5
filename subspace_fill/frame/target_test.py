"""Malinowski's target test on a frame."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ..column_names import select_column
from ..config import MAX_RANK, validate_int
from ..core.arrays import Floats
from ..core.target_test import Target, Verdict
from ..errors import ColumnError, DataError
from .columns import Columns, create_dtype_error, get_schema, resolve_numeric_columns, validate_present
from .conversion import to_values

_MAX_HAT_MATRIX_ROWS = 20_000
_MAX_ITERATES = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class TargetTest:
    """The result of Malinowski's target test.

    Attributes:
        name: The target column.
    """

    _target: Target
    name: str

    @property
    def rank(self) -> int:
        """The number of factors."""
        return self._target.rank

    @property
    def filled(self) -> pl.Series:
        """The target as floats, with the missing entries that minimise its distance from the factor space."""
        return pl.Series(self.name, self._target.filled)

    @property
    def predicted(self) -> pl.Series:
        """The nearest point in the factor space."""
        return pl.Series(self.name, self._target.predicted)

    @property
    def coordinates(self) -> Floats:
        """That point along the basis's left singular vectors."""
        return self._target.coordinates.copy()

    @property
    def residual(self) -> float:
        """The distance between `filled` and `predicted`."""
        return self._target.residual

    @property
    def statistics(self) -> dict[str, float]:
        """RE, IND, AET, REP, RET and SPOIL. AET's divisor is the number of rows."""
        return self._target.compute_statistics()

    @property
    def spoil(self) -> float:
        """RET / REP: the error in the target relative to that which the basis explains."""
        return self.statistics["SPOIL"]

    @property
    def verdict(self) -> Verdict:
        """Accept a SPOIL below 3 and reject one above 6. A target with at most `rank` entries is untestable."""
        return self._target.compute_verdict()

    def hat_matrix(self) -> Floats:
        """Return the projection onto the factor space, shape (row_count, row_count)."""
        factors = self._target.factors
        if len(factors) > _MAX_HAT_MATRIX_ROWS:
            raise DataError(
                f"hat_matrix() supports at most {_MAX_HAT_MATRIX_ROWS:,} rows; got {len(factors):,}. Use `predicted`."
            )
        return factors @ factors.T

    def iterates(self, n: int, start: float = 0.0) -> Floats:
        """Return the missing entries after each projection, shape (n, missing_count). They converge to `filled`.

        Args:
            n: The number of iterations.
            start: The initial value of every missing entry.
        """
        return self._target.compute_iterates(validate_int("n", n, 0, _MAX_ITERATES), start)

    def __repr__(self) -> str:
        figures = f"rank {self.rank}, residual {self.residual:.6f}, SPOIL {self.spoil:.3g}"
        return f"TargetTest({self.name!r}: {self.verdict}, {figures})"


def target_test(
    frame: pl.DataFrame | pl.LazyFrame, target: str, basis: Columns = None, rank: int | None = None
) -> TargetTest:
    """Test whether a column, which may have missing entries, is a combination of the factors behind other columns.

    Args:
        frame: The table. Nothing is centred or scaled.
        target: The column to test.
        basis: Complete columns. By default, every other numeric one.
        rank: The number of factors. By default, the one that minimises Malinowski's indicator function.

    Returns:
        The completed target, its error statistics and a verdict.
    """
    schema = get_schema(frame)
    validate_present(schema, [target])
    if not schema[target].is_numeric():
        raise create_dtype_error(target, schema[target])
    if isinstance(basis, list | tuple) and target in basis:
        raise ColumnError(f"The target {target!r} is in its own basis, where it would always pass. Leave it out.")
    names = resolve_numeric_columns(schema, basis, excluded=[target])
    if not names:
        raise ColumnError(f"There is no numeric column to test {target!r} against. Name some with basis=.")
    cells = frame.lazy().select(map(select_column, [*names, target])).collect()
    values = to_values(cells)
    if cells.is_empty():
        raise DataError("The table has no rows to test.")
    if np.isinf(values[-1]).any():
        raise DataError(f"The target {target!r} has an infinite value. Make it null, and it will be predicted.")
    for name, column in zip(names, values, strict=False):
        if len(rows := np.flatnonzero(~np.isfinite(column))):
            raise DataError(
                f"The basis must be complete, but {name!r} has no value in row {rows[0]}. Fill it or leave it out."
            )
    rank = None if rank is None else validate_int("rank", rank, 1, MAX_RANK)
    return TargetTest(Target.fit(values[:-1].T, values[-1], rank), target)
