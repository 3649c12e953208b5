"""An expression in `cols` selects columns, and never transforms them."""

from functools import partial

import polars as pl
import polars.selectors as cs
import pytest
from batches import SENSORS, make_readings

import subspace_fill as sf

FRAME = make_readings(100, missing_fraction=0)
FUNCTIONS = [sf.fit, sf.fill, sf.flag, sf.explain, sf.evaluate, sf.report, partial(sf.draw, n=2)]


@pytest.mark.parametrize(
    "cols",
    [
        pl.col(SENSORS).exp(),
        pl.col(SENSORS).cast(pl.Float32),
        pl.col(SENSORS).fill_null(0),
        pl.col(SENSORS).name.suffix("_x"),
        pl.col("flow").alias("heat"),
        pl.col(SENSORS) * 2,
        cs.numeric().log(),
        cs.numeric() - pl.col("flow"),  # Polars subtracts the values.
        pl.lit(1.0).alias("flow"),
    ],
    ids=str,
)
def test_transforming_expression_is_rejected(cols):
    with pytest.raises(sf.ColumnError, match=r"may only select columns.*with_columns"):
        sf.fill(FRAME.lazy(), cols)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_function_rejects_transformation(function):
    with pytest.raises(sf.ColumnError, match="may only select columns"):
        function(FRAME, cols=pl.col(SENSORS).exp())


def test_model_and_basis_reject_transformation():
    with pytest.raises(sf.ColumnError, match="may only select columns"):
        FRAME.subspace.fill(pl.col(SENSORS).exp(), model=sf.fit(FRAME, rank=2))
    with pytest.raises(sf.ColumnError, match="may only select columns"):
        sf.target_test(FRAME, "flow", pl.col("heat", "load").exp())


@pytest.mark.parametrize(
    ("cols", "expected"),
    [
        (pl.col("flow", "heat"), ["flow", "heat"]),
        (pl.col("^l.*$"), ["load", "level"]),
        (pl.col(pl.Float64), SENSORS),
        (pl.all(), SENSORS),
        (pl.exclude("flow"), SENSORS[1:]),
        (pl.nth(0, 1), SENSORS[:2]),
        (cs.numeric() - cs.by_name("flow"), SENSORS[1:]),
    ],
    ids=str,
)
def test_selecting_expression_is_accepted(cols, expected):
    assert sf.fit(FRAME.select(SENSORS), cols, rank=1).columns == expected
