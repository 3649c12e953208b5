"""Check a job's new batches: python flows/check.py examples/plant/job.toml"""

import sys
from pathlib import Path

from subspace_fill import flows  # isort: skip (first, since it turns Prefect's usage reporting off)

from prefect import flow


@flow(log_prints=True)
def check(job: Path) -> None:
    """A batch that fails its gate fails this run, after the others are forwarded."""
    try:
        outcome = flows.quality(job)
    except flows.JobFailed as failure:
        forward_batches(failure.outcome)  # No later run would return the batches that passed in this one.
        raise
    forward_batches(outcome)


def forward_batches(outcome: flows.Outcome) -> None:
    for run in outcome.runs:
        if run.passed:
            # Add the next step here, such as loading the batch into a warehouse.
            print(f"{run.batch} is ready as good/{run.output}, filled by model {run.model}.")


if __name__ == "__main__":
    check(Path(sys.argv[1]))
