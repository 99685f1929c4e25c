"""All the work, as plain functions. Nothing here imports Prefect."""
