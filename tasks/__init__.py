"""Prefect tasks, one file for each stage: retries, caching, mapping and artifacts. No algorithms."""
