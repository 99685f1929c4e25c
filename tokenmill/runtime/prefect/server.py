"""The Prefect server that a build reports to: the user's, or else an embedded one.

This module does not import Prefect, so that the embedded server can start while the build's process does.
"""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib import import_module

from tokenmill.runtime.environment import Shared, privately, without_collection
from tokenmill.runtime.prefect.watchdog import Role, Watchdog


def new_password() -> str:
    return secrets.token_urlsafe(18)


def import_prefect_privately() -> None:
    """Prefect reports its first import on a machine, unless it is told not to."""
    with privately, without_collection():
        import_module("prefect.main")


def _watchdog(role: Role) -> AbstractContextManager[Watchdog]:
    return closing(Watchdog(role, password=new_password()))


# Prefect sends all of a process's events to one server, so builds in several threads share the embedded one.
_embedded = Shared(lambda: _watchdog("serve" if "prefect.context" in sys.modules else "serve-unless-configured"))


def _has_own_server() -> bool:
    """As far as can be told without importing Prefect, which knows of profiles and settings files too."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    if "prefect.context" not in sys.modules:
        return False
    from prefect.context import SyncClientContext
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url or SyncClientContext.get() or in_a_run())


def in_a_run() -> bool:
    """Whether the caller is inside a Prefect flow or task of its own."""
    from prefect.context import FlowRunContext, TaskRunContext

    return bool(FlowRunContext.get() or TaskRunContext.get())


@contextmanager
def start_watchdog() -> Iterator[Watchdog]:
    """Start the watchdog and, if it may be needed, the embedded server inside it. Nothing waits for either."""
    with privately, _watchdog("watch") if _has_own_server() else _embedded as watchdog:
        yield watchdog
