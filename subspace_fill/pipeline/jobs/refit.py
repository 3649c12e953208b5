"""Fitting a job's first model, and champion-challenger evaluation of later ones on recent holdout rows."""

from pathlib import Path

import numpy as np
import polars as pl

from ...column_names import select_column
from ...files.model_file import write_model
from ...frame.api import evaluate, fit, flag
from ...frame.columns import FLAG
from ...frame.model import Model, load
from ...report.formatting import format_count, format_percent, truncate_text
from .. import steps
from ..context import write_boundary_rows
from ..steps import MODEL_FILE
from .batches import Batch, find_batches, find_history_files, hash_metadata
from .config import Job, translate_diagnostics
from .store import CONTEXT_FILE, Version, create_staging_directory, get_current_version, get_latest_runs, lock_job

NO_REFIT_MESSAGE = "No refit: too few valid rows are new since the last one."

_MAX_RECENT_ROWS = 200_000
_MIN_HOLDOUT_ROWS = 50
_MAX_HOLDOUT_ROWS = 5_000
_MAX_COLUMN_ERROR_RATIO = 1.25  # Improvements in other columns do not compensate for a larger increase in one.


def refit_model(job: Job, *, only_if_needed: bool = False) -> Version | None:
    """Fit a new version. Return None if there is no new data, or too little to evaluate it on."""
    with lock_job(job):
        if (current := get_current_version(job)) is None:
            return _fit_on_history(job)
        return None if only_if_needed else _fit_challenger(job, current)


def _fit_on_history(job: Job) -> Version:
    files = find_history_files(job)
    directory = create_staging_directory(job)
    diagnostics = steps.fit(job.create_input(files), directory / MODEL_FILE, **job.model.to_options())
    diagnostics = translate_diagnostics(diagnostics)
    model = load(directory / MODEL_FILE)
    if job.time:
        write_boundary_rows(job.scan_model_columns(files, model), model, directory / CONTEXT_FILE, first=False)
    cause = "the job's settings changed" if Version.read_all(job) else "the job had no model"
    return Version(
        directory=directory,
        promoted=True,
        reason=f"It was fitted on {format_count(model.table.row_count, 'row')} of history, because {cause}.",
        sha256=model.checksum,
        batches=[],
        warnings=[*diagnostics.warnings, *diagnostics.notices],
        config_hash=job.model_config_hash,
        metadata_hash=hash_metadata(files),
    ).commit_to(job)


def _fit_challenger(job: Job, current: Version) -> Version | None:
    batches = _get_eligible_batches(job)
    history_files = find_history_files(job)
    champion = load(current.model)
    recent_files = [file for batch in batches for file in batch.files]
    metadata_hash = hash_metadata([*history_files, *recent_files])
    if not batches or metadata_hash == Version.read_all(job)[-1].metadata_hash:
        return None
    history, recent = _load_rows(job, champion, history_files, recent_files)
    valid = recent.filter(~flag(recent, model=champion, **job.limit.to_options())[FLAG])
    holdout_count = min(len(valid) // 3, _MAX_HOLDOUT_ROWS)
    if holdout_count < _MIN_HOLDOUT_ROWS:
        return None
    training_data = pl.concat([history, valid.head(-holdout_count).lazy()], how="vertical_relaxed")
    challenger = fit(training_data, champion.columns, **vars(champion.config))
    directory = create_staging_directory(job)
    write_model(challenger.fitted, directory / MODEL_FILE)
    if champion.config.order_by:
        write_boundary_rows(history, champion, directory / CONTEXT_FILE, first=False)
    promoted, reason = _evaluate_challenger(challenger, champion, valid.tail(holdout_count))
    return Version(
        directory=directory,
        promoted=promoted,
        reason=f"Against model {current.number} on {format_count(holdout_count, 'recent valid row')}, {reason}",
        sha256=challenger.checksum,
        batches=[batch.name for batch in batches],
        warnings=[],
        config_hash=current.config_hash,
        metadata_hash=metadata_hash,
    ).commit_to(job)


def _get_eligible_batches(job: Job) -> list[Batch]:
    """A batch with drift may pass the gate, but a model that was fitted on it would no longer detect that drift."""
    runs = {name: run for name, run in get_latest_runs(job).items() if run.passed and not run.has_relation_drift}
    batches = [batch for batch in find_batches(job) if batch.name in runs and batch.matches_run(runs[batch.name])]
    return batches[-job.refit.recent_batches :]


def _load_rows(
    job: Job, model: Model, history_files: list[Path], recent_files: list[Path]
) -> tuple[pl.LazyFrame, pl.DataFrame]:
    """Return the history, and a bounded number of recent rows to which every file contributes."""
    rows_per_file = max(_MAX_RECENT_ROWS // len(recent_files), 1)
    history = job.scan_model_columns(history_files, model)
    parts = [history.clear(), *(job.scan_model_columns([file], model).tail(rows_per_file) for file in recent_files)]
    recent = pl.concat((part.collect() for part in parts), how="vertical_relaxed")
    if order_by := model.config.order_by:  # Batches may overlap each other and the history.
        keys = [select_column(key) for key in model.config.key_columns]
        recent = recent.unique(keys, keep="last", maintain_order=True)
        recent = recent.sort(select_column(order_by), maintain_order=True)
        history = pl.concat([history, recent.clear().lazy()], how="vertical_relaxed")
        history = history.join(recent.lazy(), on=keys, how="anti", nulls_equal=True, maintain_order="left")
    return history, recent


def _evaluate_challenger(challenger: Model, champion: Model, holdout: pl.DataFrame) -> tuple[bool, str]:
    """Return whether to promote, and why. Both models fill the same withheld cells, and error ratios have no unit."""
    challenger_errors = evaluate(holdout, model=challenger)["error"].to_numpy()
    champion_errors = evaluate(holdout, model=champion)["error"].to_numpy()
    is_measured = champion_errors > 0
    if not is_measured.any():
        return False, "no withheld cell distinguishes the two."
    ratios = np.nan_to_num(challenger_errors[is_measured] / champion_errors[is_measured], nan=np.inf)
    if ratios.max() > _MAX_COLUMN_ERROR_RATIO:
        name = truncate_text(np.array(champion.names)[is_measured][ratios.argmax()])
        return False, f"its error in {name} is {ratios.max():.3g} times as large."
    change = float(ratios.mean()) - 1
    return change <= 0, f"its error is {format_percent(abs(change))} {'higher' if change > 0 else 'lower'}."
