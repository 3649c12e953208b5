"""Mergeable statistics of flagging and filling.

Each has a bounded size, can be pickled, and supports `+`: `a + b` describes the rows of `a` followed by those of `b`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from ..config import Threshold
from ..core import hyperparameters as hp
from ..core.arrays import Floats, Ints, Mask
from ..frame.api import flag
from ..frame.columns import FLAG, RESIDUAL, SCORE, SUSPECT
from ..frame.conversion import select_columns, to_values
from ..frame.execution import Window, iterate_windows
from ..frame.keys import assign_groups, to_times
from ..frame.model import Model
from .anomalies import MAX_ANOMALY_COUNT, AnomalousRow, describe_suspects, find_suspects, select_top_anomalies
from .formatting import format_list

SCORE_SAMPLE_SIZE = 1500
_MAX_BIN_COUNT = 160
_VALUE_SAMPLE_CELLS = 100_000
_VALUE_SAMPLE_SIZE_RANGE = (100, 2000)  # Per column.


@dataclass(frozen=True, eq=False)
class RandomSample:
    """A uniform sample without replacement, in the population's order.

    Attributes:
        values: The sampled items, along the first axis.
        population_size: The number of items that it was drawn from.
        capacity: Its maximum size.
    """

    values: Floats
    population_size: int
    capacity: int

    @classmethod
    def from_values(cls, values: Floats, capacity: int) -> Self:
        return cls(_draw_subsample(values, capacity, np.random.default_rng(len(values))), len(values), capacity)

    def shift_positions(self, offset: float) -> Self:
        """Add `offset` to the first entry of each item, which must be its position."""
        return replace(self, values=np.column_stack([self.values[:, 0] + offset, self.values[:, 1:]]))

    def __add__(self, other: RandomSample) -> RandomSample:
        population_size = self.population_size + other.population_size
        parts = self.values, other.values
        if population_size > self.capacity:
            rng = np.random.default_rng(population_size)
            size = rng.binomial(self.capacity, self.population_size / population_size)
            size = int(np.clip(size, self.capacity - len(other.values), len(self.values)))
            parts = _draw_subsample(self.values, size, rng), _draw_subsample(other.values, self.capacity - size, rng)
        return RandomSample(np.concatenate(parts), population_size, self.capacity)


def _draw_subsample(values: Floats, size: int, rng: np.random.Generator) -> Floats:
    return values[np.sort(rng.choice(len(values), min(size, len(values)), replace=False))]


@dataclass(frozen=True, eq=False)
class BinnedCounts:
    """Counts along the row index or time. The bin width is a power of two, so that any two histograms can be merged.

    Attributes:
        bin_width: In rows, or in the units of `to_times`.
        bin_starts: Of the bins that are not empty, ascending.
        counts: Shape (series_count, bin_count).
    """

    bin_width: float
    bin_starts: Floats
    counts: Ints

    @classmethod
    def from_positions(cls, positions: Floats, counts: Mask | Ints, min_width: float) -> Self:
        """Sum `counts`, of shape (series_count, len(positions)), by bin."""
        if not len(positions):
            return cls(min_width, positions, counts.astype(np.int64))
        if (np.diff(positions) < 0).any():
            order = np.argsort(positions)
            positions = positions[order]
            counts = counts[:, order]
        min_width = max((positions[-1] - positions[0]) / _MAX_BIN_COUNT, min_width, math.ulp(positions[-1]), 1e-300)
        width = 2.0 ** math.ceil(math.log2(min_width))
        starts = np.floor(positions / width) * width
        first_indices = np.flatnonzero(np.diff(starts, prepend=-np.inf))
        return cls(width, starts[first_indices], np.add.reduceat(counts, first_indices, axis=1, dtype=np.int64))

    def shift_positions(self, offset: float) -> Self:
        return replace(self, bin_starts=self.bin_starts + offset)

    def __add__(self, other: BinnedCounts) -> BinnedCounts:
        starts = np.concatenate([self.bin_starts, other.bin_starts])
        counts = np.hstack([self.counts, other.counts])
        return BinnedCounts.from_positions(starts, counts, max(self.bin_width, other.bin_width))


@dataclass(frozen=True)
class InputDiagnostics:
    """What a user should know about the input.

    Attributes:
        files: Its paths.
        warnings: What may make the results wrong. The report shows these first.
        notices: What was assumed or excluded.
        options: The reading options that were set.
    """

    files: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    @classmethod
    def from_excluded_columns(cls, names: Sequence[str], model: Model) -> Self:
        """Report the columns that a fit excluded, or took for identifiers.

        Args:
            names: The columns that were to be modelled.
            model: The result of the fit.
        """
        inferred = (column for column in model.table.columns if column.name not in model.config.column_types)
        excluded = {
            "Not modelled, because every value is missing": [name for name in names if name not in model.names],
            "Taken for identifiers, so neither filled nor checked": [
                c.name for c in inferred if c.type == "identifier"
            ],
        }
        return cls(notices=tuple(f"{cause}: {format_list(found)}." for cause, found in excluded.items() if found))

    def __add__(self, other: InputDiagnostics) -> InputDiagnostics:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return InputDiagnostics(*(tuple(dict.fromkeys(first + second)) for first, second in pairs))


@dataclass(frozen=True, eq=False)
class ColumnImputationStats:
    """The statistics of filling one column.

    Attributes:
        missing_count: The cells that were missing in the input.
        repaired_count: The observed cells that were replaced.
        observed: A sample of the observed values.
        filled: A sample of the fills.
        extrapolated_count: The fills outside the column's training range.
        variance_sum: An estimate of the sum of the fills' predictive variances, or 0 if none was made.
    """

    missing_count: int
    repaired_count: int
    observed: RandomSample
    filled: RandomSample
    extrapolated_count: int
    variance_sum: float = 0.0

    @classmethod
    def from_series(
        cls, before: pl.Series, after: pl.Series, sample_size: int, training_range: tuple[float, float]
    ) -> Self:
        before = _to_nullable_floats(before)
        after = _to_nullable_floats(after)
        fills = after.filter(before.is_null()).drop_nulls().to_numpy()
        lower, upper = training_range
        tolerance = np.finfo(np.float32).eps * np.abs(fills)  # A fill at an end of the range may have been rounded.
        return cls(
            missing_count=before.null_count(),
            repaired_count=int((before != after).sum()),
            observed=RandomSample.from_values(before.drop_nulls().to_numpy(), sample_size),
            filled=RandomSample.from_values(fills, sample_size),
            extrapolated_count=int(((fills + tolerance < lower) | (fills - tolerance > upper)).sum()),
        )

    @property
    def filled_count(self) -> int:
        return self.filled.population_size

    def __add__(self, other: ColumnImputationStats) -> ColumnImputationStats:
        return ColumnImputationStats(
            missing_count=self.missing_count + other.missing_count,
            repaired_count=self.repaired_count + other.repaired_count,
            observed=self.observed + other.observed,
            filled=self.filled + other.filled,
            extrapolated_count=self.extrapolated_count + other.extrapolated_count,
            variance_sum=self.variance_sum + other.variance_sum,
        )


def _to_nullable_floats(series: pl.Series) -> pl.Series:
    floats = series.alias("").cast(pl.Float64)  # The methods of a Series named ^x$ fail.
    return floats.fill_nan(None) if floats.is_nan().any() else floats


@dataclass(frozen=True, eq=False)
class ImputationStats:
    """The statistics of filling a table. Those of partitions are added with `+`.

    Attributes:
        row_count: The number of rows.
        columns: The statistics of each modelled column.
        diagnostics: What was noticed in the input.
        absent_row_count: The rows that the input's time grid lacks. Only the steps of a report count them.
        inserted_row_count: Those that were inserted. `row_count` and `columns` include them.
        long_run_cell_count: The missing cells that `max_gap` left null.
    """

    row_count: int
    columns: dict[str, ColumnImputationStats]
    diagnostics: InputDiagnostics = field(default_factory=InputDiagnostics)
    absent_row_count: int = 0
    inserted_row_count: int = 0
    long_run_cell_count: int = 0

    @classmethod
    def from_frames(cls, before: pl.DataFrame, after: pl.DataFrame, model: Model) -> Self:
        """Compare a table with its filled version.

        Args:
            before: The input.
            after: The same rows, filled.
            model: The model that filled them.
        """
        size = int(np.clip(_VALUE_SAMPLE_CELLS // len(model.names), *_VALUE_SAMPLE_SIZE_RANGE))
        columns = {
            name: ColumnImputationStats.from_series(
                before[name], after[name], size, model.training_ranges.get(name, (-math.inf, math.inf))
            )
            for name in model.names
        }
        return cls(len(before), columns)

    @property
    def missing_count(self) -> int:
        return sum(column.missing_count for column in self.columns.values())

    @property
    def filled_count(self) -> int:
        return sum(column.filled_count for column in self.columns.values())

    @property
    def repaired_count(self) -> int:
        return sum(column.repaired_count for column in self.columns.values())

    def __add__(self, other: ImputationStats) -> ImputationStats:
        columns = {name: column + other.columns[name] for name, column in self.columns.items()}
        return ImputationStats(
            row_count=self.row_count + other.row_count,
            columns=columns,
            diagnostics=self.diagnostics + other.diagnostics,
            absent_row_count=self.absent_row_count + other.absent_row_count,
            inserted_row_count=self.inserted_row_count + other.inserted_row_count,
            long_run_cell_count=self.long_run_cell_count + other.long_run_cell_count,
        )


@dataclass(frozen=True, eq=False)
class DetectionStats:
    """The statistics of flagging a table. Those of partitions are added with `+`, in the partitions' order.

    Attributes:
        threshold: The threshold at which rows were flagged.
        has_time: Whether a row's position is its time, and not its index.
        row_counts: Under "total", "flagged", "unchecked", "shared_group" and "unseen_group".
        suspect_counts: The flagged rows, by their main suspect column.
        top_anomalies: The flagged rows with the highest scores.
        score_sample: Of the checked rows. An item is a position, and a score or residual.
        row_sample: For the drift tests. An item is a position, a group index, and the row's cells.
        binned_counts: Its series count all rows, flagged rows, and then each column's missing cells.
        violations: The cells that fail the model's pandera schema, by column and check.
        diagnostics: What was noticed in the input.
    """

    threshold: Threshold
    has_time: bool
    row_counts: Counter[str]
    suspect_counts: Counter[str]
    top_anomalies: list[AnomalousRow]
    score_sample: RandomSample
    row_sample: RandomSample
    binned_counts: BinnedCounts
    violations: Counter[tuple[str, str]] = field(default_factory=Counter)
    diagnostics: InputDiagnostics = field(default_factory=InputDiagnostics)

    @property
    def checked_count(self) -> int:
        return self.row_counts["total"] - self.row_counts["unchecked"]

    @property
    def flagged_count(self) -> int:
        return self.row_counts["flagged"]

    @property
    def expected_false_positives(self) -> float | None:
        """None for a `max_residual`, whose false positive rate is unknown."""
        return self.threshold.alpha * self.checked_count if self.threshold.max_residual is None else None

    def __add__(self, other: DetectionStats) -> DetectionStats:
        row_count = self.row_counts["total"]
        offset = 0 if self.has_time else row_count
        shifted = [replace(row, row=row.row + row_count, position=row.position + offset) for row in other.top_anomalies]
        return replace(
            self,
            row_counts=self.row_counts + other.row_counts,
            suspect_counts=self.suspect_counts + other.suspect_counts,
            top_anomalies=select_top_anomalies(self.top_anomalies + shifted),
            score_sample=self.score_sample + other.score_sample.shift_positions(offset),
            row_sample=self.row_sample + other.row_sample.shift_positions(offset),
            binned_counts=self.binned_counts + other.binned_counts.shift_positions(offset),
            violations=self.violations + other.violations,
            diagnostics=self.diagnostics + other.diagnostics,
        )


def create_empty_window(frame: pl.DataFrame | pl.LazyFrame) -> Window:
    return Window(frame.collect_schema().to_frame(), 0, slice(0, 0))


def iterate_windows_or_empty(frame: pl.DataFrame | pl.LazyFrame, model: Model) -> Iterator[Window]:
    """Yield at least one window, so that a table with no rows has statistics too."""
    windows = iterate_windows(frame, model)
    yield next(windows, create_empty_window(frame))
    yield from windows


def flag_window(
    window: Window, model: Model, threshold: Threshold, key_columns: Sequence[str]
) -> tuple[pl.DataFrame, DetectionStats]:
    """Return the window's output rows with the columns of `flag`, and their statistics."""
    rows = flag(window.frame, model=model, **threshold.options)[window.output_slice]
    config = model.config
    is_flagged = rows[FLAG].fill_null(False).to_numpy()
    is_checked = rows[FLAG].is_not_null().to_numpy()
    values = rows[SCORE if threshold.max_residual is None else RESIDUAL].to_numpy()
    values = np.where(np.isinf(rows[SCORE].to_numpy()), np.inf, values)  # An invalid cell has no residual.
    positions = to_times(rows[config.order_by]) if config.order_by else np.arange(len(rows), dtype=float)
    groups = assign_groups(rows, config.by, model.group_index) if config.by else None
    cells = select_columns(rows, model.names)
    is_missing = cells.select(pl.all().cast(pl.Float64).is_nan().fill_null(True)).to_numpy(order="fortran").T

    flagged_indices = np.flatnonzero(is_flagged)
    top_indices = flagged_indices[np.argsort(-values[flagged_indices], kind="stable")[:MAX_ANOMALY_COUNT]].tolist()
    key_columns = key_columns or config.key_columns
    top_anomalies = [
        AnomalousRow(
            row=index,
            location=None,
            key={name: str(value) for name in key_columns if (value := rows[name][index]) is not None},
            value=float(values[index]),
            position=float(positions[index]),
            suspects=suspects,
            missing_columns=[model.names[column] for column in np.flatnonzero(is_missing[:, index])],
            findings=describe_suspects(suspects),
        )
        for index, suspects in zip(top_indices, find_suspects(window, top_indices, model, threshold), strict=True)
    ]
    row_counts = Counter(total=len(rows), flagged=len(flagged_indices), unchecked=rows[FLAG].null_count())
    scores = np.column_stack([positions[is_checked], values[is_checked]])
    indicators = np.vstack([np.ones(len(rows), bool), is_flagged, is_missing])
    return rows, DetectionStats(
        threshold=threshold,
        has_time=config.order_by is not None,
        row_counts=row_counts + _count_group_rows(groups, model),
        suspect_counts=Counter(dict(rows[SUSPECT].drop_nulls().value_counts().rows())),
        top_anomalies=top_anomalies,
        score_sample=RandomSample.from_values(scores, SCORE_SAMPLE_SIZE),
        row_sample=_sample_rows(cells, groups, positions),
        binned_counts=BinnedCounts.from_positions(positions, indicators, min_width=0.0 if config.order_by else 1.0),
    )


def _sample_rows(cells: pl.DataFrame, groups: Ints | None, positions: Floats) -> RandomSample:
    size = int(np.clip(hp.DRIFT_SAMPLE_CELLS // cells.width, *hp.DRIFT_SAMPLE_ROW_RANGE))
    index_sample = RandomSample.from_values(np.arange(cells.height, dtype=float), size)
    indices = index_sample.values.astype(np.int64)
    group_indices = np.zeros(len(indices)) if groups is None else groups[indices].astype(float)
    items = np.column_stack([positions[indices], group_indices, to_values(cells[indices]).T])
    return replace(index_sample, values=items)


def _count_group_rows(groups: Ints | None, model: Model) -> Counter[str]:
    if groups is None:
        return Counter()
    uses_shared_model = model.groups["subspace_borrows"].to_numpy()
    return Counter(shared_group=int(uses_shared_model[groups[groups >= 0]].sum()), unseen_group=int((groups < 0).sum()))
