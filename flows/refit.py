"""Refit a job's model, and promote it if it is no worse: python flows/refit.py examples/plant/job.toml"""

import sys
from pathlib import Path

from subspace_fill import flows  # isort: skip (first, since it turns Prefect's usage reporting off)

from prefect import flow


@flow(log_prints=True)
def refit(job: Path) -> None:
    if (version := flows.fit(job)) and version.promoted:
        # Add the next step here, such as copying the model to where a service reads it.
        print(f"The model in use is now {version.model}.")


if __name__ == "__main__":
    refit(Path(sys.argv[1]))
