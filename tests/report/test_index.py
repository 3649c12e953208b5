import json
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from batches import SENSORS, make_readings

import subspace_fill as sf
from subspace_fill.report import Run, render_index, save_index

START = datetime(2025, 1, 1, tzinfo=UTC)
PASSED_RUN = Run("valid.csv", START, "passed", "No row is flagged.", "v1", "valid/report.html", 100, 0.01, 0.05, 0.02)


def test_index_shows_latest_run_first(tmp_path):
    batch = make_readings(200, 1).with_columns(pl.col("heat") + 3)
    summary = json.loads(sf.report(batch, model=sf.fit(make_readings(500), rank=2)).summary.to_json())
    run = Run.of(summary, name="b.csv", time=START + timedelta(1), model_version=2, link="b #1/report.html")
    assert (run.status, run.relation_drift, run.model_version) == ("failed", ("heat",), "2")
    assert run.missing_fraction == pytest.approx(sum(batch[SENSORS].null_count().row(0)) / 1200)
    save_index([run, PASSED_RUN], tmp_path / "index.html")
    page = (tmp_path / "index.html").read_text(encoding="utf_8")
    assert re.findall(r'href="(.*?)"', page) == ["b%20%231/report.html"] * 2 + ["valid/report.html"]
    assert "Relations moved: heat" in page


def test_index_shows_empty_and_unreadable():
    assert "No batch has been checked yet" in render_index([])
    page = render_index([Run.unreadable(name="cut.csv", time=START, problem="It ends in line 3.")])
    assert "1 unreadable" in page
    assert "It ends in line 3." in page


def test_index_escapes_user_text():
    text = '"><script>'
    run = replace(PASSED_RUN, name=text, reason=text, model_version=text, relation_drift=(text,), link="javascript:x")
    assert not re.search(r'<script|href="javascript:', render_index([run], title=text))


def test_large_index_keeps_old_failure():
    runs = [
        replace(PASSED_RUN, time=START + timedelta(hours=index), model_version=f"v{index}") for index in range(20_000)
    ]
    runs[7] = replace(runs[7], name="old.csv", status="failed", flagged_fraction=0.5)
    page = render_index(runs)
    assert len(page.encode()) < 400_000
    assert page.count('<rect class="flagged"') == 1
    assert "old.csv" in page
