"""Prefect artifacts, which people read, and events, which trigger automations."""

import re
import string
from pathlib import Path
from typing import Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.events import emit_event

from ..pipeline.jobs import BatchProcessor, Job, RunRecord, Version
from ..pipeline.jobs.store import get_drift_findings
from ..pipeline.steps import REPORT_FILE
from ..report import Summary
from ..report.formatting import format_list

_MARKDOWN_ESCAPES = str.maketrans({character: f"\\{character}" for character in string.punctuation})


def emit_run_events(job: Job, run: RunRecord) -> None:
    _emit_batch_events(job, run.batch, run.status, run.reason, run.read_summary(), run.report, run.model)


def emit_report_events(processor: BatchProcessor, summary: Summary) -> None:
    """Emit the events of a batch that was checked without recording a run."""
    _emit_batch_events(
        processor.job,
        processor.batch.name,
        status="passed" if summary.verdict.passed else "failed",
        reason=summary.verdict.reason,
        summary=summary.to_dict(),
        report=processor.output_directory / REPORT_FILE,
        model=processor.version.number,
    )


def emit_postponed_event(job: Job, batch: str, reason: str) -> None:
    _emit_batch_events(job, batch, "postponed", reason, summary=None, report=None, model=None)


def emit_version_event(job: Job, version: Version) -> None:
    markdown = "\n\n".join(map(_escape_markdown, [str(version), *version.warnings]))
    create_markdown_artifact(markdown, _get_artifact_key(job, "model"))
    payload = {"model": version.number, "reason": version.reason, "path": str(version.model)}
    _emit_job_event(job, f"model.{'promoted' if version.promoted else 'rejected'}", payload)


def _emit_batch_events(
    job: Job, batch: str, status: str, reason: str, summary: Any, report: Path | None, model: int | None
) -> None:
    """`summary` is the content of summary.json, or None."""
    findings = get_drift_findings(summary)
    payload: dict[str, Any] = {"batch": batch, "reason": reason, "report": report and str(report), "model": model}
    lines = [f"## {status.capitalize()}: {_escape_markdown(batch)}", _escape_markdown(reason)]
    if summary:
        payload |= {"rows": summary["rows"], "cells": summary["cells"], "drift": findings}
        payload["moved_columns"] = [change["column"] for change in summary["drift"]["moved"]]
        lines += [f"**Drift:** {_escape_markdown(finding)}" for finding in findings]
        lines += [f"**Warning:** {_escape_markdown(warning)}" for warning in summary["input"]["warnings"]]
        lines.append(f"Filled {summary['cells']['filled']:,} of {summary['cells']['missing']:,} missing cells.")
        lines.append(f"Model {model}. Report: {_escape_markdown(str(report))}")
        if summary["worst"]:
            table = [_format_anomaly(batch, row) for row in summary["worst"]]
            create_table_artifact(table, _get_artifact_key(job, "worst-rows"))
    create_markdown_artifact("\n\n".join(lines), _get_artifact_key(job, "verdict"))
    _emit_job_event(job, f"batch.{status}", payload)
    if findings:
        _emit_job_event(job, "batch.drifted", payload | {"reason": " ".join(findings)})


def _emit_job_event(job: Job, name: str, payload: dict[str, Any]) -> None:
    resource = {"prefect.resource.id": f"subspace-fill.job.{job.name}", "prefect.resource.name": job.name}
    emit_event(f"subspace-fill.{name}", resource, payload=payload)


def _format_anomaly(batch: str, row: Any) -> dict[str, Any]:
    return {
        "batch": batch,
        "place": row["place"],
        "key": format_list(list(row["key"].values())),
        "value": row["value"] and round(row["value"], 2),
        "finding": " ".join(row["findings"]),
    }


def _get_artifact_key(job: Job, suffix: str) -> str:
    """Prefect accepts only lower-case letters, digits and dashes."""
    return re.sub(r"[^a-z0-9]+", "-", f"{job.name} {suffix}".lower()).strip("-")


def _escape_markdown(text: str) -> str:
    """A file or column name must not be rendered as a link, an image or a tag."""
    return " ".join(text.split()).translate(_MARKDOWN_ESCAPES)
