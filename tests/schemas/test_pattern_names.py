"""Names such as `*` and `^b$`, which pandera would read as patterns."""

import pytest
from schema_fixtures import for_each_frame_type, get_failure_cases, get_failure_locations
from tables import make_rank2_series, mask_cells, set_cells

import subspace_fill as sf
from subspace_fill import schemas


@pytest.fixture(scope="module", params=[{"a": "*", "t": "^b$"}, {"a": "^b$", "t": "*"}], ids=str)
def names(request):
    return request.param


def rename_columns(frame, names):
    frame = frame.clone()
    frame.columns = [names.get(name, name) for name in frame.columns]
    return frame


@pytest.fixture(scope="module")
def schema(names):
    model = sf.fit(
        rename_columns(make_rank2_series(), names), rank=2, order_by=names["t"], bounds={names["a"]: (-50, 50)}
    )
    return schemas.input_schema(model)


@for_each_frame_type
def test_valid_rows_with_nulls_pass(schema, names, frame_type):
    frame = rename_columns(mask_cells(make_rank2_series(), [3], "ab"), names)
    assert schema.validate(frame_type(frame)).lazy().collect().equals(frame)


def test_violation_names_only_that_column(schema, names):
    frame = set_cells(set_cells(set_cells(make_rank2_series(), [1], a=51.0), [2], b=51.0), [4], t=None)
    assert set(get_failure_locations(schema, rename_columns(frame, names))) == {
        (names["a"], "within_bounds(-50.0, 50.0)", 1),
        (names["t"], "not_nullable", 4),
    }


@pytest.mark.filterwarnings("ignore::polars.exceptions.PerformanceWarning")  # pandera's own
@pytest.mark.parametrize("absent", ["a", "t"])
def test_matching_column_is_no_substitute(schema, names, absent):
    failure_cases = get_failure_cases(schema, rename_columns(make_rank2_series().drop(absent), names))
    assert set(failure_cases["check"]) == {"column_in_dataframe"}
    assert all(names[absent] in case for case in failure_cases["failure_case"])
