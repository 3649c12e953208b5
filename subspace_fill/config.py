"""The options of fitting, filling, flagging and the gate.

Each is declared once, as an entry of a TypedDict with its type, default, validator and description. The functions'
signatures and docstrings, the command line and the job file are derived from these declarations.
"""

import inspect
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from numbers import Integral, Real
from typing import Annotated, Any, Literal, Self, TypedDict, get_args, get_type_hints

from .errors import OptionError

MAX_RANK = 100
DEFAULT_ALPHA = 0.01

Method = Literal["regularized", "project"]
Bounds = Mapping[str, tuple[float | None, float | None]]

# The units of a Polars duration string. A year is the mean Gregorian year, and a quarter and a month are parts of it.
MICROSECONDS_PER_UNIT = {
    "ns": 1e-3,
    "us": 1.0,
    "ms": 1e3,
    "s": 1e6,
    "m": 60e6,
    "h": 3_600e6,
    "d": 86_400e6,
    "w": 604_800e6,
    "mo": 2_629_746e6,
    "q": 7_889_238e6,
    "y": 31_556_952e6,
}
_DURATION_TERM = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ns|us|ms|mo|[smhdwqy])")


def validate_bool(name: str, value: object) -> bool:
    if value not in (True, False):
        raise OptionError.from_value(name, value, "True or False")
    return bool(value)


def validate_int(name: str, value: object, minimum: int, maximum: int, alternative: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise OptionError.from_value(name, value, f"{alternative}an integer from {minimum} to {maximum:,}")
    return int(value)


def validate_probability(name: str, value: object, example: float) -> float:
    """Accept a number strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise OptionError.from_value(name, value, f"between 0 and 1, such as {example}")
    return float(value)


def validate_fraction(name: str, value: object) -> float:
    """Accept a number from 0 to 1, ends included."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise OptionError.from_value(name, value, "a fraction from 0 to 1, such as 0.05 for 5%")
    return float(value)


def compute_max_count(fraction: float, count: int) -> int:
    """Return how many of `count` items a `fraction` allows. In floating point, 0.29 * 100 is just below 29."""
    return int(fraction * count + 1e-9)


def validate_bounds(name: str, value: object) -> dict[str, tuple[float | None, float | None]]:
    """Return the bounds with None for each open end."""
    if not isinstance(value := value or {}, Mapping):
        raise OptionError.from_value(name, value, "a mapping from columns to limits, such as {'humidity': (0, 100)}")
    bounds = {}
    for column, pair in value.items():
        try:
            ends = zip(pair, (-math.inf, math.inf), strict=True)
            lower, upper = (default if end is None else float(end) for end, default in ends)
        except TypeError, ValueError:
            lower = upper = math.nan
        if not lower <= upper or lower == math.inf or upper == -math.inf:
            raise OptionError.from_value(name, {column: pair}, "(lower, upper) for each column, with None for no limit")
        bounds[column] = (lower if math.isfinite(lower) else None, upper if math.isfinite(upper) else None)
    return bounds


def _validate_column_types(name: str, value: object) -> dict[str, str]:
    if not (isinstance(value := value or {}, Mapping) and all(isinstance(x, str) for x in (*value, *value.values()))):
        raise OptionError.from_value(name, value, "a mapping from columns to types, such as {'store': 'label'}")
    return dict(value)


def _validate_rank(name: str, value: object) -> int | Literal["auto"]:
    return "auto" if value == "auto" else validate_int(name, value, 1, MAX_RANK, "'auto' or ")


def _validate_method(name: str, value: object) -> object:
    if value not in get_args(Method):
        raise OptionError.from_value(name, value, " or ".join(map(repr, get_args(Method))))
    return value


def _validate_name(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise OptionError.from_value(name, value, "the name of one column")
    return value


def _validate_names(name: str, value: object) -> tuple[str, ...]:
    names = () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(column, str) for column in names):
        raise OptionError.from_value(name, value, "a column name or a list of them")
    return tuple(dict.fromkeys(names))


def _validate_distance(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise OptionError.from_value(name, value, "a finite distance of 0 or more")
    return float(value)


def parse_duration(text: str) -> float:
    """Return the microseconds in a duration such as "1h30m", or NaN for any other text."""
    if not text or _DURATION_TERM.sub("", text):
        return math.nan
    return sum(float(count) * MICROSECONDS_PER_UNIT[unit] for count, unit in _DURATION_TERM.findall(text))


def format_duration(microseconds: int, units: tuple[str, ...] = ("y", "w", "d", "h", "m", "s")) -> str:
    """Return the duration in the first of `units` that divides it, or else in microseconds."""
    unit = next(unit for unit in (*units, "us") if not microseconds % round(MICROSECONDS_PER_UNIT[unit]))
    return f"{microseconds // round(MICROSECONDS_PER_UNIT[unit])}{unit}"


def _normalize_duration(value: object) -> str | None:
    """Return a positive duration as text, which a model file can store, or None for any other value."""
    if isinstance(value, timedelta):
        value = format_duration(value // timedelta(microseconds=1), ("d", "h", "m", "s"))
    return value if isinstance(value, str) and 0 < parse_duration(value) < math.inf else None


def _validate_periods(name: str, value: object) -> tuple[str | float, ...]:
    periods: list[str | float] = []
    for period in value if isinstance(value, list | tuple) else [value]:
        if duration := _normalize_duration(period):
            periods.append(duration)
        elif isinstance(period, Real) and not isinstance(period, bool) and 0 < float(period) < math.inf:
            periods.append(float(period))
        else:
            raise OptionError.from_value(name, period, "positive durations such as '1d', '1w' or '1y', or numbers")
    return tuple(periods)


def _validate_max_gap(name: str, value: object) -> str | int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0:
        return int(value)
    if duration := _normalize_duration(value):
        return duration
    raise OptionError.from_value(name, value, "a positive duration such as '90m', '6h' or '2d', or a row count")


def _allow_none(validate: Callable[[str, object], object]) -> Callable[[str, object], object]:
    return lambda name, value: None if value is None else validate(name, value)


@dataclass(frozen=True)
class Option:
    """The metadata of a declared option.

    Attributes:
        default: The value of an option that is not given.
        validate: Takes the name and a value. It returns the normalised value or raises OptionError.
        description: For `help()` and `--help`.
        metavar: The placeholder for its value in `--help`.
    """

    default: object
    validate: Callable[[str, object], object]
    description: str
    metavar: str | None = None


class FitOptions(TypedDict, total=False):
    """The options of `fit`. Every function that can fit takes them in place of a model."""

    rank: Annotated[
        int | Literal["auto"],
        Option(
            "auto",
            _validate_rank,
            "An integer gives one subspace of that rank. 'auto' selects by holdout error, and may average mixtures "
            "of local subspaces.",
            "N",
        ),
    ]
    method: Annotated[
        Method,
        Option(
            "regularized",
            _validate_method,
            "'regularized' fills with the conditional mean and ignores outlier cells. 'project' takes the "
            "least-squares point on one subspace.",
        ),
    ]
    center: Annotated[
        bool, Option(True, validate_bool, "Center each column. If not, the subspace contains the origin.")
    ]
    scale: Annotated[bool, Option(True, validate_bool, "Scale each column to unit variance when measuring distances.")]
    by: Annotated[
        str | Sequence[str] | None,
        Option(
            None,
            _validate_names,
            "The columns that define groups. A group gets its own intercepts, and its own model if that predicts "
            "better.",
            "GROUP",
        ),
    ]
    order_by: Annotated[
        str | None,
        Option(None, _allow_none(_validate_name), "The time column. Neighbouring rows then inform each other.", "TIME"),
    ]
    causal: Annotated[bool, Option(False, validate_bool, "With a time column, use earlier rows only.")]
    periods: Annotated[
        str | float | timedelta | Sequence[str | float | timedelta] | None,
        Option(
            None,
            _allow_none(_validate_periods),
            "The seasonal periods: durations such as '1d', '1w' and '1y', or numbers in the units of a numeric time "
            "column. By default they are inferred. An empty list, or 'none' on the command line, means no seasons.",
            "PERIOD",
        ),
    ]
    bounds: Annotated[
        Bounds | None,
        Option(
            None,
            validate_bounds,
            "Lower and upper limits by column, either of which may be open. Fills, intervals and draws stay inside.",
            "A=LOW:HIGH",
        ),
    ]
    column_types: Annotated[
        Mapping[str, str] | None,
        Option(
            None,
            _validate_column_types,
            "Types by column, in place of the inferred ones: 'continuous', 'constant', 'identifier', 'counter', "
            "'label' or 'cumulative'. Every value of a column that is declared continuous is a measurement, and never "
            "a sentinel.",
            "A=TYPE",
        ),
    ]
    seed: Annotated[
        int,
        Option(
            0, partial(validate_int, minimum=0, maximum=2**63 - 1), "The same input and seed give the same output.", "N"
        ),
    ]


class ThresholdOptions(TypedDict, total=False):
    """The two ways to set the threshold at which a row is flagged."""

    alpha: Annotated[
        float | None,
        Option(
            None,
            _allow_none(partial(validate_probability, example=DEFAULT_ALPHA)),
            f"The fraction of valid rows that may be flagged, {DEFAULT_ALPHA} if no threshold is given.",
            "FRACTION",
        ),
    ]
    max_residual: Annotated[
        float | None,
        Option(
            None,
            _allow_none(_validate_distance),
            "In place of alpha, flag the rows that are further than this from the subspace, in scaled units.",
            "DISTANCE",
        ),
    ]


class GapOptions(TypedDict, total=False):
    """Which gaps of a time series are filled."""

    insert_missing_rows: Annotated[
        bool,
        Option(
            False, validate_bool, "Insert the rows that are absent from each group's regular time grid, and fill them."
        ),
    ]
    max_gap: Annotated[
        str | int | timedelta | None,
        Option(
            None,
            _allow_none(_validate_max_gap),
            "A duration such as '6h', or a row count. A longer run of missing cells in a column stays wholly null.",
            "LENGTH",
        ),
    ]


class OutputOptions(GapOptions, total=False):
    """What a fill writes."""

    interval: Annotated[
        float | None,
        Option(
            None,
            _allow_none(partial(validate_probability, example=0.9)),
            "A level such as 0.9. Adds <column>_lower and <column>_upper, which contain the true value that often.",
            "LEVEL",
        ),
    ]
    indicator: Annotated[bool, Option(False, validate_bool, "Add <column>_filled, true where a value was put in.")]
    repair: Annotated[bool, Option(False, validate_bool, "Also replace the wrong cells of flagged rows.")]


class GateOptions(TypedDict, total=False):
    """When a batch fails."""

    max_flagged: Annotated[
        float | None,
        Option(
            None,
            _allow_none(validate_fraction),
            "The fraction of checked rows that may be flagged. By default 5%, and more in a small batch. Below 1, "
            "a batch also fails if few of its rows can be checked.",
            "FRACTION",
        ),
    ]


class FillOptions(OutputOptions, ThresholdOptions, total=False):
    """The options of filling with a given model. The threshold selects the rows to repair."""


class FillArguments(FillOptions, FitOptions, total=False):
    """The keyword arguments of `fill`."""


class DrawArguments(GapOptions, FitOptions, total=False):
    """The keyword arguments of `draw`."""


class FlagArguments(ThresholdOptions, FitOptions, total=False):
    """The keyword arguments of `flag` and `explain`."""


class ReportArguments(GateOptions, GapOptions, FlagArguments, total=False):
    """The keyword arguments of `report`."""


@cache
def get_options(declaration: type) -> dict[str, tuple[Any, Option]]:
    """Return the type and the metadata of each option in a TypedDict."""
    return {name: get_args(hint) for name, hint in get_type_hints(declaration, include_extras=True).items()}


def parse_options(declaration: type, provided: Mapping[str, object]) -> dict[str, Any]:
    """Return every option of `declaration`, validated or at its default. Other keys of `provided` are ignored."""
    options = get_options(declaration)
    return {name: option.validate(name, provided.get(name, option.default)) for name, (_, option) in options.items()}


def select_options(declaration: type, provided: Mapping[str, object]) -> Any:
    """Return the entries of `provided` that belong to `declaration`."""
    return {name: value for name, value in provided.items() if name in get_options(declaration)}


def validate_option_names(declaration: type, provided: Mapping[str, object]) -> None:
    if unknown := sorted(provided.keys() - (names := get_options(declaration).keys())):
        raise OptionError(f"There is no option {unknown[0]!r}. The options are: {', '.join(names)}.")


def document_options[Function: Callable[..., Any]](function: Function) -> Function:
    """Expand `**options: Unpack[...]` in a function's signature, and its line in the docstring, for `help()`."""
    signature = inspect.signature(function)
    *parameters, variadic = signature.parameters.values()
    lines = []
    for name, (annotation, option) in get_options(get_args(variadic.annotation)[0]).items():
        parameters.append(inspect.Parameter(name, variadic.KEYWORD_ONLY, default=option.default, annotation=annotation))
        lines += textwrap.wrap(f"{name}: {option.description}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__doc__ = "\n".join(
        "\n".join(lines) if line.lstrip().startswith(f"**{variadic.name}:") else line
        for line in (function.__doc__ or "").splitlines()
    )
    return function


@dataclass(frozen=True)
class FitConfig:
    """The validated values of `FitOptions`, in their normal form."""

    rank: int | Literal["auto"]
    method: Method
    center: bool
    scale: bool
    by: tuple[str, ...]
    order_by: str | None
    causal: bool
    periods: tuple[str | float, ...] | None
    bounds: dict[str, tuple[float | None, float | None]]
    column_types: dict[str, str]
    seed: int

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        validate_option_names(FitOptions, options)
        config = cls(**parse_options(FitOptions, options))
        if config.causal and config.order_by is None:
            raise OptionError("causal=True requires a time column. Name it with order_by=.")
        if config.periods is not None and config.order_by is None:
            raise OptionError("periods= requires a time column. Name it with order_by=.")
        if config.order_by is None and (names := [k for k, v in config.column_types.items() if v == "cumulative"]):
            raise OptionError(f"The cumulative column {names[0]!r} requires a time column. Name it with order_by=.")
        return config

    def validate_period_units(self, has_numeric_time: bool) -> None:
        for period in self.periods or ():
            if isinstance(period, str) == has_numeric_time:
                requirement = (
                    f"numbers in the units of {self.order_by!r}, which is numeric"
                    if has_numeric_time
                    else f"durations such as '1d', since {self.order_by!r} holds dates or times"
                )
                raise OptionError.from_value("periods", period, requirement)

    def get_periods(self) -> tuple[float, ...] | None:
        """Return the distinct periods in the units of `Dataset.times`, ascending, or None to infer them."""
        if self.periods is None:
            return None
        return tuple(sorted({parse_duration(period) if isinstance(period, str) else period for period in self.periods}))

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The group and time columns, which are not modelled."""
        return self.by if self.order_by is None else (*self.by, self.order_by)

    def get_bounds(self, name: str) -> tuple[float, float]:
        """Return a column's declared bounds, with infinity for an open end."""
        lower, upper = self.bounds.get(name, (None, None))
        return -math.inf if lower is None else lower, math.inf if upper is None else upper


@dataclass(frozen=True)
class Threshold:
    """The validated values of `ThresholdOptions`. A `max_residual` takes precedence."""

    alpha: float = DEFAULT_ALPHA
    max_residual: float | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        values = {name: value for name, value in parse_options(ThresholdOptions, options).items() if value is not None}
        if len(values) > 1:
            raise OptionError("alpha= and max_residual= set the same threshold. Give one of them.")
        return cls(**values)

    @property
    def max_score(self) -> float:
        return -math.log10(self.alpha)

    @property
    def options(self) -> ThresholdOptions:
        return {"alpha": self.alpha} if self.max_residual is None else {"max_residual": self.max_residual}


@dataclass(frozen=True)
class GapConfig:
    """The validated values of `GapOptions`. `max_gap` is a duration if it is text, and otherwise a row count."""

    insert_missing_rows: bool = False
    max_gap: str | int | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        return cls(**parse_options(GapOptions, options))

    def validate_time_column(self, order_by: str | None, is_numeric: bool = False) -> None:
        if order_by is None and (self.insert_missing_rows or self.max_gap):
            option = "insert_missing_rows=True" if self.insert_missing_rows else "max_gap="
            raise OptionError(f"{option} requires a time column. Name it with order_by= when the model is fitted.")
        if is_numeric and isinstance(self.max_gap, str):
            raise OptionError.from_value("max_gap", self.max_gap, f"a row count, since {order_by!r} is numeric")


@dataclass(frozen=True)
class FillConfig:
    """The validated `FillOptions` that apply row by row. `repair` holds the threshold, or None to repair nothing."""

    interval: float | None
    indicator: bool
    repair: Threshold | None

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        values = parse_options(OutputOptions, options)
        if not values["repair"] and any(options.get(name) is not None for name in get_options(ThresholdOptions)):
            raise OptionError("alpha= and max_residual= select the rows to repair. Add repair=True, or omit them.")
        return cls(
            values["interval"], values["indicator"], Threshold.from_options(options) if values["repair"] else None
        )
