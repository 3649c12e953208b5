"""The rules for cells and rows: as predicates that are true for a violation, and as pandera checks.

The checks are partial applications of module-level functions, so that a schema can be pickled.
"""

from collections.abc import Callable, Sequence
from functools import partial

import pandera.polars as pa
import polars as pl

from ..column_names import select_column
from ..config import Bounds, Threshold, compute_max_count
from ..frame.api import flag
from ..frame.columns import FLAG, RESIDUAL, SCORE, SUSPECT, validate_present
from ..frame.conversion import select_columns
from ..frame.model import Model
from .backend import EagerCheck, Failures, create_failures

ROW_CHECK_NAME = "subspace_consistent"

_CELL = "cell"  # A column is renamed to this, because the methods of a Series named ^x$ fail.


def is_missing(name: str, dtype: pl.DataType) -> pl.Expr:
    return select_column(name).is_nan().fill_null(True) if dtype.is_float() else select_column(name).is_null()


def is_infinite(name: str, dtype: pl.DataType) -> pl.Expr:
    return select_column(name).is_infinite() if dtype.is_float() else pl.lit(False)


def is_out_of_bounds(name: str, dtype: pl.DataType, lower: float | None, upper: float | None) -> pl.Expr:
    if not dtype.is_numeric():
        return pl.lit(False)
    # A float column is compared at its own precision, where a Float32 of 0.1 is not above a bound of 0.1.
    value = select_column(name) if dtype.is_float() else select_column(name).cast(pl.Float64)
    is_below = pl.lit(False) if lower is None else value < lower
    is_above = pl.lit(False) if upper is None else value > upper
    return (is_below | is_above) & value.is_not_nan()  # Polars orders NaN above every number.


def count_missing_cells(names: Sequence[str], schema: pl.Schema) -> pl.Expr:
    return pl.sum_horizontal(is_missing(name, schema[name]).cast(pl.UInt16) for name in names)


def create_column_checks(name: str, bounds: Bounds, max_missing: float | None) -> list[pa.Check]:
    checks: list[pa.Check] = [
        EagerCheck(partial(_find_non_numeric_cells, name), "numeric", "numeric"),
        EagerCheck(partial(_find_cells, name, is_infinite), "finite", "finite"),
    ]
    if name in bounds:
        lower, upper = bounds[name]
        find_failures = partial(_find_cells, name, partial(is_out_of_bounds, lower=lower, upper=upper))
        checks.append(EagerCheck(find_failures, "within_bounds", f"within_bounds({lower}, {upper})"))
    if max_missing is not None:
        label = "max_missing_per_column"
        checks.append(EagerCheck(partial(_find_cells, name, is_missing), label, f"{label}({max_missing})", max_missing))
    return checks


def create_not_null_check(name: str) -> pa.Check:
    return EagerCheck(partial(_find_cells, name, is_missing), "not_nullable", "not_nullable")


def create_sparse_row_check(names: Sequence[str], max_missing: float) -> pa.Check:
    label = "max_missing_per_row"
    return EagerCheck(partial(_find_sparse_rows, names, max_missing), label, f"{label}({max_missing})")


def create_presence_check(names: Sequence[str]) -> pa.Check:
    return pa.Check(partial(_validate_columns, names), name="column_in_dataframe", error="column_in_dataframe")


def create_consistency_check(model: Model, threshold: Threshold, max_flagged: float, allow_unchecked: bool) -> pa.Check:
    [(name, value)] = threshold.options.items()
    find_failures = partial(_find_inconsistent_rows, model, threshold, allow_unchecked)
    return EagerCheck(find_failures, ROW_CHECK_NAME, f"{ROW_CHECK_NAME}({name}={value})", max_flagged)


def _validate_columns(names: Sequence[str], data: pa.PolarsData) -> bool:
    # pandera cannot list a scalar False beside other failures, and the exception also names the column.
    validate_present(data.lazyframe.collect_schema(), names)
    return True


def _find_cells(name: str, predicate: Callable[[str, pl.DataType], pl.Expr], frame: pl.DataFrame) -> Failures:
    cells = frame.get_column(name).alias(_CELL).to_frame()
    return create_failures(cells.select(predicate(_CELL, cells.dtypes[0])).to_series(), cells, pl.first())


def _find_non_numeric_cells(name: str, frame: pl.DataFrame) -> Failures:
    """A reader may give an empty column any type, so only non-null cells can fail."""
    cells = frame.get_column(name).alias(_CELL)
    is_failing = pl.Series([False]) if cells.dtype.is_numeric() else cells.is_not_null()
    if cells.dtype != pl.String:
        return create_failures(is_failing, cells.to_frame(), pl.repeat(str(cells.dtype), pl.len()))
    # If some cells cannot be parsed, they are the reason that the column was read as text.
    is_unparsable = is_failing & cells.cast(pl.Float64, strict=False).is_null()
    return create_failures(is_unparsable if is_unparsable.any() else is_failing, cells.to_frame(), pl.first())


def _find_sparse_rows(names: Sequence[str], max_missing: float, frame: pl.DataFrame) -> Failures:
    validate_present(frame.schema, names)
    # The streaming engine keeps the intermediate columns in the CPU cache.
    counts = frame.lazy().select(missing_count=count_missing_cells(names, frame.schema)).collect()
    is_sparse = counts["missing_count"] > compute_max_count(max_missing, len(names))
    return create_failures(is_sparse, counts, pl.format(f"{{}} of {len(names)} missing", "missing_count"))


def _find_inconsistent_rows(model: Model, threshold: Threshold, allow_unchecked: bool, frame: pl.DataFrame) -> Failures:
    required = [*model.names, *model.config.key_columns]
    validate_present(frame.schema, required)
    flagged = flag(select_columns(frame, required), model=model, **threshold.options)
    # Formatting numbers dominates the cost of failure cases, so only the thresholded one is included, as a Float32.
    measure = pl.col(SCORE).alias("score") if threshold.max_residual is None else pl.col(RESIDUAL).alias("residual")
    failure_case = pl.struct("row", pl.col(SUSPECT).alias("suspect"), measure.cast(pl.Float32))
    results = select_columns(flagged, [SUSPECT, SCORE, RESIDUAL]).with_row_index("row")
    return create_failures(flagged[FLAG].fill_null(not allow_unchecked), results, failure_case)
