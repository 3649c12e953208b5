"""Groups: random intercepts on one shared model, and a separate model for each group that predicts better with one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..progress import track_progress
from . import hyperparameters as hp
from .arrays import Floats, Ints, Mask, compute_means, count_observed, divide_safely, split_by_label, zero_missing
from .data import Dataset, Prediction, PredictionMode
from .ensemble import add_ensemble
from .factor_model import FactorConfig, FactorModel, get_linear_model
from .model_selection import Validator
from .protocol import ConditionalModel, RoutingModel
from .robust import RobustModel, fit_robust_model

SHARED = -1
_GLOBAL = -2


@dataclass(frozen=True, eq=False)
class InterceptModel(ConditionalModel):
    """A `model` of the rows minus their group's `intercepts`, which have shape (column_count, group_count)."""

    model: ConditionalModel
    intercepts: Floats

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        offsets = self._get_offsets(data)
        prediction = self.model.predict(data.with_values(data.values - offsets), mode)
        values = data.values[: len(prediction.mean)]
        prediction.mean[:] += offsets[: len(values)]
        if mode < PredictionMode.LEAVE_ONE_OUT:  # Adding the offsets back has rounded the observed cells.
            return replace(prediction, mean=np.where(np.isnan(values), prediction.mean, values))
        return prediction

    def mask_outliers(self, data: Dataset) -> Dataset:
        return data.mask_cells(np.isnan(self.model.mask_outliers(self.center_groups(data)).values))

    def refit(self, data: Dataset, rng: np.random.Generator) -> Self:
        intercepts = _fit_intercepts(data, self.intercepts.shape[1], get_linear_model(self.model), rng)
        refitted = replace(self, intercepts=intercepts)
        return replace(refitted, model=self.model.refit(refitted.center_groups(data), rng))

    def center_groups(self, data: Dataset) -> Dataset:
        return data.with_values(data.values - self._get_offsets(data))

    def _get_offsets(self, data: Dataset) -> Floats:
        assert data.groups is not None
        return self.intercepts.take(data.groups, axis=1)


@dataclass(frozen=True, eq=False)
class GroupedModel(RoutingModel):
    """Routes each row by its group.

    Attributes:
        global_model: Fitted without regard to groups. It predicts the rows of unseen groups.
        shared_model: Predicts the groups whose index is SHARED.
        group_models: The models of the other groups.
        model_indices: For each group, its index in `group_models`, or SHARED.
        intercept_variances: Shape (column_count, group_count). It is zero where the group has the column.
    """

    global_model: ConditionalModel
    shared_model: ConditionalModel
    group_models: tuple[ConditionalModel, ...]
    model_indices: Ints
    intercept_variances: Floats

    def route_rows(self, data: Dataset) -> Iterator[tuple[ConditionalModel, Ints]]:
        assert data.groups is not None
        models = (*self.group_models, self.global_model, self.shared_model)  # _GLOBAL and SHARED count from the end.
        indices = np.where(data.groups < 0, _GLOBAL, self.model_indices.take(data.groups, mode="clip"))
        return ((models[index], rows) for index, rows in split_by_label(indices))

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        assert data.groups is not None
        prediction = super().predict(data, mode)
        if mode and (variances := self.intercept_variances[: len(prediction.mean)]).any():
            prediction.variance[:] += variances.take(data.groups, axis=1, mode="clip") * (data.groups >= 0)
        return prediction

    def refit(self, data: Dataset, rng: np.random.Generator) -> Self:
        assert data.groups is not None
        group_models = list(self.group_models)
        for group, rows in split_by_label(data.groups):
            if (index := self.model_indices[group]) != SHARED:
                group_models[index] = group_models[index].refit(data.take_rows(rows), rng)
        shared = self.shared_model.refit(data, rng)
        assert isinstance(shared, InterceptModel)
        variances = _estimate_intercept_variances(data, shared.intercepts, get_linear_model(shared))
        return replace(self, shared_model=shared, group_models=tuple(group_models), intercept_variances=variances)


def subtract_intercepts(model: ConditionalModel, data: Dataset) -> Dataset:
    """Return `data` without the intercepts of the groups that `model` knows."""
    if data.groups is None:
        return data
    intercepts = next(model.find_models(InterceptModel)).intercepts
    return data.with_values(data.values - intercepts.take(data.groups, axis=1, mode="clip") * (data.groups >= 0))


def fit_grouped_model(
    global_model: ConditionalModel, data: Dataset, group_count: int, config: FactorConfig, rng: np.random.Generator
) -> GroupedModel:
    """Fit the shared model, and a separate model for each group whose withheld cells it predicts better."""
    assert data.groups is not None
    cleaned = global_model.mask_outliers(data)
    for _ in range(2):
        intercepts = _fit_intercepts(cleaned, group_count, get_linear_model(global_model), rng)
        offsets = intercepts[:, data.groups]
        shared, centered = fit_robust_model(data.with_values(data.values - offsets), config, rng)
        cleaned = centered.with_values(centered.values + offsets)
        if not (is_confirmed := _find_confirmed_outliers(data, cleaned, group_count)).any():
            break
        cleaned = cleaned.with_values(np.where(is_confirmed, data.values, cleaned.values))
    selected = _select_group_models(InterceptModel(get_linear_model(shared), intercepts), cleaned, config, rng)

    group_models: list[ConditionalModel] = []
    for group, linear_model in track_progress(selected.items(), "Fitting groups"):
        subset = data.take_rows(np.flatnonzero(data.groups == group))
        if group_count <= hp.MAX_SEARCHED_GROUPS and not _find_undersampled_columns(subset, linear_model.rank).any():
            group_models.append(add_ensemble(*fit_robust_model(subset, config, rng), config, rng))
        else:
            group_models.append(
                replace(shared, model=linear_model) if isinstance(shared, RobustModel) else linear_model
            )
    model_indices = np.full(group_count, SHARED)
    model_indices[list(selected)] = np.arange(len(selected))
    variances = _estimate_intercept_variances(data, intercepts, get_linear_model(shared))
    shared_model = add_ensemble(shared, centered, config, rng) if len(selected) < group_count else shared
    return GroupedModel(
        global_model, InterceptModel(shared_model, intercepts), tuple(group_models), model_indices, variances
    )


@dataclass(frozen=True, eq=False)
class AbsentColumns:
    """The columns that a group never has. They may not apply to it, so a fill needs the support of its row.

    Attributes:
        mask: Shape (column_count, group_count).
        max_unexplained_fraction: Of the column's variance, given the row and regardless of its group.
        range_margin: The fraction of the column's range by which that prediction may lie outside it.
    """

    mask: Mask
    max_unexplained_fraction: float = field(default_factory=lambda: hp.MAX_UNEXPLAINED_FRACTION)
    range_margin: float = field(default_factory=lambda: hp.RANGE_MARGIN)

    @classmethod
    def fit(cls, data: Dataset, group_count: int) -> Self | None:
        """Return None unless a group lacks a column beyond chance."""
        if data.groups is None:
            return None
        counts = _sum_by_group(~np.isnan(data.values), data.groups, group_count)
        sizes = np.bincount(data.groups, minlength=group_count)
        missing_fractions = 1 - (counts.sum(axis=1) + 1) / ((counts > 0) @ sizes + 2)  # Where the column occurs.
        mask = (counts == 0) & (group_count * missing_fractions[:, None] ** sizes < 1 - hp.TAIL_QUANTILE)
        return cls(mask) if mask.any() else None

    def find_unsupported_cells(
        self, data: Dataset, pooled_model: FactorModel, value_range: Floats, is_implausible: Mask
    ) -> Mask:
        """`is_implausible` marks the rows whose fills contradict each other, and so support nothing."""
        assert data.groups is not None
        is_absent = self.mask.take(data.groups, axis=1, mode="clip") & (data.groups >= 0) & np.isnan(data.values)
        rows = np.flatnonzero(is_absent.any(axis=0))
        prediction = pooled_model.predict(data.take_rows(rows), PredictionMode.VARIANCE)
        lower, upper = value_range[:, :, None]
        excess = np.maximum(lower - prediction.mean, prediction.mean - upper)
        expected_variance = pooled_model.gaussian.predict(data.take_rows(rows), PredictionMode.VARIANCE).variance
        is_precise = (
            np.maximum(prediction.variance, expected_variance)
            < self.max_unexplained_fraction * pooled_model.column_variance[:, None]
        )
        is_absent[:, rows] &= ~(is_precise & ~is_implausible[rows] & (excess <= self.range_margin * (upper - lower)))
        return is_absent


def _find_confirmed_outliers(data: Dataset, cleaned: Dataset, group_count: int) -> Mask:
    """If most of a group's cells in a column were masked, its intercept was wrong. Return those near their median."""
    assert data.groups is not None
    is_observed = ~np.isnan(data.values)
    is_masked = is_observed & np.isnan(cleaned.values)
    masked_counts, counts = (_sum_by_group(mask, data.groups, group_count) for mask in (is_masked, is_observed))
    is_confirmed = np.zeros(is_masked.shape, bool)
    for j, group in np.argwhere(masked_counts > np.maximum(counts / 2, 1)):
        rows = np.flatnonzero((data.groups == group) & is_observed[j])
        deviations = np.abs(data.values[j, rows] - np.median(data.values[j, rows]))
        is_confirmed[j, rows] = deviations <= hp.ERROR_Z * np.median(deviations)
    return is_confirmed


def _select_group_models(
    shared: InterceptModel, data: Dataset, config: FactorConfig, rng: np.random.Generator
) -> dict[int, FactorModel]:
    """Return the factor model of each group whose withheld cells are clearly more likely under it than under `shared`.

    Groups are tried in order of how far their loss is from the average, until failures outnumber successes.
    """
    assert data.groups is not None
    within = get_linear_model(shared)
    group_rows = dict(split_by_label(data.groups))
    rank = config.rank or _select_group_rank(data, list(group_rows.values()), within.rank, config, rng)

    def fit_group(subset: Dataset, *_: object, start: FactorModel | None = None) -> FactorModel:
        """A column that the group hardly has is completed by the shared model, and keeps its noise variance."""
        assert subset.groups is not None
        start = start or replace(within, mean=within.mean + shared.intercepts[:, subset.groups[0]])
        if not (is_undersampled := _find_undersampled_columns(subset, rank)).any():
            return start.refit(subset, rng, rank)
        completed = np.where(is_undersampled[:, None], start.complete_values(subset.values), subset.values)
        fitted = start.refit(subset.with_values(completed), rng, rank)
        keeps_noise = is_undersampled & (not config.least_squares)
        return replace(fitted, noise_variance=np.where(keeps_noise, start.noise_variance, fitted.noise_variance))

    losses = shared.predict(data, PredictionMode.LEAVE_ONE_OUT).compute_log_losses(data.values)
    excess = np.bincount(data.groups, zero_missing(losses - compute_means(losses)[:, None]).sum(axis=0))
    selected: dict[int, FactorModel] = {}
    failure_count = 0
    for group in sorted(group_rows, key=lambda group: -abs(excess[group])):
        if len(group_rows[group]) < 2 * (rank + 2):
            continue
        subset = data.take_rows(group_rows[group])
        validator = Validator(subset, rng, max_repeats=1)
        (own,) = validator.evaluate([fit_group], PredictionMode.VARIANCE)
        (baseline,) = validator.evaluate([lambda *_: shared], PredictionMode.VARIANCE)
        log_likelihood_ratio = np.nansum(validator.compute_log_losses(baseline) - validator.compute_log_losses(own))
        log_prior_odds = np.log((1 + len(selected)) / (1 + failure_count))  # From the groups that were tried before.
        if 2 * (log_likelihood_ratio + log_prior_odds) > hp.SIGNIFICANCE_Z**2:
            selected[group] = fit_group(subset, start=get_linear_model(own.models[0]))
        elif (failure_count := failure_count + 1) > len(selected) + hp.MAX_SEARCHED_GROUPS:
            break
    return dict(sorted(selected.items()))


def _select_group_rank(
    data: Dataset, group_rows: list[Ints], default: int, config: FactorConfig, rng: np.random.Generator
) -> int:
    """Return the median rank of the largest groups. Together, unlike groups can have any rank at all."""
    largest = map(data.take_rows, sorted(group_rows, key=len)[-hp.MAX_REPEATS // 2 :])
    usable = (subset for subset in largest if count_observed(subset.values).min() >= hp.MIN_SAMPLE_SIZE / 2)
    ranks = sorted(get_linear_model(fit_robust_model(subset, config, rng)[0]).rank for subset in usable)
    return ranks[len(ranks) // 2] if ranks else default


def _find_undersampled_columns(data: Dataset, rank: int) -> Mask:
    """Return the columns with too few cells to estimate their loadings, mean and noise variance."""
    return count_observed(data.values) <= rank + 2


def _fit_intercepts(data: Dataset, group_count: int, start: FactorModel, rng: np.random.Generator) -> Floats:
    """Return each group's mean minus the overall mean, shrunk as in a one-way random-effects model."""
    assert data.groups is not None
    groups = data.groups
    sizes = np.bincount(groups, minlength=group_count)
    has_contrast = sizes[groups] > 1
    if not start.center or len(data) - np.count_nonzero(sizes) < start.rank + 2:
        return np.zeros((data.column_count, group_count))
    centered = data.values - start.mean[:, None]
    within = replace(start, mean=np.zeros(data.column_count), least_squares=False)
    cell_counts = _sum_by_group(~np.isnan(centered), groups, group_count)
    intercepts = divide_safely(_sum_by_group(zero_missing(centered), groups, group_count), cell_counts)
    if not cell_counts.all():  # A column that a group lacks starts where its other columns suggest.
        estimates = divide_safely(_sum_by_group(within.complete_values(centered), groups, group_count), sizes)
        intercepts = np.where(cell_counts == 0, estimates, intercepts)
    means = intercepts
    bessel_factors = np.sqrt(sizes / np.maximum(sizes - 1, 1))[groups]
    for _ in range(hp.SHORT_EM_ITER):
        contrasts = (centered - means[:, groups]) * bessel_factors
        within = within.refit(Dataset(contrasts[:, has_contrast]), rng)
        # A column that is constant within groups would lose variance in each refit, until that underflows.
        within = replace(
            within, noise_variance=np.maximum(within.noise_variance, hp.NOISE_FLOOR * start.column_variance)
        )
        completed = within.complete_values(centered - intercepts[:, groups])
        means = intercepts + divide_safely(_sum_by_group(completed, groups, group_count), sizes)
        intercepts = _shrink_means(means, sizes, within)
    return intercepts


def _shrink_means(means: Floats, sizes: Ints, within: FactorModel) -> Floats:
    """Return the best linear unbiased predictor along each principal axis of the whitened group means."""
    noise_std = np.sqrt(within.noise_variance)[:, None]
    basis, lengths, _ = np.linalg.svd(within.loadings / noise_std, full_matrices=False)

    def apply_power(x: Floats, exponent: float) -> Floats:
        """Multiply by a power of the covariance in noise units, without forming it."""
        return x + basis * ((1 + lengths**2) ** exponent - 1) @ (basis.T @ x)

    axes, singular_values, scores = np.linalg.svd(apply_power(means / noise_std, -1 / 2), full_matrices=False)
    sampling_variances = divide_safely(np.ones(len(sizes)), sizes)
    between = np.maximum(singular_values**2 / len(sizes) - sampling_variances.mean(), 0.0)[:, None]
    shrunk = axes * singular_values @ (scores * divide_safely(between, between + sampling_variances))
    return noise_std * apply_power(shrunk, 1 / 2)


def _estimate_intercept_variances(data: Dataset, intercepts: Floats, within: FactorModel) -> Floats:
    """Return the variance of each intercept that no cell informs: that of the difference of two groups' intercepts.

    With few groups one column's between-group variance is imprecise, so it is at least the columns' average.
    """
    assert data.groups is not None
    between = np.mean(intercepts**2, axis=1) / within.column_variance
    variances = 2 * np.maximum(between, between.mean()) * within.column_variance
    return variances[:, None] * (_sum_by_group(~np.isnan(data.values), data.groups, intercepts.shape[1]) == 0)


def _sum_by_group(values: Floats | Mask, groups: Ints, group_count: int) -> Floats:
    return np.array([np.bincount(groups, column, group_count) for column in values], dtype=float)
