"""Polars columns to NumPy values, and values back to columns of the same type."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from ..core.arrays import Floats

_ROUNDING_FUNCTIONS = {"nearest": np.rint, "up": np.ceil, "down": np.floor}


def to_values(frame: pl.DataFrame) -> Floats:
    """Return an array of shape (column_count, row_count), with NaN for null."""
    if any(dtype != pl.Float64 for dtype in frame.dtypes):
        frame = frame.cast(pl.Float64)
    return frame.to_numpy(order="fortran", writable=True).T


def select_columns(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """As `select` by exact names, without planning a query."""
    return frame if frame.columns == list(names) else pl.DataFrame({name: frame.get_column(name) for name in names})


def with_series(frame: pl.DataFrame, columns: list[pl.Series]) -> pl.DataFrame:
    """As `with_columns`, without planning a query."""
    merged = {series.name: series for series in [*frame.get_columns(), *columns]}
    return pl.DataFrame(merged if "" in merged else list(merged.values()))  # A list is faster, but renames "".


def get_filled_dtype(dtype: pl.DataType) -> pl.DataType:
    """A column that holds no value may have been read as any type."""
    return dtype if dtype.is_numeric() else pl.Float64()


def is_missing(series: pl.Series) -> pl.Series:
    series = series.alias("")  # Polars would take a name such as ^a$ for a pattern.
    return series.is_nan().fill_null(True) if series.dtype.is_float() else series.is_null()


def to_series(
    values: Floats,
    original: pl.Series,
    bounds: tuple[float, float],
    rounding: Literal["nearest", "up", "down"] = "nearest",
) -> pl.Series:
    """Return `original` bit for bit, with `values` in its missing cells. `values` repeats the observed cells."""
    dtype = get_filled_dtype(original.dtype)
    if dtype == pl.Float64:
        return pl.Series(original.name, values, nan_to_null=True)
    missing_mask = is_missing(original)
    if not missing_mask.any():
        return original
    lower, upper = _narrow_bounds(dtype, *bounds)
    if dtype.is_float():
        values = np.clip(values, lower, upper, out=np.empty(len(values), np.float32))
    elif isinstance(dtype, pl.Decimal):
        unit = 10.0**dtype.scale
        values = np.clip(
            np.clip(_ROUNDING_FUNCTIONS[rounding](values * unit), np.ceil(lower * unit), np.floor(upper * unit)) / unit,
            lower,
            upper,
        )
    else:
        values = _ROUNDING_FUNCTIONS[rounding](values)
        np.clip(values, np.ceil(lower), np.floor(upper), out=values)
    return pl.Series(original.name, values, nan_to_null=True).cast(dtype).zip_with(missing_mask, original)


def _narrow_bounds(dtype: pl.DataType, lower: float, upper: float) -> tuple[float, float]:
    """Return the bounds, narrowed to floats that `dtype` can represent."""
    if isinstance(dtype, pl.Decimal):
        overflow = 10.0 ** ((dtype.precision or 38) - dtype.scale)
        maximum = min(overflow * (1 - 1e-15), overflow - 10.0**-dtype.scale)
        minimum = -maximum
    elif dtype.is_float():
        float_type = np.float32 if dtype == pl.Float32 else np.float16
        maximum = float(np.finfo(float_type).max)
        minimum = -maximum
        if lower > minimum and float(float_type(lower)) < lower:
            lower = float(np.nextafter(float_type(lower), float_type(np.inf)))
        if upper < maximum and float(float_type(upper)) > upper:
            upper = float(np.nextafter(float_type(upper), float_type(-np.inf)))
    else:
        bits = int(str(dtype).partition("Int")[2]) - dtype.is_signed_integer()
        minimum = -(2.0**bits) * dtype.is_signed_integer()
        maximum = math.floor(math.nextafter(2.0**bits, 0)) * 1.0
    return max(minimum, lower), min(maximum, upper)
