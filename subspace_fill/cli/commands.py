"""The commands and their exit statuses. Prefect is an extra, so only `run` and `serve` import the flows."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from .. import pipeline
from ..config import FillOptions, FitOptions, GateOptions, OutputOptions
from ..errors import SubspaceError
from ..files import ReadOptions
from ..frame.model import load
from ..pipeline.steps import REPORT_FILE, CheckOptions
from .options import SYNTAX, create_options, select_provided
from .terminal import (
    print_absent_rows,
    print_diagnostics,
    print_fill_counts,
    print_outcome,
    print_summary,
    print_version,
)
lazy from .. import flows
lazy from ..flows.server import connect_to_server
lazy from ..pipeline.jobs import Job, Outcome, load_job
lazy from ..pipeline.jobs.config import translate_to_job_keys

EXIT_GATE_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130

_INPUT_HELP = "INPUT is a CSV, Excel or Parquet file, a directory or a glob. Several files are read as one table."
_MODEL_OPTION = click.Option(
    ["--model"], type=click.Path(path_type=Path), metavar="FILE", help="Use this model, and fit none."
)
_JOB_ARGUMENT = click.Argument(["file"], metavar="JOB.toml", type=click.Path(path_type=Path))


@contextmanager
def _exit_on_error(translate_message: Callable[[Exception], str]) -> Iterator[None]:
    """Report a user's error without a traceback. click would exit with 1, which is reserved for a failed gate."""
    try:
        yield
    except (SubspaceError, OSError) as error:
        click.echo(f"Error: {translate_message(error)}", err=True)
        sys.exit(EXIT_BAD_INPUT)
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        sys.exit(EXIT_INTERRUPTED)


def _translate_job_error(error: Exception) -> str:
    """Passing `translate_to_job_keys` itself to a decorator would resolve its lazy import in every command."""
    return translate_to_job_keys(error)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="subspace-fill")
def main() -> None:
    """Fill missing cells and flag bad rows in numeric tables, from how their columns move together.

    To start: subspace-fill check readings.csv -o out

    Exit status: 0 done, 1 the data failed its quality gate, 2 bad input or usage.
    """


def _create_table_parameters(output_metavar: str, output_help: str, *extra: click.Parameter) -> list[click.Parameter]:
    """Return the parameters of a command that reads a table and may fit it."""
    return [
        click.Argument(["inputs"], metavar="INPUT...", nargs=-1, required=True),
        click.Option(
            ["-o", "--output"], required=True, type=click.Path(path_type=Path), metavar=output_metavar, help=output_help
        ),
        *extra,
        *create_options(FitOptions, excluded=["order_by"]),  # --order-by sets `ReadOptions.time`, which implies it.
        *create_options(ReadOptions),
    ]


def _create_input(paths: tuple[str, ...], values: dict[str, Any]) -> pipeline.Input:
    return pipeline.Input(paths, ReadOptions(**select_provided(ReadOptions, values)), uses_detected_time=True)


@main.command(
    epilog=_INPUT_HELP,
    params=_create_table_parameters(
        "FILE", "The filled table. Its suffix selects the format.", _MODEL_OPTION, *create_options(FillOptions)
    ),
)
@_exit_on_error(SYNTAX.translate_message)
def fill(inputs: tuple[str, ...], output: Path, model: Path | None, **values: Any) -> None:
    """Write the table with its missing cells filled.

    Example: subspace-fill fill readings.csv -o filled.csv --missing -999
    """
    stats = pipeline.fill(
        _create_input(inputs, values),
        output,
        model=model,
        fitting=select_provided(FitOptions, values),
        filling=select_provided(FillOptions, values),
    )
    print_diagnostics(stats.diagnostics)
    print_absent_rows(stats.absent_row_count, stats.inserted_row_count)
    print_fill_counts(stats.filled_count, stats.missing_count, stats.repaired_count, stats.long_run_cell_count)
    click.echo(f"Wrote {click.format_filename(output)}")


@main.command(epilog=_INPUT_HELP, params=_create_table_parameters("MODEL", "The model, a JSON file."))
@_exit_on_error(SYNTAX.translate_message)
def fit(inputs: tuple[str, ...], output: Path, **values: Any) -> None:
    """Fit a model on valid historical rows, for use with --model.

    Example: subspace-fill fit history.csv -o model.json --order-by time
    """
    print_diagnostics(pipeline.fit(_create_input(inputs, values), output, **select_provided(FitOptions, values)))
    click.echo(f"{load(output)}\nWrote {click.format_filename(output)}")


@main.command(
    epilog=_INPUT_HELP,
    params=_create_table_parameters(
        "DIRECTORY",
        "Gets filled.*, flagged.*, model.json, summary.json and report.html.",
        _MODEL_OPTION,
        *create_options(GateOptions),
        *create_options(FillOptions),
    ),
)
@_exit_on_error(SYNTAX.translate_message)
def check(inputs: tuple[str, ...], output: Path, model: Path | None, **values: Any) -> None:
    """Fill missing cells, flag inconsistent rows and write a report.

    Exits with 1 if too many rows are flagged, or too few can be checked.

    Example: subspace-fill check today.csv -o out --model model.json --key id
    """
    summary = pipeline.check(
        _create_input(inputs, values),
        output,
        model=model,
        fitting=select_provided(FitOptions, values),
        filling=select_provided(OutputOptions, values),
        **select_provided(CheckOptions, values),
    )
    print_summary(summary)
    click.echo(f"Report: {click.format_filename(output / REPORT_FILE)}")
    if not summary.verdict.passed:
        sys.exit(EXIT_GATE_FAILED)


@main.command(params=[_JOB_ARGUMENT])
@click.option("--refit", is_flag=True, help="Check nothing, but fit a new model and promote it if it is no worse.")
@_exit_on_error(_translate_job_error)
def run(file: Path, refit: bool) -> None:
    """Validate, fill and report a job's new batches, once.

    Needs no Prefect server. Exits with 1 if a batch fails its gate, and with 2 if one cannot be read.

    Example: subspace-fill run examples/plant/job.toml
    """
    # The server still gets the log. The terminal gets the outcome, without tracebacks.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    job = _load_job_for_flows(file)
    click.echo(f"Running the job {job.name} ...", err=True)
    with connect_to_server():
        if refit:
            return print_version(flows.fit(job.file))
        try:
            outcome = flows.quality(job.file)
        except flows.JobFailed as failure:
            outcome = failure.outcome
    print_outcome(job, outcome)
    sys.exit(_get_exit_status(outcome))


@main.command(params=[_JOB_ARGUMENT])
@click.option("--port", type=click.IntRange(1, 65535), default=4200, help="Of the local server. [default: 4200]")
@_exit_on_error(_translate_job_error)
def serve(file: Path, port: int) -> None:
    """Run a job on its schedule, until interrupted.

    Uses the Prefect server at PREFECT_API_URL. With none configured, it starts one on 127.0.0.1 and stops it on exit.

    Example: subspace-fill serve examples/plant/job.toml
    """
    job = _load_job_for_flows(file)
    click.echo(f"Starting to serve the job {job.name} ...", err=True)
    flows.serve(job.file, port)


def _load_job_for_flows(file: Path) -> Job:
    if not find_spec("prefect"):
        raise SubspaceError('This command needs the flows extra. In the source directory: pip install ".[flows]"')
    return load_job(file)


def _get_exit_status(outcome: Outcome) -> int:
    if outcome.errors or any(run.status == "unreadable" for run in outcome.runs):
        return EXIT_BAD_INPUT
    return EXIT_GATE_FAILED if outcome.failure_messages else 0
