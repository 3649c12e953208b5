"""Migration of a version 1 model record to version 2. Both are JSON data, and no model is built here.

Version 1 left some values to the code of its release. They appear here as literals, which must never change.
"""

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .codecs import encode_array
from .series_migration import is_autocorrelated, migrate_time_series

type Data = dict[str, Any]

# The factor model's variances were those of a Student-t with 8 degrees of freedom and the fitted covariance.
_DEGREES_OF_FREEDOM = 8.0


def migrate_version_1(record: Any) -> Data:
    """Return the version 2 record. A malformed one raises LookupError, TypeError, AttributeError or ValueError."""
    return dict(_encode_arrays(_migrate_model(_decode_tags(record))))


def _migrate_model(model: Data) -> Data:
    config = model["settings"]
    imputer = model["imputer"]
    timeline = model["timeline"]
    limits, spread, alarm, posterior = (model[key] for key in ("limits", "spread", "alarm", "doubt"))
    subspace = imputer["pooled"]["subspace"]
    column_variance = subspace["noise"] + np.square(subspace["loadings"]).sum(axis=1)
    feature_count, rank = subspace["loadings"].shape
    has_folds = bool(imputer["jurors"])
    block_duration = timeline["pace"]["step"] * timeline["steps_per_seat"] if timeline else 0.0
    if timeline and is_autocorrelated(timeline):  # The calibration was of other variances than an autoregression's.
        quantiles = np.tile(np.linspace(-3.0, 3.0, 25), (feature_count, 1))
        spread = spread | {"misfits": np.zeros(1), "log_factors": np.zeros(1), "quantiles": quantiles}
    margin = np.fmax(0.1 * np.ptp(spread["extent"], axis=0), 3 * spread["error"])
    return {
        "config": config,
        "table": {
            "columns": [_migrate_column(model, j) for j in range(len(model["names"]))],
            "row_count": model["rows"],
            "group_keys": model["group_keys"],
            "has_numeric_time": model["timed_by_number"],
        },
        "fold_assigner": {"fold_count": 4, "block_duration": block_duration, "hash_multiplier": 257.123}
        if has_folds
        else None,
        "predictor": _migrate_predictor(imputer, timeline, config["center"]),
        "scale": imputer["scale"],
        "bounds": {
            "declared": limits["bounds"],
            "inferred": limits["walls"],
            "soft_width": np.where(limits["walls"] == 0, np.abs(np.nan_to_num(spread["extent"])) / 2, 0.0),
            "exact_variances": column_variance * (1e100 if subspace["least_squares"] else 1e-5),
            "inequalities": [],
            "tolerance": limits["slack"],
            "value_range": spread["extent"],
            "margin": np.array([margin, margin]),
        },
        "min_observed_count": 1 + (rank if config["rank"] != "auto" else max(min(rank, feature_count // 3), 1)),
        "absent_columns": None,
        "attributor": {
            "max_cell_count": 6,
            "min_z": 3.0,
            "max_likelihood_ratio": 20.0,
            "contradiction_level": 0.95,
            "max_distance_score": 1.0,
            "max_extrapolation_error": 0.5,
            "max_sparse_z": 0.35,
            "max_unexplained_fraction": 0.7,
            "degrees_of_freedom": _DEGREES_OF_FREEDOM,
        },
        "intervals": {
            "log_distance_ratios": spread["misfits"],
            "log_factors": spread["log_factors"],
            "normal_scores": np.linspace(-3.0, 3.0, 25),
            "quantiles": spread["quantiles"],
            "gaussian_factors": np.ones(feature_count),
            "rmse": spread["error"],
            "baseline_rmse": spread["mean_fill_error"],
            "degrees_of_freedom": _DEGREES_OF_FREEDOM,
        },
        "anomaly": {
            "statistics": ["distance", "persistence"],
            "z_quantiles": alarm["allowances"],
            "medians": alarm["middles"],
            "scales": alarm["spreads"],
            "tail": {
                "intercepts": alarm["starts"],
                "slopes": alarm["slopes"],
                "shape": alarm["bend"],
                "max_neg_log_sf": 14.0,
            },
            "row_weight": 0.3,
            "min_statistic": 0.01,
        },
        "score_distance": None,
        "posterior": {
            "observed_counts": posterior["cells"],
            "factor_means": posterior["middles"],
            "factor_stds": posterior["spreads"],
            "group_fractions": posterior["group_shares"],
        },
    }


def _migrate_column(model: Data, j: int) -> Data:
    roles = model["intake"]
    constant, sentinel = float(roles["resting"][j]), float(roles["codes"][j])
    first, last = roles["ranges"][:, j].tolist()
    if roles["fixed"][j]:
        # Version 1 did not check a constant, so any change stays within its tolerance.
        column_type, parameters = ("identifier", []) if np.isnan(constant) else ("constant", [constant, 1e100])
    else:
        column_type, parameters = (
            ("continuous", []) if np.isnan(last) else ("counter", [last, last + 100 * (last - first)])
        )
    return {
        "name": model["names"][j],
        "is_integer": model["whole"][j],
        "missing_fraction": model["gap_shares"][j],
        "type": column_type,
        "parameters": parameters,
        "sentinels": [] if np.isnan(sentinel) else [sentinel],
    }


def _migrate_predictor(imputer: Data, timeline: Data | None, center: bool) -> Data:
    """Rare regimes and exact relations were handled inside each ensemble, and are now wrappers of the whole."""
    groups = imputer["groups"]
    ensembles = [imputer["pooled"], *(groups["own"] if groups else ())]
    predictor = _migrate_row_model(imputer, center)
    if timeline:
        predictor = migrate_time_series(predictor, imputer, timeline)
    if regimes := [_migrate_factor(regime, center) for ensemble in ensembles for regime in ensemble["annexes"]]:
        predictor = {
            "type": "regimes",
            "model": predictor,
            "regimes": regimes,
            "min_distance": 60.0,
            "max_distance_ratio": 0.1,
        }
    ensembles += [groups["shared"]] if groups else []
    linear_models = [ensemble["subspace"] for ensemble in ensembles]
    min_noise_ratio = min(
        np.min(m["noise"] / (m["noise"] + np.square(m["loadings"]).sum(axis=1))) for m in linear_models
    )
    max_ratio = max(1e-6 if timeline else 0.0, *(ensemble["settled"] for ensemble in ensembles))
    if min_noise_ratio < max_ratio:
        predictor = {"type": "constrained", "model": predictor, "max_variance_ratio": max_ratio}
    return predictor


def _migrate_row_model(router: Data, center: bool) -> Data:
    model = _migrate_ensemble(router["pooled"], center)
    if groups := router["groups"]:
        model = {
            "type": "grouped",
            "global_model": model,
            "shared_model": {"model": _migrate_ensemble(groups["shared"], center), "intercepts": groups["offsets"]},
            "group_models": [_migrate_ensemble(ensemble, center) for ensemble in groups["own"]],
            "model_indices": groups["routes"].astype(np.int64),
            "intercept_variances": groups["doubts"],
        }
    if fold_models := [_migrate_row_model(fold_model, center) for fold_model in router["jurors"]]:
        return {"type": "cross_fitted", "model": model, "fold_models": fold_models}
    return model


def _migrate_ensemble(ensemble: Data, center: bool) -> Data:
    linear = _migrate_factor(ensemble["subspace"], center)
    model = {"type": "factor", **linear}
    if members := ensemble["members"]:
        model = {
            "type": "ensemble",
            "linear_model": linear,
            "members": [_migrate_member(member, linear) for member in members],
            "weights": np.array([member["weight"] for member in members], float),
            "value_range": np.array([members[0]["warp"][key][:, 0] for key in ("least", "most")]),
            "linear_weight": 0.3,
            "max_distance_ratio": 10.0,
        }
    if ensemble["tolerance"] is None:
        return model
    max_factor_norm = float(ensemble["tolerance"]["reach"]) ** 0.5
    return {
        "type": "robust",
        "model": model,
        "z_limits": ensemble["tolerance"]["surprise"],
        "extrapolation_z_limits": np.maximum(ensemble["tolerance"]["surprise"], 25.0),
        "max_row_scale": max(max_factor_norm / linear["loadings"].shape[1] ** 0.5 / 2, 1.0),
        "max_ordinary_z": 2.0,
        "max_unexplained_fraction": 0.6,
        "transition_width": 0.4,
        "tie_tolerance": 0.05,
        "marginal_weight": 0.1,
        "max_hypothesis_count": 4,
        "max_masked_count": 12,
        "max_masked_fraction": 0.3,
        "extreme_z": 6.0,
    }


def _migrate_member(member: Data, linear: Data) -> Data:
    keys = {
        "log_mask": "logged",
        "origin": "pole",
        "lower": "low",
        "upper": "high",
        "center": "center",
        "scale": "scale",
    }
    scaler = {new: member["warp"][old][:, 0] for new, old in keys.items()}
    if "loadings" in (estimator := member["shape"]):
        return {"model": {"type": "factor", **_migrate_factor(estimator, center=True)}, "scaler": scaler}
    # The prior only starts a refit, so the linear model's tangent in the scaler's units will do.
    shifted = np.where(
        scaler["log_mask"], np.clip(linear["mean"], scaler["lower"], scaler["upper"]) - scaler["origin"], 1
    )
    slope = 1 / (shifted * scaler["scale"])
    prior = linear | {
        "mean": (np.where(scaler["log_mask"], np.log(shifted), linear["mean"]) - scaler["center"]) / scaler["scale"],
        "loadings": linear["loadings"] * slope[:, None],
        "noise_variance": linear["noise_variance"] * slope**2,
    }
    mixture = {
        "type": "mixture",
        "prior": prior,
        "weights": estimator["weights"],
        "means": estimator["means"],
        "scale_matrices": estimator["covariances"],
        "degrees_of_freedom": 6.0 if len(estimator["weights"]) > 1 else 30.0,
        "top_k": 6,
    }
    return {"model": mixture, "scaler": scaler}


def _migrate_factor(subspace: Data, center: bool) -> Data:
    return {
        "mean": subspace["mean"],
        "loadings": subspace["loadings"],
        "noise_variance": subspace["noise"],
        "center": center,
        "least_squares": subspace["least_squares"],
        "converged": subspace["converged"],
        "degrees_of_freedom": _DEGREES_OF_FREEDOM,
    }


def _decode_tags(data: Any) -> Any:
    """Version 1 tagged each object under "@". Return arrays, dictionaries and floats for the tags that mean them."""
    match data:
        case list():
            return list(map(_decode_tags, data))
        case {"@": "array"}:
            return _decode_array(data)
        case {"@": "dict"}:
            return dict(_decode_tags(data["items"]))
        case {"@": "float"}:
            return float(data["value"])
        case dict():
            return {key: _decode_tags(value) for key, value in data.items() if key != "@"}
    return data


def _decode_array(data: Data) -> NDArray[Any]:
    if (dtype := np.dtype(str(data["dtype"]))).kind not in "biuf":
        raise ValueError(f"an array of {dtype}")
    stored = np.frombuffer(base64.b64decode(data["base64"]), dtype).reshape(
        [data["shape"][axis] for axis in data["axes"]]
    )
    return stored.transpose(np.argsort(data["axes"]))


def _encode_arrays(data: Any) -> Any:
    match data:
        case np.ndarray():
            return encode_array(data)
        case list():
            return list(map(_encode_arrays, data))
        case dict():
            return {key: _encode_arrays(value) for key, value in data.items()}
    return data
