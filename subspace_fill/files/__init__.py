"""Reading and writing tables and models.

`read_table` loads each file as a `RawTable` (`csv`, `excel`, `parquet`, with `layout`), infers the column types
(`inference`, with `parsing` and `timestamps`) and returns a `Table`. `write_table` joins a result to the original cells
(`output`), so that only changed cells differ from the input. `storage` makes every write atomic.
"""

from .errors import AmbiguousError, FileError, ReadError, WriteError
from .options import ReadOptions
from .sentinels import Sentinel, find_sentinels
from .table import Table
lazy from .api import read_table, write_table

__all__ = [
    "AmbiguousError",
    "FileError",
    "ReadError",
    "ReadOptions",
    "Sentinel",
    "Table",
    "WriteError",
    "find_sentinels",
    "read_table",
    "write_table",
]
