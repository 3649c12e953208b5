"""Time each operation beside a baseline, one process a case. Arguments select cases by a substring of their name."""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

import subspace_fill as sf

MILLION = 1_000_000


def make_frame(row_count=MILLION, column_count=20, rank=3, missing_fraction=0.1, run_length=1, autocorrelated=False):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(rank, row_count))
    if autocorrelated:
        factors = np.array([np.convolve(factor, np.full(25, 0.2), "same") for factor in factors])

    def make_column():
        values = rng.normal(size=rank) @ factors + 0.1 * rng.normal(size=row_count)
        is_missing = np.repeat(rng.random(row_count // run_length + 1) < missing_fraction, run_length)[:row_count]
        return pl.Series(np.where(is_missing, np.nan, values)).fill_nan(None)

    return pl.DataFrame({f"c{j}": make_column() for j in range(column_count)})


def create_mean_fill_baseline(frame):
    return "Polars mean fill", lambda: frame.fill_null(strategy="mean")


def create_fit_case(rank=3, preprocess=lambda frame: frame, options=None, **shape):
    frame = preprocess(make_frame(rank=rank, **shape))
    return lambda: frame.subspace.fill(**(options or {"rank": rank})), *create_mean_fill_baseline(frame)


def create_statsmodels_case(row_count, column_count, rank, requested_rank):
    from statsmodels.multivariate.pca import PCA

    frame = make_frame(row_count, column_count, rank)
    options = {"missing": "fill-em", "method": "eig", "standardize": False, "demean": False, "tol_em": 1e-4}
    return (
        lambda: frame.subspace.fill(rank=requested_rank),
        "statsmodels fill-em",
        lambda: PCA(frame.to_numpy(writable=True), rank, **options),
    )


def create_model_case(call, baseline="mean", rank=3, **shape):
    frame = make_frame(rank=rank, **shape)
    model = sf.fit(frame if len(frame) > 100 else make_frame(2000, rank=rank), rank=rank)
    fill_baseline = "fill with a model", lambda: sf.fill(frame, model=model)
    return lambda: call(frame, model), *(create_mean_fill_baseline(frame) if baseline == "mean" else fill_baseline)


def fill_with_model(frame, model):
    return frame.subspace.fill(model=model)


def create_mixture_case(operation, row_count=MILLION):
    frame = make_frame(rank=2).select(pl.all().sin())
    model = sf.fit(frame)
    frame = frame.head(row_count)
    return lambda: operation(frame, model=model), *create_mean_fill_baseline(frame)


def create_ordered_case(operation, **options):
    frame = make_frame(autocorrelated=True)
    ordered_frame = frame.with_row_index("t")
    if operation is sf.fill:
        return (
            lambda: sf.fill(ordered_frame, rank=3, order_by="t", **options),
            "without order_by",
            lambda: sf.fill(frame, rank=3),
        )
    model = sf.fit(ordered_frame, rank=3, order_by="t")
    unordered_model = sf.fit(frame, rank=3)
    return (
        lambda: operation(ordered_frame, model=model),
        "without order_by",
        lambda: operation(frame, model=unordered_model),
    )


def create_grouped_case(group_count, rank, row_count=MILLION):
    labels = np.random.default_rng(1).integers(group_count, size=row_count)
    frame = make_frame(row_count).with_columns(pl.all() + pl.Series(np.sin(labels)), group=labels)
    group_mean_fill = pl.exclude("group").fill_null(pl.exclude("group").mean().over("group"))
    return (
        lambda: sf.fill(frame, rank=rank, by="group"),
        "Polars group mean fill",
        lambda: frame.select(group_mean_fill),
    )


@cache
def get_temp_directory():
    return tempfile.TemporaryDirectory()


def create_streaming_case(million_row_count, **options):
    partition = make_frame(MILLION // 4, autocorrelated=True)
    output_path = Path(get_temp_directory().name, "out.parquet")
    files = [Path(get_temp_directory().name, f"{k}.parquet") for k in range(4 * million_row_count)]
    for k, file in enumerate(files):
        (partition.with_row_index("t", k * len(partition)) if options else partition).write_parquet(file)
    source = pl.scan_parquet(files)

    def fill_and_sink():
        sf.fill(source, model=sf.fit(source, rank=3, **options)).sink_parquet(output_path)

    return fill_and_sink, "scan and sink", lambda: source.sink_parquet(output_path)


def split_into_chunks(frame):
    return pl.concat(frame.iter_slices(200), rechunk=False)


CASES = {
    "fit + fill, 2,000 x 20": lambda: create_statsmodels_case(2000, 20, 3, 3),
    "fit + fill, 1M x 20": lambda: create_statsmodels_case(MILLION, 20, 3, 3),
    "fit + fill, 1M x 20, auto": lambda: create_statsmodels_case(MILLION, 20, 3, "auto"),
    "fit + fill, 100k x 200, rank 10": lambda: create_statsmodels_case(100_000, 200, 10, 10),
    "fit + fill, 10 x 3, rank 1": lambda: create_fit_case(1, row_count=10, column_count=3),
    "fit + fill, 1M x 3, rank 1": lambda: create_fit_case(1, column_count=3),
    "fit + fill, 10M x 20": lambda: create_fit_case(row_count=10 * MILLION),
    "fit + fill, 2,000 x 5,000, rank 10": lambda: create_fit_case(10, row_count=2000, column_count=5000),
    "fit + fill, 2,000 x 5,000, auto": lambda: create_fit_case(
        10, options={"rank": "auto"}, row_count=2000, column_count=5000
    ),
    "fit + fill, 100k x 200, rank 40": lambda: create_fit_case(40, row_count=100_000, column_count=200),
    "fit + fill, 1% missing": lambda: create_fit_case(missing_fraction=0.01),
    "fit + fill, 70% missing": lambda: create_fit_case(missing_fraction=0.7),
    "fit + fill, missing runs of 500 rows": lambda: create_fit_case(run_length=500),
    "fit + fill, Float32": lambda: create_fit_case(preprocess=lambda frame: frame.cast(pl.Float32)),
    "fit + fill, Int32": lambda: create_fit_case(preprocess=lambda frame: (frame * 1000).cast(pl.Int32)),
    "fit + fill, 5,000 chunks": lambda: create_fit_case(preprocess=split_into_chunks),
    "fit + fill, 300 groups, auto": lambda: create_grouped_case(300, "auto", row_count=100_000),
    "fit + fill, 10,000 groups": lambda: create_grouped_case(10_000, 3),
    "fit + fill, ordered": lambda: create_ordered_case(sf.fill),
    "fit + fill, ordered and causal": lambda: create_ordered_case(sf.fill, causal=True),
    "fit + fill + sink, 2M rows": lambda: create_streaming_case(2),
    "fit + fill + sink, 20M rows": lambda: create_streaming_case(20),
    "fit + fill + sink, 2M rows, ordered": lambda: create_streaming_case(2, order_by="t"),
    "fit + fill + sink, 20M rows, ordered": lambda: create_streaming_case(20, order_by="t"),
    "fill, 1 row": lambda: create_model_case(fill_with_model, row_count=1),
    "fill, 1M x 20": lambda: create_model_case(fill_with_model),
    "fill, 100k x 200, rank 10": lambda: create_model_case(
        fill_with_model, rank=10, row_count=100_000, column_count=200
    ),
    "fill, LazyFrame": lambda: create_model_case(lambda frame, model: fill_with_model(frame.lazy(), model).collect()),
    "fill, expression": lambda: create_model_case(
        lambda frame, model: frame.select(fill_with_model(pl.struct(pl.all()), model))
    ),
    "fill, local subspaces": lambda: create_mixture_case(sf.fill),
    "fill, local subspaces, 1 row": lambda: create_mixture_case(sf.fill, row_count=1),
    "fill with intervals": lambda: create_model_case(
        lambda frame, model: sf.fill(frame, model=model, interval=0.9), "fill"
    ),
    "fill with repair": lambda: create_model_case(
        lambda frame, model: sf.fill(frame, model=model, repair=True), "fill"
    ),
    "fit with calibration": lambda: create_model_case(lambda frame, _: sf.fit(frame, rank=3), "fill"),
    "flag": lambda: create_model_case(lambda frame, model: sf.flag(frame, model=model), "fill"),
    "flag, ordered": lambda: create_ordered_case(sf.flag),
    "flag, local subspaces": lambda: create_mixture_case(sf.flag),
    "explain": lambda: create_model_case(lambda frame, model: sf.explain(frame, model=model), "fill"),
    "draw, one": lambda: create_model_case(lambda frame, model: sf.draw(frame, 1, model=model), "fill"),
    "evaluate": lambda: create_model_case(lambda frame, _: sf.evaluate(frame, rank=3), "fill"),
    "report": lambda: create_model_case(lambda frame, model: sf.report(frame, model=model), "fill"),
}


def measure_min_seconds(call):
    """Return the minimum of 2 to 200 runs, stopping after two seconds. The first run includes page faults."""
    durations = []
    while len(durations) < 2 or (sum(durations) < 2 and len(durations) < 200):
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_case(name):
    run_operation, baseline, run_baseline = CASES[name]()
    sf.fill(make_frame(300).select(pl.all().sin()))  # Loads the kernels.
    seconds = measure_min_seconds(run_operation)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    baseline_seconds = measure_min_seconds(run_baseline)
    timings = f"{seconds * 1e3:,.1f} | {baseline} | {baseline_seconds * 1e3:,.1f} | {seconds / baseline_seconds:.3g}"
    return f"| {name} | {timings} | {peak_mb:,.0f} |"


if __name__ == "__main__":
    print("| case | ms | baseline | its ms | ratio | peak MB |\n|---|--:|---|--:|--:|--:|")
    for case in CASES:
        if any(substring in case for substring in sys.argv[1:] or [""]):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                print(process.submit(measure_case, case).result(), flush=True)
