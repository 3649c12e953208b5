import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from subspace_fill.files import WriteError, read_table, write_table
from subspace_fill.files.storage import find_files, stage_directory, stage_file

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links, modes and limits")


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_stage_file_exception_keeps_old_file(write_text_file, tmp_path):
    with pytest.raises(KeyboardInterrupt), stage_file(write_text_file("old", "out.csv")) as staging_path:
        staging_path.write_text("half")
        raise KeyboardInterrupt
    assert read_files(tmp_path) == {"out.csv": "old"}


def test_stage_file_kill_keeps_old_file(write_text_file, tmp_path):
    path = write_text_file("old", "out.csv")
    script = (
        "import os, sys; from subspace_fill.files.storage import stage_file\n"
        "with stage_file(sys.argv[1]) as path: path.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert path.read_text() == "old"
    assert find_files(f"{tmp_path}/**/*") == [path]


@posix_only
@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_write_table_full_disk_keeps_old_file(write_text_file, tmp_path, name):
    import resource

    pl.DataFrame({"x": np.random.default_rng(0).random(5000)}).write_csv(tmp_path / "in.csv")
    table = read_table(tmp_path / "in.csv")
    output = write_text_file("old", name)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(WriteError, match="Cannot write"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            write_table(table, table.frame, output)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output.read_text() == "old"
    assert set(read_files(tmp_path)) == {"in.csv", name}


@posix_only
def test_write_table_rejects_links_to_input(write_text_file, tmp_path):
    table = read_table(path := write_text_file("x,y\n1,2\n"))
    (tmp_path / "soft.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    for name in ("in.csv", "soft.csv", "hard.csv"):
        with pytest.raises(WriteError, match="never overwrites an input"):
            write_table(table, table.frame, tmp_path / name)


@posix_only
def test_stage_file_keeps_permissions(write_text_file):
    (path := write_text_file("old")).chmod(0o600)
    with stage_file(path) as staging_path:
        staging_path.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_stage_directory_creates_output_atomically(tmp_path):
    with stage_directory(tmp_path / "runs" / "out") as staging_directory:
        (staging_directory / "a.txt").write_text("a")
        assert not (tmp_path / "runs" / "out").exists()
    assert read_files(tmp_path / "runs" / "out") == {"a.txt": "a"}


def test_stage_directory_keeps_unrelated_files(write_text_file, tmp_path):
    write_text_file("old", "a.txt")
    write_text_file("mine", "notes.txt")
    with stage_directory(tmp_path, marker="a.txt") as staging_directory:
        (staging_directory / "a.txt").write_text("a")
        (staging_directory / "b.txt").write_text("b")
    assert read_files(tmp_path) == {"a.txt": "a", "b.txt": "b", "notes.txt": "mine"}


def test_stage_directory_rejects_overwriting_input(write_text_file, tmp_path):
    source = write_text_file("data", "filled.csv")
    with pytest.raises(WriteError, match="is an input"), stage_directory(tmp_path, [source]) as staging_directory:
        (staging_directory / "a.txt").write_text("a")
        (staging_directory / "filled.csv").write_text("new")
    assert read_files(tmp_path) == {"filled.csv": "data"}
