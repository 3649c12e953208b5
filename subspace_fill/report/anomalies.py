"""The flagged rows with the highest scores, and a description of their suspect cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import polars as pl

from ..config import Threshold
from ..core.detection import REPAIRED_REASONS
from ..frame.api import explain
from ..frame.execution import Window
from ..frame.model import Model
from .formatting import format_list, format_number, truncate_text

MAX_ANOMALY_COUNT = 20


@dataclass(frozen=True)
class SuspectCell:
    """A row of the result of `explain`."""

    column: str
    observed: float
    expected: float | None
    lower: float | None
    upper: float | None
    reason: str
    ambiguous_with: list[str]

    @property
    def relative_residual(self) -> float:
        """The absolute residual, in widths of the interval."""
        if self.expected is None or self.lower is None or self.upper is None or self.lower == self.upper:
            return math.inf
        return abs(self.observed - self.expected) / (self.upper - self.lower)

    def __str__(self) -> str:
        name = truncate_text(self.column)
        if self.lower is None or self.upper is None:
            return f"{name} is {format_number(self.observed)}; too little else is known to suggest a value."
        precision = (self.upper - self.lower) / 10 or abs(self.upper) / 1e6
        observed = format_number(self.observed, min(precision / 10, abs(self.observed) / 100))
        interval = " to ".join(dict.fromkeys(format_number(end, precision) for end in (self.lower, self.upper)))
        if self.reason == "stuck":
            return f"{name} seems stuck at {observed}; the rest of the row suggests {interval}."
        if self.reason == "unlike history":
            return f"The row is unlike the history, most of all in {name} ({observed}). It may well be correct."
        if self.reason == "whole row":
            return f"No single cell is clearly wrong. The likeliest is {name}, whose {observed} is plausible by itself."
        alternatives = format_list(self.ambiguous_with, 3)
        caveat = f" The error could instead be in {alternatives}." if alternatives else ""
        return f"{name} is {observed}; the rest of the row suggests {interval}.{caveat}"


@dataclass(frozen=True)
class AnomalousRow:
    """A flagged row.

    Attributes:
        row: Its index, from 0.
        location: Its line, if it was read from a file.
        key: Its values in the key columns.
        value: Its score, or its residual if the threshold is `max_residual`.
        position: Its index or time, for the charts.
        suspects: Its suspect cells, by descending relative residual.
        missing_columns: The columns in which it has no value.
        findings: Sentences that describe the suspects.
    """

    row: int
    location: str | None = field(metadata={"json_key": "place"})
    key: dict[str, str]
    value: float
    position: float
    suspects: list[SuspectCell]
    missing_columns: list[str] = field(metadata={"json_key": "gaps"})
    findings: list[str]


def select_top_anomalies(rows: Sequence[AnomalousRow]) -> list[AnomalousRow]:
    return sorted(rows, key=lambda row: (-row.value, row.row))[:MAX_ANOMALY_COUNT]


def find_suspects(
    window: Window, row_indices: list[int], model: Model, threshold: Threshold
) -> list[list[SuspectCell]]:
    """Return the suspect cells of each row. `row_indices` count from the start of the window's output slice."""
    if not row_indices:
        return []
    frame = window.frame
    indices = [index + window.output_slice.start for index in row_indices]
    if not model.config.order_by:  # The other rows are not needed as neighbours.
        frame = frame[indices]
        indices = list(range(len(indices)))
    cells = explain(frame, model=model, **threshold.options).filter(pl.col("row").is_in(indices))
    by_row: dict[int, list[SuspectCell]] = {index: [] for index in indices}
    for index, *values in cells.select("row", *(attribute.name for attribute in fields(SuspectCell))).iter_rows():
        by_row[index].append(SuspectCell(*values))
    return [sorted(suspects, key=lambda cell: cell.relative_residual, reverse=True) for suspects in by_row.values()]


def describe_suspects(suspects: Sequence[SuspectCell]) -> list[str]:
    """Return a sentence for each of up to two suspects, and one that lists the others."""
    described = [*suspects[:1], *(suspect for suspect in suspects[1:2] if suspect.reason in REPAIRED_REASONS)]
    findings = list(map(str, described))
    if others := [suspect.column for suspect in suspects[len(described) :]]:
        findings.append(f"Also suspect: {format_list(others)}.")
    return findings or ["The cells are inconsistent, but no single one explains it."]
