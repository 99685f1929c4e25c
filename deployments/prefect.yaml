# Scheduled builds on a work pool; see docs/schedules.md. Deploy from the folder above this one:
#   prefect --no-prompt deploy --all --prefect-file deployments/prefect.yaml
name: tokenmill

# Workers import the flows from their installed tokenmill, so there is no code to fetch.
pull: []

definitions:
  pool: &pool
    name: tokenmill
    job_variables:
      # Recipe files, and the relative paths in them, are found from the folder in which you deploy.
      working_dir: "{{ $PWD }}"
      env:
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
        PREFECT_LOGGING_LOGGERS_PREFECT_TASK_RUNS_LEVEL: WARNING
  # A run that falls due while the last one is still going is cancelled. The next one picks up its files.
  one_at_a_time: &one_at_a_time
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: nightly-crawl
    description: Adds each day's files to a Megatron data set.
    entrypoint: tokenmill.flows.scheduled.scheduled_flow
    parameters:
      recipe_file: deployments/recipes/nightly-crawl.toml
    schedules:
      - cron: "0 3 * * *"
        timezone: UTC
    concurrency_limit: *one_at_a_time
    work_pool: *pool

  - name: weekly-bucket
    description: Packs a bucket's files into Parquet rows, in another bucket.
    entrypoint: tokenmill.flows.scheduled.scheduled_flow
    parameters:
      recipe_file: deployments/recipes/weekly-bucket.yaml
    schedules:
      - cron: "0 5 * * 1"
        timezone: UTC
        active: false # Until the recipe names your buckets.
    concurrency_limit: *one_at_a_time
    work_pool: *pool
