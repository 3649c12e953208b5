"""How many rows of a large table a fit needs: overall, for each rarely observed column, and for each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..config import FitConfig
from . import hyperparameters as hp


@dataclass(frozen=True)
class SampleDesign:
    """A stratified sample of about `row_count` rows, plus the rows that small strata need."""

    row_count: int

    @classmethod
    def from_config(cls, config: FitConfig, column_count: int) -> Self:
        """One subspace of a given rank needs fewer cells than a selection among mixtures. A high rank needs rows."""
        cell_count = hp.SAMPLE_CELLS * (2 if config.rank == "auto" else 1)
        rank = hp.MAX_AUTO_RANK / 2 if config.rank == "auto" else config.rank
        min_row_count = hp.MIN_SAMPLE_ROWS * (1 + rank / hp.MAX_AUTO_RANK)
        return cls(int(min(max(cell_count / column_count, min_row_count), hp.MAX_SAMPLE_ROWS)))

    @property
    def max_row_count(self) -> int:
        """A table up to this size is used whole, since sampling it would save little."""
        return self.row_count + self.row_count // 4

    def get_column_probabilities(self, observed_counts: Sequence[int], row_count: int) -> dict[int, float]:
        """Return the inclusion probability of the rows that have each rarely observed column, by column index."""
        rare = [
            j for j, count in enumerate(observed_counts) if 0 < count * self.row_count / row_count < hp.MIN_BIN_SIZE
        ]
        size = np.clip(self.row_count / max(len(rare), 1), hp.MIN_SAMPLE_SIZE, hp.MIN_BIN_SIZE)
        return {j: float(size / observed_counts[j]) for j in rare}

    def get_group_size(self, group_count: int) -> float:
        """Return the rows to take from each group. Many groups enlarge the sample by a bounded factor."""
        equal_size = self.row_count / group_count
        return max(equal_size, min(hp.MIN_BIN_SIZE, hp.MAX_SAMPLE_GROWTH * equal_size))

    def get_block_size(self, group_count: int) -> int:
        """Return the number of consecutive rows of a time series that are sampled together."""
        return max(int(min(self.get_group_size(max(group_count, 1)) / 2, 2 * hp.MIN_BIN_SIZE)), 1)
