"""The false positive and detection rates of the drift tests, on 500-row batches of twelve sensors."""

import numpy as np
import pytest
from simulations import mask_at_random, simulate_low_rank, to_frame

import subspace_fill as sf
from subspace_fill.config import Threshold
from subspace_fill.frame.execution import Window
from subspace_fill.report.aggregates import flag_window
from subspace_fill.report.drift import compute_drift

PROCESSES = {
    "gaussian": {},
    "heavy-tailed": {"degrees_of_freedom": 3},
    "autocorrelated": {"autocorrelation": 0.98},
    "drifting sensors": {"autocorrelation": 0.95, "drift_std": 0.1},
}


def measure_rates(process, batch_count, seed=0):
    """Return the fractions of unchanged batches with drift, and of offset ones whose sensor is named first."""
    rng = np.random.default_rng(seed)
    history = simulate_low_rank(3000, rng, **process)
    model = sf.fit(to_frame(mask_at_random(history, 0.05, rng)), rank=3)
    residual_std = np.diag(np.linalg.inv(np.cov(history.T))) ** -0.5

    def get_drift(values):
        window = Window(to_frame(mask_at_random(values, 0.05, rng)), 0, slice(0, len(values)))
        threshold = Threshold(max_residual=1e9)  # No row is flagged, since `explain` would dominate the time.
        return compute_drift(flag_window(window, model, threshold, [])[1], model, fitted_on_input=False)

    false_positive_count = detection_count = 0
    for batch_index in range(batch_count):
        values = simulate_low_rank(500, rng, **process)
        sensor = batch_index % 12
        false_positive_count += bool(get_drift(values).findings)
        values[:, sensor] += rng.choice([-2, 2]) * residual_std[sensor]
        detection_count += [change.column for change in get_drift(values).moved[:1]] == [f"c{sensor}"]
    return false_positive_count / batch_count, detection_count / batch_count


@pytest.mark.parametrize("name", PROCESSES)
def test_drift_error_rates_meet_targets(name):
    false_positive_rate, detection_rate = measure_rates(PROCESSES[name], 50)
    assert false_positive_rate <= 0.02
    assert detection_rate >= 0.95


if __name__ == "__main__":
    for name, process in (
        PROCESSES | {"strongly drifting sensors": {"autocorrelation": 0.95, "drift_std": 0.2}}
    ).items():
        print(name, np.mean([measure_rates(process, 60, seed) for seed in range(1, 6)], axis=0).round(3))
