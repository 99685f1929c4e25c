"""The processes around a flow: its workers, its Prefect server and its terminal."""
