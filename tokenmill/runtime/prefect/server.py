"""The Prefect server that a build reports to: the user's, or else an embedded one.

This module does not import Prefect, so that the embedded server can start while the build's process does.
"""

import gc
import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Generic, TypeVar

from tokenmill.engine.core.garbage import collector_paused
from tokenmill.runtime.prefect.watchdog import Role, Watchdog

Value = TypeVar("Value")


class Shared(Generic[Value]):
    """A context that the first of several threads enters, and the last one leaves."""

    def __init__(self, make: Callable[[], AbstractContextManager[Value]]) -> None:
        self._make, self._lock, self._stack, self._users = make, threading.Lock(), ExitStack(), 0

    def __enter__(self) -> Value:
        with self._lock:
            if not self._users:
                self._value = self._stack.enter_context(self._make())
            self._users += 1
            return self._value

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()


def new_password() -> str:
    return secrets.token_urlsafe(18)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def private_environment() -> dict[str, str]:
    """No telemetry, and no proxy between us and a server on this machine."""
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    direct = {} if unproxied == "*" else {"no_proxy": ",".join(filter(None, [unproxied, "127.0.0.1,localhost"]))}
    return {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", **direct, **_usable_proxies()}


def _usable_proxies() -> dict[str, str]:
    """httpx makes no client at all while the environment names a proxy that it cannot speak to.

    Such a proxy is renamed, not removed, so that no request that was meant for it goes out directly.
    """
    socks5 = find_spec("socksio") is not None
    usable = {}
    for name, value in os.environ.items():
        scheme, _, address = value.rpartition("://")
        if name.lower() in ("all_proxy", "http_proxy", "https_proxy") and scheme.lower().startswith("socks"):
            if not socks5:
                usable[name] = f"http://{address}"
            elif scheme.lower() != "socks5h":  # Desktops write socks://, and most SOCKS4 servers speak 5 too.
                usable[name] = f"socks5://{address}"
    return usable


def import_prefect_privately() -> None:
    """Prefect reports its first import on a machine, unless it is told not to."""
    with privately, without_collection():
        import_module("prefect.main")


def _watchdog(role: Role) -> AbstractContextManager[Watchdog]:
    return closing(Watchdog(role, password=new_password()))


privately = Shared(lambda: environment(private_environment()))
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


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does, unless the program has a handler of its own."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def without_collection() -> Iterator[None]:
    """For imports, a third of whose time would go to looking for garbage that is not there."""
    with collector_paused():
        try:
            yield
        finally:
            if not gc.get_freeze_count():
                gc.freeze()  # With the next line, this makes the new objects old without a pass over them.
                gc.unfreeze()
