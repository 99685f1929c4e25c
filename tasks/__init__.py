"""The stages as Prefect tasks: their names, retries, caching and artifacts. The engine's drivers say what to run."""
