"""Simulate hourly readings from two steam plants: `python simulate.py [DIRECTORY]` writes history.csv and incoming/.

Twelve sensors follow three slowly moving factors: the load, the weather and the fouling of the boiler. Cells go
missing at random and in outages. A few are wrong, but stay inside their sensor's usual range.
"""

import sys
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

type Floats = NDArray[np.float64]


class Sensor(NamedTuple):
    mean: float
    load: float  # This and the next two are loadings, per standard deviation of the factor.
    weather: float
    fouling: float
    noise: float
    decimals: int


SENSORS = {
    "fuel_flow_m3h": Sensor(1850, 210, -35, 30, 14, 0),
    "air_flow_m3h": Sensor(21000, 2300, 150, 200, 170, 0),
    "feedwater_flow_th": Sensor(25.5, 3.0, 0, -0.1, 0.2, 2),
    "steam_flow_th": Sensor(24.6, 2.9, 0.1, -0.3, 0.2, 2),
    "steam_pressure_bar": Sensor(16.0, -0.35, 0.05, -0.25, 0.03, 2),
    "steam_temp_c": Sensor(285, 5.0, 1.0, -4.0, 0.45, 1),
    "flue_temp_c": Sensor(168, 6.0, 2.5, 8.0, 0.7, 1),
    "flue_oxygen_pct": Sensor(3.6, -0.4, -0.2, 0.15, 0.035, 2),
    "fan_power_kw": Sensor(48, 6.5, 0.8, 3.5, 0.5, 1),
    "ambient_temp_c": Sensor(14, 0, 4.5, 0, 0.3, 1),
    "cooling_water_temp_c": Sensor(24, 1.2, 2.8, 0, 0.2, 1),
    "condenser_pressure_mbar": Sensor(82, 5.0, 8.0, 2.0, 0.7, 1),
}
SITES = {"north": (0.3, -0.5, 0.0), "south": (-0.3, 0.5, 0.0)}  # Each site's factor means.
START = datetime(2025, 3, 1)
HISTORY_HOURS = 63 * 24
BATCH_HOURS = 4 * 24
BATCH_COUNT = 3
TOTAL_HOURS = HISTORY_HOURS + BATCH_COUNT * BATCH_HOURS


def simulate_factor(rng: np.random.Generator, correlation_hours: float) -> Floats:
    """Return a smooth random series of unit variance, whose autocorrelation decays over `correlation_hours`."""
    kernel = np.hanning(int(2 * correlation_hours))
    series = np.convolve(rng.normal(size=TOTAL_HOURS + len(kernel) - 1), kernel, "valid")
    return np.asarray((series - series.mean()) / series.std())


def simulate_readings(rng: np.random.Generator, factor_means: tuple[float, float, float]) -> Floats:
    daily_cycle = np.sin(2 * np.pi * (np.arange(TOTAL_HOURS) - 9) / 24)
    load = 0.7 * daily_cycle + 0.8 * simulate_factor(rng, 10)
    weather = 0.8 * daily_cycle + 0.8 * simulate_factor(rng, 36)
    fouling = simulate_factor(rng, 72)
    factors = np.column_stack([load, weather, fouling])
    table = np.array(list(SENSORS.values()))
    noise = table[:, 4] * rng.normal(size=(TOTAL_HOURS, len(SENSORS)))
    return np.asarray(table[:, 0] + (factors + factor_means) @ table[:, 1:4].T + noise)


def corrupt_readings(
    rng: np.random.Generator, readings: Floats, typical_range: Floats, outage_count: int, error_count: int
) -> Floats:
    """Add missing cells and errors. An error takes the end of `typical_range` that is further from the true value."""
    cells = readings.copy()
    hour_count, sensor_count = readings.shape
    cells[rng.random(cells.shape) < 0.03] = np.nan
    for _ in range(outage_count):
        start = rng.integers(hour_count)
        stop = start + rng.integers(6, 36)
        cells[start:stop, rng.choice(sensor_count, rng.integers(1, 4), replace=False)] = np.nan
    error_hours = rng.choice(hour_count, error_count, replace=False)
    error_sensors = rng.integers(sensor_count, size=error_count)
    for hour, sensor in zip(error_hours, error_sensors, strict=True):
        cells[hour, sensor] = typical_range[np.abs(typical_range[:, sensor] - readings[hour, sensor]).argmax(), sensor]
    return cells


def to_frame(site: str, first_hour: int, cells: Floats) -> pl.DataFrame:
    times = [START + timedelta(hours=first_hour + hour) for hour in range(len(cells))]
    columns = [
        pl.Series(name, values.round(sensor.decimals), nan_to_null=True).cast(float if sensor.decimals else int)
        for (name, sensor), values in zip(SENSORS.items(), cells.T, strict=True)
    ]
    return pl.DataFrame({"timestamp": times, "site": site}).with_columns(columns)


def simulate_files(seed: int = 0) -> dict[str, pl.DataFrame]:
    """Return each file's table, by its path."""
    rng = np.random.default_rng(seed)
    readings = {site: simulate_readings(rng, factor_means) for site, factor_means in SITES.items()}

    def simulate_period(first_hour: int, hour_count: int, outage_count: int, error_count: int) -> pl.DataFrame:
        tables = []
        for site, values in readings.items():
            typical_range = np.quantile(values, [0.1, 0.9], axis=0)
            period = values[first_hour : first_hour + hour_count]
            cells = corrupt_readings(rng, period, typical_range, outage_count, error_count)
            tables.append(to_frame(site, first_hour, cells))
        return pl.concat(tables).sort("timestamp", "site")

    files = {"history.csv": simulate_period(0, HISTORY_HOURS, outage_count=6, error_count=6)}
    for first_hour in range(HISTORY_HOURS, TOTAL_HOURS, BATCH_HOURS):
        name = f"incoming/{START + timedelta(hours=first_hour):%Y-%m-%d}.csv"
        files[name] = simulate_period(first_hour, BATCH_HOURS, outage_count=1, error_count=1)
    return files


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for name, table in simulate_files().items():
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        table.write_csv(output_directory / name, datetime_format="%Y-%m-%d %H:%M:%S")
        print(f"{output_directory / name}: {len(table):,} rows")
