"""Operating Prefect: the embedded server, the client, deployments, and the record of runs."""
