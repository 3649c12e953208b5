"""Views of a model that keep its routing by group and fold, and predict with its factor models only."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Floats
from .data import Dataset, Prediction, PredictionMode
from .factor_model import FactorModel, get_linear_model
from .grouped import InterceptModel
from .protocol import ConditionalModel, RoutingModel, WrapperModel

_NEGLIGIBLE_NOISE = 1e-13  # It gives the least-squares distance even where the nearest point is not unique.


def linearize_model(
    model: ConditionalModel, transform: Callable[[FactorModel], ConditionalModel] = lambda linear_model: linear_model
) -> ConditionalModel:
    """Return `model` with each model that rows are routed to replaced by `transform` of its factor model."""
    if isinstance(model, RoutingModel | InterceptModel):
        return model.map_children(lambda child: linearize_model(child, transform))
    if isinstance(model, WrapperModel):
        return linearize_model(model.model, transform)
    return transform(get_linear_model(model))


@dataclass(frozen=True, eq=False)
class MahalanobisDistance(ConditionalModel):
    """Predicts no cell, only each row's squared Mahalanobis distance under `model`."""

    model: FactorModel

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        return self.model.compute_distances(data.values)


@dataclass(frozen=True, eq=False)
class OrthogonalDistance(ConditionalModel):
    """Predicts no cell, only each row's squared Euclidean distance from the subspace, in units of `scale`."""

    model: FactorModel
    scale: Floats

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        projection = replace(self.model, noise_variance=self.scale**2, least_squares=True)
        prediction = projection.compute_distances(data.values)
        if len(rows := np.flatnonzero(np.isnan(prediction.distance))):
            regularized = replace(self.model, noise_variance=_NEGLIGIBLE_NOISE * self.scale**2, least_squares=False)
            prediction.distance[rows] = _NEGLIGIBLE_NOISE * regularized.compute_distances(data.values[:, rows]).distance
        return prediction
