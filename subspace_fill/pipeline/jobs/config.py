"""The job file, and the translation of messages into its keys.

The sections `[read]`, `[model]`, `[fill]`, `[limit]` and `[gate]` are derived from the options' declarations.
"""

import hashlib
import json
import operator
import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import reduce
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Self, get_args, get_origin

import polars as pl
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from ...column_names import select_column
from ...config import (
    FillOptions,
    FitConfig,
    FitOptions,
    GapConfig,
    GateOptions,
    OutputOptions,
    Threshold,
    ThresholdOptions,
    get_options,
    parse_options,
)
from ...errors import OptionError
from ...files import ReadError, ReadOptions
from ...files.errors import summarize_error
from ...files.missing import MISSING_FLAGS
from ...files.options import to_missing_entries
from ...files.storage import PathLike
from ...frame.model import Model
from ...report import InputDiagnostics
from ..inputs import Input, ModelInput
from ..options import OptionSyntax, get_union_members

VERSION = 1

# The options that are set at the top level of a job file, and not in their section.
_TOP_LEVEL_KEYS = {"numbers": "columns", "keys": "key", "time": "time", "order_by": "time"}
_MODEL_KEYS = ("history", "columns", "key", "time", "read", "model")


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


Names = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_wrap_in_list)]


class Section(BaseModel):
    """A TOML table. A key that is not set is None, so that the library's defaults are the only ones."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    def to_options(self) -> Any:
        """Return the keys that are set."""
        return self.model_dump(exclude_none=True)


def _to_toml_type(annotation: Any) -> Any:
    """Return an option's type in TOML, which has no null, tuple or duration. One item stands for a sequence."""
    members = [member for member in get_union_members(annotation) if member is not timedelta]
    if sequence := next((member for member in members if get_origin(member) is Sequence), None):
        [item] = get_args(sequence)
        list_type = GenericAlias(list, _to_toml_type(item))
        return Names if item is str else Annotated[list_type, BeforeValidator(_wrap_in_list)]
    if len(members) > 1:
        return reduce(operator.or_, map(_to_toml_type, members))
    [member] = members
    if get_origin(member) is Mapping:
        return GenericAlias(dict, (str, _to_toml_type(get_args(member)[1])))
    if get_origin(member) is tuple:
        return GenericAlias(list, _to_toml_type(get_args(member)[0]))
    return member


def _derive_section(declaration: type) -> Any:
    """Return a section with a key for each declared option that is not set at the top level."""

    def validate_values(section: Section) -> Section:
        parse_options(declaration, section.to_options())
        return section

    keys: dict[str, Any] = {
        key: (_to_toml_type(annotation) | None, None)
        for key, (annotation, _) in get_options(declaration).items()
        if key not in _TOP_LEVEL_KEYS
    }
    validators: dict[str, Any] = {"validate_values": model_validator(mode="after")(validate_values)}
    return create_model(declaration.__name__, __base__=Section, __validators__=validators, **keys)


class ReadSection(_derive_section(ReadOptions)):  # type: ignore[misc]
    """`[read]`: the format of the files."""

    @field_validator("missing", mode="before")
    @classmethod
    def _convert_missing_table(cls, value: object) -> object:
        return to_missing_entries(value)


class ModelSection(_derive_section(FitOptions)):  # type: ignore[misc]
    """`[model]`: the options of `fit`."""


class FillSection(_derive_section(OutputOptions)):  # type: ignore[misc]
    """`[fill]`: what a fill writes."""


class LimitSection(_derive_section(ThresholdOptions)):  # type: ignore[misc]
    """`[limit]`: when a row is flagged."""


class GateSection(_derive_section(GateOptions)):  # type: ignore[misc]
    """`[gate]`: when a batch fails."""


class RefitSection(Section):
    """`[refit]`: the data of a refit, and the model in use."""

    recent_batches: PositiveInt = 30
    pin: PositiveInt | None = None


class ScheduleSection(Section):
    """`[schedule]`: a cron line or a number of seconds for each flow."""

    check: str | PositiveInt | None = None
    refit: str | PositiveInt | None = None
    timezone: str = "UTC"


class DaskSection(Section):
    """`[dask]`: the cluster that runs the tasks."""

    workers: PositiveInt | None = None
    address: str | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _validate_cluster(self) -> Self:
        if len(self.to_options()) != 1:
            raise ValueError("Give either workers, for a local cluster, or the address of a scheduler.")
        return self


class Job(Section):
    """A job file, whose keys docs/formats.md lists. Its paths are relative to `file`, from which it was read."""

    file: Path
    version: int = Field(VERSION, ge=1)
    name: str = Field(pattern=r"^[\w][\w .-]*$")
    history: Names = Field(min_length=1)
    incoming: str = Field(min_length=1)
    output: str = Field(min_length=1)
    columns: Names | None = Field(None, min_length=1)
    key: Names = Field(default_factory=list)
    time: Names = Field(default_factory=list, max_length=2)
    min_file_age_seconds: float = Field(5, ge=0, le=3600, alias="settle_seconds")
    read: ReadSection = ReadSection()
    model: ModelSection = ModelSection()
    fill: FillSection = FillSection()
    limit: LimitSection = LimitSection()
    gate: GateSection = GateSection()
    refit: RefitSection = RefitSection()
    schedule: ScheduleSection = ScheduleSection()
    dask: DaskSection | None = None

    @field_validator("version")
    @classmethod
    def _validate_version(cls, version: int) -> int:
        if version > VERSION:
            raise ValueError(f"Format {version} is newer than this subspace-fill's {VERSION}. Upgrade the package.")
        return version

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        FitConfig.from_options(self.model.to_options() | {"order_by": next(iter(self.time), None)})
        GapConfig.from_options(self.fill.to_options()).validate_time_column(next(iter(self.time), None))
        Threshold.from_options(self.limit.to_options())
        self.create_input([])
        for key, entries in (("history", self.history), ("incoming", [self.incoming])):
            if any(self.resolve_path(entry).is_relative_to(self.output_directory) for entry in entries):
                raise ValueError(f"{key} lies inside output. Give the output a directory of its own.")
        return self

    def resolve_path(self, entry: str) -> Path:
        return (self.file.parent / Path(entry).expanduser()).resolve()

    def create_input(self, paths: Sequence[PathLike]) -> Input:
        return Input(paths, ReadOptions(numbers=self.columns, keys=self.key, time=self.time, **self.read.to_options()))

    def scan_model_columns(self, paths: Sequence[PathLike], model: Model) -> pl.LazyFrame:
        frame = ModelInput.from_model(self.create_input(paths), model).frame
        return frame.select(map(select_column, (*model.names, *model.config.key_columns)))

    @property
    def output_directory(self) -> Path:
        return self.resolve_path(self.output)

    @property
    def fill_options(self) -> FillOptions:
        options: FillOptions = self.fill.to_options()
        return options | self.limit.to_options() if options.get("repair") else options

    @property
    def model_config_hash(self) -> str:
        """Changes when an edit requires a new model."""
        return self._hash_keys(*_MODEL_KEYS)

    @property
    def run_config_hash(self) -> str:
        """Changes when an edit could alter a batch's status."""
        return self._hash_keys(*_MODEL_KEYS, "limit", "gate", "refit")

    def _hash_keys(self, *keys: str) -> str:
        # Defaults are omitted, so that a key which a later release adds leaves the hash unchanged.
        values = self.model_dump(include=set(keys), exclude_defaults=True)
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def load_job(path: PathLike) -> Job:
    file = Path(path).expanduser().absolute()
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ReadError(f"Cannot read the job file {path}: {summarize_error(error)}.") from error
    except ValueError as error:
        raise ReadError(f"{path} is not valid TOML: {error}.") from error
    name = re.sub(r"\W+", "-", file.resolve().parent.name if file.stem == "job" else file.stem).strip("-") or "job"
    try:
        return Job.model_validate({"file": file, "name": name, **document})
    except ValidationError as error:
        raise OptionError(f"In {path}: {_format_validation_errors(error)}") from error


def _format_validation_errors(validation_error: ValidationError) -> str:
    messages: dict[str, list[str]] = {}
    for error in validation_error.errors():
        location = [str(part) for part in error["loc"]]
        section = _get_section_type(location[0]) if len(location) > 1 else None
        key = ".".join(location[: 2 if section else 1])  # Deeper parts are list indices and union members, not keys.
        match error["type"]:
            case "extra_forbidden":
                fields = (section or Job).model_fields
                known = ", ".join(field.alias or name for name, field in fields.items() if name != "file")
                message = f"{key} is not a key. The keys there are: {known}."
            case "missing":
                message = f"{key} is required."
            case "value_error" if isinstance(error["ctx"]["error"], OptionError) or not key:
                message = translate_to_job_keys(error["ctx"]["error"])
            case "value_error":
                message = f"{key}: {error['ctx']['error']}"
            case "model_type":
                message = f"{key} must be a table, under a line [{key}]."
            case _ if key in messages:
                message = f"Or: {error['msg']}."
            case _:
                message = f"{key} = {error['input']!r}: {error['msg']}."
        messages.setdefault(key, []).append(message)
    return " ".join(message for key_messages in messages.values() for message in key_messages)


def _get_section_type(key: str) -> type[Section] | None:
    members = get_union_members(Job.model_fields[key].annotation) if key in Job.model_fields else []
    return next((member for member in members if isinstance(member, type) and issubclass(member, Section)), None)


def _list_option_keys() -> dict[str, str]:
    """Return the dotted key of each declared option."""
    sections: dict[str, type[Section]] = {
        "read": ReadSection,
        "model": ModelSection,
        "fill": FillSection,
        "limit": LimitSection,
        "gate": GateSection,
    }
    keys = {name: f"{key}.{name}" for key, section in sections.items() for name in section.model_fields}
    return keys | _TOP_LEVEL_KEYS


_SYNTAX = OptionSyntax(_list_option_keys(), separator=" = ", true_suffix=" = true")
# The messages of `files` name command-line options, here without their dashes.
_KEY_BY_FLAG = {
    **_SYNTAX.names,
    **{key: key for key in _TOP_LEVEL_KEYS.values()},
    "day_first": "read.day_first = true",
    "month_first": "read.day_first = false",
}
_FLAG = re.compile(r"(?<![\w'-])--(?P<name>[a-z-]+)(?P<space> (?=-?\d|['\"]))?")
_MISSING_ADVICE = re.compile(f"pass(?P<flags>{MISSING_FLAGS.pattern})")
_PASS_BEFORE_FLAG = re.compile(r"\b[Pp]ass(?= --)")


def translate_to_job_keys(source: Exception | str) -> str:
    """Turn "pass --header-row 2" into "set read.header_row = 2", and "rank=0" into "model.rank = 0"."""

    def translate_flag(match: re.Match[str]) -> str:
        key = _KEY_BY_FLAG.get(match["name"].replace("-", "_"))
        return match[0] if key is None else key + (" = " if match["space"] else "")

    def translate_missing_advice(match: re.Match[str]) -> str:
        """Setting the key would replace the values that it already has."""
        entries = (json.dumps(entry, ensure_ascii=False) for entry in shlex.split(match["flags"])[1::2])
        return f"add {', '.join(entries)} to read.missing"

    message = _MISSING_ADVICE.sub(translate_missing_advice, _SYNTAX.translate_message(source))
    message = _PASS_BEFORE_FLAG.sub(lambda match: "Set" if match[0] == "Pass" else "set", message)
    return _FLAG.sub(translate_flag, message)


def translate_diagnostics(diagnostics: InputDiagnostics) -> InputDiagnostics:
    return replace(
        diagnostics,
        warnings=tuple(map(translate_to_job_keys, diagnostics.warnings)),
        notices=tuple(map(translate_to_job_keys, diagnostics.notices)),
    )
