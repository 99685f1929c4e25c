"""The Prefect server that a build reports to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def prefect_server() -> Iterator[None]:
    """Within this block, flows report to the user's server or else to an embedded one. Import Prefect inside it."""
    os.environ.update(
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        DO_NOT_TRACK="1",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_SERVER_EPHEMERAL_ENABLED="true",
    )
    yield
