"""The headline and the counts at the top of the page."""

import re

import numpy as np
import polars as pl
import pytest
from batches import SENSORS, make_readings, set_value

import subspace_fill as sf

BATCH = make_readings(300)


def get_headline(frame, cols=SENSORS):
    return re.search(r'class="verdict (\w+)">\s*<h2>(.*?)</h2>', sf.report(frame, cols, rank=2).html).groups()


def add_noise_column(missing_count):
    noise = pl.Series("noise", np.random.default_rng(1).normal(size=len(BATCH)))
    return BATCH.with_columns(noise.scatter(np.arange(missing_count), None))


def test_headline_green_for_valid_batch():
    assert get_headline(BATCH) == ("passed", "✓ Passed")


def test_headline_amber_for_warning():
    assert get_headline(set_value(BATCH, "flow", [1, 2, 3, 4], -999)) == ("changed", "✓ Passed, with warnings")


def test_headline_amber_for_many_unreliable_fills():
    assert get_headline(add_noise_column(100), None) == ("changed", "✓ Passed, but many fills are in doubt")
    assert get_headline(add_noise_column(15), None) == ("passed", "✓ Passed")


def test_flag_count_red_only_beyond_chance():
    report = sf.report(BATCH, SENSORS, rank=2, alpha=0.05)
    assert report.summary.rows["flagged"] > 0
    assert '<div class="flagged">' not in report.html
    assert '<div class="flagged">' in sf.report(set_value(BATCH, "flow", [5, 9], 95), SENSORS, rank=2).html


def test_excluded_column_named_above_counts():
    with pytest.warns(sf.SubspaceWarning, match="empty"):
        page = sf.report(BATCH.with_columns(empty=pl.lit(None, pl.Float64)), rank=2).html
    assert page.index("every value is missing: empty") < page.index('id="counts"')
