import numpy as np
import polars as pl
import pytest

from subspace_fill.files import ReadOptions, Sentinel, find_sentinels, read_table, sentinels


@pytest.fixture
def search_columns(tmp_path):
    def search_columns(missing=(), **columns):
        pl.DataFrame(columns).write_parquet(tmp_path / "in.parquet")
        return find_sentinels(read_table(tmp_path / "in.parquet", ReadOptions(missing=missing)))

    return search_columns


def make_values(sentinel, std=5.0):
    values = np.random.default_rng(0).normal(20, std, 1000)
    values[::50] = sentinel
    return values


@pytest.mark.parametrize("sentinel", [-200, -999, -999.9, -999.25, 9999, 65535, 1e30])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_find_sentinels_detects_conventional_values(search_columns, sentinel, dtype):
    assert search_columns(x=make_values(sentinel).astype(dtype), y=make_values(20)) == [Sentinel(sentinel, {"x": 20})]


def test_sentinel_counted_only_where_detected(search_columns):
    (sentinel,) = search_columns(x=make_values(-200), wide=make_values(-200, std=300))
    assert sentinel.counts == {"x": 20}
    assert str(sentinel).endswith("pass --missing x=-200.")


def test_sentinel_of_all_columns_is_advised_once(search_columns):
    (sentinel,) = search_columns(x=make_values(-200), y=make_values(-200))
    assert str(sentinel).endswith("pass --missing -200.")


def test_detected_zero_is_counted_in_its_column(search_columns, monkeypatch):
    monkeypatch.setattr(sentinels, "detect_sentinels", lambda values: [(0.0,), ()])
    (sentinel,) = search_columns(x=make_values(0), rain=make_values(0))
    assert sentinel.counts == {"x": 20}
    assert str(sentinel).endswith("pass --missing x=0.")


def test_find_sentinels_detects_two_values(search_columns):
    values = make_values(-999)
    values[1:4] = -9999
    assert [sentinel.value for sentinel in search_columns(x=values)] == [-9999, -999]


def test_find_sentinels_ignores_declared_value(search_columns):
    assert search_columns(missing=[-200], x=make_values(-200)) == []


def test_find_sentinels_has_no_false_positives(search_columns):
    rng = np.random.default_rng(1)
    assert not search_columns(
        rain=np.where(rng.random(1000) < 0.8, 0, rng.gamma(2, 5, 1000)),
        off_or_on=make_values(0, std=0.1),
        codes=rng.choice([1, 2, 3, 99], 1000),
        sign=rng.choice([-1, 1], 1000),
        saturated=rng.normal(900, 80, 1000).clip(max=999),
        row=np.arange(1000),
        prices=rng.choice([9.99, 19, 29, 49, 59, 99, 149, 199, 299, 399, 499, 999], 1000),
        empty=np.full(1000, np.nan),
    )


def test_sampled_table_is_counted_in_full(search_columns, monkeypatch):
    monkeypatch.setattr(sentinels, "SAMPLE_CELLS", 1000)
    values = np.concatenate([np.tile(make_values(20), 8), np.tile(make_values(-999), 2)])
    assert search_columns(x=values) == [Sentinel(-999, {"x": 40})]
