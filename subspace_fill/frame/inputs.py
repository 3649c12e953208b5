"""The arguments that every function shares: a frame, and a model or the options to fit one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from ..column_names import select_column
from ..config import FitConfig, FitOptions, GapConfig, select_options, validate_option_names
from ..core.data import Dataset
from ..core.model import Calibration, TableInfo, fit_model
from ..errors import ColumnError, OptionError
from .absent_rows import find_absent_rows, get_model_step
from .columns import Columns, create_dtype_error, get_schema, is_explicit, resolve_model_columns, validate_present
from .keys import validate_time_dtype
from .missing_runs import LongRuns
from .model import Model
from .training import load_training_data
lazy from ..files.insertion import insert_rows


@dataclass(frozen=True)
class ValidatedInput:
    """A frame with its model, or with all that is needed to fit one. It is validated on the schema alone.

    Attributes:
        frame: The table.
        schema: Its schema.
        names: The columns to model.
        is_explicit: Whether the user named each of them.
        config: The options of the fit.
        model: The model that was passed, if any.
        gaps: Which gaps of a time series are to be filled.
    """

    frame: pl.DataFrame | pl.LazyFrame
    schema: pl.Schema
    names: list[str]
    is_explicit: bool
    config: FitConfig
    model: Model | None
    gaps: GapConfig

    @classmethod
    def from_arguments(
        cls,
        frame: pl.DataFrame | pl.LazyFrame,
        cols: Columns,
        model: Model | None,
        options: Mapping[str, object],
        declaration: type = FitOptions,
    ) -> Self:
        """Validate a call whose keyword `options` are those of `declaration`."""
        schema = get_schema(frame)
        validate_option_names(declaration, options)
        fit_options = select_options(FitOptions, options)
        gaps = GapConfig.from_options(options)
        if model is None:
            config = FitConfig.from_options(fit_options)
            names = resolve_model_columns(schema, cols, config)
            result = cls(frame, schema, names, is_explicit(cols), config, None, gaps)
        else:
            _validate_against_model(frame, schema, cols, model, fit_options)
            result = cls(frame, schema, model.columns, True, model.config, model, gaps)
        order_by = result.config.order_by
        has_numeric_time = order_by is not None and schema[order_by].is_numeric()
        gaps.validate_time_column(order_by, has_numeric_time)
        if order_by:
            validate_time_dtype(order_by, schema[order_by])
            if model and model.table.has_numeric_time != has_numeric_time:
                kind = "numbers" if model.table.has_numeric_time else "dates or times"
                raise ColumnError(
                    f"The model was ordered by {kind}, but {order_by!r} is {schema[order_by]}. "
                    "Convert it to the type and unit that the model was fitted with."
                )
            result.config.validate_period_units(has_numeric_time)
        return result

    def can_get_model(self) -> bool:
        """Return whether there is a model, or a row to fit one on."""
        return self.model is not None or not self.frame.lazy().head(1).collect().is_empty()

    def apply_gap_options[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame) -> tuple[Frame, LongRuns]:
        """Return the rows to fill, with the absent ones if they are to be inserted, and their cells that stay null."""
        step = get_model_step(self.model)
        if self.gaps.insert_missing_rows:
            absent = find_absent_rows(frame.lazy(), self.config, step)
            rows = insert_rows(frame.lazy(), absent.keys, absent.positions)
            frame = rows.collect() if isinstance(frame, pl.DataFrame) else rows
        if self.gaps.max_gap is None:
            return frame, LongRuns({})
        return frame, LongRuns.from_frame(frame.lazy(), self.names, self.config, self.gaps.max_gap, step)

    def load_training_data(self) -> tuple[Dataset, TableInfo]:
        known = self.model.table if self.model else None
        return load_training_data(self.frame, self.names, self.config, self.is_explicit, known)

    def get_model(self, calibration: Calibration) -> Model:
        """Return the model that was passed, or else fit one."""
        if self.model:
            return self.model
        data, table = self.load_training_data()
        return Model(fit_model(data, self.config, table, calibration))


def _validate_against_model(
    frame: pl.DataFrame | pl.LazyFrame,
    schema: pl.Schema,
    cols: Columns,
    model: Model,
    fit_options: Mapping[str, object],
) -> None:
    if not isinstance(model, Model):
        raise OptionError(f"model= must be a Model from fit() or load(), not {type(model).__name__}.")
    if fit_options:
        raise OptionError(
            f"{next(iter(fit_options))}= is an option of fit, and model= is already fitted. Give one of them."
        )
    validate_present(schema, [*model.names, *model.config.key_columns])
    if cols is not None and set(resolve_model_columns(schema, cols, model.config)) != set(model.names):
        raise OptionError("The columns in cols differ from the model's. With model=, omit cols.")
    # A reader gives an empty column the type String, which only its values can show.
    for name in model.names:
        if (
            not schema[name].is_numeric()
            and frame.lazy().select(select_column(name).is_not_null().any()).collect().item()
        ):
            raise create_dtype_error(name, schema[name])
