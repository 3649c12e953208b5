"""Names that Polars could read as patterns, or that could collide with internal column names."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import COLUMNS, add_offsets, assert_filled, assert_filled_or_flagged, make_rank2_series, mask_random_cells

import subspace_fill as sf
from subspace_fill import schemas

ORIGINAL = add_offsets(mask_random_cells(make_rank2_series(120), columns=COLUMNS[2:]), [9], a=3).with_columns(
    site=pl.col("t") // 60
)
RENAMINGS = [
    ["^a$", "^.*$", "", " ", "T (°C)", "a.b", "流量", "x[1]", "^t$", "^site$"],
    ["*", "1", "0", "row", "rows", "label", "column", "literal", "len", "key0"],
]


def rename_columns(frame, names):
    frame = frame.clone()
    frame.columns = names
    return frame


@pytest.mark.parametrize("names", RENAMINGS, ids=["patterns", "collisions"])
@pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize("keys", [{}, {"by": "site"}, {"by": "site", "order_by": "t"}], ids=str)
def test_results_ignore_column_names(names, frame_type, keys):
    renaming = dict(zip(ORIGINAL.columns, names, strict=True))
    renamed = rename_columns(ORIGINAL, names)
    renamed = renamed.lazy() if frame_type is pl.LazyFrame else renamed
    model = sf.fit(renamed, names[:8], rank=2, **{option: renaming[name] for option, name in keys.items()})
    original_model = sf.fit(ORIGINAL, COLUMNS, rank=2, **keys)
    for operation, options in [
        (sf.fill, {"interval": 0.9}),
        (sf.draw, {"n": 1}),
        (sf.flag, {}),
        (sf.explain, {}),
        (sf.evaluate, {}),
    ]:
        result = operation(renamed, model=model, **options).lazy().collect()
        expected = operation(ORIGINAL, model=original_model, **options)
        if operation not in (sf.explain, sf.evaluate):
            assert_filled_or_flagged(expected, ORIGINAL, [9])
        assert operation in (sf.explain, sf.evaluate) or result.columns[:10] == names
        result = rename_columns(result, expected.columns)
        assert_frame_equal(result.select(pl.selectors.numeric()), expected.select(pl.selectors.numeric()))
    valid, invalid = (part.lazy().collect() for part in schemas.split(renamed, model))
    assert valid.columns == names
    assert f"{names[0]} disagrees with the rest of the row" in invalid["subspace_reason"]


@pytest.mark.parametrize("names", RENAMINGS, ids=["patterns", "collisions"])
def test_default_selection_accepts_special_names(names):
    original = ORIGINAL.select(COLUMNS)
    renamed = rename_columns(original, names[:8])
    expected = sf.fill(original, rank=2)
    assert_filled(expected, original)
    assert sf.fill(renamed, rank=2).rows() == expected.rows()
    assert renamed.select(pl.struct(pl.all()).subspace.fill(rank=2).alias("all"))["all"].struct.unnest().rows() == (
        expected.rows()
    )


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float32])
def test_pattern_names_accept_any_dtype(dtype):
    original = ORIGINAL.select((pl.col(COLUMNS) * 100).cast(dtype), t=pl.from_epoch("t"))
    filled = sf.fill(
        rename_columns(original, [f"^{name}$" for name in original.columns]), order_by="^t$", rank=2, indicator=True
    )
    expected = sf.fill(original, order_by="t", rank=2, indicator=True)
    assert filled.rows() == expected.rows()
    assert_filled(expected, original)


@pytest.mark.parametrize("operation", [sf.fill, sf.flag, sf.draw])
def test_empty_column_name_is_preserved(operation):
    frame = rename_columns(ORIGINAL.select("t", *COLUMNS), ["", *COLUMNS])
    assert operation(frame, cols=COLUMNS, rank=2).columns[:9] == frame.columns
