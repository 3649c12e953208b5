import pickle
import subprocess
import sys

import pandera.polars as pa
import polars as pl
import pytest
from pandera.config import ValidationDepth, config_context
from polars.testing import assert_frame_equal
from schema_fixtures import INVALID, THRESHOLD, VALID, for_each_schema, get_failure_cases, make_consistency_schema

from subspace_fill import schemas


def test_schemas_are_pandera_objects(model):
    assert type(schemas.input_schema(model)) is type(make_consistency_schema(model)) is pa.DataFrameSchema
    assert isinstance(schemas.row_check(model), pa.Check)


@for_each_schema
def test_check_runs_at_any_validation_depth(model, make_schema):
    with config_context(validation_depth=ValidationDepth.SCHEMA_ONLY):
        assert len(get_failure_cases(make_schema(model), INVALID)) == 2


def test_other_schemas_keep_default_behavior():
    schema = pa.DataFrameSchema({"a": pa.Column(checks=pa.Check.lt(0))})
    assert_frame_equal(schema.validate(VALID.lazy()).collect(), VALID)
    assert len(get_failure_cases(schema, INVALID)) == len(INVALID)


def test_lazy_query_runs_once(model):
    row_counts = []
    source = VALID.lazy().map_batches(lambda batch: row_counts.append(len(batch)) or batch)
    make_consistency_schema(model).validate(source).collect()
    assert sum(row_counts) == len(VALID)


def test_drop_invalid_rows_raises_for_absent_column(model):
    schema = pa.DataFrameSchema(checks=[schemas.row_check(model, **THRESHOLD)], drop_invalid_rows=True)
    assert_frame_equal(
        schema.validate(INVALID.lazy(), lazy=True).collect(), INVALID.filter(~pl.col("id").is_in([7, 42]))
    )
    assert "no column 'b'" in get_failure_cases(schema, INVALID.drop("b"))["failure_case"][0]


def test_edited_schema_keeps_checks(model):
    schema = make_consistency_schema(model).add_columns({"id": pa.Column(checks=pa.Check.lt(99))})
    assert sorted(get_failure_cases(schema, INVALID.lazy())["index"]) == [7, 42, 99]


@pytest.mark.parametrize(("narwhals", "expected"), [("False", "rows [7, 42]"), ("True", "OptionError: pandera's narw")])
def test_unpickled_schema_rejects_invalid_lazy_frame(model, monkeypatch, narwhals, expected):
    if narwhals == "True":
        pytest.importorskip("narwhals")
    monkeypatch.setenv("PANDERA_USE_NARWHALS_BACKEND", narwhals)
    script = """
import pickle, sys, pandera.errors
schema, frame = pickle.load(sys.stdin.buffer)
try:
    schema.validate(frame.lazy(), lazy=True)
except pandera.errors.SchemaErrors as errors:
    print("rows", errors.failure_cases["index"].to_list())
"""
    payload = pickle.dumps((make_consistency_schema(model), INVALID))
    process = subprocess.run([sys.executable, "-c", script], input=payload, capture_output=True)
    assert expected in (process.stdout + process.stderr).decode()
