# From the directory that contains flows/:
#   prefect deploy --all --prefect-file flows/prefect.yaml
#   prefect worker start --pool subspace-fill --limit 1
# Set no concurrency_limit here: a run that dies with the server would keep its slot, and no other would start.
# The job's output directory holds its state, so it must persist between runs. With a container or a git_clone step,
# keep the job file and its directories on a mounted volume, and give an absolute path below.
name: subspace-fill

definitions:
  parameters: &parameters
    job: examples/plant/job.toml
  work_pool: &work_pool
    name: subspace-fill
    job_variables:
      env: { DO_NOT_TRACK: "1" }

deployments:
  - name: plant
    entrypoint: flows/check.py:check
    parameters: *parameters
    work_pool: *work_pool
    schedules:
      - { cron: "*/15 * * * *", timezone: UTC }

  - name: plant
    entrypoint: flows/refit.py:refit
    parameters: *parameters
    work_pool: *work_pool
    schedules:
      - { cron: "0 3 * * 1", timezone: UTC }
