"""The files that a step reads, and their table together with its model."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import polars as pl
import polars.selectors as cs

from ..column_names import select_column
from ..config import FitConfig, FitOptions
from ..errors import ColumnError, OptionError, SubspaceWarning
from ..files import ReadOptions, Table, find_sentinels, read_table
from ..files.options import COLUMN_ROLES
from ..files.storage import PathLike
from ..files.table import normalize_name
from ..frame.api import fit
from ..frame.model import Model
from ..report import InputDiagnostics
from ..report.formatting import format_list
lazy from .time_detection import detect_time_column


@dataclass(frozen=True)
class Input:
    """The files of a table, and how to read them.

    Attributes:
        paths: A file, a directory, a glob or a list of them.
        options: Its `numbers` are the columns to fit, its `time` orders the rows, and its `keys` identify them in a
            report.
        context: Parquet files of other rows, which a model with `order_by` uses as neighbours in time.
        uses_detected_time: Whether a fit uses an unambiguous time column that was not named, or only warns of it.
    """

    paths: PathLike | Sequence[PathLike]
    options: ReadOptions = field(default_factory=ReadOptions)
    context: Sequence[PathLike] = ()
    uses_detected_time: bool = False


@dataclass(frozen=True)
class ModelInput:
    """An input that was read for a model. Reading text scans it, so consecutive steps share one instance.

    Attributes:
        source: The files.
        table: Their content, with the model's columns under the model's names.
        model: The model.
        time_warnings: For a time series that was fitted without its time column.
    """

    source: Input
    table: Table
    model: Model
    time_warnings: tuple[str, ...] = ()

    @classmethod
    def from_model(cls, source: Input, model: Model) -> Self:
        """Read the input for a model that is already fitted."""
        options = source.options
        order_by = model.config.order_by
        if options.numbers is not None and set(options.numbers) != set(model.names):
            raise OptionError("--columns differs from the model's columns. Omit it, since the model defines them.")
        if options.time and (order_by is None or normalize_name(options.time[0]) != normalize_name(order_by)):
            order = f"in the order of {order_by!r}" if order_by else "without a time column"
            raise OptionError(f"The model was fitted {order}. Omit --order-by, or fit again with it.")
        model_names = {normalize_name(name) for name in (*model.names, *model.config.key_columns)}
        keys = [*(key for key in options.keys if normalize_name(key) not in model_names), *model.config.by]
        options = replace(options, numbers=model.names, keys=keys, time=_get_time_columns(options, model.config))
        return cls(source, read_table(source.paths, options), model)

    @classmethod
    def from_fit_options(cls, source: Input, fit_options: FitOptions) -> Self:
        """Read the input, and fit a model on it."""
        options = source.options
        fit_options = fit_options | {"order_by": fit_options.get("order_by") or next(iter(options.time), None)}
        config = FitConfig.from_options(fit_options)
        options = replace(options, keys=(*options.keys, *config.by), time=_get_time_columns(options, config))
        table = read_table(source.paths, options)
        time_warnings: tuple[str, ...] = ()
        if options.detect_time and not config.order_by:
            detected = detect_time_column(table, options, config.by)
            if detected and detected.table and source.uses_detected_time:
                name = detected.table.time_column
                notice = f"Rows are ordered by {name!r}, since this is a time series. --no-detect-time turns that off."
                table = replace(detected.table, notices=[notice, *detected.table.notices])
                fit_options = fit_options | {"order_by": name}
            elif detected:
                time_warnings = (detected.warning,)
        # Only a selector lets the fit exclude an empty column. The diagnostics then report it in place of the warning.
        columns = cs.by_name(table.numeric_columns) if options.numbers is None else table.numeric_columns
        try:
            with warnings.catch_warnings(action="ignore", category=SubspaceWarning):
                return cls(source, table, fit(table.frame, columns, **fit_options), time_warnings)
        except ColumnError as error:
            if time_warnings and len(table.numeric_columns) == 1:  # With a time column, one is enough.
                raise ColumnError(f"{error} {time_warnings[0]}") from None
            raise

    @property
    def frame(self) -> pl.LazyFrame:
        """Text has no types, so a column that happens to hold only integers, or no value, takes the model's type."""
        table = self.table
        model = self.model
        frame = table.frame
        if table.format == "parquet":
            return frame
        if model.config.order_by and not (table.row_count or model.table.has_numeric_time):
            frame = frame.with_columns(select_column(model.config.order_by).cast(pl.Datetime))
        return frame.with_columns(
            select_column(spec.name).cast(pl.Int64 if spec.is_integer else pl.Float64)
            for spec in model.table.columns
            if not spec.is_integer or table.decimal_digits[spec.name] is None
        )

    @property
    def key_columns(self) -> list[str]:
        """The names in `frame` of the input's `keys`. A key that the model uses has the model's name."""
        names = self.table.frame.collect_schema().names()
        by_normal_form = {normalize_name(name): name for name in names}
        return [key if key in names else by_normal_form[normalize_name(key)] for key in self.source.options.keys]

    @cached_property
    def read_diagnostics(self) -> InputDiagnostics:
        """What was noticed in reading and fitting. It is cached, since the search for sentinels scans a text file."""
        format_options = [
            _format_option(name, value)
            for name, value in vars(self.source.options).items()
            if name not in COLUMN_ROLES and value not in (None, ())
        ]
        diagnostics = InputDiagnostics(
            files=tuple(map(str, self.table.paths)),
            warnings=(*map(str, find_sentinels(self.table)), *self.time_warnings),
            notices=tuple(self.table.notices),
            options=tuple(format_options),
        )
        return diagnostics + InputDiagnostics.from_excluded_columns(self.table.numeric_columns, self.model)

    @property
    def diagnostics(self) -> InputDiagnostics:
        """`read_diagnostics`, and the numeric columns that the model ignores."""
        used = {*self.table.numeric_columns, *self.model.config.key_columns}
        schema = self.table.frame.collect_schema()
        ignored = [name for name, dtype in schema.items() if dtype.is_numeric() and name not in used]
        notices = (f"Not in the model, so neither filled nor checked: {format_list(ignored)}.",) if ignored else ()
        return self.read_diagnostics + InputDiagnostics(notices=notices)


def _get_time_columns(options: ReadOptions, config: FitConfig) -> tuple[str, ...]:
    """Return the model's time column, and the input's time-of-day column if it has one."""
    return (config.order_by, *options.time[1:]) if config.order_by else ()


def _format_option(name: str, value: object) -> str:
    values = value if isinstance(value, tuple) else [value]
    return f"{name.replace('_', ' ')}: {', '.join(map(str, values))}"
