"""The declared missing values: `VALUE` for every column, and `COLUMN=VALUE` for one."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from ..column_names import format_names, select_column
from ..errors import ColumnError
from .parsing import get_null_values, is_number
from .table import RawTable, match_names, normalize_name

type Entry = str | int | float

MISSING_FLAGS = re.compile(r"""(?: ?--missing (?:'[^']*'(?:"'"'[^']*')*|[^\s']*[^\s'.,]))+""")
"""Matches the result of `format_missing_flags` in a message."""

_ALL_COLUMNS = "*"


@dataclass(frozen=True)
class MissingValues:
    """The entries of `ReadOptions.missing`, resolved against a table's columns."""

    common: Sequence[Entry]
    by_column: Mapping[str, Sequence[str]]

    @classmethod
    def from_entries(cls, entries: Sequence[Entry], source: RawTable, raw_frame: pl.LazyFrame) -> Self:
        """An entry with `=` that names no column is a word if it cannot be a name, or if a cell holds it."""
        common: list[Entry] = []
        by_column: dict[str, list[str]] = {}
        known_names = set(map(normalize_name, source.names))
        for entry in entries:
            splits = list(_iterate_splits(entry))
            if matches := [(name, value) for name, value in splits if normalize_name(name) in known_names]:
                name, value = matches[-1]
                [column] = match_names([name.strip()], source.names, source.path)
                by_column.setdefault(column, []).append(value)
            elif splits and splits[0][0] == _ALL_COLUMNS:
                common.append(splits[0][1])
            elif not (splits and re.search(r"\w", splits[0][0])) or _contains_word(raw_frame, str(entry)):
                common.append(entry)
            else:
                raise ColumnError(
                    f"The missing value {entry!r} is of the form COLUMN=VALUE, but {source.path} has no column "
                    f"{splits[0][0]!r}. Its columns are {format_names(source.names)}. "
                    f"If the whole text is a word for any column, write {f'{_ALL_COLUMNS}={entry}'!r}."
                )
        return cls(common, by_column)

    def get_values(self, name: str) -> list[Entry]:
        return [*self.common, *self.by_column.get(name, ())]


def _iterate_splits(entry: Entry) -> Iterator[tuple[str, str]]:
    """Yield each reading as a column and a value, since either may contain `=`."""
    text = str(entry)
    for match in re.finditer("(?<=.)=", text):
        yield text[: match.start()], text[match.end() :]


def _contains_word(raw_frame: pl.LazyFrame, word: str) -> bool:
    names = [name for name, dtype in raw_frame.collect_schema().items() if dtype == pl.String]
    matches = (select_column(name).str.strip_chars().str.to_lowercase() == word.strip().lower() for name in names)
    return bool(names and raw_frame.select(pl.any_horizontal(matches).any()).collect().item())


def get_header_null_values(entries: Sequence[Entry]) -> frozenset[str]:
    """Return the null values for finding the header. Columns have no names yet, so each one's words count in all."""
    words = [value for entry in entries for _, value in _iterate_splits(entry) if not is_number(value)]
    return get_null_values([*entries, *words])


def format_missing_flags(entries: Iterable[str]) -> str:
    """Return the options that declare `entries`, quoted for a POSIX shell."""
    return " ".join(f"--missing {shlex.quote(entry)}" for entry in entries)
