"""Prefect flows. Wiring only."""
