"""Parsing the time column, detecting its format, and writing other times in that format."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from ..column_names import select_column
from .errors import AmbiguousError, ReadError
from .layout import validate_not_header
from .missing import MissingValues
from .options import ReadOptions
from .parsing import get_null_values
from .table import Table, TimeFormat, find_first_cell, normalize_name

type IndexedValue = tuple[int, str]
"""A row index, and the text in that row."""

_YEAR_FORMATS = ("%Y", "%y")
_DAY_FIRST_FORMATS = [f"%d{mark}%m{mark}{year}" for mark in "/-." for year in _YEAR_FORMATS]
_MONTH_FIRST_FORMATS = [f"%m{mark}%d{mark}{year}" for mark in "/-" for year in _YEAR_FORMATS]
_MONTH_NAME_FORMATS = [f"%d{mark}%B{mark}{year}" for mark in "- /" for year in _YEAR_FORMATS]
_UNAMBIGUOUS_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", *_MONTH_NAME_FORMATS, "%B %d, %Y", "%B %d %Y"]
_MONTH_ONLY_FORMATS = ["%Y-%m", "%Y/%m", "%m/%Y", "%B %Y"]
_TIME_FORMATS = ["%H:%M:%S%.f", "%H:%M", "%H.%M.%S", "%H.%M", "%I:%M:%S %p", "%I:%M %p", "%H%M%S"]
_DATETIME_SEPARATORS = (" ", "T", ", ")
_ZONE_FORMATS = ("", "%#z", " UTC")
_TIME_SUFFIXES = [
    separator + time + zone for zone in _ZONE_FORMATS for separator in _DATETIME_SEPARATORS for time in _TIME_FORMATS
]
_OFFSET_DIRECTIVE = re.compile(r"%[#:]?z$")
_OFFSET_TEXT = r"\s*(?:Z|[+-]\d\d(?::?\d\d)?)$"
# The spellings that each directive also parses.
_DIRECTIVE_VARIANTS = {
    "%B": ["%b"],
    "%d": ["%-d"],
    "%m": ["%-m"],
    "%H": ["%-H"],
    "%I": ["%-I"],
    "%.f": ["%.3f", "%.6f"],
}
_SPELLING_SAMPLE_SIZE = 200


def parse_time_column(table: Table, options: ReadOptions, missing: MissingValues) -> Table:
    """Return `table` with the first column of `options.time` as a date, datetime or number."""
    names = _resolve_time_columns(table.raw_frame, options.time)
    name = names[0]
    dtype = table.frame.collect_schema()[name]
    if len(names) == 1 and (dtype.is_temporal() or (dtype.is_numeric() and not options.date_format)):
        return replace(table, time_column=name)
    notices = list(table.notices)
    if len(names) > len(options.time):
        notices.append(f"Rows are ordered by {names[0]!r} and {names[1]!r} together.")
    expression, patterns = _build_time_expression(table, names, options, missing)
    return replace(
        table,
        time_column=name,
        time_format=TimeFormat(names, patterns),
        parse_expressions={**table.parse_expressions, name: expression},
        notices=notices,
    )


def _resolve_time_columns(raw_frame: pl.LazyFrame, requested: Sequence[str]) -> list[str]:
    """Pair a column named Date with a Time column of times of day, because a saved model names only the first."""
    time_name = next((name for name in raw_frame.collect_schema() if normalize_name(name) == "time"), None)
    if [normalize_name(name) for name in requested] != ["date"] or time_name is None:
        return list(requested)
    sample = raw_frame.select(select_column(requested[0]), select_column(time_name)).head(100)
    dates, times = sample.cast(pl.String).drop_nulls().collect()
    is_pair = times.str.contains(r"^\s*\d\d?(:\d\d|\.\d\d\.\d\d)").all() and not dates.str.contains(":").any()
    return [requested[0], time_name] if is_pair and not times.is_empty() else list(requested)


def _build_time_expression(
    table: Table, names: Sequence[str], options: ReadOptions, missing: MissingValues
) -> tuple[pl.Expr, list[str]]:
    """Return it with its formats. One date format must match every row. Times with an offset are converted to UTC."""
    raw_frame = table.raw_frame
    parts = []
    for name in names:
        part = select_column(name).cast(pl.String).str.strip_chars()
        parts.append(pl.when(~part.str.to_lowercase().is_in(get_null_values(missing.get_values(name)))).then(part))
    text = pl.concat_str(parts, separator=" ")
    values = raw_frame.select(text=text).with_row_index().drop_nulls()
    first = values.head(1).collect()
    if first.is_empty():
        return _parse_datetime(text, ["%Y-%m-%d"]), ["%Y-%m-%d"]
    candidates: dict[str, list[str]] = {}
    mismatches: list[IndexedValue] = []
    for date_format in _list_date_formats(options):
        formats, mismatch = _match_formats(values, date_format, first.row(0))
        if mismatch:
            mismatches.append(mismatch)
        else:
            candidates[date_format] = formats
    if not candidates:
        row_index, invalid_text = max(mismatches)  # The format that matched the longest prefix is the intended one.
        location, value = find_first_cell(raw_frame, table.sources, text, text == invalid_text)
        qualifier = "" if row_index == first[0, "index"] else " like those above it"
        validate_not_header(table.sources, location, value)
        raise ReadError(
            f"{location}: {value!r} in column {names[0]!r} is not a date{qualifier}. Correct it, or give the format "
            "with --date-format, such as '%d/%m/%Y %H:%M'. A time of day needs its date: --order-by DATE,TIME."
        )
    (date_format, formats), *alternatives = candidates.items()
    time = _parse_datetime(text, formats)
    for other_format, other_formats in alternatives:
        other_time = _parse_datetime(text, other_formats)
        if raw_frame.select((time != other_time).any()).collect().item():
            location, value = find_first_cell(raw_frame, table.sources, text, time != other_time)
            raise AmbiguousError(
                f"{location}: {value!r} in column {names[0]!r} could be {date_format} or {other_format}, and every row "
                "matches both. Pass --day-first, --month-first or --date-format."
            )
    return time, formats


def _list_date_formats(options: ReadOptions) -> list[str]:
    if options.date_format:
        return [options.date_format]
    by_day_first = {
        True: _DAY_FIRST_FORMATS,
        False: _MONTH_FIRST_FORMATS,
        None: [*_DAY_FIRST_FORMATS, *_MONTH_FIRST_FORMATS, "%y-%m-%d"],
    }
    return [*_UNAMBIGUOUS_FORMATS, *by_day_first[options.day_first], *_MONTH_ONLY_FORMATS]


def _match_formats(
    values: pl.LazyFrame, date_format: str, first: IndexedValue
) -> tuple[list[str], IndexedValue | None]:
    """Return the extensions of `date_format` that occur, and the first value that none of them matches.

    There may be several, since midnight is often written without a time of day.
    """
    formats: list[str] = []
    mismatch = first
    while datetime_format := _detect_format(mismatch[1], date_format):
        formats.append(datetime_format)
        unparsed = values.filter(_parse_datetime(pl.col("text"), formats).is_null()).head(1).collect()
        if unparsed.is_empty():
            return formats, None
        mismatch = unparsed.row(0)
    return formats, mismatch


def _detect_format(value: str, date_format: str) -> str | None:
    """Return the format that parses `value`: `date_format`, with or without a time of day."""
    formats = [date_format]
    if date_format not in _MONTH_ONLY_FORMATS and not any(hour in date_format for hour in ("%H", "%I", "%T", "%s")):
        formats += [date_format + suffix for suffix in _TIME_SUFFIXES]
    try:
        parsed = pl.select(_parse_datetime(pl.lit(value), [candidate]).alias(candidate) for candidate in formats)
    except pl.exceptions.PolarsError as error:
        raise ReadError(f"--date-format {date_format!r} is not a format such as '%d/%m/%Y %H:%M'.") from error
    return next((time.name for time in parsed if not time.has_nulls()), None)


def _parse_datetime(text: pl.Expr, formats: Sequence[str]) -> pl.Expr:
    attempts = (text.str.to_datetime(candidate, time_unit="us", strict=False) for candidate in formats)
    time = pl.coalesce(attempt.dt.replace_time_zone(None) for attempt in attempts)
    return pl.when(time.dt.year() >= 1000).then(time)  # %Y would parse 01/02/24 as the year 24.


def format_times(table: Table, times: pl.Series, examples: pl.DataFrame) -> list[pl.Series]:
    """Return the raw time columns that hold `times`.

    Args:
        table: The input.
        times: Values of its parsed time column.
        examples: A raw row for each of `times`, whose spelling and UTC offset are copied.
    """
    name = times.name
    times = times.alias("")  # The methods of a Series named ^x$ fail.
    if table.time_format is None:
        is_text = examples.schema[name] == pl.String
        return [(times.cast(pl.String).str.replace(".", table.decimal, literal=True) if is_text else times).alias(name)]
    names = table.time_format.columns
    cells = [examples.get_column(name).alias("").cast(pl.String).str.strip_chars() for name in names]
    texts = cells[0] if len(cells) == 1 else cells[0] + " " + cells[1]
    # Midnight may be written as a date, and a whole minute without seconds. The longest format holds every time.
    pattern = max(table.time_format.patterns, key=len)
    example_times = examples.select(table.parse_expressions[name].alias("")).to_series()
    offsets: pl.Series | str = ""
    if _OFFSET_DIRECTIVE.search(pattern):
        pattern = _OFFSET_DIRECTIVE.sub("", pattern).rstrip()
        local_patterns = [_OFFSET_DIRECTIVE.sub("", candidate).rstrip() for candidate in table.time_format.patterns]
        offsets = texts.str.extract(f":[^+-]*?({_OFFSET_TEXT})").fill_null("Z")
        texts = texts.str.strip_suffix(offsets)
        local_times = pl.select(_parse_datetime(pl.lit(texts), local_patterns)).to_series()
        times += local_times - example_times
        example_times = local_times
    texts = times.dt.to_string(_match_spelling(pattern, example_times, texts)) + offsets
    if len(names) == 2:
        words = texts.str.split(" ")
        date_word_count = cells[0][0].count(" ") + 1
        cells = [words.list.head(date_word_count).list.join(" "), words.list.slice(date_word_count).list.join(" ")]
    else:
        cells = [texts]
    return [_cast_text(text, examples.schema[name]).alias(name) for name, text in zip(names, cells, strict=True)]


def _cast_text(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Convert text to `dtype`. A temporal value must be in ISO format."""
    if dtype == pl.Time:
        return text.str.to_time("%H:%M:%S%.f")
    if dtype.is_temporal():
        patterns = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d"]
        return pl.select(_parse_datetime(pl.lit(text), patterns)).to_series().cast(dtype)
    return text.cast(dtype)


def _match_spelling(pattern: str, times: pl.Series, texts: pl.Series) -> str:
    """Return the variant of `pattern` that reproduces the lengths of `texts` best, such as one with no zero padding."""
    stride = 1 + len(times) // _SPELLING_SAMPLE_SIZE
    times = times.gather_every(stride)
    lengths = texts.gather_every(stride).str.len_chars().cast(pl.Int64)

    def compute_error(candidate: str) -> int:
        return int((times.dt.to_string(candidate).str.len_chars().cast(pl.Int64) - lengths).abs().sum())

    for directive, variants in _DIRECTIVE_VARIANTS.items():
        pattern = min((pattern.replace(directive, variant) for variant in (directive, *variants)), key=compute_error)
    return pattern
