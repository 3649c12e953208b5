import polars as pl
import pytest
from polars.testing import assert_frame_equal
from schema_fixtures import (
    INVALID,
    VALID,
    for_each_frame_type,
    get_failure_cases,
    get_failure_locations,
    make_consistency_schema,
)
from tables import add_offsets, make_rank2_series, set_cells

import subspace_fill as sf
from subspace_fill import schemas


@for_each_frame_type
def test_input_schema_rejects_infinite_and_out_of_bounds(model, frame_type):
    frame = set_cells(set_cells(set_cells(VALID, [1], a=21.0), [2], b=float("inf")), [3], a=float("nan"))
    assert get_failure_locations(schemas.input_schema(model), frame_type(frame)) == [
        ("a", "within_bounds(0.0, 20.0)", 1),
        ("b", "finite", 2),
    ]
    assert get_failure_locations(schemas.input_schema(model, bounds={"a": (None, 21)}), frame_type(frame)) == [
        ("b", "finite", 2)
    ]


def test_input_schema_ignores_inconsistent_rows(model):
    assert_frame_equal(schemas.input_schema(model).validate(INVALID), INVALID)


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Float32, pl.Decimal(5, 2)])
def test_bounds_apply_to_every_numeric_type(dtype):
    frame = pl.DataFrame({"a": [0, None, 5, 6]}).cast(dtype)
    assert get_failure_locations(schemas.input_schema(["a"], bounds={"a": (-1, 5)}), frame) == [
        ("a", "within_bounds(-1.0, 5.0)", 3)
    ]


def test_float32_at_bound_passes():
    frame = pl.DataFrame({"a": [0.1]}).cast(pl.Float32)
    assert_frame_equal(schemas.input_schema(["a"], bounds={"a": (0, 0.1)}).validate(frame), frame)


@for_each_frame_type
def test_absent_and_non_numeric_columns_fail(frame_type):
    frame = pl.DataFrame(
        {"a": ["1", "<0.5"], "b": ["1", None], "c": pl.Series([None, None], dtype=pl.String), "d": True}
    )
    failure_cases = get_failure_cases(schemas.input_schema(list("abcde"), bounds={"a": (0, 1)}), frame_type(frame))
    assert set(failure_cases.select("check", "failure_case").rows()) == {
        ("column_in_dataframe", "e"),
        ("numeric", "<0.5"),
        ("numeric", "1"),
        ("numeric", "Boolean"),
    }


def test_missing_fractions_are_inclusive():
    frame = pl.DataFrame({"a": [None, float("nan"), 1, 1], "b": [None, 1, 1, 1]})
    at_limit = schemas.input_schema(["a", "b"], max_missing_per_column=0.5, max_missing_per_row=1)
    assert_frame_equal(at_limit.validate(frame), frame)
    per_column = schemas.input_schema(["a", "b"], max_missing_per_column=0.25)
    assert get_failure_cases(per_column, frame).select("column", "index").rows() == [("a", 0), ("a", 1)]
    per_row = schemas.input_schema(["a", "b"], max_missing_per_row=0.5)
    assert get_failure_cases(per_row, frame).select("index", "failure_case").rows() == [(0, "2 of 2 missing")]


def test_key_columns_are_required():
    history = make_rank2_series().with_columns(site=pl.lit("north"))
    model = sf.fit(history, rank=2, by="site", order_by="t")
    assert set(get_failure_cases(schemas.input_schema(model), history.drop("site", "t"))["failure_case"]) == {
        "site",
        "t",
    }
    assert get_failure_locations(schemas.input_schema(model), set_cells(history, [4], t=None)) == [
        ("t", "not_nullable", 4)
    ]
    assert get_failure_cases(make_consistency_schema(model), add_offsets(history, [50], c=2).reverse().lazy())[
        "index"
    ].to_list() == [549]


def test_empty_table_passes(model):
    schema = schemas.consistency_schema(model, max_missing_per_column=0, max_missing_per_row=0)
    assert_frame_equal(schema.validate(VALID.clear()), VALID.clear())
