"""Context rows: rows of other files that are adjacent in time to a table. They inform its results and are not written.

A series is the rows of one group. Its boundary rows are its first and last ones, as many as another table can
depend on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from ..column_names import select_column
from ..files.storage import PathLike, stage_file
from ..frame.execution import Window, get_context_duration
from ..frame.keys import to_times
from ..frame.model import Model

_SERIES = "subspace_series"
_MIN_BOUNDARY_ROWS = 1010  # They also show the time grid, and the start of a missing run.


@dataclass(frozen=True)
class Context:
    """The context rows of one table."""

    rows: pl.DataFrame
    model: Model

    @classmethod
    def from_files(cls, paths: Sequence[PathLike], frame: pl.LazyFrame, model: Model) -> Self:
        """Select the rows of these Parquet files that precede or follow their series in `frame`."""
        schema = frame.collect_schema()
        if not (paths and model.config.order_by):
            return cls(schema.to_frame(), model)
        time = select_column(model.config.order_by)
        series = _build_series_key(model)
        ranges = frame.group_by(series).agg(subspace_start=time.min(), subspace_end=time.max())
        rows = read_context_rows(paths, schema, model).lazy().with_columns(series).join(ranges, on=_SERIES)
        before = _select_boundary_rows(rows.filter(time < pl.col("subspace_start")), model, first=False)
        after = _select_boundary_rows(rows.filter(time > pl.col("subspace_end")), model, last=False)
        return cls(pl.concat([before, after]).collect(), model)

    def extend_window(self, window: Window) -> Window:
        """Add the context rows that can affect the window."""
        if self.rows.is_empty() or window.frame.is_empty():
            return window
        order_by = self.model.config.order_by
        assert order_by
        window_times = to_times(window.frame[order_by])
        times = to_times(self.rows[order_by])
        duration = get_context_duration(self.model)
        nearby = self.rows.filter((window_times.min() - duration <= times) & (times <= window_times.max() + duration))
        # They are appended, so that the output slice stays valid. The model sorts all rows by time.
        return replace(window, frame=pl.concat([window.frame, nearby], how="diagonal"))


def read_context_rows(paths: Sequence[PathLike], schema: pl.Schema, model: Model) -> pl.DataFrame:
    """Return the files' rows with the types of `schema`. Of two rows with the same key, the later file's is kept."""
    keys = model.config.key_columns

    def cast_column(rows: pl.DataFrame, name: str) -> pl.Series:
        dtype = schema[name]
        # An empty column may have any type, and a file that was written for another model may lack a column.
        if name not in rows.columns or not (name in keys or dtype.is_numeric()):
            return pl.Series(name, dtype=dtype).extend_constant(None, len(rows))
        cells = rows.get_column(name)
        return (cells.round() if dtype.is_integer() and cells.dtype.is_float() else cells).cast(dtype, strict=False)

    tables = (pl.read_parquet(str(path), glob=False) for path in paths)
    rows = pl.concat(pl.DataFrame([cast_column(table, name) for name in (*model.names, *keys)]) for table in tables)
    return rows.unique([select_column(key) for key in keys], keep="last", maintain_order=True)


def write_boundary_rows(frame: pl.LazyFrame, model: Model, output: PathLike, *, first: bool = True) -> None:
    """Write the last rows of each series as Parquet, and with `first` also its first rows."""
    rows = _select_boundary_rows(frame, model, first=first).collect()
    with stage_file(output) as staging_path:
        rows.write_parquet(staging_path)


def _select_boundary_rows(frame: pl.LazyFrame, model: Model, *, first: bool = True, last: bool = True) -> pl.LazyFrame:
    assert model.config.order_by
    time = select_column(model.config.order_by)
    series = _build_series_key(model)
    size = max(model.fitted.predictor.context_row_count, _MIN_BOUNDARY_ROWS)
    cutoffs = frame.group_by(series).agg(subspace_head=time.bottom_k(size).max(), subspace_tail=time.top_k(size).min())
    is_first = time <= pl.col("subspace_head")
    is_last = time >= pl.col("subspace_tail")
    rows = frame.with_columns(series).join(cutoffs, on=_SERIES).filter((is_first & first) | (is_last & last))
    return rows.select(map(select_column, (*model.names, *model.config.key_columns)))


def _build_series_key(model: Model) -> pl.Expr:
    """Return a struct that is never null or empty, so that one join handles groups, null groups and no groups."""
    constant = select_column(str(model.config.order_by)).is_null()
    parts = [constant, *map(select_column, model.config.by)]
    return pl.struct(part.alias(str(index)) for index, part in enumerate(parts)).alias(_SERIES)
