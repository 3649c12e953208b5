import json

import polars as pl
import pytest
from pandera.errors import SchemaError
from polars.testing import assert_frame_equal
from schema_fixtures import (
    INVALID,
    THRESHOLD,
    VALID,
    for_each_frame_type,
    for_each_schema,
    get_failure_cases,
    make_consistency_schema,
)
from tables import COLUMNS, WORKED_EXAMPLE, mask_cells

import subspace_fill as sf
from subspace_fill import schemas


@for_each_frame_type
@for_each_schema
def test_valid_rows_are_returned_unchanged(model, make_schema, frame_type):
    assert_frame_equal(make_schema(model).validate(frame_type(VALID)), frame_type(VALID))


@for_each_frame_type
@for_each_schema
def test_failure_cases_identify_row_and_column(model, make_schema, frame_type):
    failure_cases = get_failure_cases(make_schema(model), frame_type(INVALID))
    assert failure_cases["index"].to_list() == [7, 42]
    assert [(case["row"], case["suspect"]) for case in map(json.loads, failure_cases["failure_case"])] == [
        (7, "c"),
        (42, "f"),
    ]
    residual = sf.flag(INVALID, model=model)[7, "subspace_residual"]
    assert json.loads(failure_cases[0, "failure_case"])["residual"] == pytest.approx(residual)
    with pytest.raises(SchemaError, match=r"max_residual=0.5.*'row': 7, 'suspect': 'c'"):
        make_schema(model).validate(frame_type(INVALID))


def test_alpha_matches_flag(model):
    flagged = sf.flag(INVALID, model=model, alpha=0.2)["subspace_flag"].arg_true().to_list()
    assert 5 < len(flagged) < 0.8 * len(INVALID)
    assert get_failure_cases(schemas.consistency_schema(model, alpha=0.2), INVALID)["index"].to_list() == flagged


def test_worked_example_fails_below_its_residual():
    rows = WORKED_EXAMPLE.transpose()
    model = sf.fit(rows.head(3), rank=2, method="project", center=False, scale=False)
    assert_frame_equal(schemas.consistency_schema(model, max_residual=0.9326).validate(rows), rows)
    assert get_failure_cases(schemas.consistency_schema(model, max_residual=0.9325), rows)["index"].to_list() == [4]


def test_max_flagged_allows_fraction(model):
    assert_frame_equal(schemas.consistency_schema(model, max_flagged=0.02, **THRESHOLD).validate(INVALID), INVALID)
    assert len(get_failure_cases(schemas.consistency_schema(model, max_flagged=0.019, **THRESHOLD), INVALID)) == 2


def test_unchecked_row_requires_allow_unchecked(model):
    frame = mask_cells(VALID, [3], COLUMNS[1:])
    assert get_failure_cases(make_consistency_schema(model), frame)["index"].to_list() == [3]
    assert_frame_equal(schemas.consistency_schema(model, allow_unchecked=True, **THRESHOLD).validate(frame), frame)


def test_row_check_ignores_other_columns(model):
    frame = INVALID.with_columns(raw=pl.lit(b"\xff"), subspace_flag=pl.lit("earlier"), index=1, check_output=False)
    assert get_failure_cases(make_consistency_schema(model), frame)["index"].to_list() == [7, 42]
