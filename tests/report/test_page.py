import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from datetime import datetime

import polars as pl
import pytest
from batches import SENSORS, make_readings, set_value

import subspace_fill as sf
from subspace_fill.report import Run, render_index
from subspace_fill.report.formatting import format_number

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
MARKUP = '"><script>alert(1)</script>'


@pytest.fixture(scope="module")
def report():
    batch = set_value(make_readings(300), "flow", [5, 9], 95).with_columns(id=pl.lit(MARKUP), site=pl.lit(MARKUP))
    return sf.report(batch.rename({"flow": MARKUP}), rank=2, key="id", by="site", order_by="time")


def test_page_section_order(report):
    sections = re.findall(r'<section id="(\w+)"', report.html)
    assert sections == ["verdict", "drift", "counts", "worst", "columns", "charts", "about"]


def test_page_is_escaped_and_offline(report):
    assert "&lt;script&gt;" in report.html
    assert not re.search(r"<script|src=|href=|url\(|@import", report.html)
    assert html.escape(report.html) in report._repr_html_()


def test_page_size_is_bounded(report):
    columns = [replace(report.summary.columns[0], name="_&" * 500 + str(index)) for index in range(10_000)]
    assert len(sf.Report(replace(report.summary, columns=report.summary.columns + columns)).html.encode()) < 2e6


def test_sentinel_warning_precedes_counts():
    page = sf.report(set_value(make_readings(300), "flow", [1, 2, 3, 4], -999), SENSORS, rank=2).html
    assert page.index("-999 looks like a code") < page.index('id="counts"')


def test_format_number_precision():
    cases = [(1e9 + 0.26, 0.1), (41.234, None), (3.21e-9, None), (-0.001, 0.1), (1200.0, 10)]
    assert [format_number(*case) for case in cases] == ["1,000,000,000.3", "41.2", "3.21e-09", "0", "1,200"]


@pytest.mark.skipif(BROWSER is None, reason="neither Chromium nor Chrome is installed")
def test_pages_fit_phone_and_desktop(report, tmp_path):
    summary = json.loads(report.summary.to_json())
    run = Run.of(summary, name="long" * 30 + MARKUP, time=datetime(2025, 1, 1), model_version=1, link="report.html")
    pages = map(html.escape, [report.html, render_index([run] * 40)])
    frames = "".join(f'<iframe width="{width}" srcdoc="{page}"></iframe>' for page in pages for width in (375, 1100))
    script = """onload = () => document.title = [...document.querySelectorAll("iframe")].map(({contentDocument: d}) =>
        [d.documentElement.scrollWidth - d.documentElement.clientWidth, d.scripts.length,
         d.querySelector(".scores").getBoundingClientRect().width > 200]).join(" ")"""
    (tmp_path / "page.html").write_text(f'<meta charset="utf-8">{frames}<script>{script}</script>', encoding="utf_8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if os.name == "posix" and os.geteuid() == 0 else []
    command = [BROWSER, *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    assert (
        b"<title>0,0,true 0,0,true 0,0,true 0,0,true</title>"
        in subprocess.run(command, capture_output=True, timeout=90).stdout
    )
