"""A weighted average of mixtures, and the selection of its members and weights by holdout error."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..progress import track_progress
from . import hyperparameters as hp
from .arrays import Floats, compute_ranges, count_observed, split_by_label
from .data import Dataset, Prediction, PredictionMode
from .factor_model import FactorConfig, FactorModel, fit_factor_model, get_linear_model
from .kernels.mixture_kernels import MAX_COMPONENT_COUNT
from .mixture import StudentTMixture, fit_mixture, initialize_kmeans
from .model_selection import Candidate, Validator, has_stalled, is_significant
from .parallel import map_parallel
from .protocol import ConditionalModel
from .robust import RobustModel
from .transforms import LogScaler, TransformedModel


@dataclass(frozen=True, eq=False)
class Ensemble(ConditionalModel):
    """A weighted average of nonlinear members.

    Attributes:
        linear_model: The best single factor model. It limits extrapolation, and takes part in leave-one-out checks.
        members: The models that are averaged.
        weights: One for each member.
        value_range: Shape (2, column_count): the range of the completed training values.
        linear_weight: The linear model's weight in a leave-one-out z-score.
        max_distance_ratio: Of a row's squared distances under the members and the linear model. Beyond it, the linear
            model takes over.
    """

    linear_model: FactorModel
    members: tuple[ConditionalModel, ...]
    weights: Floats
    value_range: Floats
    linear_weight: float = field(default_factory=lambda: hp.LINEAR_MODEL_WEIGHT)
    max_distance_ratio: float = field(default_factory=lambda: hp.MAX_MIXTURE_DISTANCE_RATIO)

    def predict(self, data: Dataset, mode: PredictionMode) -> Prediction:
        linear = self.linear_model.predict(data, mode)
        # A component's slopes hold only near it, so no member leaves the training range further than the linear model.
        limits = np.fmin(self.value_range[0, :, None], linear.mean), np.fmax(self.value_range[1, :, None], linear.mean)
        if data.uniforms is not None:
            return _clip_means(self._sample_member(data, mode), *limits)
        predictions = (_clip_means(member.predict(data, mode), *limits) for member in self.members)
        prediction = next(predictions)
        for other, weight in zip(predictions, (self.weights / self.weights.cumsum())[1:], strict=True):
            prediction.mix_with(other, weight)
        if mode < PredictionMode.LEAVE_ONE_OUT:
            # Between narrow components, as between two set points, none of their slopes holds.
            ratios = prediction.distance / (self.max_distance_ratio * (linear.distance + linear.observed_count + 1))
            if len(rows := np.flatnonzero(ratios > 1)):
                blended = prediction.take_rows(rows)
                blended.mix_with(linear.take_rows(rows), 1 - ratios[rows] ** -2.0)
                prediction.overwrite_rows(rows, blended)
            return prediction

        # Weights in proportion to 1 / std average the two z-scores, so a large linear variance hides no error. Where
        # the members know of more noise, as in a cluster of large rows, it applies to both.
        linear_weights = self.linear_weight / np.sqrt(np.maximum(linear.variance, prediction.variance))
        total_weights = linear_weights + (1 - self.linear_weight) / np.sqrt(prediction.variance)
        mean = prediction.mean + (linear.mean - prediction.mean) * linear_weights / total_weights
        distance = np.sqrt(linear.distance) * np.sqrt(prediction.distance)
        return Prediction(mean, total_weights**-2.0, distance, linear.observed_count)

    def _sample_member(self, data: Dataset, mode: PredictionMode) -> Prediction:
        """Predict each row by the member that its uniform variate selects. The remainder selects a component."""
        assert data.uniforms is not None
        prediction = Prediction.allocate_empty(data.column_count, len(data), mode)
        starts = self.weights.cumsum() - self.weights
        positions = data.uniforms * self.weights.sum()
        for index, rows in split_by_label(np.searchsorted(starts[1:], positions, side="right")):
            subset = replace(data.take_rows(rows), uniforms=(positions[rows] - starts[index]) / self.weights[index])
            prediction.overwrite_rows(rows, self.members[index].predict(subset, mode))
        return prediction


def _clip_means(prediction: Prediction, lower: Floats, upper: Floats) -> Prediction:
    """What was cut off is the uncertainty of extrapolating, so it adds to the variance."""
    clipped = np.minimum(np.maximum(prediction.mean, lower), upper)
    if prediction.variance.size:
        prediction.variance[:] += np.square(prediction.mean - clipped)
    return replace(prediction, mean=clipped)


def add_ensemble(
    model: RobustModel | FactorModel, data: Dataset, config: FactorConfig, rng: np.random.Generator
) -> ConditionalModel:
    """Replace the factor model inside `model` by an ensemble, if `config` allows one and it predicts better."""
    if not (config.allows_mixtures and isinstance(model, RobustModel)):
        return model
    return replace(model, model=fit_ensemble(model.linear_model, data, rng))


def fit_ensemble(linear_model: FactorModel, data: Dataset, rng: np.random.Generator) -> FactorModel | Ensemble:
    """Return an ensemble if it predicts withheld cells better than `linear_model`, and that model otherwise.

    The candidates are a factor model and mixtures of 1, 2, 4, ... components, each with and without logarithms.
    `data` has no outliers.
    """
    if len(data) < hp.MIN_SAMPLE_SIZE or data.column_count < 2:
        return linear_model
    scalers = [LogScaler.fit(data.values, use_logarithms) for use_logarithms in (False, True)]
    scalers = scalers if scalers[1].log_mask.any() else scalers[:1]
    subsample = data.subsample_rows(hp.MAX_VALIDATION_ROWS)
    validator = Validator(subsample, rng, (scalers[0].center, scalers[0].scale), hp.MAX_REPEATS // 2)

    def fit_linear(scaler: LogScaler, train: Dataset, *_: object) -> TransformedModel:
        config = FactorConfig(linear_model.rank)
        return TransformedModel(fit_factor_model(scaler.transform(train.values), config), scaler)

    linear_candidates = validator.evaluate([partial(fit_linear, scaler) for scaler in scalers])
    if linear_candidates[0].mse < hp.NOISE_FLOOR:
        return linear_model
    completed = [[prediction.mean for prediction in candidate.predictions] for candidate in linear_candidates]

    # Missing cells may hide a column's extremes.
    value_range = compute_ranges(linear_model.complete_values(data.values))
    baselines = [
        get_linear_model(m).apply_affine(scalers[0].center, scalers[0].scale) for m in linear_candidates[0].models
    ]

    def fit_components(k: int, count: int, train: Dataset, index: int, rng: np.random.Generator) -> Ensemble:
        prior = get_linear_model(linear_candidates[k].models[index])
        start = initialize_kmeans(scalers[k].transform(completed[k][index]), prior, count, rng)
        member = TransformedModel(fit_mixture(scalers[k].transform(train.values), start, hp.SHORT_EM_ITER), scalers[k])
        return Ensemble(baselines[index], (member,), np.ones(1), value_range)

    # Squared errors see only the largest rows. If the others need logarithms, a member without would spoil them.
    median_errors = [np.median(np.abs(candidate.errors)) for candidate in linear_candidates if len(candidate.errors)]
    needs_logarithms = len(median_errors) > 1 and median_errors[1] < hp.MAX_MEDIAN_ERROR_RATIO * median_errors[0]
    indices = range(int(needs_logarithms), len(scalers))
    models = [linear_candidates[k].models[0] for k in indices]
    errors = [linear_candidates[k].errors for k in indices]
    losses: list[float] = []
    for count in track_progress(_list_component_counts(subsample), "Fitting mixtures"):
        candidates = validator.evaluate([partial(fit_components, k, count) for k in indices])
        for k, candidate in zip(indices, candidates, strict=True):
            completed[k] = _update_completed(completed[k], candidate)
        models += [next(candidate.models[0].find_models(TransformedModel)) for candidate in candidates]
        errors += [candidate.errors for candidate in candidates]
        losses.append(_compute_ensemble_mse(np.array(errors)))
        if has_stalled(losses):
            break

    weights = select_weights(np.array(errors))
    if weights[0] == 1 and not needs_logarithms:
        return linear_model
    selected = Ensemble(
        linear_model, tuple(models[k] for k in np.flatnonzero(weights)), weights[weights > 0], value_range
    )
    refit = partial(_refit_member, data, selected.predict(data, PredictionMode.MEAN).mean)
    tasks = list(zip(selected.members, rng.spawn(len(selected.members)), strict=True))
    return replace(selected, members=tuple(map_parallel(lambda task: refit(*task), tasks)))


def _update_completed(completed: list[Floats], candidate: Candidate) -> list[Floats]:
    """Average in the latest predictions, so that the next k-means starts from better completed rows."""
    return [(old + new.mean) / 2 for old, new in zip(completed, candidate.predictions, strict=True)]


def _refit_member(
    data: Dataset, completed: Floats, member: ConditionalModel, rng: np.random.Generator
) -> ConditionalModel:
    """Fit a selected member to all rows and cells, from clusters of the rows that the ensemble `completed`."""
    assert isinstance(member, TransformedModel)
    if not isinstance(mixture := member.model, StudentTMixture):
        return member.refit(data, rng)
    start = initialize_kmeans(member.scaler.transform(completed), mixture.prior, mixture.component_count, rng)
    max_iter = hp.FINAL_EM_ITER if len(data) <= hp.MAX_VALIDATION_ROWS / 2 else hp.FINAL_EM_ITER // 2
    return replace(member, model=fit_mixture(member.transform(data).values, start, max_iter))


def _list_component_counts(data: Dataset) -> list[int]:
    """Return the powers of two that the row count, the model size and the time budget allow."""
    column_count = data.column_count
    operation_count = (2 * column_count**2 + (column_count - count_observed(data.values, axis=0)) ** 3.0).sum()
    max_count = min(len(data) / hp.MIN_CLUSTER_ROWS, max(hp.MAX_MIXTURE_PARAMETERS / column_count**2, 1))
    counts = (2**power for power in range(MAX_COMPONENT_COUNT.bit_length()))
    return [k for k in counts if k <= max_count and min(k, hp.TOP_K) * operation_count <= hp.MAX_MIXTURE_OPERATIONS]


def select_weights(errors: Floats) -> Floats:
    """Return sparse weights for the candidates, or all weight on the first unless it is significantly worse.

    Args:
        errors: Holdout errors, shape (candidate_count, cell_count).
    """
    candidate_count, cell_count = errors.shape
    first_only = np.eye(candidate_count)[0]
    if cell_count < hp.MIN_SAMPLE_SIZE:
        return first_only
    gram = errors @ errors.T / cell_count
    mse = np.diag(gram)
    # Few cells cannot separate similar candidates, so a ridge penalty spreads the weight among them.
    disagreement = np.mean(mse[:, None] + mse - 2 * gram)
    gram = gram + np.eye(candidate_count) * min(disagreement, mse.min()) * hp.ENSEMBLE_RIDGE / np.sqrt(cell_count)

    # One extreme cell can dominate the squares, and earn weight for a candidate that is far worse on all others.
    weights = _select_greedily(gram, np.flatnonzero(mse <= 2 * mse.min()).tolist())
    max_loss = (1 + hp.MIN_IMPROVEMENT / 3) * (weights @ gram @ weights)
    for candidate in np.argsort(weights, kind="stable"):
        if 0 < weights[candidate] < 1:
            pruned = _select_greedily(gram, [int(k) for k in np.flatnonzero(weights) if k != candidate])
            weights = pruned if pruned @ gram @ pruned <= max_loss else weights

    # Absolute errors, since a few rows with little evidence dominate the variance of squared ones.
    gains = (1 - hp.MIN_IMPROVEMENT / 2) * np.abs(errors[0]) - np.abs(weights @ errors)
    return weights if is_significant(gains) else first_only


def _compute_ensemble_mse(errors: Floats) -> float:
    gram = errors @ errors.T / max(errors.shape[1], 1)
    weights = _select_greedily(gram, list(range(len(errors))))
    return float(weights @ gram @ weights)


def _select_greedily(gram: Floats, allowed: list[int]) -> Floats:
    """Forward selection with replacement: each step adds the candidate that lowers the average's error the most."""
    counts = np.zeros(len(gram))
    for _ in range(hp.ENSEMBLE_STEPS):
        counts[allowed[np.argmin((2 * gram @ counts + np.diag(gram))[allowed])]] += 1
    return counts / hp.ENSEMBLE_STEPS
