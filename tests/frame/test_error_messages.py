"""An error derives from SubspaceError, and names the column, the value and the remedy."""

import polars as pl
import pytest
from tables import make_rank2_frame, mask_random_cells

import subspace_fill as sf

FRAME = mask_random_cells(make_rank2_frame(50)).with_columns(site=pl.lit("north"), pressure="a")


@pytest.fixture(scope="module")
def model():
    return sf.fit(FRAME, rank=2)


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize(
    ("operation", "options", "message"),
    [
        (sf.fill, {"cols": ["a", "Presure"]}, "'Presure'.*Did you mean 'pressure'.*'a', 'b'"),
        (sf.fill, {"cols": ["a", "site"]}, "'site' is String.*Cast"),
        (sf.fill, {"cols": ["a", "b", "a"]}, "'a' is named twice"),
        (sf.fill, {"cols": "a"}, "two numeric"),
        (sf.fill, {"cols": 2}, "by name.*2"),
        (sf.fill, {"cols": pl.col("a", "unknown")}, "unknown"),
        (sf.fill, {"cols": pl.selectors.by_name("a", "unknown")}, "unknown"),
        (sf.fill, {"rank": 2.5}, "an integer.*rank=2.5"),
        (sf.fill, {"rank": True}, "rank=True"),
        (sf.fill, {"rank": "2"}, "'auto'.*rank='2'"),
        (sf.fill, {"rnak": 2}, "'rnak'.*rank"),
        (sf.fill, {"method": "svd"}, "'project'.*method='svd'"),
        (sf.fill, {"center": "yes"}, "True or False.*center='yes'"),
        (sf.fill, {"seed": -1}, "seed=-1"),
        (sf.fill, {"by": "unknown"}, "no column 'unknown'"),
        (sf.fill, {"by": "a", "cols": ["a", "b", "c"]}, "'a'.*both"),
        (sf.fill, {"order_by": "site"}, "'site' is String.*Parse"),
        (sf.fill, {"causal": True}, "order_by="),
        (sf.fill, {"bounds": {"a": (5, 1)}}, r"lower, upper.*'a': \(5, 1\)"),
        (sf.fill, {"bounds": {"a": 5}}, "lower, upper.*'a': 5"),
        (sf.fill, {"bounds": {"z": (0, 1)}}, "'z'"),
        (sf.fill, {"interval": 90}, "0.9.*interval=90"),
        (sf.fill, {"alpha": 0.1}, "repair=True"),
        (sf.fill, {"model": "model.json"}, "load"),
        (sf.flag, {"alpha": 0}, "alpha=0"),
        (sf.flag, {"max_residual": -1}, "max_residual=-1"),
        (sf.flag, {"alpha": 0.1, "max_residual": 1}, "one of them"),
        (sf.draw, {"n": 0}, "n=0"),
    ],
)
def test_invalid_argument_raises_immediately(frame_type, operation, options, message):
    with pytest.raises(sf.SubspaceError, match=message):
        operation(frame_type(FRAME), **options)


@pytest.mark.parametrize("operation", [sf.fill, sf.flag, sf.draw, sf.explain, sf.evaluate])
def test_model_with_fit_options_raises(model, operation):
    with pytest.raises(sf.SubspaceError, match=r"rank=.*model="):
        operation(FRAME, model=model, rank=2)


def test_batch_model_mismatch_raises(model):
    with pytest.raises(sf.SubspaceError, match="'b' is String"):
        sf.fill(FRAME.cast({"b": pl.String}), model=model)
    with pytest.raises(sf.SubspaceError, match="differ from the model's"):
        sf.fill(FRAME, ["a", "b", "c"], model=model)


@pytest.mark.parametrize(
    ("operation", "options", "name"),
    [
        (sf.fill, {"indicator": True}, "a_filled"),
        (sf.fill, {"interval": 0.9}, "b_upper"),
        (sf.flag, {}, "subspace_flag"),
        (sf.draw, {}, "subspace_draw"),
    ],
)
def test_output_column_collision_raises(model, operation, options, name):
    with pytest.raises(sf.SubspaceError, match=f"'{name}'.*rename"):
        operation(FRAME.rename({"site": name}), model=model, **options)


def test_non_polars_input_raises():
    with pytest.raises(sf.SubspaceError, match="not ndarray"):
        sf.fill(make_rank2_frame().to_numpy())
