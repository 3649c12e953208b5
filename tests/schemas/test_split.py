import polars as pl
from polars.testing import assert_frame_equal
from schema_fixtures import INVALID, THRESHOLD, VALID, for_each_frame_type, get_failure_cases
from tables import mask_cells, set_cells

from subspace_fill import schemas


@for_each_frame_type
def test_split_partitions_rows_with_reasons(model, frame_type):
    frame = set_cells(set_cells(INVALID, [1], a=21.0), [2], b=float("inf"))
    frame = mask_cells(mask_cells(frame, [3]), [4], "abc")
    valid, invalid = schemas.split(frame_type(frame), model, max_missing_per_row=0.25, **THRESHOLD)
    assert type(valid) is type(invalid) is frame_type
    valid = valid.lazy().collect()
    invalid = invalid.lazy().collect()
    assert invalid.select("id", "subspace_reason").rows() == [
        (1, "a is out of bounds"),
        (2, "b is infinite"),
        (3, "too many cells are missing"),
        (4, "too many cells are missing"),
        (7, "c disagrees with the rest of the row"),
        (42, "f disagrees with the rest of the row"),
    ]
    assert_frame_equal(pl.concat([valid, invalid.select(frame.columns)]).sort("id"), frame)
    schema = schemas.consistency_schema(model, max_missing_per_row=0.25, **THRESHOLD)
    assert set(get_failure_cases(schema, frame)["index"]) == set(invalid["id"])


def test_split_rejects_unchecked_rows_unless_allowed(model):
    frame = mask_cells(VALID, [3])
    assert schemas.split(frame, model, **THRESHOLD)[1]["subspace_reason"].to_list() == [
        "too little is observed to tell"
    ]
    valid, invalid = schemas.split(frame, model, allow_unchecked=True, **THRESHOLD)
    assert_frame_equal(valid, frame)
    assert invalid.is_empty()
