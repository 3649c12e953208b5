import json

import numpy as np
import polars as pl
import pytest
from batches import SENSORS, make_readings, set_value

import subspace_fill as sf


@pytest.fixture(scope="module")
def model():
    return sf.fit(make_readings(1500), rank=2)


def test_counts_match_fill_and_flag(model):
    batch = make_readings(400, seed=1, missing_fraction=0.5)
    batch = pl.concat([batch, set_value(make_readings(3, seed=2, missing_fraction=0), "flow", [0, 1, 2], 90)])
    summary = batch.subspace.report(model=model).summary
    flags = sf.flag(batch, model=model)["subspace_flag"]
    missing_count, remaining_count = (sum(frame.null_count().row(0)) for frame in (batch, sf.fill(batch, model=model)))
    assert (summary.cells["filled"], summary.cells["left"]) == (missing_count - remaining_count, remaining_count)
    assert (summary.rows["flagged"], summary.rows["not_checkable"]) == (flags.sum(), flags.null_count())
    assert summary.limit["flags_by_chance"] == pytest.approx(0.01 * flags.count())
    assert 0 < remaining_count < missing_count / 2
    assert 3 <= flags.sum() < flags.count() / 2


def test_top_anomaly_has_key_and_finding(model):
    batch = make_readings(200, seed=1, missing_fraction=0)
    worst = sf.report(set_value(batch, "flow", [17], 91.2), model=model, key="id").summary.worst[0]
    assert worst.key == {"id": "00017"}
    assert worst.findings[0].startswith("flow is 91.2; the rest of the row suggests ")
    assert worst.suspects[0].expected == pytest.approx(batch["flow"][17], abs=1)


@pytest.mark.parametrize("row_count", [10, 30, 200])
def test_default_gate_separates_valid_from_corrupted(model, row_count):
    assert all(sf.report(make_readings(row_count, seed), model=model).passed for seed in range(1, 11))
    assert not sf.report(
        set_value(make_readings(row_count, 1), "flow", list(range(row_count // 2)), 90), model=model
    ).passed


def test_explicit_gate_is_exact(model):
    batch = set_value(make_readings(100, 1, missing_fraction=0), "flow", [1, 2, 3], 90)
    results = [sf.report(batch, model=model, alpha=1e-6, max_flagged=fraction).passed for fraction in (0.02, 0.03)]
    assert results == [False, True]


@pytest.mark.parametrize(
    "batch", [make_readings(5).clear(), make_readings(5, missing_fraction=1), make_readings(5).clear().lazy()]
)
def test_gate_fails_without_checkable_rows(model, batch):
    report = sf.report(batch, model=model)
    assert not report.passed
    assert "Nothing could be checked" in report.html


def test_unrelated_column_graded_none():
    report = sf.report(
        make_readings(600).with_columns(noise=np.random.default_rng(9).normal(size=600), one=1.0), rank=2
    )
    grades = {column.name: column.trust for column in report.summary.columns}
    assert grades == dict.fromkeys(SENSORS, "high") | {"noise": "none", "one": "constant"}
    assert "the other columns tell nothing about it" in report.html


def test_unseen_groups_are_counted():
    model = sf.fit(make_readings(300), rank=2, by="site")
    report = sf.report(make_readings(40, 1).with_columns(pl.col("site").replace("south", "east")), model=model)
    assert report.summary.rows["in_unseen_groups"] == 20
    assert "20 rows of groups that are not in the history" in report.html


@pytest.mark.parametrize("threshold", [{}, {"max_residual": 1.0}])
def test_infinite_cell_gives_strict_json(model, tmp_path, threshold):
    report = sf.report(set_value(make_readings(50, 1), "heat", [7], np.inf), model=model, **threshold)
    report.save(tmp_path / "summary.json")
    assert json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)["worst"][0]["row"] == 7
    assert "heat is inf" in report.html


def test_lazy_summary_matches_eager(model):
    batch = set_value(pl.concat([make_readings(1000, 1)] * 230), "flow", [220_000], 99)
    eager, lazy = (sf.report(frame, model=model).summary for frame in (batch, batch.lazy()))
    assert (lazy.rows, lazy.cells, lazy.columns) == (eager.rows, eager.cells, eager.columns)
    assert lazy.worst[0].row == lazy.worst[0].position == 220_000
    assert sum(lazy.score_series.flagged_counts) == lazy.rows["flagged"]
    assert lazy.cells["filled"] > 0
    assert 0 < lazy.rows["flagged"] < lazy.rows["total"] / 2


def test_extrapolated_fills_are_downgraded():
    report = sf.report(
        make_readings(600, missing_fraction=0).with_columns(pl.when(pl.col("flow") < 51).then("flow")), rank=2
    )
    assert [column.name for column in report.summary.columns if column.trust != "high"] == ["flow"]
    assert "with care: those in flow." in report.html


def test_pattern_names_give_same_counts():
    original = set_value(make_readings(300), "flow", [5], 95).select(SENSORS)
    renamed = original.clone()
    renamed.columns = ["*", "^speed$", *SENSORS[2:]]
    actual, expected = (sf.report(frame, rank=2).summary for frame in (renamed, original))
    assert (actual.rows, actual.cells) == (expected.rows, expected.cells)
    assert actual.score_series.missing_counts["^speed$"] == expected.score_series.missing_counts["heat"]
    assert actual.worst[0].suspects[0].column == "*"
    assert actual.cells["filled"] > 0
    assert 0 < actual.rows["flagged"] < actual.rows["total"] / 2
