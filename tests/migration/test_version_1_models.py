"""Models that release 0.1.0 saved keep their attributes, and predict as well as they did."""

import hashlib
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from migration.write_fixtures import CASES, SENSORS
from polars.testing import assert_frame_equal
from tables import assert_filled_or_flagged, set_cells

import subspace_fill as sf
from subspace_fill.files import ReadError


@pytest.fixture(params=CASES)
def directory(request):
    return Path(__file__).parent / "version_1" / "models" / request.param


@pytest.fixture
def model(directory):
    return sf.load(directory / "model.json")


def score_fills(filled, directory):
    """Return the scaled RMSE, the coverage and the median scaled width over the missing cells."""
    actual, masked = (
        pl.read_parquet(directory / f"{name}.parquet")[SENSORS].to_numpy() for name in ("actual", "masked")
    )
    value, lower, upper = (filled[[name + end for name in SENSORS]].to_numpy() for end in ("", "_lower", "_upper"))
    is_filled = np.isnan(masked) & ~np.isnan(value)
    rmse = np.sqrt(np.mean(((value - actual) / actual.std(axis=0))[is_filled] ** 2))
    coverage = ((lower <= actual) & (actual <= upper))[is_filled].mean()
    return is_filled.sum(), rmse, coverage, np.median(((upper - lower) / actual.std(axis=0))[is_filled])


def test_attributes_are_unchanged(directory, model):
    for name, expected in json.loads((directory / "attributes.json").read_text()).items():
        actual = getattr(model, name)
        if name == "members" and model.context:  # They were mixtures of lagged rows, which became the autoregression.
            assert actual["weight"].sum() == pytest.approx(1)
            continue
        if isinstance(actual, pl.DataFrame):
            assert_frame_equal(actual, pl.DataFrame(expected, actual.schema))
        else:
            assert actual == pytest.approx(expected)
    assert model.checksum == json.loads((directory / "model.json").read_text())["sha256"]


def test_fills_are_as_accurate(directory, model):
    filled = sf.fill(pl.read_parquet(directory / "masked.parquet"), model=model, interval=0.9)
    count, rmse, coverage, width = score_fills(filled, directory)
    old_count, old_rmse, old_coverage, old_width = score_fills(pl.read_parquet(directory / "filled.parquet"), directory)
    assert count >= old_count
    assert rmse <= 1.02 * old_rmse
    assert coverage >= old_coverage - 0.03
    # A time series' intervals are those of its autoregression, since no rows are stored to calibrate them on.
    assert width <= (1.25 if model.context else 1.05) * old_width


def test_flags_are_as_accurate(directory, model):
    expected = pl.read_parquet(directory / "flagged.parquet")
    actual = sf.flag(expected.drop("^subspace_.*$"), model=model)
    is_corrupted = (np.arange(len(expected)) % 20 == 10) & expected["load"].is_not_null().to_numpy()
    old_flags, flags = (frame["subspace_flag"].fill_null(False).to_numpy() for frame in (expected, actual))
    assert flags[is_corrupted].sum() >= old_flags[is_corrupted].sum()
    assert (actual["subspace_score"] - expected["subspace_score"]).abs().median() < 0.05
    assert flags[~is_corrupted].sum() <= old_flags[~is_corrupted].sum() + 1


def test_migrated_model_saves_whole(directory, model, tmp_path):
    model.save(tmp_path / "model.json")
    batch = pl.read_parquet(directory / "masked.parquet")
    batch = set_cells(batch, [10], load=batch["load"].mean() + 20 * batch["load"].std())
    for function in (sf.fill, sf.flag, sf.explain, sf.draw):
        result, expected = (function(batch, model=version) for version in (sf.load(tmp_path / "model.json"), model))
        assert_frame_equal(result, expected, check_exact=True)
        if function is sf.explain:
            assert 10 in result["row"]
        else:
            assert_filled_or_flagged(result.head(len(batch)), batch, [10], SENSORS)


def test_migration_validates_shapes(directory, tmp_path):
    document = json.loads((directory / "model.json").read_text())
    subspace = document["model"]["imputer"]["pooled"]["subspace"]
    subspace["noise"] = document["model"]["alarm"]["starts"]
    text = json.dumps(document["model"], sort_keys=True, separators=(",", ":"))
    (tmp_path / "model.json").write_text(json.dumps(document | {"sha256": hashlib.sha256(text.encode()).hexdigest()}))
    with pytest.raises(ReadError, match="not a valid"):
        sf.load(tmp_path / "model.json")
