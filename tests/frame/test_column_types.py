"""Inferred and declared column types, and sentinels that are found by their behaviour."""

import numpy as np
import polars as pl
import pytest
from simulations import simulate_low_rank, to_frame

import subspace_fill as sf


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_frame(row_count, rng):
    return to_frame(40 + simulate_low_rank(row_count, rng, column_count=6, rank=2))


def get_column_info(model, name):
    return model.column_types.filter(column=name).drop("column").row(0)


def make_typed_frame(rng):
    return make_frame(600, rng).with_columns(
        id=rng.permutation(600),
        mains=50.0,
        odometer=np.cumsum(rng.random(600)),
        site=rng.choice([210, 340, 355], 600),
        children=rng.poisson(1.5, 600),
    )


def test_column_types_are_inferred(rng):
    types = sf.fit(make_typed_frame(rng), rank=2).column_types
    assert types["type"].to_list() == ["continuous"] * 6 + ["identifier", "constant", "counter", "label", "continuous"]
    assert set(types["source"]) == {"inferred"}


def test_declared_types_override_and_persist(rng, tmp_path):
    frame = make_typed_frame(rng)
    sf.fit(frame, rank=2, column_types={"id": "continuous", "children": "identifier"}).save(tmp_path / "model.json")
    model = sf.load(tmp_path / "model.json")
    assert get_column_info(model, "id") == ("continuous", "declared", [])
    filled = sf.fill(frame[:5].with_columns(id=None, children=None), model=model)
    assert (filled["id"].null_count(), filled["children"].null_count()) == (0, 5)


@pytest.mark.parametrize(
    ("column_types", "message"),
    [({"c0": "price"}, "'label'"), ({"absent": "label"}, "'absent'"), (["c0"], "mapping"), ({"c0": 1}, "mapping")],
)
def test_invalid_column_types_raise(rng, column_types, message):
    with pytest.raises(sf.SubspaceError, match=message):
        sf.fill(make_frame(50, rng).lazy(), column_types=column_types)


def test_report_names_inferred_identifier(rng, tmp_path):
    sf.report(make_typed_frame(rng), rank=2).save(tmp_path / "report.html")
    assert "Taken for identifiers, so neither filled nor checked: id." in (tmp_path / "report.html").read_text()


def test_new_label_passes_and_sentinel_fails(rng):
    model = sf.fit(make_frame(1000, rng).with_columns(site=rng.choice([210, 340, 355], 1000), year=2031))
    batch = make_frame(300, rng).with_columns(site=7012, year=2032)
    assert sf.flag(batch, model=model)["subspace_flag"].mean() < 0.04
    assert sf.flag(batch.with_columns(site=-999), model=model)["subspace_flag"].all()


def test_changed_constant_is_flagged_and_kept(rng):
    model = sf.fit(make_frame(300, rng).with_columns(mains=50.0), rank=2)
    batch = make_frame(3, rng).with_columns(mains=pl.Series([50.0, 60.0, -999.0]))
    assert sf.flag(batch, model=model, alpha=1e-4)["subspace_suspect"].to_list() == [None, "mains", "mains"]
    assert sf.explain(batch, model=model, alpha=1e-4)["reason"].to_list() == ["unlike history", "impossible"]
    assert sf.fill(batch, model=model, repair=True)["mains"].to_list() == [50, 60, 50]


def test_distinct_integers_with_nonlinear_relation_are_continuous(rng):
    angle = rng.permutation(720)
    frame = make_frame(720, rng).with_columns(angle=angle, height=np.cos(np.radians(angle)) + rng.normal(0, 0.1, 720))
    assert get_column_info(sf.fit(frame, rank=2), "angle")[0] == "continuous"


@pytest.mark.parametrize("value", [0.0, -123.4, 55.5, 9999.0])
def test_contradicted_value_is_sentinel(rng, value):
    frame = make_frame(800, rng).with_columns(c2=pl.when(pl.Series(rng.random(800) < 0.25)).then(value).otherwise("c2"))
    assert get_column_info(sf.fit(frame, rank=2), "c2") == ("continuous", "inferred", [value])
    assert get_column_info(sf.fit(frame, rank=2, column_types={"c2": "continuous"}), "c2")[2] == []


@pytest.mark.parametrize("value", [0.0, 999.0])
def test_confirmed_value_is_no_sentinel(rng, value):
    load = np.where(rng.random(800) < 0.1, value, rng.normal(40, 3, 800))
    frame = pl.DataFrame({"load": load, "current": load / 7 + rng.normal(0, 0.1, 800), "other": rng.normal(size=800)})
    assert get_column_info(sf.fit(frame, rank=2), "load")[2] == []


def test_cumulative_type_requires_order_by(rng):
    with pytest.raises(sf.SubspaceError, match=r"'odometer'.*order_by"):
        sf.fit(make_typed_frame(rng), column_types={"odometer": "cumulative"})


def test_falling_column_cannot_be_cumulative(rng):
    with pytest.raises(sf.SubspaceError, match=r"'c0'.*falls"):
        sf.fit(make_frame(200, rng).with_row_index("time"), order_by="time", column_types={"c0": "cumulative"})


def test_ordered_types_are_inferred_and_overridden(rng):
    frame = make_typed_frame(rng).with_columns(time=pl.int_range(600), row=pl.int_range(600))
    model = sf.fit(frame, rank=2, order_by="time")
    assert [get_column_info(model, name)[0] for name in ("odometer", "row")] == ["cumulative", "cumulative"]
    assert get_column_info(sf.fit(frame.drop("odometer"), rank=2, order_by="time"), "row")[0] == "identifier"
    model = sf.fit(frame, rank=2, order_by="time", column_types={"odometer": "continuous", "row": "cumulative"})
    assert [get_column_info(model, name)[0] for name in ("odometer", "row")] == ["continuous", "cumulative"]


def test_draw_beyond_unproven_bound_is_null(rng):
    def simulate_weather(lower, upper):
        return to_frame(rng.uniform(lower, upper, (200, 1)) * [1, -4, -2] + [0, 300, 100] + rng.normal(size=(200, 3)))

    model = sf.fit(simulate_weather(6, 30), rank=1)
    batch = pl.concat([simulate_weather(-15, -10), simulate_weather(10, 20)]).with_columns(c0=None)
    assert sf.draw(batch, 1, model=model)["c0"].is_null().to_list() == [True] * 200 + [False] * 200
