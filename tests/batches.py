"""A small table of correlated sensors, for the tests of models, reports, steps and commands."""

import datetime as dt

import numpy as np
import polars as pl

SENSORS = ["flow", "heat", "speed", "load", "draft", "level"]
LOADINGS = np.array([[3, 2, -2, 1, 2, -3], [1, -2, 2, 3, 2, 1]])
MARKER = "confidential"


def make_readings(row_count: int, seed: int = 0, missing_fraction: float = 0.05) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    values = (50 + rng.normal(size=(row_count, 2)) @ LOADINGS + 0.2 * rng.normal(size=(row_count, 6))).round(2)
    values[rng.random(values.shape) < missing_fraction] = np.nan
    keys = {
        "id": [f"{row:05}" for row in range(row_count)],
        "site": [("north", "south")[row % 2] for row in range(row_count)],
        "time": [dt.datetime(2024, 1, 1) + dt.timedelta(hours=row) for row in range(row_count)],
    }
    return pl.DataFrame(keys | dict(zip(SENSORS, values.T, strict=True)), nan_to_null=True)


def set_value(frame: pl.DataFrame, name: str, row_indices: list[int], value: float | None) -> pl.DataFrame:
    return frame.with_columns(frame[name].clone().scatter(row_indices, value))


def make_named_readings(row_count: int, seed: int = 0) -> pl.DataFrame:
    """Two leading text columns hold MARKER, one of them among numbers. Row 7 is wrong."""
    name = pl.format(MARKER + "{}", pl.int_range(row_count))
    remark = pl.when(pl.int_range(row_count) % 5 == 4).then(pl.lit("12")).otherwise(name)
    frame = set_value(make_readings(row_count, seed, missing_fraction=0), "flow", [7], 95)
    return frame.select(name.alias("name"), remark.alias("remark"), pl.all())
