"""What the command line and the job file share in presenting the declared options: their types, and their names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any, TypeAliasType, Union, get_args, get_origin

from ..config import FillArguments, ReportArguments, get_options
from ..errors import OptionError
from ..files.missing import MISSING_FLAGS

# The names that a message of the library may contain as `name=`.
_KEYWORDS = frozenset({*get_options(FillArguments), *get_options(ReportArguments), "model"})
# The first alternative consumes advice such as `--missing scale=99`, in which the name is a column.
_KEYWORD = re.compile(MISSING_FLAGS.pattern + r"|(?<![\w'./\\-])(?P<name>\w+)=(?:(?P<true>True)|(?P<bare>)(?=[\s.,]))?")


def get_union_members(annotation: Any) -> list[Any]:
    """Return the alternatives of a type other than None, with aliases resolved. Any other type is its only member."""
    if isinstance(annotation, TypeAliasType):
        return get_union_members(annotation.__value__)
    if get_origin(annotation) is Union:
        return [member for argument in get_args(annotation) for member in get_union_members(argument)]
    return [] if annotation is NoneType else [annotation]


@dataclass(frozen=True)
class OptionSyntax:
    """How a front end writes an option, for translating the library's messages.

    Attributes:
        names: The front end's name for each option.
        separator: The text between a name and its value.
        true_suffix: The text after the name of a boolean option that is true.
    """

    names: Mapping[str, str]
    separator: str
    true_suffix: str

    def translate_message(self, source: Exception | str) -> str:
        """Turn "rank must be ...; got rank=0." into, for example, "--rank must be ...; got --rank 0."."""
        message = str(source)
        parameter = source.parameter if isinstance(source, OptionError) else None

        def translate_keyword(match: re.Match[str]) -> str:
            name = match["name"]
            # Other names occur in paths, such as time=2024/part.parquet.
            if name not in self.names or not (name in _KEYWORDS or name == parameter):
                return match[0]
            suffix = self.true_suffix if match["true"] else self.separator if match["bare"] is None else ""
            return self.names[name] + suffix

        message = _KEYWORD.sub(translate_keyword, message)
        if parameter and parameter in self.names:
            return self.names[parameter] + message.removeprefix(parameter)
        return message
