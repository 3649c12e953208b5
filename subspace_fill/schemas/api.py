"""The public functions, and their options, which are declared as in `config.py`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict, Unpack

import pandera.polars as pa
import polars as pl

from ..column_names import format_names, select_column
from ..config import (
    Bounds,
    FitConfig,
    Option,
    Threshold,
    ThresholdOptions,
    compute_max_count,
    document_options,
    parse_options,
    select_options,
    validate_bool,
    validate_bounds,
    validate_fraction,
    validate_option_names,
)
from ..errors import ColumnError, OptionError
from ..frame.api import flag
from ..frame.columns import FLAG, SUSPECT, get_schema, validate_absent
from ..frame.model import Model
from .checks import (
    ROW_CHECK_NAME,
    count_missing_cells,
    create_column_checks,
    create_consistency_check,
    create_not_null_check,
    create_presence_check,
    create_sparse_row_check,
    is_infinite,
    is_out_of_bounds,
)

REASON = "subspace_reason"


def _validate_max_missing(name: str, value: object) -> float | None:
    return None if value is None else validate_fraction(name, value)


class _RowInputOptions(TypedDict, total=False):
    """The rules for one row that need no model."""

    bounds: Annotated[
        Bounds | None,
        Option(
            None,
            validate_bounds,
            "Inclusive limits by column, such as {'humidity': (0, 100)}. Other columns keep the model's bounds.",
        ),
    ]
    max_missing_per_row: Annotated[
        float | None,
        Option(None, _validate_max_missing, "The fraction of a row's modelled cells that may be null or NaN."),
    ]


class _RowConsistencyOptions(ThresholdOptions, total=False):
    """When the model rejects one row."""

    allow_unchecked: Annotated[
        bool, Option(False, validate_bool, "Pass the rows that have too few observed cells to be checked.")
    ]


class InputSchemaOptions(_RowInputOptions, total=False):
    """The keyword arguments of `input_schema`."""

    max_missing_per_column: Annotated[
        float | None, Option(None, _validate_max_missing, "The fraction of a column's cells that may be null or NaN.")
    ]


class RowCheckOptions(_RowConsistencyOptions, total=False):
    """The keyword arguments of `row_check`. Unlike the report's gate, it allows no flagged row by default."""

    max_flagged: Annotated[
        float, Option(0.0, validate_fraction, "The fraction of rows that may fail the row check in a valid table.")
    ]


class ConsistencySchemaOptions(RowCheckOptions, InputSchemaOptions, total=False):
    """The keyword arguments of `consistency_schema`."""


class SplitOptions(_RowConsistencyOptions, _RowInputOptions, total=False):
    """The keyword arguments of `split`."""


@document_options
def input_schema(model: Model | Iterable[str], **options: Unpack[InputSchemaOptions]) -> pa.DataFrameSchema:
    """Return a schema for tables that can be filled: the columns are present, numeric, finite and within bounds.

    Args:
        model: A model from `fit` or `load`, or only the names of the columns.
        **options: See `InputSchemaOptions`.
    """
    names = model.columns if isinstance(model, Model) else _validate_column_names(model)
    config = model.config if isinstance(model, Model) else FitConfig.from_options({})
    values = _parse_arguments(InputSchemaOptions, options)
    bounds = _merge_bounds(names, config.bounds, values["bounds"])
    columns = {key: _create_key_column(key, is_time=key == config.order_by) for key in config.key_columns}
    for name in names:
        column_checks = create_column_checks(name, bounds, values["max_missing_per_column"])
        columns[name] = pa.Column(checks=column_checks, nullable=True)
    checks = []
    if values["max_missing_per_row"] is not None:
        checks.append(create_sparse_row_check(names, values["max_missing_per_row"]))
    if pattern_names := list(filter(_is_pattern, columns)):
        checks.append(create_presence_check(pattern_names))  # pandera accepts any column that the pattern matches.
    schema = pa.DataFrameSchema(columns, checks=checks)
    for name in pattern_names:
        schema.columns[name].regex = False  # The schema's constructor sets it.
    return schema


@document_options
def row_check(model: Model, **options: Unpack[RowCheckOptions]) -> pa.Check:
    """Return the check that a row's cells are consistent with each other, for your own `DataFrameSchema`.

    In a `DataFrameModel`, put its arguments in `Config`: `subspace_consistent = {"model": model}`.

    Args:
        model: A model from `fit` or `load`.
        **options: See `RowCheckOptions`.
    """
    _validate_model(model)
    values = _parse_arguments(RowCheckOptions, options)
    threshold = Threshold.from_options(options)
    return create_consistency_check(model, threshold, values["max_flagged"], values["allow_unchecked"])


@document_options
def consistency_schema(model: Model, **options: Unpack[ConsistencySchemaOptions]) -> pa.DataFrameSchema:
    """Return `input_schema` with `row_check` added.

    Args:
        model: A model from `fit` or `load`.
        **options: See `ConsistencySchemaOptions`.
    """
    validate_option_names(ConsistencySchemaOptions, options)
    check = row_check(model, **select_options(RowCheckOptions, options))
    schema = input_schema(model, **select_options(InputSchemaOptions, options))
    schema.checks = [*schema.checks, check]
    return schema


@document_options
def split[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, model: Model, **options: Unpack[SplitOptions]
) -> tuple[Frame, Frame]:
    """Partition the rows into those that `consistency_schema` would pass and those that it would fail.

    Args:
        frame: The table. It is not changed.
        model: A model from `fit` or `load`.
        **options: See `SplitOptions`.

    Returns:
        The valid rows with the input's columns, and the others with the four columns of `flag` and `subspace_reason`
        added. Both keep the input's order. A LazyFrame gives two LazyFrames, which stream.
    """
    _validate_model(model)
    schema = get_schema(frame)
    validate_absent(schema, [REASON])
    values = _parse_arguments(SplitOptions, options)
    bounds = _merge_bounds(model.names, model.config.bounds, values["bounds"])
    flagged: Frame = flag(frame, model=model, **select_options(ThresholdOptions, options))

    # A row gets the reason of the first rule that it violates.
    rules = [(is_infinite(name, schema[name]), pl.lit(f"{name} is infinite")) for name in model.names]
    for name, (lower, upper) in bounds.items():
        rules.append((is_out_of_bounds(name, schema[name], lower, upper), pl.lit(f"{name} is out of bounds")))
    rules.append((pl.col(FLAG), pl.col(SUSPECT) + " disagrees with the rest of the row"))
    if values["max_missing_per_row"] is not None:
        max_count = compute_max_count(values["max_missing_per_row"], len(model.names))
        rules.append((count_missing_cells(model.names, schema) > max_count, pl.lit("too many cells are missing")))
    if not values["allow_unchecked"]:
        rules.append((pl.col(FLAG).is_null(), pl.lit("too little is observed to tell")))

    is_invalid = pl.any_horizontal(predicate for predicate, _ in rules).fill_null(False)
    reason = pl.coalesce(pl.when(predicate).then(text) for predicate, text in rules)
    valid = flagged.filter(~is_invalid).select(map(select_column, schema))
    return valid, flagged.filter(is_invalid).with_columns(reason.alias(REASON))


def _parse_arguments(declaration: type, options: Mapping[str, object]) -> dict[str, Any]:
    validate_option_names(declaration, options)
    return parse_options(declaration, options)


def _validate_model(model: object) -> None:
    if not isinstance(model, Model):
        raise OptionError(f"The row check needs a Model from fit() or load(), not {type(model).__name__}.")


def _validate_column_names(value: Iterable[str]) -> list[str]:
    names = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if not names or not all(isinstance(name, str) for name in names):
        raise ColumnError(f"model must be a Model or column names; got {value!r}.")
    return names


def _merge_bounds(names: Sequence[str], model_bounds: Bounds, overrides: Bounds) -> Bounds:
    bounds = {**model_bounds, **overrides}
    if unknown := [name for name in bounds if name not in names]:
        raise ColumnError(f"bounds= names {unknown[0]!r}, which is not checked. The columns are {format_names(names)}.")
    return bounds


def _create_key_column(name: str, is_time: bool) -> pa.Column:
    if is_time and _is_pattern(name):  # pandera would test every column that the pattern matches for nulls.
        return pa.Column(checks=create_not_null_check(name), nullable=True)
    return pa.Column(nullable=not is_time)


def _is_pattern(name: str) -> bool:
    return name == "*" or (name.startswith("^") and name.endswith("$"))


def _create_check_from_config(model: Model | None = None, **options: Any) -> pa.Check:
    if model is None:
        raise OptionError(
            f"{ROW_CHECK_NAME} has no model, and YAML cannot hold one. Add row_check(model) to the schema."
        )
    return row_check(model, **options)


# `register_check_method` writes to the same registry, but would wrap the function in a plain Check.
pa.Check.REGISTERED_CUSTOM_CHECKS[ROW_CHECK_NAME] = _create_check_from_config
