"""Summaries of a fitted model, for people and reports. Column indices refer to the table's modelled columns."""

import numpy as np

from .arrays import Floats, Mask
from .ensemble import Ensemble
from .factor_model import FactorModel
from .grouped import SHARED, GroupedModel
from .linearization import linearize_model
from .mixture import StudentTMixture
from .model import FittedModel
from .protocol import ConditionalModel
from .robust import RobustModel
from .transforms import TransformedModel


def compute_principal_axes(model: FittedModel) -> Floats:
    """Return the factor model's axes in scaled units, shape (column_count, rank)."""
    directions, lengths, _ = np.linalg.svd(model.linear_model.loadings / model.scale[:, None], full_matrices=False)
    axes = np.zeros((len(model.table.columns), model.linear_model.rank))
    axes[model.preprocessor.feature_columns] = directions * lengths * np.where(directions.sum(axis=0) < 0, -1, 1)
    return axes


def compute_explained_variance(model: FittedModel) -> Floats:
    """Return the fraction of the scaled features' variance along each principal axis."""
    total = (model.linear_model.column_variance / model.scale**2).sum()
    return np.square(compute_principal_axes(model)).sum(axis=0) / total


def has_converged(model: FittedModel) -> bool:
    return all(linear.converged for linear in linearize_model(model.row_model).find_models(FactorModel))


def list_members(model: FittedModel) -> list[tuple[float, int, list[int]]]:
    """Return each member's weight, component count and log-scaled columns. With groups, of the shared model."""
    root = model.row_model
    grouped = next(root.find_models(GroupedModel), None)
    robust = next((grouped.shared_model if grouped else root).find_models(RobustModel), None)
    if not (robust and isinstance(ensemble := robust.model, Ensemble)):
        return [(1.0, 1, [])]
    columns = model.preprocessor.feature_columns

    def describe_member(member: ConditionalModel) -> tuple[int, list[int]]:
        mixture = next(member.find_models(StudentTMixture), None)
        log_mask = member.scaler.log_mask if isinstance(member, TransformedModel) else np.zeros(len(columns), bool)
        return mixture.component_count if mixture else 1, columns[log_mask].tolist()

    return [
        (weight, *describe_member(m)) for weight, m in zip(ensemble.weights.tolist(), ensemble.members, strict=True)
    ]


def list_periods(model: FittedModel) -> list[float]:
    """Return the distinct periods of all groups' seasons, in the unit of the times."""
    processes = (model.time_series and model.time_series.processes) or ()
    return sorted({season.period for process in processes for season in process.seasons})


def find_shared_groups(model: FittedModel) -> Mask:
    """Return for each group whether the shared model predicts it."""
    return (
        next(model.row_model.find_models(GroupedModel)).model_indices == SHARED
        if model.config.by
        else np.zeros(0, bool)
    )


def get_validation_rmse(model: FittedModel) -> Floats:
    """Return each column's holdout error and that of a mean fill, shape (2, column_count)."""
    assert model.intervals
    errors = np.array([[0.0 if column.type == "constant" else np.nan for column in model.table.columns]] * 2)
    errors[:, model.preprocessor.feature_columns] = model.intervals.rmse, model.intervals.baseline_rmse
    for column in model.cumulative.columns:  # Their features are rates.
        parameters = column.parameters
        errors[:, column.column] = (parameters.rmse, parameters.baseline_rmse) if parameters.rmse >= 0 else np.nan
    return errors
