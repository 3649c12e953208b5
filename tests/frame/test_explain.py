import numpy as np
import polars as pl
import pytest
from tables import add_offsets, make_rank2_frame, mask_cells, mask_random_cells, set_cells

import subspace_fill as sf

ACTUAL = make_rank2_frame(50, seed=1)
LOW_ALPHA = {"alpha": 1e-4}


@pytest.fixture(scope="module", params=[2, "auto"])
def model(request):
    return sf.fit(mask_random_cells(make_rank2_frame(400)), rank=request.param)


def test_outlier_cell_has_expected_value(model):
    corrupted = add_offsets(mask_cells(ACTUAL, [7], "a"), [7], e=1)
    [cell] = sf.explain(corrupted, model=model, **LOW_ALPHA).to_dicts()
    assert list(cell)[:6] == ["row", "column", "observed", "expected", "lower", "upper"]
    assert (cell["row"], cell["column"], cell["observed"], cell["ambiguous_with"]) == (7, "e", corrupted[7, "e"], [])
    assert cell["reason"] == "contradicted"
    assert cell["expected"] == pytest.approx(ACTUAL[7, "e"], abs=0.1)
    assert cell["lower"] < cell["expected"] < cell["upper"] < cell["observed"]


@pytest.mark.parametrize("offsets", [{"b": 1, "f": -2}, {"c": 1, "d": 1}, {"a": 1000, "e": 0.5}], ids=str)
def test_two_outliers_in_row_are_found(model, offsets):
    explanation = sf.explain(add_offsets(ACTUAL, [7], **offsets), model=model, **LOW_ALPHA).sort("column")
    assert explanation["column"].to_list() == list(offsets)
    assert explanation["expected"].to_list() == pytest.approx([ACTUAL[7, name] for name in offsets], abs=0.1)


def test_ambiguous_columns_are_listed(model):
    corrupted = add_offsets(mask_cells(ACTUAL, [7], "bcefh"), [7], d=1)  # Any two of a, d and g are consistent.
    [cell] = sf.explain(corrupted, model=model, **LOW_ALPHA).to_dicts()
    assert {cell["column"], *cell["ambiguous_with"]} == {"a", "d", "g"}


@pytest.mark.parametrize("threshold", [{"alpha": 0.2}, {"max_residual": 0.06}], ids=str)
def test_explained_rows_match_flagged_rows(model, threshold):
    flagged = sf.flag(ACTUAL, model=model, **threshold).with_row_index().filter("subspace_flag")
    explanation = sf.explain(ACTUAL, model=model, **threshold)
    assert explanation["row"].unique(maintain_order=True).to_list() == flagged["index"].to_list() != []
    assert set(flagged.select("index", "subspace_suspect").rows()) <= set(explanation.select("row", "column").rows())
    assert len(flagged) < 0.8 * len(ACTUAL)


def test_infinite_cell_is_explained(model):
    explanation = sf.explain(set_cells(ACTUAL, [7], c=np.inf), model=model, **LOW_ALPHA)
    assert explanation.select("row", "column", "observed", "expected").rows() == [
        (7, "c", np.inf, pytest.approx(ACTUAL[7, "c"], abs=0.1))
    ]


def test_valid_rows_give_empty_result(model):
    explanation = sf.explain(ACTUAL, model=model, alpha=0.5)
    assert sf.explain(ACTUAL, model=model, **LOW_ALPHA).equals(explanation.clear())
    assert not explanation.is_empty()


def test_row_indices_span_stream_batches():
    row_indices = [5, 100_000, 119_999]
    corrupted = add_offsets(make_rank2_frame(120_000, seed=1), row_indices, c=2)
    stream = pl.concat(corrupted.iter_slices(50_000), rechunk=False).lazy()
    model = sf.fit(make_rank2_frame(), rank=2)
    assert sf.explain(stream, model=model, max_residual=1).collect()["row"].to_list() == row_indices
