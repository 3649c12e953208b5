import pandera.polars as pa
import polars as pl
import pytest
from schema_fixtures import VALID
from tables import COLUMNS

import subspace_fill as sf
from subspace_fill import schemas


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: schemas.consistency_schema(model, alpha=0.1, max_residual=1), "one of them"),
        (lambda model: schemas.consistency_schema(COLUMNS), "needs a Model"),
        (lambda model: schemas.row_check(model, max_flagged=5), "max_flagged=5"),
        (lambda model: schemas.input_schema(model, max_missing_per_row=20), "max_missing_per_row=20"),
        (lambda model: schemas.input_schema(model, bounds={"z": (0, 1)}), "'z'"),
        (lambda model: pa.Check.subspace_consistent(), "YAML cannot hold"),  # as pandera calls it for a schema file
        (lambda model: schemas.row_check(model, rank=2), "no option 'rank'"),
        (lambda model: schemas.input_schema([]), "column names"),
        (lambda model: schemas.input_schema(pl.selectors.numeric()), "column names"),
        (lambda model: schemas.split(VALID.drop("b"), model), "'b'"),
    ],
)
def test_invalid_argument_raises_immediately(model, call, message):
    with pytest.raises(sf.SubspaceError, match=message):
        call(model)
