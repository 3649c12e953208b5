"""The options of reading a table. The command line and the job file's `[read]` section are derived from them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from ..config import Option, get_options, parse_options, validate_bool
from ..errors import OptionError

COLUMN_ROLES = ("numbers", "keys", "time", "detect_time")
"""The options that assign a role to columns. The others describe the file's format."""

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


def _accept_value(_: str, value: object) -> object:
    return value


def _validate_sequence(_: str, value: object) -> tuple[object, ...] | None:
    """Accept one item in place of a sequence."""
    if value is None:
        return None
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def to_missing_entries(value: object) -> object:
    """Turn a mapping from columns to one value or several into `COLUMN=VALUE` entries. Return all else unchanged."""
    if not isinstance(value, Mapping):
        return value
    return [f"{column}={item}" for column, items in value.items() for item in _validate_sequence("", items) or ()]


def _validate_missing(name: str, value: object) -> tuple[object, ...]:
    return _validate_sequence(name, to_missing_entries(value)) or ()


def _validate_time(name: str, value: object) -> tuple[object, ...]:
    if len(columns := _validate_sequence(name, value) or ()) > 2:
        raise OptionError.from_value(name, list(columns), "one column, or a date and a time of day")
    return columns


def _validate_separator(name: str, value: object) -> str | None:
    if value is None:
        return None
    separator = _SEPARATOR_NAMES.get(str(value), str(value))
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise OptionError.from_value(name, value, "one character such as ';', or 'tab'")
    return separator


def _validate_decimal(name: str, value: object) -> object:
    if value not in (None, ".", ","):
        raise OptionError.from_value(name, value, "'.' or ','")
    return value


def _validate_header_row(name: str, value: object) -> object:
    if isinstance(value, int) and value < 0:
        raise OptionError.from_value(name, value, "a line number, or 0 for no header")
    return value


def _document_attributes[Declaration: type](declaration: Declaration) -> Declaration:
    """Append each option's description to the docstring, for `help()`."""
    lines = [f"    {name}: {option.description}" for name, (_, option) in get_options(declaration).items()]
    declaration.__doc__ = "\n".join([declaration.__doc__ or "", "", "Attributes:", *lines])
    return declaration


@_document_attributes
@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a table. An option that is not set is detected. If that is ambiguous, AmbiguousError is raised."""

    numbers: Annotated[
        Sequence[str] | None,
        Option(None, _validate_sequence, "The columns to model. By default, every numeric column.", "A,B"),
    ] = None
    keys: Annotated[
        Sequence[str],
        Option((), _validate_sequence, "The columns that identify a row. They are not modelled.", "ID"),
    ] = ()
    time: Annotated[
        Sequence[str],
        Option(
            (),
            _validate_time,
            "The time column, or a date column and a time-of-day column. Neighbouring rows then inform each other.",
            "TIME",
        ),
    ] = ()
    missing: Annotated[
        Sequence[str | int | float],
        Option(
            (),
            _validate_missing,
            "Numbers or words that stand for a missing value: -999 in every column, or depth=99 in one.",
            "[COLUMN=]VALUE",
        ),
    ] = ()
    separator: Annotated[
        str | None,
        Option(None, _validate_separator, "The field separator, such as ';' or 'tab'. Detected by default.", "CHAR"),
    ] = None
    decimal: Annotated[
        str | None, Option(None, _validate_decimal, "The decimal mark, '.' or ','. Detected by default.", "CHAR")
    ] = None
    sheet: Annotated[str | None, Option(None, _accept_value, "A sheet's name, or its position from 1.", "NAME")] = None
    header_row: Annotated[
        int | None,
        Option(
            None, _validate_header_row, "The line of the column names, from 1, or 0 for none. Detected by default.", "N"
        ),
    ] = None
    day_first: Annotated[
        bool | None, Option(None, _accept_value, "Whether the day precedes the month in a date such as 01/02/2024.")
    ] = None
    date_format: Annotated[
        str | None, Option(None, _accept_value, "A format such as '%d/%m/%Y %H:%M'. Detected by default.", "FORMAT")
    ] = None
    detect_time: Annotated[
        bool,
        Option(
            True,
            validate_bool,
            "If no time column is named for a fit, look for one. The commands use an unambiguous one. Otherwise a "
            "warning names it.",
        ),
    ] = True

    def __post_init__(self) -> None:
        for name, value in parse_options(ReadOptions, vars(self)).items():
            object.__setattr__(self, name, value)
        if conflicts := set(self.numbers or ()) & {*self.keys, *self.time}:
            raise OptionError(f"{min(conflicts)!r} is a key, group or time column, so leave it out of --columns.")
