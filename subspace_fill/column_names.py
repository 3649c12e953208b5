"""Column names in Polars expressions and in messages."""

from collections.abc import Sequence

import polars as pl
import polars.selectors as cs


def select_column(name: str) -> pl.Expr:
    """Select by exact name. `pl.col` would take a name such as `^a$` for a pattern."""
    return cs.by_name(name).as_expr()


def format_names(names: Sequence[str], max_count: int = 30) -> str:
    """Return the quoted names, with a count in place of those beyond `max_count`."""
    shown = ", ".join(map(repr, names[:max_count])) or "none"
    return shown if len(names) <= max_count else f"{shown} and {len(names) - max_count:,} more"
