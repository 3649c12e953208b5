"""A result joined to the input's cells, so that unchanged cells are written as they were read."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from ..column_names import select_column
from .table import FILE_INDEX, IS_INSERTED, LINE_NUMBER, Table

_DEFAULT_SIGNIFICANT_DIGITS = 10  # For a column with no value whose digits could be copied.
_MAX_DECIMAL_DIGITS = 20  # Larger powers of ten are inexact, so rounding would add digits.


@dataclass(frozen=True)
class OutputTable:
    """What a writer needs. The methods that return an expression refer to the columns of `join_originals`.

    Attributes:
        table: The input.
        result: The rows of `table.frame` in their order, possibly with more columns.
        predicate: Selects the rows to write. With None, all are written.
    """

    table: Table
    result: pl.LazyFrame
    predicate: pl.Expr | None

    @cached_property
    def schema(self) -> pl.Schema:
        return self.result.collect_schema()

    @property
    def keeps_layout(self) -> bool:
        """Titles, blank columns and totals apply only to all rows of one file, with its original columns."""
        has_same_columns = self.schema.names() == list(self.table.parse_expressions)
        return len(self.table.sources) == 1 and self.predicate is None and has_same_columns

    @property
    def optimizations(self) -> pl.QueryOptFlags:
        """A CSV scan that the result shares with the originals would be buffered without bound."""
        return pl.QueryOptFlags(comm_subplan_elim=self.table.format != "csv")

    def get_original_name(self, name: str) -> str:
        return self.table.original_names.get(name, name)

    def join_originals(self) -> pl.LazyFrame:
        """Return the selected rows of the result, with their origins and their raw and parsed input cells."""
        table = self.table
        names = dict.fromkeys([*table.parse_expressions, *table.sources[0].names])
        raw = [select_column(name).alias(f" raw {name}") for name in names]
        parsed = [table.parse_expressions[name].alias(f" parsed {name}") for name in table.decimal_digits]
        is_inserted = (
            IS_INSERTED if IS_INSERTED in table.raw_frame.collect_schema() else pl.lit(False).alias(IS_INSERTED)
        )
        originals = table.raw_frame.select(FILE_INDEX, LINE_NUMBER, is_inserted, *raw, *parsed)
        return self._filter_rows(pl.concat([self.result, originals], how="horizontal"))

    def select_raw(self, name: str) -> pl.Expr:
        return pl.col(f" raw {name}")

    def is_changed(self, name: str) -> pl.Expr:
        """Every cell of an added column counts as changed."""
        if name not in self.table.decimal_digits:
            return pl.lit(name not in self.table.parse_expressions)
        value = select_column(name).fill_nan(None) if self.schema[name].is_float() else select_column(name)
        return value.is_not_null() & value.ne_missing(pl.col(f" parsed {name}"))

    def round_column(self, name: str) -> pl.Expr:
        """Round to the column's decimal digits, or to up to two more where that gives three significant digits."""
        value = select_column(name)
        if not self.schema[name].is_float():
            return value
        # An interval column such as flow_lower is rounded like flow, so that it still contains the fill.
        digits = self.table.decimal_digits.get(name, self.table.decimal_digits.get(name.rpartition("_")[0]))
        value = value.cast(pl.Float64).fill_nan(None)
        if digits is None:
            return value.round_sig_figs(_DEFAULT_SIGNIFICANT_DIGITS)
        if digits > _MAX_DECIMAL_DIGITS:
            return value
        rounded = value.round(digits)
        for extra_digits in (1, 2):
            is_small = value.abs() < 10.0 ** (3 - extra_digits - digits)
            rounded = pl.when(is_small).then(value.round(digits + extra_digits)).otherwise(rounded)
        return pl.when(rounded == 0).then(0.0).otherwise(rounded)  # Not -0.0.

    def format_column(self, name: str) -> pl.Expr:
        """Return a column as it is written to a text file. The input must be a text file or a sheet."""
        is_input = name in self.table.parse_expressions
        if is_input and name not in self.table.decimal_digits:
            return self.select_raw(name)
        text = self.round_column(name).cast(pl.String)
        if self.schema[name].is_numeric() and self.table.decimal != ".":
            text = text.str.replace(".", self.table.decimal, literal=True)
        return pl.when(self.is_changed(name)).then(text).otherwise(self.select_raw(name)) if is_input else text

    def to_typed_frame(self) -> pl.LazyFrame:
        """Return the result under the original names. Numbers and a sheet's dates are typed, and all else is raw."""
        table = self.table
        parsed_schema = table.frame.collect_schema()
        restored = {}
        for name, expression in table.parse_expressions.items():
            if name not in self.schema or expression.meta.eq(select_column(name)):
                continue
            if table.format == "parquet" and name in table.numeric_columns:  # A sentinel that was not filled stays.
                restored[name] = pl.coalesce(select_column(name), self.select_raw(name))
            elif not parsed_schema[name].is_numeric():
                restored[name] = self.restore_dtype(name)
        rows = self.join_originals() if restored else self._filter_rows(self.result)
        return rows.select(
            restored.get(name, select_column(name)).alias(self.get_original_name(name)) for name in self.schema
        )

    def restore_dtype(self, name: str) -> pl.Expr:
        """Return a raw column, with its temporal type if it has one in every sheet."""
        dtypes = {source.get_temporal_dtype(name) for source in self.table.sources}
        text = self.select_raw(name)
        if dtypes == {pl.Time()}:
            return text.str.to_time("%H:%M:%S%.f")
        if dtypes == {pl.Date()}:
            return text.str.to_date("%Y-%m-%d")
        if dtypes <= {pl.Date(), pl.Datetime()}:
            with_time = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
            return pl.coalesce(with_time, text.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False))
        return text

    def _filter_rows(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows if self.predicate is None else rows.filter(self.predicate)
