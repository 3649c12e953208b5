import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import COLUMNS, assert_filled, make_rank2_frame, make_rank2_series, mask_random_cells

import subspace_fill as sf

SITES = {
    "north": mask_random_cells(make_rank2_frame(100)),
    "south": mask_random_cells(make_rank2_frame(60, seed=1).with_columns(a=-pl.col("a")), seed=1),
}
FRAME = pl.concat(rows.with_columns(site=pl.lit(key)) for key, rows in SITES.items()).sample(
    fraction=1, shuffle=True, seed=0
)

for_each_frame_type = pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])


@for_each_frame_type
@pytest.mark.parametrize(
    ("operation", "options"), [("fill", {}), ("fill", {"interval": 0.9, "indicator": True}), ("flag", {"alpha": 0.2})]
)
def test_over_fits_groups_separately(frame_type, operation, options):
    struct = getattr(pl.struct(COLUMNS).subspace, operation)(rank=2, **options)
    result = frame_type(FRAME).with_columns(struct.over("site").struct.unnest()).lazy().collect()
    assert result["site"].equals(FRAME["site"])
    for key in SITES:
        expected = getattr(sf, operation)(FRAME.filter(site=key), rank=2, **options)
        assert_frame_equal(result.filter(site=key), expected)
    if operation == "flag":
        assert 0 < result["subspace_flag"].mean() < 0.6
    else:
        assert_filled(result.filter(site="north"), FRAME.filter(site="north"))


@for_each_frame_type
def test_over_with_model_matches_frame(frame_type):
    model = sf.fit(FRAME, rank=2, by="site")
    struct = pl.struct(*COLUMNS, "site").subspace.fill(model=model)
    result = frame_type(FRAME).with_columns(struct.over("site").struct.unnest())
    expected = sf.fill(FRAME, model=model)
    assert_frame_equal(result.lazy().collect(), expected)
    assert_filled(expected, FRAME)


def test_expression_aggregates_in_group_by():
    filled = pl.struct(COLUMNS).subspace.fill(rank=2).struct.field("a")
    sums = dict(FRAME.group_by("site").agg(filled.sum()).rows())
    assert sums != pytest.approx(dict(FRAME.group_by("site").agg(pl.col("a").sum()).rows()))
    assert sums == pytest.approx({key: sf.fill(FRAME.filter(site=key), rank=2)["a"].sum() for key in SITES})


def test_later_filter_preserves_training_rows():
    filled = FRAME.lazy().with_columns(pl.struct(COLUMNS).subspace.fill(rank=2).struct.unnest())
    expected = sf.fill(FRAME, rank=2).filter(site="north")
    assert_frame_equal(filled.filter(site="north").collect(), expected)
    assert_filled(expected, FRAME.filter(site="north"))


@pytest.mark.parametrize("key", [{"by": "site"}, {"order_by": "t"}], ids=str)
def test_struct_accepts_key_columns(key):
    frame = mask_random_cells(make_rank2_series(200)).with_columns(site=pl.col("t") % 2).select(*COLUMNS, *key.values())
    result = frame.select(pl.struct(pl.all()).subspace.fill(rank=2, **key).struct.unnest())
    assert_frame_equal(result, sf.fill(frame, rank=2, **key))
    assert_filled(result, frame)


def test_non_struct_column_raises():
    with pytest.raises(sf.SubspaceError, match="two numeric"):
        FRAME.select(pl.col("a").subspace.fill())
