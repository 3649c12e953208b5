"""The public functions. `document_options` expands each `**options` into the parameters that `config.py` declares."""

from typing import Unpack

import numpy as np
import polars as pl

from ..config import (
    DrawArguments,
    FillArguments,
    FillConfig,
    FitOptions,
    FlagArguments,
    Threshold,
    document_options,
    parse_options,
    validate_int,
    validate_probability,
)
from ..core.data import Dataset
from ..core.evaluation import evaluate_model
from ..core.model import Calibration, FittedModel, fit_model
from .columns import DRAW, Columns, validate_absent
from .conversion import get_filled_dtype
from .execution import Batches, create_lazy_source, iterate_windows
from .inputs import ValidatedInput
from .model import Model
from .operations import EXPLANATION_SCHEMA, FillOperation, FlagOperation, draw_window, explain_window, run_operation

_MAX_DRAWS = 10_000


@document_options
def fit(frame: pl.DataFrame | pl.LazyFrame, cols: Columns = None, **options: Unpack[FitOptions]) -> Model:
    """Estimate the joint distribution of the columns, from rows that may all be incomplete.

    A large input is sampled evenly, so memory stays bounded.

    Args:
        frame: The training table.
        cols: Names or a selector. By default, every numeric column.
        **options: See `FitOptions`.

    Returns:
        An immutable model, which the other functions take as `model`.

    Example:
        >>> model = fit(history, by="site", order_by="time", bounds={"humidity": (0, 100), "flow": (0, None)})
    """
    return ValidatedInput.from_arguments(frame, cols, None, options).get_model(Calibration.ALL)


@document_options
def fill[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, cols: Columns = None, *, model: Model | None = None, **options: Unpack[FillArguments]
) -> Frame:
    """Replace each null or NaN by its expected value, given the other cells of its row.

    `alpha` and `max_residual` apply to `repair`. The options from `rank` on are those of `fit`.

    Args:
        frame: The table. It is not changed.
        cols: Names or a selector. By default, every numeric column.
        model: A model from `fit` or `load`, in place of the options of `fit`. By default, `frame` itself is fitted.
        **options: See `FillArguments`.

    Returns:
        The table with the same types, and its observed cells unchanged. It has the same rows, unless
        `insert_missing_rows` adds some. A row with no evidence stays null. A LazyFrame stays lazy.

    Example:
        >>> fill(frame, interval=0.9, bounds={"humidity": (0, 100)})
    """
    source = ValidatedInput.from_arguments(frame, cols, model, options, FillArguments)
    return run_operation(FillOperation(FillConfig.from_options(options)), frame, source)


@document_options
def flag[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, cols: Columns = None, *, model: Model | None = None, **options: Unpack[FlagArguments]
) -> Frame:
    """Mark the rows whose cells are inconsistent with each other.

    Args:
        frame: The table. It is not changed.
        cols: Names or a selector. By default, every numeric column.
        model: A model from `fit` or `load`, in place of the options of `fit`. By default, `frame` itself is fitted.
        **options: See `FlagArguments`.

    Returns:
        The table with four more columns. A LazyFrame stays lazy.

        - `subspace_residual`: the distance of the row's observed cells from the subspace, in scaled units.
        - `subspace_score`: minus log10 of the p-value. 2 means that 1 valid row in 100 looks worse.
        - `subspace_flag`: true, false, or null where too few cells are observed.
        - `subspace_suspect`: in a flagged row, the column most likely to be wrong.
    """
    source = ValidatedInput.from_arguments(frame, cols, model, options, FlagArguments)
    return run_operation(FlagOperation(Threshold.from_options(options)), frame, source)


@document_options
def explain[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame,
    cols: Columns = None,
    *,
    model: Model | None = None,
    interval: float = 0.95,
    **options: Unpack[FlagArguments],
) -> Frame:
    """List the suspect cells of each flagged row, with their expected values given the rest of the row.

    Args:
        frame: The table. It is not changed.
        cols: Names or a selector. By default, every numeric column.
        model: A model from `fit` or `load`, in place of the options of `fit`. By default, `frame` itself is fitted.
        interval: The probability that `lower` and `upper` contain the true value.
        **options: See `FlagArguments`.

    Returns:
        A row for each cell: `row` (from 0), `column`, `observed`, `expected`, `lower`, `upper`, `reason`, and
        `ambiguous_with`, the columns that are about as likely to be the wrong one. The reason is "contradicted",
        "impossible", "stuck", or "whole row" for a plausible cell that is only the worst of its row.
    """
    source = ValidatedInput.from_arguments(frame, cols, model, options, FlagArguments)
    threshold = Threshold.from_options(options)
    level = validate_probability("interval", interval, 0.95)

    def generate_batches() -> Batches:
        yield EXPLANATION_SCHEMA.to_frame()
        if source.can_get_model():
            fitted = source.get_model(Calibration.INTERVALS | Calibration.ANOMALY)
            yield from (explain_window(window, fitted, threshold, level) for window in iterate_windows(frame, fitted))

    if isinstance(frame, pl.DataFrame):
        return pl.concat(generate_batches())
    return create_lazy_source(EXPLANATION_SCHEMA, generate_batches)


@document_options
def draw[Frame: (pl.DataFrame, pl.LazyFrame)](
    frame: Frame, n: int = 5, cols: Columns = None, *, model: Model | None = None, **options: Unpack[DrawArguments]
) -> Frame:
    """Sample random completions of the table, for multiple imputation.

    They vary as much as the missing cells and the model's parameters are uncertain, so an analysis can be run on each
    and pooled by Rubin's rules. `seed` also determines the draws, so it may be given beside a model.

    Args:
        frame: The table. It is not changed.
        n: The number of completions.
        cols: Names or a selector. By default, every numeric column.
        model: A model from `fit` or `load`, in place of the options of `fit`. By default, `frame` itself is fitted.
        **options: See `DrawArguments`.

    Returns:
        The completions stacked, and numbered from 0 in `subspace_draw`.
    """
    draw_count = validate_int("n", n, 1, _MAX_DRAWS)
    seed = parse_options(FitOptions, options)["seed"]
    if model is not None:
        options.pop("seed", None)
    source = ValidatedInput.from_arguments(frame, cols, model, options, DrawArguments)
    validate_absent(source.schema, [DRAW])
    dtypes = {name: get_filled_dtype(source.schema[name]) for name in source.names}
    schema = pl.Schema({**source.schema, **dtypes, DRAW: pl.Int32()})

    def generate_batches() -> Batches:
        yield schema.to_frame()
        if source.can_get_model():
            rows, long_runs = source.apply_gap_options(frame)
            fitted = source.get_model(Calibration.INTERVALS | Calibration.POSTERIOR)
            # A trajectory through a missing run cannot be cut and resumed.
            table = rows.lazy().collect() if source.config.order_by else rows
            for draw_index in range(draw_count):
                for window in iterate_windows(table, fitted):
                    completion = draw_window(window, source.names, fitted, seed, draw_index)
                    yield long_runs.mask_fills(completion, window.first_row, source.schema)

    if isinstance(frame, pl.DataFrame):
        return pl.concat(generate_batches())
    return create_lazy_source(schema, generate_batches)


@document_options
def evaluate(
    frame: pl.DataFrame | pl.LazyFrame,
    cols: Columns = None,
    *,
    model: Model | None = None,
    interval: float = 0.9,
    **options: Unpack[FitOptions],
) -> pl.DataFrame:
    """Measure how well this table can be filled, by withholding cells in patterns like its own missing cells.

    Args:
        frame: The table. A large one is sampled.
        cols: Names or a selector. By default, every numeric column.
        model: A model that was fitted on other rows. By default, models are fitted without the withheld cells.
        interval: The level of the intervals whose coverage is measured.
        **options: See `FitOptions`.

    Returns:
        A row for each column: `missing` (its fraction of missing cells), `hidden` (the number of withheld cells),
        `error` and `mean_fill_error` (root mean square, in its units), `skill` (the fraction of the mean fill's error
        that is saved) and `coverage` (how often the interval contained the withheld value).
    """
    level = validate_probability("interval", interval, 0.9)
    source = ValidatedInput.from_arguments(frame, cols, model, options)
    data, table = source.load_training_data()

    def get_model(train: Dataset) -> FittedModel:
        return model.fitted if model else fit_model(train, source.config, table, Calibration.INTERVALS)

    result = evaluate_model(data, get_model, level, np.random.default_rng([source.config.seed, len(data)]))
    columns = {
        "column": [column.name for column in table.columns],
        "missing": [column.missing_fraction for column in table.columns],
        "hidden": result.holdout_counts,
        "error": result.rmse,
        "mean_fill_error": result.baseline_rmse,
        "skill": 1 - result.rmse / np.where(result.baseline_rmse > 0, result.baseline_rmse, np.nan),
        "coverage": result.coverage,
    }
    return pl.DataFrame(columns, nan_to_null=True)
