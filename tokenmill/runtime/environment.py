"""What a build changes in its own process while it runs: the environment, a signal and the garbage collector."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.util import find_spec
from typing import Generic, TypeVar

from tokenmill.engine.core.garbage import collector_paused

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


privately = Shared(lambda: environment(private_environment()))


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
