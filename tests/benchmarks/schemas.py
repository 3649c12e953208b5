"""Time validation beside `flag` on a million rows of 20 columns, at rank 3, with 10% of cells missing."""

import contextlib
import time

import numpy as np
import polars as pl
from pandera.errors import SchemaErrors

import subspace_fill as sf
from subspace_fill import schemas


def validate_frame(schema, frame):
    with contextlib.suppress(SchemaErrors):
        schema.validate(frame, lazy=True)


def main():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1_000_000, 3)) @ rng.normal(size=(3, 20)) + 0.1 * rng.normal(size=(1_000_000, 20))
    values[rng.random(values.shape) < 0.1] = np.nan
    frame = pl.DataFrame(values, nan_to_null=True).fill_nan(None)
    model = sf.fit(frame, rank=3)
    rules = {"bounds": dict.fromkeys(frame.columns, (-99, 99)), "max_missing_per_column": 0.2}
    default_schema = schemas.consistency_schema(model)
    full_schema = schemas.consistency_schema(model, max_missing_per_row=0.5, **rules)
    variants = {
        "flag": lambda: sf.flag(frame, model=model),
        "validate, 1% of rows fail": lambda: validate_frame(default_schema, frame),
        "the same, LazyFrame": lambda: validate_frame(default_schema, frame.lazy()),
        "the same, every limit set": lambda: validate_frame(full_schema, frame),
        "validate, every row fails": lambda: validate_frame(schemas.consistency_schema(model, max_residual=0), frame),
        "split": lambda: schemas.split(frame, model),
    }
    best_seconds = dict.fromkeys(variants, np.inf)
    for _ in range(5):
        for name, run_variant in variants.items():
            start = time.perf_counter()
            run_variant()
            best_seconds[name] = min(best_seconds[name], time.perf_counter() - start)
    for name, seconds in best_seconds.items():
        print(f"{name:28}{seconds:7.3f} s{seconds / best_seconds['flag']:6.2f}x")


if __name__ == "__main__":
    main()
