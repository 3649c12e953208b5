"""The score distance: how far a row lies along the subspace, where a residual shows only how far it lies from it."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from . import hyperparameters as hp
from .arrays import Floats, compute_quantiles, divide_safely
from .data import Dataset
from .factor_model import FactorModel


@dataclass(frozen=True, eq=False)
class ScoreDistance:
    """Compares each of a row's principal component scores with the training rows'.

    A sum over the components would hide one large score among many heavy-tailed ones.

    Attributes:
        model: A factor model whose factors are the principal components.
        limits: Shape (rank,): the absolute score at which a row gets `score_at_limit`.
        score_at_limit: On the scale of anomaly scores.
        tail_index: The exponent of the power law by which the p-value falls with the distance.
    """

    model: FactorModel
    limits: Floats
    score_at_limit: float = field(default_factory=lambda: hp.SCORE_AT_DISTANCE_LIMIT)
    tail_index: float = field(default_factory=lambda: hp.DISTANCE_TAIL_INDEX)

    @classmethod
    def fit(cls, linear_model: FactorModel, data: Dataset) -> Self:
        """`data` has no outliers."""
        scaled = linear_model.loadings / np.sqrt(linear_model.column_variance)[:, None]
        rotation = np.linalg.svd(scaled, full_matrices=False).Vh.T
        model = replace(linear_model, loadings=linear_model.loadings @ rotation, least_squares=False)
        scores = np.abs(model.transform(data.subsample_rows(hp.MAX_VALIDATION_ROWS).values))
        # Under a power law, each further factor of 10 in probability multiplies the quantile by the same ratio.
        lower, upper = compute_quantiles(scores, [1 - 10 * (1 - hp.TAIL_QUANTILE), hp.TAIL_QUANTILE])
        ratios = np.maximum(divide_safely(upper, lower), hp.DISTANCE_LIMIT_RATIO)
        return cls(model, ratios * np.maximum(upper, hp.OUTLIER_Z))

    def compute_scores(self, values: Floats) -> Floats:
        """Return each row's anomaly score, which is negative near the mean."""
        ratios = np.abs(self.model.transform(values))
        ratios /= self.limits[:, None]
        return self.score_at_limit + self.tail_index * np.log10(ratios.max(axis=0) + 1e-300)
