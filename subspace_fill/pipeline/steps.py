"""The four steps from paths to paths, and `fill` and `check`, which run several on an input that they read once."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from ..config import (
    FillConfig,
    FillOptions,
    FitOptions,
    GapConfig,
    GateOptions,
    Threshold,
    ThresholdOptions,
    document_options,
    parse_options,
    validate_option_names,
)
from ..errors import OptionError
from ..files.api import validate_table_path
from ..files.model_file import write_model
from ..files.storage import PathLike, find_files, get_output_suffix, stage_directory, validate_output_path
from ..frame.model import load
from ..report import DetectionStats, ImputationStats, InputDiagnostics, Report, Summary
from ..report.summary import create_summary
from ..report.trust import list_extrapolation_warnings
from .inputs import Input, ModelInput
from .outputs import write_filled, write_flagged

MODEL_FILE = "model.json"
REPORT_FILE = "report.html"
SUMMARY_FILE = "summary.json"


class CheckOptions(GateOptions, ThresholdOptions, total=False):
    """When `check` flags a row, and when it fails the table."""


@document_options
def fit(data: Input, output: PathLike, **options: Unpack[FitOptions]) -> InputDiagnostics:
    """Fit a model on the files, and save it.

    Args:
        data: The training table.
        output: The model file to write.
        **options: See `FitOptions`.

    Returns:
        What was noticed in the input.
    """
    validate_output_path(output, find_files(data.paths))
    model_input = ModelInput.from_fit_options(data, options)
    write_model(model_input.model.fitted, output, model_input.table.paths)
    return model_input.read_diagnostics


@document_options
def validate(data: Input, model: PathLike, output: PathLike, **options: Unpack[ThresholdOptions]) -> DetectionStats:
    """Check the files against a model and its pandera schema, and write the flagged rows.

    Args:
        data: The table.
        model: A model file.
        output: The file for the flagged rows. Its suffix selects the format.
        **options: See `ThresholdOptions`.

    Returns:
        The statistics that `report` takes. Those of several partitions are added with `+`, in their order.
    """
    validate_option_names(ThresholdOptions, options)
    threshold = Threshold.from_options(options)
    return write_flagged(ModelInput.from_model(data, load(model)), output, threshold)


@document_options
def impute(data: Input, model: PathLike, output: PathLike, **options: Unpack[FillOptions]) -> ImputationStats:
    """Write the files' rows with their missing cells filled.

    Args:
        data: The table.
        model: A model file.
        output: The file for the filled table. Its suffix selects the format.
        **options: See `FillOptions`.

    Returns:
        The statistics that `report` takes. Those of several partitions are added with `+`.
    """
    return write_filled(ModelInput.from_model(data, load(model)), output, options)


@document_options
def report(
    detection: DetectionStats,
    imputation: ImputationStats,
    model: PathLike,
    output_directory: PathLike,
    *,
    fitted_on_input: bool = False,
    **options: Unpack[GateOptions],
) -> Summary:
    """Evaluate the gate and the drift tests, and write report.html and summary.json.

    Args:
        detection: The result of `validate`.
        imputation: The result of `impute`.
        model: The model file that they used.
        output_directory: The directory for the two files.
        fitted_on_input: Whether the model was fitted on the checked rows. Drift is then not tested.
        **options: See `GateOptions`.

    Returns:
        The report's content.
    """
    validate_option_names(GateOptions, options)
    gate_options = parse_options(GateOptions, options)
    summary = create_summary(detection, imputation, load(model), fitted_on_input=fitted_on_input, **gate_options)
    for name in (REPORT_FILE, SUMMARY_FILE):
        Report(summary).save(Path(output_directory, name))
    return summary


def fill(
    data: Input,
    output: PathLike,
    *,
    model: PathLike | None = None,
    fitting: FitOptions | None = None,
    filling: FillOptions | None = None,
) -> ImputationStats:
    """Write the filled table, as the `fill` command does.

    Args:
        data: The table.
        output: The file for the filled table. Its suffix selects the format.
        model: A model file. By default, `data` itself is fitted.
        fitting: The options of `fit`, in place of `model`.
        filling: The options of `impute`.

    Returns:
        The statistics of filling. Their warnings name the columns whose fills extrapolate.
    """
    filling = filling or {}
    _validate_options(model, fitting, filling)
    validate_table_path(output, find_files(data.paths))
    model_input = _load_input(data, model, fitting)
    stats = write_filled(model_input, output, filling, for_report=False)
    warnings = tuple(list_extrapolation_warnings(stats, model_input.model))
    return replace(stats, diagnostics=stats.diagnostics + InputDiagnostics(warnings=warnings))


@document_options
def check(
    data: Input,
    output_directory: PathLike,
    *,
    model: PathLike | None = None,
    fitting: FitOptions | None = None,
    filling: FillOptions | None = None,
    **options: Unpack[CheckOptions],
) -> Summary:
    """Run all steps, as the `check` command does. Either all output files are written, or none.

    Args:
        data: The table.
        output_directory: The directory for filled.*, flagged.*, model.json, report.html and summary.json.
        model: A model file. By default, `data` itself is fitted.
        fitting: The options of `fit`, in place of `model`.
        filling: The options of `impute`. `repair` uses the threshold of this call.
        **options: See `CheckOptions`.

    Returns:
        The report's content.
    """
    validate_option_names(CheckOptions, options)
    threshold = Threshold.from_options(options)
    gate_options = parse_options(GateOptions, options)
    filling = filling or {}
    if filling.get("repair"):
        filling = filling | {"alpha": options.get("alpha"), "max_residual": options.get("max_residual")}
    _validate_options(model, fitting, filling)
    paths = find_files(data.paths)
    suffix = get_output_suffix(paths[0]) if paths else ""  # With no file, reading raises the error.
    filled_name = f"filled{suffix}"
    flagged_name = f"flagged{suffix}"
    for name in (filled_name, flagged_name, MODEL_FILE, REPORT_FILE, SUMMARY_FILE):
        validate_output_path(Path(output_directory, name), paths)

    with stage_directory(output_directory, paths, marker=SUMMARY_FILE) as staging_directory:
        model_input = _load_input(data, model, fitting)
        staged_model = staging_directory / MODEL_FILE
        write_model(model_input.model.fitted, staged_model)
        detection = write_flagged(model_input, staging_directory / flagged_name, threshold)
        imputation = write_filled(model_input, staging_directory / filled_name, filling)
        summary = report(
            detection, imputation, staged_model, staging_directory, fitted_on_input=model is None, **gate_options
        )
        output_model = Path(output_directory, MODEL_FILE)
        if model is not None and output_model.exists() and output_model.samefile(model):
            staged_model.unlink()  # The output directory has this model already, and it is an input.
    return summary


def _load_input(data: Input, model: PathLike | None, fitting: FitOptions | None) -> ModelInput:
    if model is None:
        return ModelInput.from_fit_options(data, fitting or {})
    return ModelInput.from_model(data, load(model))


def _validate_options(model: PathLike | None, fitting: FitOptions | None, filling: FillOptions) -> None:
    """Raise for invalid options before the input is read and fitted."""
    if model is not None and fitting:
        name = next(iter(fitting))
        raise OptionError(f"{name}= is an option of fitting, and model= is already fitted. Give one of them.")
    FillConfig.from_options(filling)
    GapConfig.from_options(filling)
