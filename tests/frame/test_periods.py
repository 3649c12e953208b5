"""The declaration of `periods`: its forms, its units and its storage."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from tables import make_rank2_series

import subspace_fill as sf
from subspace_fill.config import FitConfig

DAY = 86_400e6
NUMERIC = make_rank2_series(100)
HOURLY = NUMERIC.with_columns(t=datetime(2024, 1, 1) + pl.duration(hours="t"))


@pytest.mark.parametrize(
    ("periods", "expected"),
    [
        (None, None),
        ([], ()),
        ("1d12h", (1.5 * DAY,)),
        (["1y", "1w", timedelta(days=1), "24h"], (DAY, 7 * DAY, 365.2425 * DAY)),
        (timedelta(milliseconds=20), (20_000,)),
        ([168, 24.5], (24.5, 168)),
    ],
)
def test_periods_have_units_of_times(periods, expected):
    assert FitConfig.from_options({"order_by": "t", "periods": periods}).get_periods() == pytest.approx(expected)


def test_periods_survive_saving(tmp_path):
    sf.fit(HOURLY, rank=2, order_by="t", periods=[timedelta(hours=12), "1d"]).save(tmp_path / "model.json")
    assert sf.load(tmp_path / "model.json").config.periods == ("12h", "1d")


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (HOURLY, {"periods": "1d"}, "periods= requires a time column"),
        (HOURLY, {"order_by": "t", "periods": ["1d", 24]}, "durations such as '1d', since 't' holds dates"),
        (NUMERIC, {"order_by": "t", "periods": "1d"}, "numbers in the units of 't'"),
        *((HOURLY, {"order_by": "t", "periods": value}, "positive") for value in ("daily", 0, True, float("nan"))),
    ],
)
def test_invalid_periods(frame, options, message):
    with pytest.raises(sf.OptionError, match=message):
        sf.fill(frame.lazy(), **options)
