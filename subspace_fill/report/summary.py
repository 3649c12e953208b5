"""The content of a report as plain data, and its serialisation as summary.json.

A field is stored under its name, or under the `json_key` in its metadata. The stored keys are a released format.
"""

import json
import platform
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal
lazy from importlib.metadata import version

import numpy as np

from ..core import hyperparameters as hp
from ..core.arrays import MAX_MAGNITUDE, Floats
from ..frame.model import Model
from .aggregates import ColumnImputationStats, DetectionStats, ImputationStats, InputDiagnostics
from .anomalies import AnomalousRow
from .drift import Drift, compute_drift
from .formatting import format_count, format_group_key, format_percent, truncate_text
from .gate import GateResult, evaluate_gate
from .trust import Grade, grade_fills

_GRADE_BY_COLUMN_TYPE: dict[str, Grade] = {"identifier": "label", "constant": "constant"}

_MAX_MISSING_SERIES = 24
_MAX_HISTOGRAMS = 12
_HISTOGRAM_BIN_COUNT = 24
_HISTOGRAM_QUANTILES = (0.005, 0.995)  # With the full range, one outlier would put all other values in one bin.
_MIN_HISTOGRAM_FILLS = 5
_MAX_VIOLATION_WARNINGS = 5


@dataclass(frozen=True)
class ColumnSummary:
    """One column's counts, and the quality of its fills.

    Attributes:
        name: The column.
        missing: The number of missing cells.
        filled: The number of those that were filled.
        suspect_count: The flagged rows in which it is the main suspect.
        error: The root mean square error of fills, on holdout cells.
        mean_fill_error: The same for a fill with its mean.
        trust: The grade of the fills in this table.
    """

    name: str
    missing: int
    filled: int
    suspect_count: int = field(metadata={"json_key": "blamed"})
    error: float | None
    mean_fill_error: float | None
    trust: Grade


@dataclass(frozen=True)
class ScoreSeries:
    """Scores and counts along the row index or time, for the charts.

    Attributes:
        axis: What a position is. Rows count from 0, and times are microseconds since 1970.
        points: The position and the score or residual, of a sample and of the top anomalies.
        bin_width: The width of each bin.
        bin_starts: The first position of each bin that is not empty.
        row_counts: The rows in each bin.
        flagged_counts: The flagged rows in each bin.
        missing_counts: The missing cells in each bin, for the columns that have the most.
    """

    axis: Literal["row", "number", "time"]
    points: list[tuple[float, float]]
    bin_width: float = field(metadata={"json_key": "width"})
    bin_starts: list[float] = field(metadata={"json_key": "starts"})
    row_counts: list[int] = field(metadata={"json_key": "rows"})
    flagged_counts: list[int] = field(metadata={"json_key": "flagged"})
    missing_counts: dict[str, list[int]] = field(metadata={"json_key": "gaps"})


@dataclass(frozen=True)
class Histogram:
    """Samples of a column's observed values and fills, in equal bins. The outer bins include values beyond them."""

    column: str
    low: float
    high: float
    observed: list[int]
    filled: list[int]


@dataclass(frozen=True)
class Summary:
    """The content of a report.

    Attributes:
        verdict: The result of the gate.
        drift: How the table differs from the training data.
        rows: Row counts: total, flagged, passed, not_checkable, in_borrowing_groups and in_unseen_groups, of the
            input. Also absent, from its time grid if it has one, and inserted.
        cells: Cell counts: total, missing, filled, left, over_max_gap and repaired. They include inserted rows.
        limit: The threshold for flagging: measure, value, alpha and flags_by_chance.
        worst: The flagged rows with the highest scores.
        columns: Each column's counts, and the quality of its fills.
        score_series: The data of the charts along rows or time.
        histograms: The data of the charts of fills.
        model: A description of the model.
        settings: The options of its fit.
        versions: The versions of Python and the main packages.
        input: The files, and what was noticed in them.
    """

    verdict: GateResult
    drift: Drift
    rows: dict[str, int]
    cells: dict[str, int]
    limit: dict[str, Any]
    worst: list[AnomalousRow]
    columns: list[ColumnSummary]
    score_series: ScoreSeries = field(metadata={"json_key": "course"})
    histograms: list[Histogram]
    model: dict[str, Any]
    settings: dict[str, Any]
    versions: dict[str, str]
    input: InputDiagnostics

    def to_dict(self) -> dict[str, Any]:
        """Return the content of summary.json. Strict JSON has no infinity, so that becomes None."""
        content = json.loads(json.dumps(self, default=_encode_dataclass), parse_constant=lambda _: None)
        return {"format": "subspace-fill summary", "version": 1, **content}

    def to_json(self) -> str:
        """Return the text of summary.json."""
        return json.dumps(self.to_dict(), indent=1) + "\n"


def _encode_dataclass(instance: Any) -> dict[str, Any]:
    return {item.metadata.get("json_key", item.name): getattr(instance, item.name) for item in fields(instance)}


def create_summary(
    detection: DetectionStats,
    imputation: ImputationStats,
    model: Model,
    *,
    max_flagged: float | None,
    fitted_on_input: bool,
) -> Summary:
    """Evaluate the gate and the drift tests. `fitted_on_input` says that `model` was fitted on the checked rows."""
    threshold = detection.threshold
    uses_score = threshold.max_residual is None
    diagnostics = detection.diagnostics + imputation.diagnostics
    drift = compute_drift(detection, model, fitted_on_input)
    return Summary(
        verdict=evaluate_gate(detection, model, max_flagged, fitted_on_input),
        drift=drift,
        rows={
            "total": detection.row_counts["total"],
            "flagged": detection.flagged_count,
            "passed": detection.checked_count - detection.flagged_count,
            "not_checkable": detection.row_counts["unchecked"],
            "in_borrowing_groups": detection.row_counts["shared_group"],
            "in_unseen_groups": detection.row_counts["unseen_group"],
            "absent": imputation.absent_row_count,
            "inserted": imputation.inserted_row_count,
        },
        cells={
            "total": imputation.row_count * len(model.names),
            "missing": imputation.missing_count,
            "filled": imputation.filled_count,
            "left": imputation.missing_count - imputation.filled_count,
            "over_max_gap": imputation.long_run_cell_count,
            "repaired": imputation.repaired_count,
        },
        limit={
            "measure": "score" if uses_score else "residual",
            "value": threshold.max_score if uses_score else threshold.max_residual,
            "alpha": threshold.alpha if uses_score else None,
            "flags_by_chance": detection.expected_false_positives,
        },
        worst=detection.top_anomalies,
        columns=_summarize_columns(detection, imputation, model, drift, fitted_on_input),
        score_series=_create_score_series(detection, model),
        histograms=_create_histograms(imputation),
        model=_describe_model(model) | {"fitted_on_this_input": fitted_on_input},
        settings=asdict(model.config),
        versions=_get_versions(),
        input=replace(diagnostics, warnings=(*diagnostics.warnings, *_list_warnings(detection, model))),
    )


def _summarize_columns(
    detection: DetectionStats, imputation: ImputationStats, model: Model, drift: Drift, fitted_on_input: bool
) -> list[ColumnSummary]:
    drifted_names = {column.column for column in drift.moved}
    errors = model.accuracy.select("error", "mean_fill_error").rows()
    grades = grade_fills(imputation, detection.row_sample.values[:, 2:].T, model, fitted_on_input)
    summaries = []
    for spec, (error, mean_fill_error), grade in zip(model.table.columns, errors, grades, strict=True):
        stats = imputation.columns[spec.name]
        if spec.name in drifted_names:
            grade = "moved"
        summary = ColumnSummary(
            name=spec.name,
            missing=stats.missing_count,
            filled=stats.filled_count,
            suspect_count=detection.suspect_counts[spec.name],
            error=error,
            mean_fill_error=mean_fill_error,
            trust=_GRADE_BY_COLUMN_TYPE.get(spec.type, grade),
        )
        summaries.append(summary)
    return summaries


def _create_score_series(stats: DetectionStats, model: Model) -> ScoreSeries:
    bins = stats.binned_counts
    row_counts, flagged_counts, *missing_counts = bins.counts
    totals = np.sum(missing_counts, axis=1)
    selected = sorted(index for index in np.argsort(-totals, kind="stable")[:_MAX_MISSING_SERIES] if totals[index])
    points = set(map(tuple, stats.score_sample.values.tolist()))
    points |= {(row.position, row.value) for row in stats.top_anomalies}
    return ScoreSeries(
        axis="row" if not stats.has_time else "number" if model.table.has_numeric_time else "time",
        points=sorted(points),
        bin_width=bins.bin_width,
        bin_starts=bins.bin_starts.tolist(),
        row_counts=row_counts.tolist(),
        flagged_counts=flagged_counts.tolist(),
        missing_counts={model.names[index]: missing_counts[index].tolist() for index in selected},
    )


def _create_histograms(stats: ImputationStats) -> list[Histogram]:
    """Return those of the columns with the most fills."""
    ranked = sorted(stats.columns.items(), key=lambda item: -item[1].filled_count)[:_MAX_HISTOGRAMS]
    return [_create_histogram(name, column) for name, column in ranked if column.filled_count >= _MIN_HISTOGRAM_FILLS]


def _create_histogram(name: str, stats: ColumnImputationStats) -> Histogram:
    samples = [values[np.abs(values) < MAX_MAGNITUDE] for values in (stats.observed.values, stats.filled.values)]
    ranges = [np.quantile(values, _HISTOGRAM_QUANTILES, method="nearest") for values in samples if len(values)]
    low = float(np.min(ranges)) if ranges else 0.0
    high = float(np.max(ranges)) if ranges else 0.0

    def count_by_bin(values: Floats) -> list[int]:
        fractions = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
        bin_indices = np.clip(fractions * _HISTOGRAM_BIN_COUNT, 0, _HISTOGRAM_BIN_COUNT - 1).astype(int)
        return list(map(int, np.bincount(bin_indices, minlength=_HISTOGRAM_BIN_COUNT)))

    return Histogram(name, low, high, *map(count_by_bin, samples))


def _describe_model(model: Model) -> dict[str, Any]:
    shared_groups = model.groups.filter("subspace_borrows").drop("subspace_borrows")
    return {
        "sha256": model.checksum,
        "rows": model.table.row_count,
        "rank": model.rank,
        "explained_variance": sum(model.explained_variance),
        "subspaces": int(model.members["subspaces"].sum()),
        "context": model.context,
        "converged": model.converged,
        "groups": len(model.table.group_keys),
        "borrowing_groups": list(map(format_group_key, shared_groups.rows())),
    }


def _get_versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("subspace-fill", "polars", "numpy")}
    return packages | {"python": platform.python_version()}


def _list_warnings(stats: DetectionStats, model: Model) -> list[str]:
    counts = stats.row_counts
    warnings = []
    if counts["total"] > counts["unchecked"] > hp.MAX_UNCHECKED_FRACTION * counts["total"]:
        percentage = format_percent(counts["unchecked"] / counts["total"])
        warnings.append(f"{percentage} of the rows lack too many cells to be checked. Flags cover only the rest.")
    if counts["unseen_group"]:
        rows = format_count(counts["unseen_group"], "row")
        warnings.append(f"The pooled model was used for {rows} of groups that are not in the history.")
    for (name, check), count in stats.violations.most_common(_MAX_VIOLATION_WARNINGS):
        warnings.append(f"In {truncate_text(name)}, the rule {check} is broken by {format_count(count, 'cell')}.")
    if not model.converged:
        warnings.append("The fit did not converge, so fills and flags may be less accurate. Try a lower rank.")
    return warnings
