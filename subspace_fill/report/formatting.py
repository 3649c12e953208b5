"""Formatting numbers and names for the report and the terminal."""

import math
from collections.abc import Sequence


def truncate_text(text: str, max_length: int = 60) -> str:
    """Remove the middle of a long text, since long names often differ only at the end."""
    if len(text) <= max_length:
        return text
    suffix_length = max_length // 3
    return f"{text[: max_length - suffix_length - 1]}…{text[-suffix_length:]}"


def format_list(names: Sequence[str], max_count: int = 5) -> str:
    """Return the names unquoted and truncated, with a count in place of those beyond `max_count`."""
    shown = ", ".join(map(truncate_text, names[:max_count]))
    return shown if len(names) <= max_count else f"{shown} and {len(names) - max_count:,} more"


def format_group_key(key: Sequence[str | None]) -> str:
    return " / ".join(part or "(blank)" for part in key)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """Only exactly 0 gives 0%, and only exactly 1 gives 100%."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{100 * fraction:.1f}".removesuffix(".0") + "%"


def format_number(value: float, precision: float | None = None) -> str:
    """Round to the leading digit of `precision`, or else to three significant digits."""
    if not math.isfinite(value):
        return str(value)
    decimals = -math.floor(math.log10(precision or abs(value) / 100 or 1))
    if value and not 1e-5 <= abs(value) < 1e15:
        return f"{value:.{min(max(decimals + math.floor(math.log10(abs(value))) + 1, 1), 15)}g}"
    text = f"{value:z,.{min(max(decimals, 0), 15)}f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text
