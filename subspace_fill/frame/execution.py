"""Processing in parts: a LazyFrame as a stream of windows, and a DataFrame as cache-sized chunks on all cores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

from ..column_names import select_column
from ..core.arrays import Ints
from ..core.data import Dataset
from ..core.description import find_shared_groups
from ..core.parallel import map_parallel, split_range
from .conversion import select_columns, to_values
from .keys import SortOrder, assign_groups, detect_sort_order, sort_times, to_times
from .model import Model

STREAM_BATCH_ROWS = 100_000
_CHUNK_CELLS = 400_000
_MAX_UNSORTED_GROUP_MODELS = 20

type Batches = Iterator[pl.DataFrame]


@dataclass(frozen=True)
class Chunk:
    """A part of a DataFrame, converted for the core.

    Attributes:
        data: All of the model's columns.
        rows: The positions of its rows in the frame.
        output_slice: The rows of `data` whose results are kept. The others are their neighbours in time.
    """

    data: Dataset
    rows: slice | Ints
    output_slice: slice

    @property
    def row_indices(self) -> Ints:
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, slice) else self.rows

    def write_results(self, target: NDArray[Any], results: NDArray[Any]) -> None:
        """Copy the chunk's `results` into the frame's `target`. The last axis of both runs over rows."""
        if isinstance(self.rows, slice):
            target[..., self.rows][..., self.output_slice] = results[..., self.output_slice]
        else:
            target[..., self.rows[self.output_slice]] = results[..., self.output_slice]


def map_chunks[Result](frame: pl.DataFrame, model: Model, function: Callable[[Chunk], Result]) -> list[Result]:
    """Apply `function` to each chunk in parallel, so that the whole table is never copied."""
    columns = select_columns(frame, model.names)
    config = model.config
    groups = assign_groups(frame, config.by, model.group_index) if config.by else None
    times = order = None
    if config.order_by:
        times, order = sort_times(frame.get_column(config.order_by), groups)
    elif groups is not None and (~find_shared_groups(model.fitted)).sum() > _MAX_UNSORTED_GROUP_MODELS:
        order = np.argsort(groups, kind="stable")  # Each group's model is then called once, and not once per chunk.
    halo = model.fitted.predictor.context_row_count

    def process_chunk(span: slice) -> Result:
        padded = slice(max(span.start - halo, 0), min(span.stop + halo, len(frame)))
        rows = padded if order is None else order[padded]
        values = to_values(columns if padded == slice(0, len(frame)) and order is None else columns[rows])
        data = Dataset(values, None if groups is None else groups[rows], None if times is None else times[rows])
        return function(Chunk(data, rows, slice(span.start - padded.start, span.stop - padded.start)))

    # Mixtures cost enough per row to justify a second thread even on a small frame.
    min_size = max(256 if model.fitted.is_nonlinear else 4096, 8 * halo)
    min_size = min(min_size, max(8 * _CHUNK_CELLS // len(model.names), 2 * halo))
    size = max(min(_CHUNK_CELLS // len(model.names), -(-len(frame) // 2)), min_size)
    return map_parallel(process_chunk, split_range(len(frame), size)) if len(frame) else []


@dataclass(frozen=True)
class Window:
    """A part of a stream.

    Attributes:
        frame: Its rows.
        first_row: The position of the first of them in the stream.
        output_slice: The rows whose results are kept. The others are their neighbours in time.
    """

    frame: pl.DataFrame
    first_row: int
    output_slice: slice

    @property
    def first_output_row(self) -> int:
        """The position in the stream of the first row whose results are kept."""
        return self.first_row + int(self.output_slice.start)


def iterate_windows(frame: pl.DataFrame | pl.LazyFrame, model: Model) -> Iterator[Window]:
    """Yield windows whose output slices cover each row once, in the input's order."""
    config = model.config
    sort_order = SortOrder.BY_TIME
    if config.order_by and isinstance(frame, pl.LazyFrame):
        sort_order = detect_sort_order(frame, config.order_by, config.by)
    if isinstance(frame, pl.DataFrame) or sort_order is SortOrder.UNSORTED:
        collected = frame if isinstance(frame, pl.DataFrame) else frame.collect()
        yield Window(collected, 0, slice(0, len(collected)))
        return
    buffer = pl.DataFrame(schema=frame.collect_schema())
    first_row = done_count = 0
    for batch in frame.collect_batches(chunk_size=STREAM_BATCH_ROWS):
        buffer = pl.concat([buffer, batch])
        first_needed, watermark = _compute_watermark(buffer, model, sort_order)
        if watermark - done_count > len(buffer) // 3:  # Otherwise most of the work would go into neighbours.
            yield Window(buffer, first_row, slice(done_count, watermark))
            buffer = buffer.slice(first_needed)
            first_row += first_needed
            done_count = watermark - first_needed
    if len(buffer) > done_count:
        yield Window(buffer, first_row, slice(done_count, len(buffer)))


def get_context_duration(model: Model) -> float:
    """Return the time beyond which one row cannot affect another, in the units of `to_times`."""
    series = model.fitted.time_series
    return series.context_duration if series else 0.0


def _compute_watermark(buffer: pl.DataFrame, model: Model, sort_order: SortOrder) -> tuple[int, int]:
    """Return the first row that pending rows may need, and the first that future rows may affect."""
    if not (model.config.order_by and len(buffer)):
        return len(buffer), len(buffer)
    if not model.config.by or sort_order is SortOrder.BY_GROUP:
        halo = model.fitted.predictor.context_row_count
        return max(len(buffer) - 2 * halo, 0), max(len(buffer) - halo, 0)
    # Groups are interleaved, so only time says how far back a group's neighbours lie.
    times = to_times(buffer.get_column(model.config.order_by))
    duration = get_context_duration(model)
    watermark = int(np.searchsorted(times, times[-1] - duration))
    return int(np.searchsorted(times, times[watermark] - duration)), watermark


def create_lazy_source(schema: pl.Schema, generate_batches: Callable[[], Batches]) -> pl.LazyFrame:
    """Return a LazyFrame whose rows are generated when it runs. Filters and limits never reach their input."""

    def read_batches(names: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None) -> Batches:
        return _apply_query(generate_batches(), names, predicate, limit)

    return register_io_source(read_batches, schema=schema, explain_name="subspace")


def create_rowwise_source(
    frame: pl.LazyFrame,
    inputs: list[str],
    outputs: dict[str, pl.DataType],
    generate_batches: Callable[[pl.LazyFrame], Batches],
) -> pl.LazyFrame:
    """As `create_lazy_source` for `outputs` that depend on their own row only, so that a query is pushed down.

    An elementwise `map_batches` would push down too, but buffers rows without bound in front of a slow sink.
    """
    schema = frame.collect_schema()

    def read_batches(names: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None) -> Batches:
        rows = frame if limit is None else frame.head(limit)
        predicate_names = [] if predicate is None else predicate.meta.root_names()
        if predicate is not None and outputs.keys().isdisjoint(predicate_names):
            rows = rows.filter(predicate)
            predicate = None
        if names is not None:
            required = {*names, *inputs, *predicate_names}
            rows = rows.select(select_column(name) for name in schema if name in required)
        return _apply_query(generate_batches(rows), names, predicate, None)

    return register_io_source(read_batches, schema=pl.Schema({**schema, **outputs}), explain_name="subspace")


def _apply_query(batches: Batches, names: list[str] | None, predicate: pl.Expr | None, limit: int | None) -> Batches:
    for batch in batches:
        if limit is not None:
            batch = batch.head(limit)
            limit -= len(batch)
        batch = batch if predicate is None else batch.filter(predicate)
        yield batch if names is None else batch.select(map(select_column, names))
        if limit == 0:
            return
