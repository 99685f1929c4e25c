"""A worker process: it runs the functions that it is sent, one at a time, and never imports Prefect."""

import fcntl
import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection


def main(descriptor: str) -> None:
    _end_with_parent()
    connection = Connection(int(descriptor))
    os.set_inheritable(connection.fileno(), False)
    try:
        while True:
            connection.send_bytes(answer(connection.recv_bytes()))
    except (EOFError, OSError):
        os._exit(0)


def answer(request: bytes) -> bytes:
    """Run a pickled call. The reply is a pickled pair of its result and its error."""
    try:
        work, arguments = pickle.loads(request)
        return pickle.dumps((work(*arguments), None))
    except BaseException as error:  # A panic in a Rust library is no Exception.
        trace = f"In a worker:\n{''.join(traceback.format_exception(error))}"
        portable = _portable(error)
        portable.add_note(trace)
        return pickle.dumps((None, portable))


def _portable(error: BaseException) -> Exception:
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = None
    return copy if isinstance(copy, Exception) else RuntimeError(f"{type(error).__name__}: {error}")


def _end_with_parent() -> None:
    """Standard input is a pipe that the parent never writes to, and that closes however the parent ends."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":
        # The kernel's SIGIO also ends a worker in a long native call, which would keep that thread from running.
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
