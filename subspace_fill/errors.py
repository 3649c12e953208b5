"""The exceptions that the package raises on purpose. Each message names the cause."""

from typing import Self


class SubspaceError(Exception):
    """The base class of every error in this package."""


class ColumnError(SubspaceError, ValueError):
    """A column is absent, has the wrong type, or would be overwritten."""


class OptionError(SubspaceError, ValueError):
    """An option has an invalid value.

    Attributes:
        parameter: The option's name, if one option is at fault. The message then starts with it.
        value: Its value.
    """

    parameter: str | None = None
    value: object = None

    @classmethod
    def from_value(cls, parameter: str, value: object, requirement: str) -> Self:
        """Return the error for a value that fails a requirement.

        Args:
            parameter: The option's name.
            value: Its value.
            requirement: Completes the sentence "`parameter` must be ...".
        """
        error = cls(f"{parameter} must be {requirement}; got {parameter}={value!r}.")
        error.parameter = parameter
        error.value = value
        return error


class DataError(SubspaceError, ValueError):
    """The table's values cannot support the request."""


class SubspaceWarning(UserWarning):
    """A part of the table was not processed."""
