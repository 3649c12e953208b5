"""The public `Model`: a fitted model's attributes as Polars frames, and saving and loading."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike

import numpy as np
import polars as pl

from ..config import FitConfig, format_duration
from ..core import description
from ..core.model import FittedModel, TableInfo
from .keys import create_group_index
lazy from ..files.model_file import compute_checksum, read_model, write_model


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The result of `fit` or `load`. It is immutable, and holds no training row.

    Attributes:
        fitted: The estimator, which is internal.
        file_checksum: The checksum of the file that it was loaded from, if any.
    """

    fitted: FittedModel
    file_checksum: str | None = None

    @property
    def columns(self) -> list[str]:
        """The modelled columns."""
        return list(self.names)

    @property
    def column_types(self) -> pl.DataFrame:
        """Each column's type, whether it was "declared" or "inferred", and the values that stand for a missing cell."""
        rows = [
            (c.name, c.type, "declared" if c.name in self.config.column_types else "inferred", list(c.sentinels))
            for c in self.table.columns
        ]
        schema = pl.Schema(
            {**dict.fromkeys(("column", "type", "source"), pl.String()), "sentinels": pl.List(pl.Float64)}
        )
        return pl.DataFrame(rows, schema, orient="row")

    @property
    def missing(self) -> dict[str, float]:
        """Each column's fraction of missing cells in the training table."""
        return {column.name: column.missing_fraction for column in self.table.columns}

    @property
    def rank(self) -> int:
        """The rank of the one subspace that describes the whole table best."""
        return self.fitted.linear_model.rank

    @property
    def converged(self) -> bool:
        """Whether the fit of every subspace met its tolerance."""
        return description.has_converged(self.fitted)

    @property
    def loadings(self) -> pl.DataFrame:
        """The subspace's principal axes in scaled units, each as long as the standard deviation along it."""
        axes = description.compute_principal_axes(self.fitted)
        return pl.DataFrame({"column": self.names, **{f"component_{k + 1}": axis for k, axis in enumerate(axes.T)}})

    @property
    def explained_variance(self) -> list[float]:
        """The fraction of the scaled table's variance along each axis."""
        return list(map(float, description.compute_explained_variance(self.fitted)))

    @property
    def members(self) -> pl.DataFrame:
        """What fills are averaged from: each member's weight, its number of subspaces, and its log-scaled columns."""
        members = description.list_members(self.fitted)
        rows = [(weight, count, [self.names[j] for j in columns]) for weight, count, columns in members]
        schema = pl.Schema({"weight": pl.Float64(), "subspaces": pl.Int64(), "logged": pl.List(pl.String)})
        return pl.DataFrame(rows, schema, orient="row")

    @property
    def context(self) -> int:
        """The largest lag: how many rows before a row, and unless causal after it, are used to fill it."""
        series = self.fitted.time_series
        return series.max_lag if series else 0

    @property
    def periods(self) -> list[str] | list[float]:
        """The periods of the seasons in use, as `periods=` takes them."""
        periods = description.list_periods(self.fitted)
        return periods if self.table.has_numeric_time else [format_duration(round(period)) for period in periods]

    @property
    def groups(self) -> pl.DataFrame:
        """Each group's keys as text, and whether it uses the shared model. Unseen groups use the pooled one."""
        keys = pl.DataFrame(self.table.group_keys, dict.fromkeys(self.config.by, pl.String), orient="row")
        uses_shared_model = pl.Series("subspace_borrows", description.find_shared_groups(self.fitted))
        return pl.DataFrame([*keys.get_columns(), uses_shared_model])

    @property
    def accuracy(self) -> pl.DataFrame:
        """Each column's root mean square error on withheld cells, beside that of a fill with its mean."""
        rmse, baseline_rmse = description.get_validation_rmse(self.fitted)
        return pl.DataFrame({"column": self.names, "error": rmse, "mean_fill_error": baseline_rmse}, nan_to_null=True)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model atomically, as one JSON file that `load` reads.

        Args:
            path: The file to write.
        """
        write_model(self.fitted, path)

    @property
    def config(self) -> FitConfig:
        return self.fitted.config

    @property
    def table(self) -> TableInfo:
        return self.fitted.table

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.table.columns)

    @cached_property
    def feature_names(self) -> list[str]:
        """The columns that are evidence: all but constants and identifiers."""
        return [self.names[j] for j in self.fitted.preprocessor.feature_columns]

    @cached_property
    def training_ranges(self) -> dict[str, tuple[float, float]]:
        """The least and greatest valid training value of each continuous column."""
        ranges = zip(self.names, self.fitted.value_range.T.tolist(), strict=True)
        return {name: (lower, upper) for name, (lower, upper) in ranges if not np.isnan(lower)}

    @cached_property
    def group_index(self) -> pl.DataFrame:
        return create_group_index(self.table.group_keys, len(self.config.by))

    @cached_property
    def checksum(self) -> str:
        """The checksum in the file that the model was loaded from, or else the one that `save` would write."""
        return self.file_checksum or compute_checksum(self.fitted)

    def __repr__(self) -> str:
        facts = [f"{len(self.names)} columns", f"{self.table.row_count:,} rows", f"rank {self.rank}"]
        facts.append(f"{np.sum(self.explained_variance):.1%} of variance")
        if len(members := self.members) > 1 or members["subspaces"][0] > 1:
            facts.append(f"{members['subspaces'].sum()} local subspaces in {len(members)} members")
        if self.config.by:
            facts.append(f"{len(self.groups):,} groups ({self.groups['subspace_borrows'].sum():,} borrowing)")
        if self.config.order_by:
            facts.append(f"ordered by {self.config.order_by!r} with context {self.context}")
        if self.periods:
            facts.append(f"seasons of {' and '.join(p if isinstance(p, str) else f'{p:.5g}' for p in self.periods)}")
        return f"Model({', '.join(facts)}{'' if self.converged else ', not converged'})"


def load(path: str | PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote, in this or an earlier release.

    Args:
        path: The model file.

    Returns:
        The model. If this release saved it, it gives the same results as before, bit for bit.
    """
    return Model(*read_model(path))
