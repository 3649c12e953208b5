"""Finding input files, and writing outputs atomically: to a hidden staging directory, then fsync, then rename."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from .errors import ReadError, WriteError, summarize_error

type Format = Literal["csv", "excel", "parquet"]
type PathLike = str | os.PathLike[str]

FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
STAGING_PREFIX = ".partial-"


def get_format(path: Path) -> Format:
    if path.suffix.lower() not in FORMATS:
        raise ReadError(f"{path} is not of a known type. Its name must end in one of {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def get_output_suffix(path: Path) -> str:
    """Return the suffix of an output in the format of the input `path`."""
    return ".xlsx" if get_format(path) == "excel" else path.suffix.lower()


def is_table(path: Path) -> bool:
    # Excel creates a ~$ lock file beside an open workbook.
    return path.suffix.lower() in FORMATS and not path.name.startswith((".", "~$")) and path.is_file()


def is_plain_text(path: Path) -> bool:
    """A .txt file in a directory of tables is usually a README, so it is read only if a path or pattern selects it."""
    return path.suffix.lower() == ".txt"


def is_pattern(text: str) -> bool:
    return not set(text).isdisjoint("*?[")


def find_files(inputs: PathLike | Sequence[PathLike]) -> list[Path]:
    """Return each file once, in the order of `inputs`, and by name within a directory or glob. It may be empty."""
    files: dict[Path, Path] = {}
    for entry in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        for path in _expand_path(Path(entry).expanduser()):
            files.setdefault(path.resolve(), path)
    return list(files.values())


def _expand_path(path: Path) -> list[Path]:
    if path.is_file():  # Tested first, because x[1].csv is both a file name and a pattern.
        return [path]
    if path.is_dir():
        return sorted(file for file in path.iterdir() if is_table(file) and not is_plain_text(file))
    if not is_pattern(str(path)):
        raise ReadError(f"{path} does not exist." if not path.exists() else f"{path} is not a regular file.")
    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    return sorted(filter(is_table, map(Path, matches)))


def validate_output_path(output: PathLike, inputs: Sequence[PathLike]) -> None:
    """Raise if `output` is one of `inputs` under any name, or exists and is not a regular file."""
    path = Path(output)
    if not path.exists():
        return
    if not path.is_file():
        raise WriteError(f"{path} exists and is not a regular file. Choose another output.")
    if any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise WriteError(f"{path} is an input, and an output never overwrites an input. Choose another output.")


@contextmanager
def stage_file(output: PathLike, inputs: Sequence[PathLike] = ()) -> Iterator[Path]:
    """Yield a staging path, which atomically replaces `output` if the block raises no exception."""
    with _raise_as_write_error(output):
        validate_output_path(output, inputs)
        target = Path(output).resolve()  # Follow a symbolic link, as `open` does.
        with _create_staging_directory(target.parent) as staging_directory:
            staging_path = staging_directory / Path(output).name
            yield staging_path
            _prepare_rename(staging_path, target)
            staging_path.replace(target)
            _sync_path(target.parent)


@contextmanager
def stage_directory(output: PathLike, inputs: Sequence[PathLike] = (), *, marker: str | None = None) -> Iterator[Path]:
    """Yield an empty staging directory, whose files move to `output` if the block raises no exception.

    A new directory is created by one rename. In an existing one, unrelated files are kept, and no system call replaces
    several files at once. The old files are therefore removed before the new ones are renamed, so that the files of
    two runs never coexist.

    Args:
        output: The output directory.
        inputs: Files that must not be replaced.
        marker: The name of the file that is removed first and renamed last. If it exists, the output is complete.
    """
    directory = Path(output).resolve()
    with _raise_as_write_error(output):
        if directory.exists() and not directory.is_dir():
            raise WriteError(f"{output} is a file, but the output must be a directory. Choose another output.")
        with _create_staging_directory(directory if directory.exists() else directory.parent) as staging_directory:
            yield staging_directory
            staging_paths = sorted(staging_directory.iterdir(), key=lambda path: path.name == marker)
            for path in staging_paths:
                validate_output_path(directory / path.name, inputs)
                _prepare_rename(path, directory / path.name)
            if directory.exists():
                for path in reversed(staging_paths):
                    (directory / path.name).unlink(missing_ok=True)
                for path in staging_paths:
                    path.replace(directory / path.name)
            else:
                staging_directory.rename(directory)
                _sync_path(directory.parent)
            _sync_path(directory)


def write_text(output: PathLike, text: str, inputs: Sequence[PathLike] = ()) -> None:
    """Write `text` atomically as UTF-8. It may quote a file name that is not valid Unicode."""
    with stage_file(output, inputs) as staging_path:
        staging_path.write_bytes(text.encode(errors="replace"))


@contextmanager
def _raise_as_write_error(output: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {output}: {summarize_error(error)}.") from error


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    # Not mkdtemp, whose mode of 0o700 would remain after the rename.
    directory = parent / f"{STAGING_PREFIX}{secrets.token_hex(6)}"
    directory.mkdir(parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _prepare_rename(staging_path: Path, target: Path) -> None:
    _sync_path(staging_path)  # A full disk may not be reported before this.
    if target.exists():
        shutil.copymode(target, staging_path)


def _sync_path(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a directory.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
