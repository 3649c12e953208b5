"""The interface of everything that predicts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from .arrays import CellIndices, Floats, Ints
from .data import Dataset, Evidence, Prediction, PredictionMode


class Sampler(Protocol):
    """Random variates that are a function of the cell, so that a draw does not depend on chunking."""

    def take_rows(self, rows: Ints) -> Self: ...

    def generate_uniforms(self, rows: Ints, streams: Ints) -> Floats: ...

    def generate_normals(self, rows: Ints, streams: Ints) -> Floats: ...

    def compute_values(self, prediction: Prediction, cells: CellIndices, normals: Floats) -> Floats:
        """Map standard normal variates to values of `cells`, through the calibrated residual distribution."""


class ConditionalModel(ABC):
    """The distribution of a row's cells given its observed cells.

    Each implementation is a frozen dataclass. The factor model and the mixture are leaves. A wrapper holds other
    models in its fields, directly or in a tuple, and the first of them describes the table as a whole.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @abstractmethod
    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        """Return the conditional moments that `mode` requests."""

    def refit(self, data: Dataset, rng: np.random.Generator) -> Self:
        """Estimate the parameters again from `data`, which has no outliers. Rank and structure are kept."""
        return self.map_children(lambda child: child.refit(data, rng))

    def sample(self, data: Dataset, sampler: Sampler) -> Floats:
        """Return the values with each missing cell drawn conditional on the row's observed and earlier drawn cells."""
        drawn = data.with_values(data.values.copy())
        is_pending = np.isnan(data.values)
        while len(rows := np.flatnonzero(is_pending.any(axis=0))):
            columns = is_pending[:, rows].argmax(axis=0)
            row_sampler = sampler.take_rows(rows)
            indices = np.arange(len(rows))
            subset = replace(drawn.take_rows(rows), uniforms=row_sampler.generate_uniforms(indices, columns))
            prediction = self.predict(subset, PredictionMode.VARIANCE)
            normals = row_sampler.generate_normals(indices, columns)
            drawn.values[columns, rows] = row_sampler.compute_values(prediction, (columns, indices), normals)
            is_pending[columns, rows] = False
        return drawn.values

    def mask_outliers(self, data: Dataset) -> Dataset:
        """Return `data` with NaN in the cells that `predict` ignores."""
        return data.mask_cells(np.isinf(data.values))

    def compute_evidence(self, data: Dataset) -> Evidence:
        """Return the leave-one-out predictions that anomaly detection uses."""
        return Evidence((self.predict(data, PredictionMode.LEAVE_ONE_OUT),))

    @property
    def context_row_count(self) -> int:
        """The number of rows on either side that can affect a row's result."""
        return 0

    def map_children(self, function: Callable[[ConditionalModel], ConditionalModel]) -> Self:
        """Return a copy with `function` applied to each model that this one holds."""
        changes: dict[str, Any] = {
            name: tuple(map(function, child)) if isinstance(child, tuple) else function(child)
            for name, child in self._get_children().items()
        }
        return replace(self, **changes)

    def find_models[Kind](self, kind: type[Kind]) -> Iterator[Kind]:
        """Yield the models of type `kind` in this tree, depth first."""
        if isinstance(self, kind):
            yield self
        for children in self._get_children().values():
            for child in children if isinstance(children, tuple) else (children,):
                yield from child.find_models(kind)

    def _get_children(self) -> dict[str, ConditionalModel | tuple[ConditionalModel, ...]]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value
            for name, value in values.items()
            if isinstance(value[0] if isinstance(value, tuple) and value else value, ConditionalModel)
        }


class WrapperModel(ConditionalModel):
    """A model that adjusts the predictions of one inner `model`, and delegates everything else to it."""

    model: ConditionalModel

    def mask_outliers(self, data: Dataset) -> Dataset:
        return self.model.mask_outliers(data)

    def compute_evidence(self, data: Dataset) -> Evidence:
        return self.model.compute_evidence(data)

    @property
    def context_row_count(self) -> int:
        return self.model.context_row_count


class RoutingModel(ConditionalModel):
    """A model that sends each row to one of its inner models."""

    @abstractmethod
    def route_rows(self, data: Dataset) -> Iterator[tuple[ConditionalModel, Ints]]:
        """Yield each inner model that is used, with the indices of its rows."""

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        routes = list(self.route_rows(data))
        if len(routes) == 1:
            return routes[0][0].predict(data, mode)
        parts = [model.predict(data.take_rows(rows), mode) for model, rows in routes]
        prediction = Prediction.allocate_empty(len(parts[0].mean) if parts else data.column_count, len(data), mode)
        for (_, rows), part in zip(routes, parts, strict=True):
            prediction.overwrite_rows(rows, part)
        return prediction

    def mask_outliers(self, data: Dataset) -> Dataset:
        is_masked = np.zeros(data.values.shape, bool)
        for model, rows in self.route_rows(data):
            is_masked[:, rows] = np.isnan(model.mask_outliers(data.take_rows(rows)).values)
        return data.mask_cells(is_masked)
