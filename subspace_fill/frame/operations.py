"""Each function's work on one DataFrame, and one way to run it eagerly, lazily or as an expression."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import polars as pl
import polars.selectors as cs

from ..config import FillConfig, Threshold
from ..core.arrays import Floats, Mask
from ..core.detection import RowDetector
from ..core.model import Calibration
from ..core.parallel import map_parallel
from ..errors import OptionError, SubspaceError
from .columns import DRAW, FLAG, RESIDUAL, SCORE, SUSPECT, validate_absent
from .conversion import get_filled_dtype, is_missing, to_series, with_series
from .execution import Batches, Chunk, Window, create_lazy_source, create_rowwise_source, iterate_windows, map_chunks
from .inputs import ValidatedInput
from .model import Model

_MIN_PARALLEL_ROWS = 100_000  # A shorter column is converted faster than a thread starts.

EXPLANATION_SCHEMA = pl.Schema(
    {
        "row": pl.Int64(),
        "column": pl.String(),
        **dict.fromkeys(("observed", "expected", "lower", "upper"), pl.Float64()),
        "reason": pl.String(),
        "ambiguous_with": pl.List(pl.String),
    }
)


class RowOperation(Protocol):
    """An operation that replaces or adds columns, and keeps the rows."""

    @property
    def calibration(self) -> Calibration:
        """What it needs of a model that is fitted for it."""

    def get_output_schema(self, source: ValidatedInput) -> dict[str, pl.DataType]: ...

    def compute_columns(self, frame: pl.DataFrame, names: list[str], model: Model) -> list[pl.Series]: ...


@dataclass(frozen=True)
class FillOperation:
    """The `RowOperation` of `fill`."""

    config: FillConfig

    @property
    def calibration(self) -> Calibration:
        if self.config.repair:
            return Calibration.INTERVALS | Calibration.ANOMALY
        return Calibration.INTERVALS if self.config.interval else Calibration.NONE

    def get_output_schema(self, source: ValidatedInput) -> dict[str, pl.DataType]:
        dtypes = {name: get_filled_dtype(source.schema[name]) for name in source.names}
        added: dict[str, pl.DataType] = {}
        for name, dtype in dtypes.items():
            added |= {f"{name}_lower": dtype, f"{name}_upper": dtype} if self.config.interval else {}
            added |= {f"{name}_filled": pl.Boolean()} if self.config.indicator else {}
        validate_absent(source.schema, added)
        return dtypes | added

    def compute_columns(self, frame: pl.DataFrame, names: list[str], model: Model) -> list[pl.Series]:
        estimates, is_repaired = self._compute_estimates(frame, model)
        indices = {name: j for j, name in enumerate(model.names)}

        def convert_column(name: str) -> list[pl.Series]:
            original = frame.get_column(name)
            if (j := indices.get(name)) is None:  # It had no observed value at fit time.
                filled = original.cast(get_filled_dtype(original.dtype))
                ends = [filled, filled] if self.config.interval else []
            else:
                if is_repaired.size and is_repaired[j].any():
                    original = original.clone().scatter(np.flatnonzero(is_repaired[j]), None)
                filled, *ends = _convert_estimates(estimates[:, j], original, model.config.get_bounds(name))
            added = [end.alias(f"{name}_{side}") for end, side in zip(ends, ("lower", "upper"), strict=False)]
            if self.config.indicator:
                added.append((is_missing(original) & ~is_missing(filled)).alias(f"{name}_filled"))
            return [filled, *added]

        results = (
            map_parallel(convert_column, names) if len(frame) > _MIN_PARALLEL_ROWS else list(map(convert_column, names))
        )
        return [columns[0] for columns in results] + [added for columns in results for added in columns[1:]]

    def _compute_estimates(self, frame: pl.DataFrame, model: Model) -> tuple[Floats, Mask]:
        level = self.config.interval
        detector = self.config.repair and RowDetector(model.fitted, self.config.repair)
        estimates = np.empty((3 if level else 1, len(model.names), len(frame)))
        is_repaired = np.zeros((len(model.names), len(frame) if detector else 0), bool)

        def process_chunk(chunk: Chunk) -> None:
            if detector:
                results, mask = detector.repair_values(chunk.data, level)
                chunk.write_results(is_repaired, mask)
            else:
                results = model.fitted.impute_values(chunk.data, level)
            for target, values in zip(estimates, results, strict=True):
                chunk.write_results(target, values)

        map_chunks(frame, model, process_chunk)
        return estimates, is_repaired


def _convert_estimates(estimates: Floats, original: pl.Series, bounds: tuple[float, float]) -> list[pl.Series]:
    """Return a column's fills in its own type, and the ends of their intervals if there are any."""
    filled = to_series(estimates[0], original, bounds)
    if len(estimates) == 1:
        return [filled]
    lower = to_series(estimates[1], original, bounds, "up")
    upper = to_series(estimates[2], original, bounds, "down")
    if not filled.dtype.is_float():  # Rounding an interval inward must not take it past the fill.
        lower = filled.zip_with((filled < lower).fill_null(False), lower)
        upper = filled.zip_with((filled > upper).fill_null(False), upper)
    return [filled, lower, upper]


@dataclass(frozen=True)
class FlagOperation:
    """The `RowOperation` of `flag`."""

    threshold: Threshold
    calibration: Calibration = Calibration.ANOMALY

    def get_output_schema(self, source: ValidatedInput) -> dict[str, pl.DataType]:
        added = {RESIDUAL: pl.Float64(), SCORE: pl.Float64(), FLAG: pl.Boolean(), SUSPECT: pl.String()}
        validate_absent(source.schema, added)
        return added

    def compute_columns(self, frame: pl.DataFrame, names: list[str], model: Model) -> list[pl.Series]:
        detector = RowDetector(model.fitted, self.threshold)
        residuals, scores, flags, suspects = results = np.empty((4, len(frame)))
        map_chunks(frame, model, lambda chunk: chunk.write_results(results, np.array(detector.flag(chunk.data))))
        return [
            pl.Series(RESIDUAL, residuals, nan_to_null=True),
            pl.Series(SCORE, scores, nan_to_null=True),
            pl.Series(FLAG, flags, nan_to_null=True).cast(pl.Boolean),
            pl.Series(SUSPECT, model.names, pl.String).gather(pl.Series(suspects, nan_to_null=True).cast(pl.UInt32)),
        ]


def explain_window(window: Window, model: Model, threshold: Threshold, level: float) -> pl.DataFrame:
    """Return the suspect cells of the window's output rows, numbered as in the stream."""
    detector = RowDetector(model.fitted, threshold)
    names = pl.Series(model.names, dtype=pl.String)

    def process_chunk(chunk: Chunk) -> pl.DataFrame:
        rows, columns, *values, alternatives = detector.explain(chunk.data, level)
        alternative_names = [[model.names[j] for j in indices] for indices in alternatives]
        fields = [chunk.row_indices[rows], names.gather(columns), *values, alternative_names]
        cells = pl.DataFrame(dict(zip(EXPLANATION_SCHEMA, fields, strict=True)), EXPLANATION_SCHEMA, nan_to_null=True)
        return cells[slice(*np.searchsorted(rows, [chunk.output_slice.start, chunk.output_slice.stop]).tolist())]

    cells = pl.concat([EXPLANATION_SCHEMA.to_frame(), *map_chunks(window.frame, model, process_chunk)])
    is_output = pl.col("row").is_between(window.output_slice.start, window.output_slice.stop, closed="left")
    return cells.filter(is_output).sort("row", maintain_order=True).with_columns(pl.col("row") + window.first_row)


def draw_window(window: Window, names: list[str], model: Model, seed: int, draw_index: int) -> pl.DataFrame:
    """Return one random completion of the window."""
    frame = window.frame
    values = np.empty((len(model.names), len(frame)))

    def process_chunk(chunk: Chunk) -> None:
        row_ids = chunk.row_indices + window.first_row
        chunk.write_results(values, model.fitted.sample_values(chunk.data, row_ids, (seed, draw_index)))

    map_chunks(frame, model, process_chunk)
    columns = [
        to_series(column, frame.get_column(name), model.config.get_bounds(name))
        for column, name in zip(values, model.names, strict=True)
    ]
    unmodelled = [frame.get_column(name) for name in names if name not in model.names]
    columns += [series.cast(get_filled_dtype(series.dtype)) for series in unmodelled]
    return with_series(frame, [*columns, pl.Series(DRAW, np.full(len(frame), draw_index, np.int32))])


def run_operation[Frame: (pl.DataFrame, pl.LazyFrame)](
    operation: RowOperation, frame: Frame, source: ValidatedInput
) -> Frame:
    """Apply the operation now to a DataFrame, or when it is collected to a LazyFrame."""
    outputs = operation.get_output_schema(source)
    if isinstance(frame, pl.DataFrame):
        if frame.is_empty():
            return pl.DataFrame(schema={**source.schema, **outputs})
        frame, long_runs = source.apply_gap_options(frame)
        columns = operation.compute_columns(frame, source.names, source.get_model(operation.calibration))
        return long_runs.mask_fills(with_series(frame, columns), 0, source.schema)

    def generate_batches(rows: pl.LazyFrame) -> Batches:
        if source.can_get_model():
            rows, long_runs = source.apply_gap_options(rows)
            model = source.get_model(operation.calibration)
            for window in iterate_windows(rows, model):
                columns = operation.compute_columns(window.frame, source.names, model)
                output = with_series(window.frame, columns)[window.output_slice]
                yield long_runs.mask_fills(output, window.first_output_row, source.schema)

    if source.model and not source.config.order_by:
        return create_rowwise_source(frame, [*source.names, *source.config.key_columns], outputs, generate_batches)
    return create_lazy_source(pl.Schema({**source.schema, **outputs}), partial(generate_batches, frame))


def create_expression(
    operation: RowOperation, struct: pl.Expr, model: Model | None, options: Mapping[str, object], declaration: type
) -> pl.Expr:
    """Return the operation on a struct's fields, as an expression that gives a struct."""
    if options.get("insert_missing_rows"):
        raise OptionError("insert_missing_rows=True adds rows, which an expression cannot. Call fill on the frame.")

    def apply_to_fields(fields: pl.DataFrame) -> pl.Series:
        source = ValidatedInput.from_arguments(fields, None if model else cs.all(), model, options, declaration)
        return run_operation(operation, fields, source).to_struct()

    def infer_result(series: pl.Series) -> pl.Series:
        """Polars calls this on placeholder rows to infer the result's type."""
        try:
            return apply_to_fields(_unnest_struct(series).clear()).extend_constant(None, len(series))
        except SubspaceError:  # Polars would hide it here, and the real call raises it again.
            return series

    # An expression that fits, or that uses neighbours, must see all rows of its group at once.
    is_elementwise = isinstance(model, Model) and not model.config.order_by
    dtype = pl.dtype_of(struct.map_batches(infer_result))
    return struct.map_batches(
        lambda series: apply_to_fields(_unnest_struct(series)), dtype, is_elementwise=is_elementwise
    )


def _unnest_struct(series: pl.Series) -> pl.DataFrame:
    return series.struct.unnest() if series.dtype == pl.Struct else series.to_frame()
