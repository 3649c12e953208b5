import re
from pathlib import Path

import pytest
from batches import make_readings
from jobs import BASE_TOML, make_job, run_job, write_batch

from subspace_fill import SubspaceError
from subspace_fill.pipeline.jobs import get_current_version, load_job
from subspace_fill.pipeline.jobs.config import translate_to_job_keys


def test_example_job_resolves_relative_paths(tmp_path, monkeypatch):
    plant = Path(__file__).resolve().parents[2] / "examples" / "plant"
    monkeypatch.chdir(tmp_path)
    job = load_job(plant / "job.toml")
    assert (job.name, job.output_directory, job.model.by) == ("plant", plant / "out", ["site"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE_TOML + "colums = ['a']", "colums is not a key. The keys there are: version, name, history"),
        (BASE_TOML + "gate.max = 1", "gate.max is not a key. The keys there are: max_flagged."),
        (BASE_TOML + "gate.max_flagged = 5", "gate.max_flagged must be a fraction from 0 to 1"),
        (BASE_TOML + "model.order_by = 'time'", "model.order_by is not a key"),
        (BASE_TOML + "min_file_age_seconds = 1", "key, time, settle_seconds, read"),
        (BASE_TOML + "gate = 0.05", "gate must be a table"),
        (BASE_TOML + "limit.alpha = 2", "limit.alpha must be between 0 and 1, such as 0.01; got limit.alpha = 2.0."),
        (
            BASE_TOML + "limit = { alpha = 0.1, max_residual = 2 }",
            "limit.alpha and limit.max_residual set the same threshold",
        ),
        (BASE_TOML + "read.decimal = 'x'", "read.decimal must be '.' or ','; got read.decimal = 'x'."),
        (BASE_TOML + "read.header_row = 'two'", "read.header_row = 'two': "),
        (BASE_TOML + "read.keys = 'id'", "read.keys is not a key. The keys there are: missing, separator"),
        (BASE_TOML + "model.causal = true", "model.causal = true requires a time column. Name it with time."),
        (BASE_TOML + "model.bounds.heat = [9, 1]", "got model.bounds = {'heat': [9.0, 1.0]}."),
        (BASE_TOML + "dask = { workers = 2, address = 'tcp://127.0.0.1:1' }", "dask: Give either"),
        (BASE_TOML + "columns = ['id', 'heat']", "'id' is a key"),
        (BASE_TOML + "version = 2", "version: Format 2 is newer"),
        (BASE_TOML.replace("= 2", "= 'two'"), "model.rank = 'two': "),
        (BASE_TOML.replace("= 2", "= 0"), "model.rank must be 'auto' or an integer from 1 to 100; got model.rank = 0."),
        (BASE_TOML.replace('"out"', '"."'), "history lies inside output"),
        (BASE_TOML.replace('output = "out"', ""), "output is required"),
        (BASE_TOML + "time = ", "is not valid TOML"),
    ],
)
def test_invalid_job_names_key(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(SubspaceError, match=re.escape(message)):
        load_job(tmp_path / "job.toml")


def test_warning_names_job_key(tmp_path):
    job = make_job(tmp_path, history=make_readings(600).fill_null(-200))
    write_batch(job, "a.csv", make_readings(100, 1).fill_null(-200))
    [run] = run_job(job)
    [history_warning] = get_current_version(load_job(job)).warnings
    [batch_warning] = run.read_summary()["input"]["warnings"]
    assert 'add "-200" to read.missing' in history_warning
    assert 'add "-200" to read.missing' in batch_warning


def test_flag_translates_to_boolean_key():
    assert (
        translate_to_job_keys("Pass --day-first or --month-first.")
        == "Set read.day_first = true or read.day_first = false."
    )


def test_translation_leaves_paths_unchanged():
    message = "time=2024/by=north/a.csv does not exist."
    assert translate_to_job_keys(message) == message
