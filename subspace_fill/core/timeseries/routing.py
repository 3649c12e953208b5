"""The processes of a whole table: one for each route of groups and each block of adjacent columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from .. import hyperparameters as hp
from ..arrays import Floats, Ints, Mask, split_by_label
from ..data import Dataset, Prediction
from ..grouped import subtract_intercepts
from ..parallel import map_parallel, split_range
from ..protocol import ConditionalModel, Sampler
from .process import SeriesProcess


class Part(NamedTuple):
    """The cells that one process describes."""

    route: int
    block: int
    columns: slice
    rows: Ints | slice
    data: Dataset  # without the offsets
    offsets: Floats


@dataclass(frozen=True, eq=False)
class ProcessTable:
    """Each method takes the `row_model`, whose intercepts are the offsets of the groups on the shared route.

    Attributes:
        processes: For each route, one for each block.
        group_routes: Each group's route. Route 0 is shared, and also has the unseen groups.
    """

    processes: tuple[tuple[SeriesProcess, ...], ...]
    group_routes: tuple[int, ...]

    def __iter__(self) -> Iterator[SeriesProcess]:
        return (process for blocks in self.processes for process in blocks)

    def split_parts(self, data: Dataset, row_model: ConditionalModel, is_for_training: bool = False) -> Iterator[Part]:
        """The shared route is trained on all groups."""
        route_rows: dict[int, Ints | slice] = {0: slice(None)}
        if data.groups is not None:
            routes = np.take(self.group_routes, data.groups, mode="clip") * (data.groups >= 0)
            route_rows = dict(split_by_label(routes)) | (route_rows if is_for_training else {})
        blocks = split_range(data.column_count, hp.MAX_PROCESS_COLUMNS) if not self.processes else self._list_blocks()
        for route, rows in sorted(route_rows.items()):
            subset = data.take_rows(rows)
            offsets = np.zeros((data.column_count, 1))
            if data.groups is not None and not route:
                offsets = -subtract_intercepts(row_model, subset.with_values(np.zeros(subset.values.shape))).values
            for block, columns in enumerate(blocks):
                values = subset.values[columns] - offsets[columns]
                yield Part(route, block, columns, rows, subset.with_values(values), offsets[columns])

    def fit_parts(
        self,
        data: Dataset,
        row_model: ConditionalModel,
        fit_part: Callable[[Part, np.random.Generator], SeriesProcess],
        rng: np.random.Generator,
    ) -> Self:
        """Set the process of each part that `data` has."""
        parts = list(self.split_parts(data, row_model, is_for_training=True))
        fitted = map_parallel(lambda task: fit_part(*task), list(zip(parts, rng.spawn(len(parts)), strict=True)))
        processes = {route: dict(enumerate(blocks)) for route, blocks in enumerate(self.processes)}
        for part, process in zip(parts, fitted, strict=True):
            processes.setdefault(part.route, {})[part.block] = process
        return replace(self, processes=tuple(tuple(blocks.values()) for blocks in processes.values()))

    def refit(self, data: Dataset, row_model: ConditionalModel, rng: np.random.Generator) -> Self:
        return self.fit_parts(data, row_model, lambda part, rng: self._get_process(part).refit(part.data, rng), rng)

    def predict_cells(self, data: Dataset, row_model: ConditionalModel, causal: bool) -> Floats:
        """Return the means and the variances, shape (2, column_count, row_count). They are valid in missing cells."""
        moments = np.empty((2, *data.values.shape))
        for part in self.split_parts(data, row_model):
            mean, variance = self._get_process(part).predict_cells(part.data, causal)
            moments[:, part.columns, part.rows] = mean + part.offsets, variance
        return moments

    def sample_scores(self, data: Dataset, row_model: ConditionalModel, causal: bool, sampler: Sampler) -> Floats:
        """Return the z-scores of one joint draw of the missing cells."""
        scores = np.empty(data.values.shape)
        for part in self.split_parts(data, row_model):
            part_sampler = sampler.take_rows(np.arange(len(data))[part.rows])
            streams = np.arange(data.column_count)[part.columns]
            process = self._get_process(part)
            scores[part.columns, part.rows] = process.sample_scores(part.data, causal, part_sampler, streams)
        return scores

    def predict_from_neighbors(
        self,
        data: Dataset,
        row_model: ConditionalModel,
        lags: tuple[int, ...],
        is_usable: Mask,
    ) -> Prediction:
        """As `SeriesProcess.predict_from_neighbors`. The blocks' distances and observed counts add up."""
        mean, variance = np.empty((2, *data.values.shape))
        distance, observed_count = np.zeros((2, len(data)))
        for part in self.split_parts(data, row_model):
            result = self._get_process(part).predict_from_neighbors(part.data, lags, is_usable[part.rows])
            mean[part.columns, part.rows] = result.mean + part.offsets
            variance[part.columns, part.rows] = result.variance
            distance[part.rows] += result.distance
            observed_count[part.rows] += result.observed_count
        return Prediction(mean, variance, distance, observed_count)

    def _get_process(self, part: Part) -> SeriesProcess:
        return self.processes[part.route][part.block]

    def _list_blocks(self) -> list[slice]:
        edges = accumulate((process.column_count for process in self.processes[0]), initial=0)
        return [slice(start, stop) for start, stop in pairwise(edges)]
