"""File errors. Each message names the location and the command-line option that resolves it.

A message may be stored in a job's records and logs, so it quotes a cell only of a modelled column or of the time.
"""

import re

from ..errors import SubspaceError


class FileError(SubspaceError):
    """A file cannot be read or written. After a system error, `__cause__` is the OSError."""


class ReadError(FileError):
    """The input is absent, damaged or not a table."""


class AmbiguousError(ReadError):
    """The input can be parsed in more than one way, and an option must select one."""


class WriteError(FileError):
    """The output was not written."""


def summarize_error(error: Exception) -> str:
    """Return the first line of a library's message. The other lines refer to that library's own parameters."""
    message = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    return re.sub("`.*", "a cell", message) if message.startswith("could not parse `") else message  # Polars quotes it.
