"""Write the migration fixtures with the installed release: python write_fixtures.py OUTPUT_DIRECTORY

Run it once for each released format, through the public interface only. `version_1` was written by commit 34c10b2.
A job records the absolute paths of its inputs, so choose an output directory whose path may be published.
"""

import datetime as dt
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

import subspace_fill as sf

TRAINING_ROW_COUNT = 400
TEST_ROW_COUNT = 200
SENSORS = ["flow", "heat", "speed", "load"]
LOADINGS = np.array([[3.0, 2, -2, 1], [1, -2, 2, 3]])
JOB_FILE = """\
history = "history.csv"
incoming = "incoming"
output = "out"
key = ["site", "time"]
time = "time"
settle_seconds = 0

[model]
rank = 2
by = "site"
bounds = { flow = [0, inf] }

[limit]
alpha = 0.005

[gate]
max_flagged = 0.2
"""


def simulate_factors(row_count, rng, autocorrelation=0.0):
    factors = rng.normal(size=(row_count, 2))
    for row in range(1, row_count):
        factors[row] = autocorrelation * factors[row - 1] + np.sqrt(1 - autocorrelation**2) * factors[row]
    return factors


def make_linear(row_count, rng, autocorrelation=0.0):
    values = 50 + simulate_factors(row_count, rng, autocorrelation) @ LOADINGS + 0.2 * rng.normal(size=(row_count, 4))
    return pl.DataFrame(values.round(3), SENSORS, orient="row")


def make_curved(row_count, rng, autocorrelation=0.0):
    angle = simulate_factors(row_count, rng, autocorrelation)[:, 0]
    values = np.column_stack([angle, np.sin(2 * angle), angle**2, np.exp(angle)])
    return pl.DataFrame((values + 0.03 * rng.normal(size=values.shape)).round(3), SENSORS, orient="row")


def make_total(row_count, rng):
    return make_curved(row_count, rng).with_columns(load=pl.col("heat") + pl.col("speed"))


def make_shutdown(row_count, rng):
    is_running = rng.random((row_count, 1)) > 0.04
    return pl.DataFrame(make_linear(row_count, rng).to_numpy() * is_running, SENSORS, orient="row")


def make_grouped(row_count, rng):
    """Two large groups with different loadings, and small groups that differ in their intercepts."""
    site = rng.choice(["north", "south", "a", "b", "c"], row_count, p=[0.485, 0.485, 0.01, 0.01, 0.01])
    frame = make_linear(row_count, rng).with_columns(site=site)
    return frame.with_columns(
        flow=pl.when(site="south").then(100 - pl.col("flow")).otherwise("flow"),
        heat=pl.when(site="a").then(pl.col("heat") + 4).otherwise("heat"),
    )


def make_saturated(row_count, rng):
    return make_linear(row_count, rng).with_columns(pl.col("flow").clip(46, 54))


def make_special_columns(row_count, rng):
    return make_linear(row_count, rng).with_columns(
        pl.col("speed").round().cast(pl.Int64),
        heat=pl.when(pl.Series(rng.random(row_count) < 0.03)).then(-999.0).otherwise("heat"),
        id=pl.int_range(row_count),
        voltage=230.0,
        odometer=rng.random(row_count).cumsum().round(3),
    )


def add_time(frame):
    return frame.with_columns(time=dt.datetime(2024, 1, 1) + pl.duration(hours=pl.int_range(pl.len())))


def make_series(row_count, rng):
    return add_time(make_linear(row_count, rng, 0.95))


def make_curved_series(row_count, rng):
    return add_time(make_curved(row_count, rng, 0.9))


def make_grouped_series(row_count, rng):
    sites = [make_series(row_count // 2, rng).with_columns(site=pl.lit(site)) for site in ("north", "south")]
    return pl.concat(sites).sort("time", "site")


def make_metered_series(row_count, rng):
    increments = pl.Series(rng.exponential(size=row_count).round(3))
    return (
        make_grouped_series(row_count, rng)
        .with_columns(speed=increments)
        .with_columns(pl.col("speed").cum_sum().over("site"))
    )


CASES = {
    "rank": (make_linear, {"rank": 2}),
    "mixture": (make_curved, {}),
    "total": (make_total, {}),
    "shutdown": (make_shutdown, {}),
    "project": (make_linear, {"rank": 2, "method": "project", "scale": False}),
    "groups": (make_grouped, {"by": "site"}),
    "bounds": (make_saturated, {"rank": 2, "bounds": {"heat": (45, None), "load": (None, 55)}}),
    "special_columns": (make_special_columns, {"rank": 2, "seed": 7}),
    "ordered": (make_curved_series, {"order_by": "time"}),
    "ordered_groups": (make_metered_series, {"rank": 2, "order_by": "time", "by": "site"}),
    "causal": (make_series, {"rank": 2, "order_by": "time", "causal": True}),
}


def mask_cells(frame, rng):
    is_missing = rng.random((len(SENSORS), len(frame))) < 0.12
    is_missing[0, -60:-45] = True
    return frame.with_columns(
        pl.when(pl.Series(~mask)).then(name).alias(name) for name, mask in zip(SENSORS, is_missing, strict=True)
    )


def write_model(directory, make_frame, options):
    rng = np.random.default_rng(0)
    actual = make_frame(TRAINING_ROW_COUNT + TEST_ROW_COUNT, rng)
    masked = mask_cells(actual, rng)
    model = sf.fit(masked.head(TRAINING_ROW_COUNT), **options)
    batch = masked.tail(TEST_ROW_COUNT)
    offset = (pl.int_range(pl.len()) % 20 == 10) * 2 * actual["load"].std()
    corrupted = batch.with_columns(pl.col("load") + offset)

    directory.mkdir(parents=True)
    model.save(directory / "model.json")
    actual.tail(TEST_ROW_COUNT).write_parquet(directory / "actual.parquet")
    batch.write_parquet(directory / "masked.parquet")
    sf.fill(batch, model=model, interval=0.9).write_parquet(directory / "filled.parquet")
    sf.flag(corrupted, model=model).write_parquet(directory / "flagged.parquet")
    attributes = {
        name: getattr(model, name)
        for name in ("columns", "rank", "explained_variance", "context", "missing", "converged")
    } | {name: getattr(model, name).to_dicts() for name in ("loadings", "members", "groups", "accuracy")}
    (directory / "attributes.json").write_text(json.dumps(attributes) + "\n")
    return model, corrupted


def write_job(directory):
    """A job that has a passed, a failed and an unreadable batch, and a refit. `next.csv` has yet to arrive."""
    rng = np.random.default_rng(0)
    rows = mask_cells(make_grouped_series(1000, rng), rng)
    (directory / "incoming").mkdir(parents=True)
    (directory / "job.toml").write_text(JOB_FILE)
    rows[:100].write_csv(directory / "history.csv")
    rows[100:700].write_csv(directory / "incoming" / "1.csv")
    rows[700:800].with_columns(pl.col("heat") + 9).write_csv(directory / "incoming" / "2.csv")
    (directory / "incoming" / "3.csv").write_text("no table\n")
    rows[800:].write_csv(directory / "next.csv")
    for arguments in ([], ["--refit"]):
        subprocess.run([sys.executable, "-m", "subspace_fill.cli", "run", directory / "job.toml", *arguments])
    shutil.make_archive(directory, "zip", directory)
    shutil.rmtree(directory)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    for case, (make_frame, options) in CASES.items():
        model, corrupted = write_model(output_directory / "models" / case, make_frame, options)
        if case == "groups":
            sf.report(corrupted, model=model).save(output_directory / "summary.json")
    write_job(output_directory / "job")
