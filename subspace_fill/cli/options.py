"""The click options, derived from the declarations in `config.py` and `files/options.py`.

An option that is not given is None, so that the library's default is the only one. The click settings follow from the
declared type. Only a type that has no obvious text form needs an entry in `_TEXT_SETTINGS`.
"""

import csv
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

import click

from ..config import FillArguments, Option, ReportArguments, get_options, select_options
from ..files import ReadOptions
from ..pipeline.options import OptionSyntax, get_union_members

# The options whose flag is not their name.
_FLAGS = {"numbers": "--columns", "keys": "--key", "time": "--order-by"}
_NEGATIVE_FLAGS = {"day_first": "--month-first"}


def _parse_names(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    """Parse each text as a line of CSV, so that a name with a comma can be quoted."""
    rows = csv.reader(texts, skipinitialspace=True)
    return tuple(name.strip() for row in rows for name in row if name.strip())


def _parse_rank(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text == "auto":
        return text
    if not text.isdecimal():
        raise click.BadParameter(f"{text!r} is neither a whole number nor 'auto'.")
    return int(text)


def _parse_bounds(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any] | None:
    bounds = {}
    for text in texts:
        try:
            name, limits = text.rsplit("=", 1)
            lower, upper = (float(limit) if limit else None for limit in limits.split(":"))
        except ValueError:
            raise click.BadParameter(f"{text!r} is not of the form humidity=0:100, or flow=0: for one end.") from None
        bounds[name] = (lower, upper)
    return bounds or None


def _parse_column_types(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    if malformed := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{malformed[0]!r} is not of the form store=label.")
    return dict(text.rsplit("=", 1) for text in texts) or None


def _parse_max_gap(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def _parse_periods(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[Any] | None:
    periods = _parse_names(context, parameter, texts)
    if periods == ("none",):
        return []
    return [float(period) if period.replace(".", "", 1).isdecimal() else period for period in periods] or None


_TEXT_SETTINGS: dict[str, dict[str, Any]] = {
    "rank": {"callback": _parse_rank},
    "periods": {"callback": _parse_periods, "multiple": True},
    "max_gap": {"callback": _parse_max_gap},
    "bounds": {"callback": _parse_bounds, "multiple": True},
    "column_types": {"callback": _parse_column_types, "multiple": True},
    "missing": {"multiple": True},  # Not split at commas, which may be decimal marks.
}


def _get_flag(name: str) -> str:
    return _FLAGS.get(name) or "--" + name.replace("_", "-")


def _get_click_settings(name: str, annotation: Any) -> dict[str, Any]:
    if name in _TEXT_SETTINGS:
        return _TEXT_SETTINGS[name]
    members = get_union_members(annotation)
    if Sequence[str] in members:
        return {"callback": _parse_names, "multiple": True}
    if members == [bool]:
        return {"is_flag": True}
    if members in ([int], [float], [str]):
        return {"type": members[0]}
    if len(members) == 1 and get_origin(members[0]) is Literal:
        return {"type": click.Choice(get_args(members[0]))}
    raise TypeError(f"The option {name!r} of type {annotation} needs a text parser in _TEXT_SETTINGS.")


def _create_option(name: str, annotation: Any, option: Option) -> click.Option:
    settings = _get_click_settings(name, annotation)
    flag = _get_flag(name)
    description = option.description
    if settings.get("is_flag"):
        if option.default is not False:
            flag += "/" + _NEGATIVE_FLAGS.get(name, f"--no-{flag.removeprefix('--')}")
        if option.default is True:
            description += f" [default: {_get_flag(name)}]"
    elif settings.get("multiple"):
        description += " Separate several by commas." if settings.get("callback") is _parse_names else " Repeatable."
    elif option.default is not None:
        description += f" [default: {option.default}]"
    default = () if settings.get("multiple") else None
    return click.Option([flag, name], default=default, metavar=option.metavar, help=description, **settings)


def create_options(declaration: type, excluded: Collection[str] = ()) -> list[click.Parameter]:
    """Return a click option for each declared one."""
    options = get_options(declaration).items()
    return [_create_option(name, annotation, option) for name, (annotation, option) in options if name not in excluded]


def select_provided(declaration: type, values: Mapping[str, Any]) -> Any:
    """Return the options of `declaration` that the user gave."""
    return select_options(declaration, {name: value for name, value in values.items() if value not in (None, ())})


_NAMES = [*get_options(FillArguments), *get_options(ReportArguments), *get_options(ReadOptions), "model"]
SYNTAX = OptionSyntax({name: _get_flag(name) for name in _NAMES}, separator=" ", true_suffix="")
