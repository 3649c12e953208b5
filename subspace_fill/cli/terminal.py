"""What the commands print."""

from collections.abc import Iterable

import click

from ..report import InputDiagnostics, Summary
from ..report.formatting import format_count, format_list
from ..report.html import Headline
lazy from ..pipeline.jobs import Job, Outcome, RunRecord, Version
lazy from ..pipeline.jobs.refit import NO_REFIT_MESSAGE
lazy from ..pipeline.jobs.store import ACCEPTED_DIRECTORY, INDEX_FILE, get_drift_findings

_COLOR_BY_SEVERITY = {"passed": "green", "changed": "yellow", "failed": "red"}
_MAX_FINDINGS = 3


def print_diagnostics(diagnostics: InputDiagnostics) -> None:
    for notice in diagnostics.notices:
        click.echo(f"Note: {notice}", err=True)
    _print_warnings(diagnostics.warnings)


def _print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.secho(f"Warning: {warning}", err=True, fg="yellow")


def print_absent_rows(absent_count: int, inserted_count: int) -> None:
    if inserted_count:
        click.echo(f"Inserted {format_count(inserted_count, 'absent row')}.")
    elif absent_count:
        click.echo(f"The time grid lacks {format_count(absent_count, 'row')}. See --insert-missing-rows.")


def print_fill_counts(filled_count: int, missing_count: int, repaired_count: int, long_run_count: int) -> None:
    missing_cells = format_count(missing_count, "missing cell")
    sentences = [f"Filled {filled_count:,} of {missing_cells}." if missing_count else "No cell is missing."]
    if long_run_count:
        sentences.append(f"{long_run_count:,} were in runs longer than --max-gap.")
    if unfilled_count := missing_count - filled_count - long_run_count:
        sentences.append(f"{unfilled_count:,} had too little data in their rows.")
    if repaired_count:
        sentences.append(f"Repaired {format_count(repaired_count, 'cell')}.")
    click.echo(" ".join(sentences))


def print_summary(summary: Summary) -> None:
    print_diagnostics(summary.input)
    headline = Headline.from_summary(summary)
    click.secho(f"{headline.text}: {summary.verdict.reason}", fg=_COLOR_BY_SEVERITY[headline.severity], bold=True)
    for row in summary.worst[:_MAX_FINDINGS]:
        click.echo(f"  {format_list(list(row.key.values())) or row.location}: {row.findings[0]}")
    for finding in summary.drift.findings[:_MAX_FINDINGS]:
        click.secho(f"Drift: {finding}", fg="yellow")
    if unchecked_count := summary.rows["not_checkable"]:
        click.echo(f"{format_count(unchecked_count, 'row')} had too few cells to be checked.")
    print_absent_rows(summary.rows["absent"], summary.rows["inserted"])
    print_fill_counts(*(summary.cells[key] for key in ("filled", "missing", "repaired", "over_max_gap")))


def print_version(version: Version | None) -> None:
    click.echo(version or NO_REFIT_MESSAGE)
    _print_warnings(version.warnings if version else ())


def print_outcome(job: Job, outcome: Outcome) -> None:
    if outcome.new_version:
        print_version(outcome.new_version)
    for run in outcome.runs:
        _print_run(run)
    for name, error in outcome.errors.items():
        click.secho(f"{name}: Left for the next run. {error}", fg="red")
    for name in outcome.incomplete_batches:
        click.secho(f"{name}: Still being written, so left for the next run.", fg="yellow")
    if not (outcome.runs or outcome.errors or outcome.incomplete_batches):
        click.echo("No new batches.")
    if any(run.passed for run in outcome.runs):
        click.echo(f"Filled batches that passed: {click.format_filename(job.output_directory / ACCEPTED_DIRECTORY)}")
    click.echo(f"All runs: {click.format_filename(job.output_directory / INDEX_FILE)}")


def _print_run(run: RunRecord) -> None:
    click.secho(str(run), fg="green" if run.passed else "red")
    if run.report is None:
        return
    for finding in get_drift_findings(run.summary_excerpt)[:_MAX_FINDINGS]:
        click.secho(f"  Drift: {finding}", fg="yellow")
    for warning in run.read_summary()["input"]["warnings"]:
        click.secho(f"  Warning: {warning}", fg="yellow")
    click.echo(f"  Report: {click.format_filename(run.report)}")
