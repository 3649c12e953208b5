"""Rendering a summary as one offline HTML page, under a headline. The templates escape every value."""

from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import Literal, Self

lazy import jinja2

from ..core import hyperparameters as hp
from .aggregates import SCORE_SAMPLE_SIZE
from .charts import ScoreChart, build_histogram_path, classify_cell, select_map_columns
from .formatting import format_count, format_list, format_number, format_percent, truncate_text
from .summary import ColumnSummary, Summary

# With the truncation of the user's text, these keep every page under 2 MB.
_MAX_VISIBLE_COLUMNS = 30
_MAX_LISTED_COLUMNS = 1000


@dataclass(frozen=True)
class Headline:
    """The first line of a report, and of the terminal's output.

    Attributes:
        severity: Selects its colour. It is also a CSS class.
        text: The line.
    """

    severity: Literal["passed", "changed", "failed"]
    text: str

    @classmethod
    def from_summary(cls, summary: Summary) -> Self:
        """The gate counts only flagged rows, so the severity is "passed" only if there is no other problem."""
        if not summary.verdict.passed:
            return cls("failed", "Failed")
        if summary.drift.findings:
            return cls("changed", "Passed, but the data has changed")
        if summary.input.warnings:
            return cls("changed", "Passed, with warnings")
        max_count = max(
            hp.MAX_UNRELIABLE_FILL_FRACTION * summary.cells["filled"],
            hp.MAX_UNRELIABLE_CELL_FRACTION * summary.cells["total"],
        )
        if sum(column.filled for column in _find_unreliable_columns(summary)) > max_count:
            return cls("changed", "Passed, but many fills are in doubt")
        return cls("passed", "Passed")


def _find_unreliable_columns(summary: Summary) -> list[ColumnSummary]:
    """Return the columns whose fills are graded below fair, by descending number of fills."""
    columns = [
        column for column in summary.columns if column.filled and column.trust not in ("high", "fair", "constant")
    ]
    return sorted(columns, key=lambda column: -column.filled)


@cache
def load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("subspace_fill", "report/templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        build_histogram_path,
        classify_cell,
        format_count,
        format_list,
        format_number,
        format_percent,
        truncate_text,
    )
    environment.filters |= {function.__name__: function for function in filters} | {"format_integer": "{:,}".format}
    return environment.get_template(name)


def render_report(summary: Summary) -> str:
    columns = summary.columns
    if len(columns) > _MAX_VISIBLE_COLUMNS:
        columns = sorted(columns, key=lambda column: -column.missing - column.suspect_count)
    return load_template("report.html").render(
        vars(summary),
        title=format_list([PurePath(file).name for file in summary.input.files], 1) or "Data quality report",
        headline=Headline.from_summary(summary),
        unreliable_columns=_find_unreliable_columns(summary),
        max_unreliable_fraction=hp.MAX_UNRELIABLE_FILL_FRACTION,
        visible_columns=columns[:_MAX_VISIBLE_COLUMNS],
        collapsed_columns=columns[_MAX_VISIBLE_COLUMNS:_MAX_LISTED_COLUMNS],
        map_columns=select_map_columns(summary),
        score_sample_size=SCORE_SAMPLE_SIZE,
        chart=ScoreChart.from_series(summary.score_series, summary.limit["value"]) if summary.rows["total"] else None,
    )
