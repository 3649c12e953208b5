"""The core on NumPy arrays, the contract of `ConditionalModel`, and the two extension points."""

from dataclasses import FrozenInstanceError, dataclass, fields, replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from fitted_cases import fit_case, make_case_frame
from migration.write_fixtures import CASES
from polars.testing import assert_frame_equal
from simulations import mask_at_random, simulate_curve, simulate_low_rank
from tables import add_offsets, compute_fill_rmse, make_rank2_frame, mask_random_cells

import subspace_fill as sf
from subspace_fill.config import FitConfig, Threshold
from subspace_fill.core.anomaly import ROW_STATISTICS
from subspace_fill.core.data import Dataset, PredictionMode
from subspace_fill.core.detection import RowDetector
from subspace_fill.core.factor_model import FactorModel
from subspace_fill.core.grouped import InterceptModel
from subspace_fill.core.model import fit_model
from subspace_fill.core.preprocessing import COLUMN_TYPES, ColumnType
from subspace_fill.core.protocol import ConditionalModel
from subspace_fill.core.timeseries.model import TimeSeriesModel
from subspace_fill.core.transforms import TransformedModel
from subspace_fill.files import ReadError
from subspace_fill.frame.execution import map_chunks


@pytest.fixture(scope="module", params=["linear", "mixture", "grouped", "ordered"])
def array_case(request):
    """A model fitted on 1,000 rows, and the masked and actual values of 1,000 later rows."""
    rng = np.random.default_rng(0)
    row_indices = np.arange(2000)
    actual = simulate_low_rank(2000, rng, noise_std=0.1, autocorrelation=0.9 * (request.param == "ordered"))
    keys = {}
    options = {"rank": 3}
    if request.param == "mixture":
        actual = simulate_curve(2000, rng)
        options = {}
    elif request.param == "grouped":
        keys = {"groups": row_indices % 5}
        actual += rng.normal(size=(5, 12))[keys["groups"]]
        options["by"] = "group"
    elif request.param == "ordered":
        keys = {"times": row_indices.astype(float)}
        options["order_by"] = "time"
    data = Dataset(mask_at_random(actual, 0.1, rng).T.copy(), **keys)
    model = fit_model(data.take_rows(row_indices[:1000]), FitConfig.from_options(options))
    return model, data.take_rows(row_indices[1000:]), actual[1000:].T


def compute_scaled_errors(values, data, actual):
    """Return the errors of the missing cells in column standard deviations. The observed cells must be unchanged."""
    is_missing = np.isnan(data.values)
    np.testing.assert_array_equal(values[~is_missing], data.values[~is_missing])
    return ((values - actual) / actual.std(axis=1, keepdims=True))[is_missing]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_array_fill_is_accurate(array_case):
    model, data, actual = array_case
    filled, lower, upper = model.impute_values(data, 0.9)
    assert compute_rms(compute_scaled_errors(filled, data, actual)) < 0.15
    assert ((lower <= actual) & (actual <= upper))[np.isnan(data.values)].mean() == pytest.approx(0.9, abs=0.05)


def test_array_draw_matches_fill_error(array_case):
    model, data, actual = array_case
    [filled] = model.impute_values(data)
    drawn = model.sample_values(data, np.arange(len(data)), (0, 0))
    fill_errors = compute_scaled_errors(filled, data, actual)
    deviations = compute_scaled_errors(drawn, data, actual) - fill_errors
    assert np.median(np.abs(deviations)) == pytest.approx(np.median(np.abs(fill_errors)), rel=0.25)


def test_array_flag_finds_outliers(array_case):
    model, data, actual = array_case
    is_outlier = np.arange(len(data)) % 20 == 10
    values = data.values.copy()
    values[1, is_outlier] = actual[1, is_outlier] + 2 * actual[1].std()
    result = RowDetector(model, Threshold(alpha=0.01)).flag(data.with_values(values))
    assert np.mean(result.suspects[is_outlier] == 1) > 0.9
    assert np.mean(result.flags[is_outlier] == 1) > 0.95
    assert np.mean(result.flags[~is_outlier] == 0) > 0.97


def get_child_data(parent, data):
    """Return `data` as `parent` passes it to its children."""
    match parent:
        case TransformedModel():
            return parent.transform(data)
        case InterceptModel():
            return parent.center_groups(data)
    return data


def walk_tree(model, data):
    """Yield each model in the tree, with `data` in that model's columns and units."""
    yield model, data
    children = []
    model.map_children(lambda child: children.append(child) or child)
    for child in children:
        yield from walk_tree(child, get_child_data(model, data))


@cache
def list_nodes(case):
    model, _ = fit_case(case)
    data, *_ = map_chunks(make_case_frame(case), model, lambda chunk: chunk.data)
    return list(walk_tree(model.fitted.predictor, data.with_values(model.fitted.preprocessor.transform(data.values))))


@pytest.fixture(params=CASES)
def nodes(request):
    return list_nodes(request.param)


def find_fillable_cells(data):
    """Return the missing cells of the rows that have at least three observed ones."""
    is_missing = np.isnan(data.values)
    return is_missing & ((~is_missing).sum(axis=0) >= 3)


def assert_observed_cells_preserved(values, data):
    """A wrapper that changes units may round them."""
    expected = data.values
    is_observed = ~np.isnan(expected)
    np.testing.assert_allclose(values[is_observed], expected[is_observed], rtol=1e-9, atol=1e-9)


def test_find_models_matches_map_children(nodes):
    assert [model for model, _ in nodes] == list(nodes[0][0].find_models(ConditionalModel))


def test_models_are_frozen(nodes):
    for model, _ in nodes:
        with pytest.raises(FrozenInstanceError):
            setattr(model, fields(model)[0].name, None)


def test_predict_returns_requested_moments(nodes):
    for model, data in nodes:
        mean_only, with_variance, leave_one_out = (model.predict(data, mode) for mode in PredictionMode)
        is_fillable = find_fillable_cells(data)
        is_observed = ~np.isnan(data.values)
        # Least squares has no prior, so a row with fewer observed cells than the rank of 2 has no solution.
        is_least_squares = any(leaf.least_squares for leaf in model.find_models(FactorModel))
        is_determined = is_observed.sum(axis=0) >= 2 * is_least_squares
        is_observed &= is_determined
        assert is_fillable.any()
        assert mean_only.variance.size == 0
        np.testing.assert_allclose(mean_only.mean, with_variance.mean, rtol=1e-9, atol=1e-9)
        assert_observed_cells_preserved(mean_only.mean, data)
        for prediction, mask in [(with_variance, is_fillable), (leave_one_out, is_fillable | is_observed)]:
            assert prediction.mean.shape == prediction.variance.shape == data.values.shape
            assert prediction.distance.shape == prediction.observed_count.shape == (len(data),)
            assert np.isfinite(prediction.mean[mask]).all()
            assert (prediction.variance[mask] > 0).all()
        # Only a constant regime predicts an observed cell exactly.
        assert (leave_one_out.mean != data.values)[is_observed].mean() > 0.9
        np.testing.assert_array_equal(leave_one_out.distance >= 0, is_determined)
        np.testing.assert_array_equal(leave_one_out.observed_count, np.isfinite(data.values).sum(axis=0))


@pytest.mark.parametrize("mode", PredictionMode)
def test_prediction_arrays_belong_to_caller(nodes, mode):
    for model, data in nodes:
        original = data.values.copy()
        prediction = model.predict(data, mode)
        expected = prediction.mean.copy()
        for array in (prediction.mean, prediction.variance, prediction.distance, prediction.observed_count):
            array[...] = -1
        np.testing.assert_array_equal(data.values, original)
        np.testing.assert_array_equal(model.predict(data, mode).mean, expected)


@pytest.mark.parametrize("mode", PredictionMode)
def test_predict_without_context_is_rowwise(nodes, mode):
    for model, data in nodes:
        assert bool(model.context_row_count) == any(model.find_models(TimeSeriesModel))
        if not model.context_row_count:
            rows = np.arange(len(data))[::-3]
            actual = model.predict(data.take_rows(rows), mode).mean
            expected = model.predict(data, mode).mean[:, rows]
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def test_predict_ignores_masked_outliers(nodes):
    for model, data in nodes:
        is_infinite = np.zeros(data.values.shape, bool)
        is_infinite[0, ::7] = True
        with_infinity = data.with_values(np.where(is_infinite, np.inf, data.values))
        cleaned = model.mask_outliers(with_infinity).values
        assert np.isnan(cleaned[is_infinite]).all()
        assert (np.isnan(cleaned) | (cleaned == data.values)).all()
        actual, expected = (
            model.predict(variant, PredictionMode.MEAN).mean
            for variant in (with_infinity, data.mask_cells(is_infinite))
        )
        is_compared = find_fillable_cells(data) & ~is_infinite
        np.testing.assert_allclose(actual[is_compared], expected[is_compared], rtol=1e-9, atol=1e-9)


def test_evidence_starts_with_row_prediction(nodes):
    for model, data in nodes:
        first, *_ = model.compute_evidence(data).predictions
        assert first.mean.shape == first.variance.shape == data.values.shape
        is_observed = ~np.isnan(data.values)
        expected = model.predict(data, PredictionMode.LEAVE_ONE_OUT)
        np.testing.assert_array_equal(first.mean[is_observed], expected.mean[is_observed])


@dataclass(frozen=True)
class GaussianSampler:
    """A `Sampler` whose variates are looked up by row and stream, in arrays of shape (row_count, stream_count)."""

    uniforms: np.ndarray
    normals: np.ndarray

    @classmethod
    def from_seed(cls, seed, row_count):
        rng = np.random.default_rng(seed)
        return cls(rng.random((row_count, 101)), rng.normal(size=(row_count, 101)))

    def take_rows(self, rows):
        return replace(self, uniforms=self.uniforms[rows], normals=self.normals[rows])

    def generate_uniforms(self, rows, streams):
        return self.uniforms[rows, streams % self.uniforms.shape[1]]

    def generate_normals(self, rows, streams):
        return self.normals[rows, streams % self.normals.shape[1]]

    def compute_values(self, prediction, cells, normals):
        return prediction.mean[cells] + np.sqrt(prediction.variance[cells]) * normals


def test_sample_depends_only_on_sampler(nodes):
    for model, data in nodes:
        original = data.values.copy()
        first, repeated, other = (model.sample(data, GaussianSampler.from_seed(seed, len(data))) for seed in (0, 0, 1))
        np.testing.assert_array_equal(data.values, original)
        np.testing.assert_array_equal(first, repeated)
        assert_observed_cells_preserved(first, data)
        assert np.isfinite(first[find_fillable_cells(data)]).all()
        # An exact constraint leaves a row's only missing cell nothing to vary.
        is_missing = np.isnan(data.values)
        assert (first != other)[is_missing & (is_missing.sum(axis=0) == 2)].mean() > 0.4


def describe_structure(model):
    parts = model.find_models(ConditionalModel)
    return [(type(part), part.rank if isinstance(part, FactorModel) else None) for part in parts]


def test_refit_keeps_structure(nodes):
    # Fold models and ensemble members repeat one structure, so the first of each is enough.
    distinct_nodes = {tuple(describe_structure(model)): (model, data) for model, data in reversed(nodes)}
    for model, data in distinct_nodes.values():
        before = model.predict(data, PredictionMode.MEAN).mean
        refitted = model.refit(model.mask_outliers(data), np.random.default_rng(0))
        assert describe_structure(refitted) == describe_structure(model)
        np.testing.assert_array_equal(model.predict(data, PredictionMode.MEAN).mean, before)
        after = refitted.predict(data, PredictionMode.MEAN).mean
        is_fillable = find_fillable_cells(data)
        assert np.isfinite(after[is_fillable]).all()
        assert not np.array_equal(after[is_fillable], before[is_fillable])


class WrappedAngle(ColumnType):
    """Degrees that cluster on both sides of zero. The parameter is an angle that no value is near."""

    parameter_count = 1

    def find_columns(self, sample, candidates):
        lower, upper = sample.value_range
        return np.flatnonzero(candidates & (lower < 10) & (upper > 350)).tolist()

    def fit_parameters(self, observed):
        return (180.0,)

    def encode_values(self, values, parameters, is_ordered):
        return (values - parameters) % 360

    def decode_values(self, predicted, parameters):
        return (predicted + parameters) % 360


def make_angle_frame(row_count, seed):
    frame = make_rank2_frame(row_count, seed)
    return frame.with_columns(h=(frame["h"] - 10) * 20 % 360)


def test_registered_column_type_takes_effect(monkeypatch, tmp_path):
    # An error across zero would count as 360 degrees.
    actual = make_angle_frame(200, seed=1).filter(pl.col("h").is_between(3, 350))
    masked = mask_random_cells(actual, 0.3, columns=["h"])
    corrupted = add_offsets(actual, [7], h=5)
    default_model = sf.fit(make_angle_frame(400, seed=0), rank=2)
    assert compute_fill_rmse(sf.fill(masked, model=default_model), masked, actual) > 20
    assert not sf.flag(corrupted, model=default_model)[7, "subspace_flag"]

    with monkeypatch.context() as patch:
        patch.setitem(COLUMN_TYPES, "wrapped_angle", WrappedAngle())
        model = sf.fit(make_angle_frame(400, seed=0), rank=2)
        model.save(tmp_path / "model.json")
        for version in (model, sf.load(tmp_path / "model.json")):
            assert [column.type for column in version.table.columns] == ["continuous"] * 7 + ["wrapped_angle"]
            assert compute_fill_rmse(sf.fill(masked, model=version), masked, actual) < 1
            flagged = sf.flag(corrupted, model=version, alpha=1e-3)
            assert flagged["subspace_flag"].arg_true().to_list() == [7]
            assert flagged[7, "subspace_suspect"] == "h"
    with pytest.raises(ReadError, match="type"):
        sf.load(tmp_path / "model.json")


def compute_inverse_distance(evidence, values):
    """An `AnomalyStatistic` of rows that are implausibly close to the mean, as after a mean fill."""
    prediction = evidence.predictions[0]
    return [prediction.observed_count / np.maximum(prediction.distance, 1e-12)]


def test_registered_statistic_takes_effect(monkeypatch, tmp_path):
    training_data = make_rank2_frame(1000)
    batch = training_data.mean().vstack(make_rank2_frame(20_000, seed=1))
    default_model = sf.fit(training_data, rank=2)
    default_flags = sf.flag(batch, model=default_model)
    assert default_flags[0, "subspace_flag"] is False

    with monkeypatch.context() as patch:
        patch.setitem(ROW_STATISTICS, "inverse_distance", compute_inverse_distance)
        model = sf.fit(training_data, rank=2)
        flagged = sf.flag(batch, model=model)
        assert flagged[0, "subspace_flag"] is True
        assert 0.005 < flagged["subspace_flag"][1:].mean() < 0.025
        model.save(tmp_path / "model.json")
        assert_frame_equal(sf.flag(batch, model=sf.load(tmp_path / "model.json")), flagged, check_exact=True)
        # A model keeps the statistics that it was calibrated on.
        assert_frame_equal(sf.flag(batch, model=default_model), default_flags, check_exact=True)
    with pytest.raises(ReadError, match="statistics"):
        sf.load(tmp_path / "model.json")
