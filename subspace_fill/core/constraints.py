"""Exact linear relations between columns, such as a total and its parts, which nonlinear models only approximate."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from . import hyperparameters as hp
from .arrays import Floats, Mask, find_cells
from .data import Dataset, Prediction, PredictionMode
from .factor_model import FactorModel
from .linearization import linearize_model
from .protocol import ConditionalModel, Sampler, WrapperModel


@dataclass(frozen=True, eq=False)
class ConstrainedModel(WrapperModel):
    """Predicts with the row's factor model each cell that it determines.

    Attributes:
        model: Any model. It predicts the other cells.
        max_variance_ratio: A cell is determined if its conditional variance is below this fraction of its column's.
    """

    model: ConditionalModel
    max_variance_ratio: float = field(default_factory=lambda: hp.EXACT_VARIANCE_RATIO)

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        prediction = self.model.predict(data, mode)
        linear, is_determined = self._predict_linear(data)
        prediction.overwrite_where(is_determined, linear)
        return prediction

    def sample(self, data: Dataset, sampler: Sampler) -> Floats:
        """Replace each drawn cell that its row's observed and earlier drawn cells determine."""
        values = self.model.sample(data, sampler)
        ordinals = np.where(np.isnan(data.values), np.isnan(data.values).cumsum(axis=0), 0)
        for ordinal in range(1, ordinals.max(initial=0) + 1):
            rows = np.flatnonzero((ordinals == ordinal).any(axis=0))
            known = data.with_values(values).take_rows(rows).mask_cells(ordinals[:, rows] >= ordinal)
            linear, is_determined = self._predict_linear(known)
            columns, indices = find_cells(is_determined & (ordinals[:, rows] == ordinal))
            replacements = sampler.take_rows(rows).compute_values(linear, (columns, indices), np.zeros(len(columns)))
            values[columns, rows[indices]] = replacements
        return values

    def _predict_linear(self, data: Dataset) -> tuple[Prediction, Mask]:
        """Also return the missing cells that are determined. An outlier cell determines nothing."""
        prediction = self._linear_model.predict(self.model.mask_outliers(data), PredictionMode.VARIANCE)
        return prediction, np.isnan(data.values) & ~np.isnan(prediction.mean)

    @cached_property
    def _linear_model(self) -> ConditionalModel:
        return linearize_model(self.model, lambda linear: _DeterminedCells(linear, self.max_variance_ratio))


@dataclass(frozen=True, eq=False)
class _DeterminedCells(ConditionalModel):
    """Predicts the cells that `model` determines, and NaN for the others. It needs a mode with variances."""

    model: FactorModel
    max_variance_ratio: float

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        prediction = self.model.predict(data, mode)
        is_determined = prediction.variance < self.max_variance_ratio * self.model.column_variance[:, None]
        return replace(prediction, mean=np.where(is_determined, prediction.mean, np.nan))


def has_exact_relation(model: ConditionalModel) -> bool:
    """Return whether the other columns can determine a column, in the whole table or in any group."""
    linear_models = linearize_model(model).find_models(FactorModel)
    return any((m.noise_variance < hp.EXACT_VARIANCE_RATIO * m.column_variance).any() for m in linear_models)
