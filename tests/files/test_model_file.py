"""Saving and loading the current model format."""

import base64
import copy
import hashlib
import json
import re

import numpy as np
import pytest
from fitted_cases import fit_case
from migration.write_fixtures import CASES, SENSORS
from polars.testing import assert_frame_equal
from tables import assert_filled

import subspace_fill as sf
from subspace_fill.core import hyperparameters
from subspace_fill.core.protocol import ConditionalModel
from subspace_fill.files import ReadError, model_file


def compute_results(model, batch):
    return [
        sf.fill(batch, model=model, interval=0.9, repair=True),
        sf.flag(batch, model=model),
        sf.explain(batch, model=model),
        sf.draw(batch, 2, model=model),
    ]


def write_document(path, document):
    """Write with a valid checksum, as a deliberate edit would."""
    text = json.dumps(document["model"], sort_keys=True, separators=(",", ":"))
    path.write_text(json.dumps(document | {"sha256": hashlib.sha256(text.encode()).hexdigest()}))


@pytest.fixture
def path(tmp_path):
    fit_case("rank")[0].save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize("case", CASES)
def test_round_trip_is_bitwise_and_self_contained(path, monkeypatch, case):
    model, batch = fit_case(case)
    expected = compute_results(model, batch)
    model.save(path)
    for name in filter(str.isupper, dir(hyperparameters)):
        monkeypatch.delattr(hyperparameters, name)
    loaded = sf.load(path)
    assert loaded.checksum == model.checksum == json.loads(path.read_text())["sha256"]
    for actual, result in zip(compute_results(loaded, batch), expected, strict=True):
        assert_frame_equal(actual, result, check_exact=True)
    filled, flagged, _, drawn = expected
    assert_filled(filled, batch, SENSORS)
    assert_filled(drawn.head(len(batch)), batch, SENSORS)
    assert 0 < flagged["subspace_flag"].mean() < 0.5


def test_cases_cover_every_stored_model():
    names = {
        type(part).__name__
        for case in CASES
        for part in fit_case(case)[0].fitted.predictor.find_models(ConditionalModel)
    }
    kinds = "Factor Transformed Robust Grouped Intercept CrossFitted TimeSeries Regime Constrained"
    assert names == {"Ensemble", "StudentTMixture", *(f"{kind}Model" for kind in kinds.split())}


def test_file_names_no_class(path):
    fit_case("ordered")[0].save(path)
    without_bytes = re.sub(r'"base64": "[^"]*"', "", path.read_text())
    assert not re.findall(r"[A-Z][a-z]+", without_bytes)


def test_file_size_is_independent_of_row_count(path, tmp_path):
    make_frame, options = CASES["rank"]
    sf.fit(make_frame(5000, np.random.default_rng(0)), **options).save(tmp_path / "long.json")
    assert (tmp_path / "long.json").stat().st_size < 1.1 * path.stat().st_size


def find_arrays(data, location=()):
    """Yield each array's location. Only the first item of a list is searched, since the others have the same codec."""
    if isinstance(data, dict) and "base64" in data:
        yield location
    elif isinstance(data, dict | list):
        for key, part in data.items() if isinstance(data, dict) else enumerate(data[:1]):
            yield from find_arrays(part, (*location, key))


def get_part(data, location):
    return get_part(data[location[0]], location[1:]) if location else data


def replace_array(record, transform):
    array = transform(np.frombuffer(base64.b64decode(record["base64"]), record["dtype"]).reshape(record["shape"]))
    record.update(shape=list(array.shape), base64=base64.b64encode(array.tobytes()).decode())


@pytest.mark.parametrize("case", ["total", "groups", "ordered_groups", "shutdown"])
def test_load_rejects_every_wrong_shape(path, case):
    fit_case(case)[0].save(path)
    document = json.loads(path.read_text())
    locations = list(find_arrays(document))
    assert len(locations) > 25
    for location in locations:
        record = get_part(document, location)
        original = dict(record)
        for axis in range(len(record["shape"])):
            # A factor model's own rank is free, up to its column count.
            repeats = 99 if location[-1] == "loadings" else 2
            replace_array(record, lambda array, axis=axis, repeats=repeats: array.repeat(repeats, axis))
            write_document(path, document)
            with pytest.raises(ReadError, match="not a valid model"):
                sf.load(path)
            record.update(original)


MIXTURE = ("predictor", "model", "model", "members", -1, "model")


@pytest.mark.parametrize(
    ("case", "location", "transform"),
    [
        ("mixture", (*MIXTURE, "means"), lambda array: array * np.nan),
        ("mixture", (*MIXTURE, "scale_matrices"), lambda array: -array),
        ("mixture", (*MIXTURE, "weights"), lambda array: 0 * array),
        ("rank", ("predictor", "model", "noise_variance"), lambda array: 0 * array),
        ("rank", ("predictor", "model", "loadings"), lambda array: array[:, :0]),
        ("ordered_groups", ("predictor", "model", "model_indices"), lambda array: array + 9),
        ("ordered_groups", ("predictor", "model", "model_indices"), lambda array: array - 9),
    ],
)
def test_load_rejects_invalid_values(path, case, location, transform):
    fit_case(case)[0].save(path)
    document = json.loads(path.read_text())
    replace_array(get_part(document["model"], location), transform)
    write_document(path, document)
    with pytest.raises(ReadError, match=r"not a valid model \(predictor"):
        sf.load(path)


def test_load_rejects_duplicate_group_keys(path):
    fit_case("groups")[0].save(path)
    document = json.loads(path.read_text())
    keys = document["model"]["table"]["group_keys"]
    keys[1] = keys[0]
    write_document(path, document)
    with pytest.raises(ReadError, match=r"not a valid model \(table"):
        sf.load(path)


@pytest.mark.parametrize("replacement", [None, "text", -1, [], {}, 1e400, 10**30])
def test_load_never_crashes_on_wrong_types(path, replacement):
    document = json.loads(path.read_text())
    rejected_count = 0
    for section, fields in document["model"].items():
        for location in [(section,), *((section, key) for key in (fields if isinstance(fields, dict) else ()))]:
            edited = copy.deepcopy(document)
            get_part(edited["model"], location[:-1])[location[-1]] = replacement
            write_document(path, edited)
            try:
                sf.load(path)
            except ReadError:
                rejected_count += 1
    assert rejected_count > 45


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: text.replace('"shape": [4', '"shape": [5', 1), "edited"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer"),
        (lambda text: text.replace('"version": 2', '"version": 1'), "not a valid version 1 model"),
        (lambda text: "[1]", "not a model"),
    ],
)
def test_load_rejects_changed_file(path, edit, message):
    path.write_text(edit(path.read_text()))
    with pytest.raises(ReadError, match=message):
        sf.load(path)


def test_load_rejects_oversized_file(path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_BYTES", 100)
    with pytest.raises(ReadError, match="too large"):
        sf.load(path)


def test_load_accepts_reformatted_file(path):
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), newline="\r\n")
    assert sf.load(path).checksum == fit_case("rank")[0].checksum
