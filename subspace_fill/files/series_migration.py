"""Migration of a version 1 time series to an autoregression with the same autocovariance.

Version 1 stored a factor model of rows beside their neighbours (a window), and each column's autocorrelation.
"""

from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.parallel import split_range
from ..core.timeseries.autoregression import Autoregression

type Data = dict[str, Any]

_MAX_PROCESS_COLUMNS = 64
_LOCAL_ROW_COUNT = 192


def is_autocorrelated(timeline: Data) -> bool:
    return bool(timeline["window"] or timeline["bridges"]["of_values"]["strength"].any())


def migrate_time_series(row_model: Data, imputer: Data, timeline: Data) -> Data:
    """Return the version 2 record, which wraps the migrated `row_model`."""
    lags = timeline["lags"]
    column_count = len(imputer["scale"])
    lag_sets = [[1], lags[1:]] if timeline["causal"] else [lags[::2], lags[1::2]]
    return {
        "type": "time_series",
        "model": row_model,
        "interval": _migrate_interval(timeline),
        "causal": timeline["causal"],
        "flatline_detector": {
            "min_lengths": timeline["runs"]["limits"],
            "allowed_values": timeline["runs"]["resting"],
            "max_length": 250,
            "score_at_limit": 3.0,
        },
        "row_odds": np.full(column_count, 1.0 if imputer["pooled"]["members"] else 0.25),
        "processes": _migrate_processes(timeline["window"] or imputer, timeline, column_count)
        if is_autocorrelated(timeline)
        else None,
        "spike_detector": timeline["window"]
        and {"lag_sets": lag_sets, "max_neighbor_distance": 3.0, "max_neighbor_z": 6.0},
        "max_lag": max(lags) if timeline["window_share"] else 0,
        "max_empty_steps": 5.0,
        "max_disagreement": 1.5,
        "local_row_count": _LOCAL_ROW_COUNT,
        "max_repeated_z": 6.0,
        "max_shift_z": 50.0,
        "min_shift_length": 5,
    }


def _migrate_interval(timeline: Data) -> Data:
    return {"step": timeline["pace"]["step"], "max_step_ratio": timeline["pace"]["jump"], "subdivision": 1}


def _migrate_processes(router: Data, timeline: Data, column_count: int) -> Data:
    groups = router["groups"]
    ensembles = [groups["shared"], *groups["own"]] if groups else [router["pooled"]]
    blocks = [np.arange(column_count)[block] for block in split_range(column_count, _MAX_PROCESS_COLUMNS)]
    return {
        "processes": [
            [_migrate_process(ensemble, timeline, column_count, columns) for columns in blocks]
            for ensemble in ensembles
        ],
        "group_routes": (groups["routes"].astype(np.int64) + 1).tolist() if groups else [],
    }


def _migrate_process(ensemble: Data, timeline: Data, column_count: int, columns: Any) -> Data:
    covariance = _compute_window_covariance(ensemble, timeline, column_count, columns)
    size = len(columns)
    scale = np.sqrt(np.diag(covariance)[:size])
    row_count = len(covariance) // size
    covariance = covariance / np.outer(*[np.tile(scale, row_count)] * 2)
    autoregression = Autoregression.from_covariance(covariance, size).limit_growth(1.0)
    return {
        "interval": _migrate_interval(timeline),
        "scaler": {"curvature": np.zeros(size), "center": ensemble["subspace"]["mean"][columns], "scale": scale},
        "seasons": [],
        "autoregression": {
            "lags": list(autoregression.lags),
            "lag_counts": list(autoregression.lag_counts),
            "whiteners": autoregression.whiteners,
            "local_row_count": _LOCAL_ROW_COUNT,
            "prior_count": 4.0,
            "max_innovation": 6.0,
        },
        "degrees_of_freedom": 8.0,
    }


def _compute_window_covariance(ensemble: Data, timeline: Data, column_count: int, columns: Any) -> Floats:
    """Return the covariance of `columns` in consecutive rows, from the latest row to the earliest."""
    subspace = ensemble["subspace"]
    if timeline["window"]:
        cells = (np.argsort([0, *timeline["lags"]])[:, None] * column_count + columns).ravel()
        covariance = subspace["loadings"][cells] @ subspace["loadings"][cells].T + np.diag(subspace["noise"][cells])
        # Unlike a few factors, the mixtures hold each column's own autocorrelation.
        if mixtures := [member for member in ensemble["members"] if "covariances" in member["shape"]]:
            mixtures = [member for member in mixtures if not member["warp"]["logged"].any()] or mixtures
            correlations = [_compute_correlations(member["shape"], cells) for member in mixtures]
            covariance = np.mean(correlations, axis=0) * np.sqrt(np.outer(*[np.diag(covariance)] * 2))
        return np.asarray(covariance)

    def compute_autocorrelations(key: str) -> Floats:
        strength, decay = (timeline["bridges"][key][name][columns] for name in ("strength", "decay"))
        lags = np.abs(np.subtract.outer(*[np.arange(5)] * 2))[:, :, None]
        return np.where(lags, strength * decay**lags, 1.0)

    loadings = subspace["loadings"][columns]
    common = np.kron(compute_autocorrelations("of_values").mean(axis=2), loadings @ loadings.T)
    own = np.einsum("abj,jk->ajbk", compute_autocorrelations("of_misses"), np.diag(subspace["noise"][columns]))
    return np.asarray(common + own.reshape(common.shape))


def _compute_correlations(mixture: Data, cells: Any) -> Floats:
    weights = mixture["weights"] / mixture["weights"].sum()
    deviations = (mixture["means"] - weights @ mixture["means"])[:, cells]
    covariance = (
        np.tensordot(weights, mixture["covariances"], 1)[np.ix_(cells, cells)] + deviations.T * weights @ deviations
    )
    return np.asarray(covariance / np.sqrt(np.outer(*[np.diag(covariance)] * 2)))
