"""Tables and schemas for the tests of `subspace_fill.schemas`."""

import pandera.polars as pa
import polars as pl
import pytest
from pandera.errors import SchemaErrors
from tables import add_offsets, make_rank2_frame, mask_random_cells

from subspace_fill import schemas

VALID = mask_random_cells(make_rank2_frame(100, seed=1), 0.05).with_row_index("id")
INVALID = add_offsets(add_offsets(make_rank2_frame(100, seed=1), [7], c=1.5), [42], f=-1.5).with_row_index("id")
THRESHOLD = {"max_residual": 0.5}

for_each_frame_type = pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])


def get_failure_cases(schema, frame):
    with pytest.raises(SchemaErrors) as raised:
        schema.validate(frame, lazy=True)
    return raised.value.failure_cases


def get_failure_locations(schema, frame):
    return get_failure_cases(schema, frame).select("column", "check", "index").rows()


def make_custom_schema(model):
    return pa.DataFrameSchema({"id": pa.Column(pl.UInt32)}, checks=[schemas.row_check(model, **THRESHOLD)])


def make_dataframe_model(model):
    class Readings(pa.DataFrameModel):
        id: pl.UInt32

        class Config:
            subspace_consistent = {"model": model, **THRESHOLD}  # noqa: RUF012

    return Readings


def make_consistency_schema(model):
    return schemas.consistency_schema(model, **THRESHOLD)


for_each_schema = pytest.mark.parametrize(
    "make_schema", [make_consistency_schema, make_custom_schema, make_dataframe_model]
)
