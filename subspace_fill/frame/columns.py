"""Which columns are modelled, and whether they can be."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl
import polars.selectors as cs

from ..column_names import format_names
from ..config import FitConfig
from ..core.preprocessing import COLUMN_TYPES
from ..errors import ColumnError, OptionError

MAX_COLUMNS = 10_000

RESIDUAL = "subspace_residual"
SCORE = "subspace_score"
FLAG = "subspace_flag"
SUSPECT = "subspace_suspect"
DRAW = "subspace_draw"
_NUMERIC_OUTPUTS = (RESIDUAL, SCORE, DRAW)  # The output of an earlier call is no measurement.

Columns = str | Iterable[str] | pl.Expr | None


def get_schema(frame: pl.DataFrame | pl.LazyFrame) -> pl.Schema:
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        raise OptionError(
            f"frame must be a Polars DataFrame or LazyFrame, not {type(frame).__name__}. Try pl.DataFrame(data)."
        )
    return frame.collect_schema()


def is_explicit(cols: Columns) -> bool:
    """Return whether the user named each column, as opposed to selecting by a rule."""
    return cols is not None and not cs.is_selector(cols)


def resolve_model_columns(schema: pl.Schema, cols: Columns, config: FitConfig) -> list[str]:
    """Return the names of the columns to model."""
    validate_present(schema, config.key_columns)
    names = resolve_numeric_columns(schema, cols, config.key_columns)
    if len(names) < (1 if config.order_by else 2):
        text = [name for name, dtype in schema.items() if dtype == pl.String and name not in config.key_columns]
        hint = f" If {format_names(text)} should be numeric, cast them first." if text else ""
        raise ColumnError(f"At least two numeric columns are required; got {format_names(names)}.{hint}")
    for option, columns in (("bounds", config.bounds), ("column_types", config.column_types)):
        if unknown := [name for name in columns if name not in names]:
            raise ColumnError(
                f"{option}= names {unknown[0]!r}, which is not modelled. The columns are {format_names(names)}."
            )
    for name, column_type in config.column_types.items():
        if column_type not in COLUMN_TYPES:
            raise OptionError.from_value(
                "column_types", {name: column_type}, f"one of {format_names(list(COLUMN_TYPES))}"
            )
    return names


def resolve_numeric_columns(schema: pl.Schema, cols: Columns, excluded: Sequence[str]) -> list[str]:
    """Return the named columns, those that a selector matches, or else all numeric ones. Never the `excluded`."""
    if cols is None:
        names = [
            name for name, dtype in schema.items() if dtype.is_numeric() and name not in (*excluded, *_NUMERIC_OUTPUTS)
        ]
    elif isinstance(cols, pl.Expr):
        _validate_selection(cols)
        try:
            matched = pl.LazyFrame(schema=schema).select(cols).collect_schema()
        except pl.exceptions.ColumnNotFoundError as error:
            cause = str(error).splitlines()[0]
            message = f"cols names an absent column ({cause}). The columns are {format_names(list(schema))}."
            raise ColumnError(message) from None
        names = [name for name in matched if name not in excluded]
    else:
        names = [cols] if isinstance(cols, str) or not isinstance(cols, Iterable) else list(cols)
    validate_present(schema, names)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ColumnError(f"Column {repeated[0]!r} is named twice. Name each column once.")
    if conflicts := [name for name in names if name in excluded]:
        raise ColumnError(f"Column {conflicts[0]!r} cannot be both modelled and used for by= or order_by=.")
    for name in names:
        if not (schema[name].is_numeric() or schema[name] == pl.Null):
            raise create_dtype_error(name, schema[name])
    if len(names) > MAX_COLUMNS:
        raise ColumnError(
            f"At most {MAX_COLUMNS:,} columns can be modelled; got {len(names):,}. Model them in subsets."
        )
    return names


def _validate_selection(expression: pl.Expr) -> None:
    """Only an expression's output names are used, so a transformation in it would be ignored."""
    if not expression.meta.is_column_selection():
        raise ColumnError(
            f"An expression may only select columns, but {str(expression)[:200]} computes or renames them. "
            "Apply it first with with_columns(), and pass the names. To combine selections, use polars.selectors "
            "on both sides of the operator, such as cs.numeric() - cs.by_name('id')."
        )


def validate_present(schema: pl.Schema, names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise ColumnError(f"Columns are given by name or by one selector; got {name!r}.")
        if name not in schema:
            normalized = {known.strip().lower(): known for known in schema}
            matches = difflib.get_close_matches(name.strip().lower(), normalized, 1)
            hint = f" Did you mean {normalized[matches[0]]!r}?" if matches else ""
            raise ColumnError(f"There is no column {name!r}.{hint} The columns are {format_names(list(schema))}.")


def validate_absent(schema: pl.Schema, names: Iterable[str]) -> None:
    if conflicts := [name for name in names if name in schema]:
        raise ColumnError(
            f"The result would overwrite the column {conflicts[0]!r}. Drop it if it is an old result, or rename it."
        )


def create_dtype_error(name: str, dtype: pl.DataType) -> ColumnError:
    return ColumnError(
        f"Column {name!r} is {dtype}, not numeric. Cast it if it holds only numbers, or else leave it out."
    )
