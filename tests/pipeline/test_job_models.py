import polars as pl
import pytest
from batches import make_readings, set_value
from jobs import BASE_TOML, add_offset, make_job, run_job, write_batch

import subspace_fill as sf
from subspace_fill.pipeline.jobs import Version, get_current_version, load_job, refit_model


def test_refit_promotes_and_pin_reverts(tmp_path):
    job = make_job(tmp_path, "gate.max_flagged = 0.5", history=make_readings(25))
    write_batch(job, "a.csv", make_readings(1500, 1))
    [first] = run_job(job)
    version = refit_model(load_job(job))
    assert (version.number, version.promoted, version.batches) == (2, True, ["a.csv"])
    assert refit_model(load_job(job)) is None
    write_batch(job, "b.csv", make_readings(100, 2))
    [second] = run_job(job)
    job.write_text(job.read_text() + "\nrefit.pin = 1")
    write_batch(job, "c.csv", make_readings(100, 3))
    [third] = run_job(job)
    assert [run.model for run in (first, second, third)] == [1, 2, 1]
    assert second.read_summary()["model"]["sha256"] == version.sha256 != first.read_summary()["model"]["sha256"]


def test_worse_refit_is_not_promoted(tmp_path):
    job = make_job(tmp_path)
    write_batch(job, "a.csv", make_readings(600, 1))
    run_job(job)
    pl.concat([make_readings(600), add_offset(make_readings(2000, 5), 2)]).write_csv(tmp_path / "history.csv")
    assert not refit_model(load_job(job)).promoted
    assert (get_current_version(load_job(job)).number, len(Version.read_all(load_job(job)))) == (1, 2)


@pytest.mark.parametrize(("offset", "status"), [(9, "failed"), (0.25, "passed")])
def test_refit_excludes_failed_and_drifted_batches(tmp_path, offset, status):
    job = make_job(tmp_path, "gate.max_flagged = 0.3")
    write_batch(job, "a.csv", make_readings(600, 1))
    write_batch(job, "b.csv", add_offset(make_readings(3000, 2), offset))
    assert run_job(job)[1].status == status
    version = refit_model(load_job(job))
    assert version.batches == ["a.csv"]
    assert sf.flag(add_offset(make_readings(200, 3)), model=sf.load(version.model))["subspace_flag"].mean() > 0.9


def test_new_settings_fit_all_history_partitions(tmp_path):
    job = make_job(tmp_path)
    run_job(job)
    for index in range(3):
        write_batch(job, f"../parts/{index}.parquet", make_readings(100, index))
    job.write_text(BASE_TOML.replace("history.csv", "parts") + "columns = ['flow', 'heat', 'speed', 'load']")
    run_job(job)
    model = sf.load(get_current_version(load_job(job)).model)
    assert (model.table.row_count, model.columns) == (300, ["flow", "heat", "speed", "load"])


def test_new_sentinel_triggers_refit(tmp_path):
    job = make_job(tmp_path, history=set_value(make_readings(600), "heat", list(range(300)), -200))
    run_job(job)
    job.write_text(BASE_TOML + "read.missing = -200")
    run_job(job)
    declared = make_job(tmp_path / "declared", history=set_value(make_readings(600), "heat", list(range(300)), None))
    assert get_current_version(load_job(job)).sha256 == refit_model(load_job(declared)).sha256


def test_new_key_column_triggers_refit(tmp_path):
    job = make_job(tmp_path)
    run_job(job)
    job.write_text(BASE_TOML.replace('key = "id"', 'key = ["id", "level"]'))
    run_job(job)
    assert "level" not in sf.load(get_current_version(load_job(job)).model).columns


def test_unknown_pin_raises(tmp_path):
    with pytest.raises(sf.OptionError, match=r"refit\.pin = 4"):
        run_job(make_job(tmp_path, "refit.pin = 4"))
