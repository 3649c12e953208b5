"""The index: one offline HTML page with the latest result, the trends and a list of a job's runs."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any, Literal, Self
lazy from urllib.parse import quote

from ..files.storage import PathLike, write_text
from .charts import MAX_TICK_COUNT, Axis, Ticks
from .html import load_template

type RunStatus = Literal["passed", "failed", "unreadable"]

_MAX_VISIBLE_RUNS = 30
_MAX_RECENT_RUNS = 500
_MAX_OLDER_PROBLEM_RUNS = 200
_MAX_BAR_COUNT = 180
_MAX_BAR_WIDTH = 12.5  # In percent.


@dataclass(frozen=True)
class Run:
    """An entry of the index. Create it with `of` or `unreadable`.

    Attributes:
        name: The batch's name.
        time: When it was processed.
        status: The result.
        reason: The cause of that result.
        model_version: A label for the model.
        link: The path of its report, relative to the index's directory and with forward slashes.
        row_count: Its number of rows.
        flagged_fraction: Of the checked rows.
        max_flagged: The gate, as a fraction of the checked rows.
        missing_fraction: Of the cells.
        relation_drift: The columns whose relation to the others changed.
        missingness_drift: The columns whose fraction of missing cells changed.
    """

    name: str
    time: datetime
    status: RunStatus
    reason: str
    model_version: str = ""
    link: str = ""
    row_count: int = 0
    flagged_fraction: float | None = None
    max_flagged: float | None = None
    missing_fraction: float | None = None
    relation_drift: tuple[str, ...] = ()
    missingness_drift: tuple[str, ...] = ()

    @classmethod
    def of(cls, summary: Mapping[str, Any], *, name: str, time: datetime, model_version: str | int, link: str) -> Self:
        """Return the entry of a batch that has a report.

        Args:
            summary: The content of its summary.json.
            name: The batch's name.
            time: When it was processed.
            model_version: A label for the model.
            link: The path of its report, relative to the index's directory and with forward slashes.
        """
        verdict = summary["verdict"]
        rows = summary["rows"]
        cells = summary["cells"]
        checked_count = rows["flagged"] + rows["passed"]
        return cls(
            name=name,
            time=time,
            status="passed" if verdict["passed"] else "failed",
            reason=verdict["reason"],
            model_version=str(model_version),
            link=link,
            row_count=rows["total"],
            flagged_fraction=rows["flagged"] / checked_count if checked_count else None,
            max_flagged=verdict["max_flagged"],
            missing_fraction=cells["missing"] / cells["total"] if cells["total"] else None,
            relation_drift=tuple(change["column"] for change in summary["drift"]["moved"]),
            missingness_drift=tuple(change["column"] for change in summary["drift"]["gaps"]),
        )

    @classmethod
    def unreadable(cls, *, name: str, time: datetime, problem: str) -> Self:
        """Return the entry of a batch that could not be read.

        Args:
            name: The batch's name.
            time: When it was processed.
            problem: The error message.
        """
        return cls(name, time, "unreadable", problem)

    @property
    def severity(self) -> str:
        """As in `Headline`."""
        if self.status != "passed":
            return "failed"
        return "changed" if self.relation_drift or self.missingness_drift else "passed"


@dataclass(frozen=True)
class Bar:
    """One run in the trend charts, or several consecutive ones. `left` and `width` are in percent."""

    left: float
    width: float
    runs: Sequence[Run]

    @property
    def model_version(self) -> str:
        return next((run.model_version for run in reversed(self.runs) if run.model_version), "")

    def get_max(self, attribute: str) -> float:
        """Return the maximum over the runs, since a mean would hide one bad run."""
        return max(getattr(run, attribute) or 0.0 for run in self.runs)

    def has_status(self, status: RunStatus) -> bool:
        return any(run.status == status for run in self.runs)


@dataclass(frozen=True)
class TrendChart:
    """The bars that all trend charts share."""

    bars: list[Bar]

    @classmethod
    def from_runs(cls, runs: Sequence[Run]) -> Self:
        """`runs` must be in time order."""
        runs_per_bar = math.ceil(len(runs) / _MAX_BAR_COUNT) or 1
        groups = [runs[start : start + runs_per_bar] for start in range(0, len(runs), runs_per_bar)]
        width = min(100 / max(len(groups), 1), _MAX_BAR_WIDTH)
        return cls([Bar(round(index * width, 3), round(width, 3), group) for index, group in enumerate(groups)])

    def create_axis(self, attribute: str, min_upper: float) -> Axis:
        """Return an axis in percent for an attribute of `Run` that is a fraction, as `min_upper` is."""
        return Axis(0, min(110 * max(min_upper, *(bar.get_max(attribute) for bar in self.bars)), 100))

    @property
    def ticks(self) -> Ticks:
        labelled = self.bars[:: max(math.ceil(len(self.bars) / MAX_TICK_COUNT), 2)]
        return [(bar.left + bar.width / 2, f"{bar.runs[0].time:%Y-%m-%d %H:%M}") for bar in labelled]

    @property
    def model_spans(self) -> list[tuple[float, float, str]]:
        """The left edge, width and version of each sequence of bars with the same model."""
        with_model = [bar for bar in self.bars if bar.model_version]
        first_bars = [next(bars) for _, bars in groupby(with_model, lambda bar: bar.model_version)]
        ends = [*(bar.left for bar in first_bars[1:]), self.bars[-1].left + self.bars[-1].width]
        return [
            (bar.left, round(end - bar.left, 3), bar.model_version) for bar, end in zip(first_bars, ends, strict=False)
        ]


def render_index(runs: Iterable[Run], title: str = "Data quality") -> str:
    """Return the index as HTML. The charts cover every run, and the table the latest and the older problems.

    Args:
        runs: The entries, in any order.
        title: The page's heading.
    """
    oldest_first = sorted(runs, key=lambda run: run.time.timestamp())
    newest_first = oldest_first[::-1]
    older_problems = [run for run in newest_first[_MAX_RECENT_RUNS:] if run.severity != "passed"]
    return load_template("index.html").render(
        title=title,
        runs=oldest_first,
        status_counts=Counter(run.status for run in oldest_first),
        trends=TrendChart.from_runs(oldest_first),
        visible_runs=newest_first[:_MAX_VISIBLE_RUNS],
        collapsed_runs=newest_first[_MAX_VISIBLE_RUNS:_MAX_RECENT_RUNS] + older_problems[:_MAX_OLDER_PROBLEM_RUNS],
        max_recent_runs=_MAX_RECENT_RUNS,
        get_url=lambda run: quote(run.link, errors="replace"),  # A quoted colon cannot end a URL scheme.
    )


def save_index(runs: Iterable[Run], path: PathLike, title: str = "Data quality") -> None:
    """Write the index atomically.

    Args:
        runs: The entries, in any order.
        path: The HTML file to write.
        title: The page's heading.
    """
    write_text(path, render_index(runs, title))
