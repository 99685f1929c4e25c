"""The faults. Each takes a random generator and the trial's site, and returns what to do at the chosen step."""

import errno
import http.server
import os
import resource
import signal
import socket
import struct
import threading
import zlib
from contextlib import suppress

import psutil

from tools.faults.forked import Plan


def once(action):
    return lambda step: None if step.again else action(step)


def kill_flow(step):
    os.kill(step.flow, signal.SIGKILL)


def worker_killed(rng, site):
    return Plan(once(lambda step: os.kill(os.getpid(), signal.SIGKILL)), "workers")


def flow_killed(rng, site):
    return Plan(once(kill_flow), rng.choice(["flow", "flow", "workers"]))


def disk_full(rng, site):
    """From the step on, files cannot be created, or else the kernel cuts writes short."""
    limit = rng.choice([None, rng.randrange(1, 20_000)])

    def strike(step):
        if limit:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        elif step.what in ("open", "pwrite", "fsync"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return Plan(strike, rng.choice(["flow", "workers"]))


def _is_plain(path):
    """A fault strikes a link itself, never the published file that it leads to."""
    return path.is_file() and not path.is_symlink()


def _pick(rng, folders):
    """A few files, with each kind of file as likely as any other, however many there are of it."""
    kinds = [kind for folder in folders for kind in sorted(folder.glob("*"))]
    groups = [files for kind in kinds if (files := [path for path in sorted(kind.rglob("*")) if _is_plain(path)])]
    return [rng.choice(rng.choice(groups)) for _ in range(rng.randint(1, 4))] if groups else []


def _flip(rng, path):
    with suppress(FileNotFoundError), path.open("r+b") as file:
        if size := file.seek(0, os.SEEK_END):
            file.seek(place := rng.randrange(size))
            byte = file.read(1)[0]
            file.seek(place)
            file.write(bytes([byte ^ 1 << rng.randrange(8)]))


def cache_damaged(rng, site):
    """Bits flip under a running build."""

    def strike(step):
        for path in _pick(rng, [site.cache]):
            _flip(rng, path)

    return Plan(once(strike), rng.choice(["flow", "workers"]))


def files_torn(rng, site):
    """A power cut: the build stops, and files that were not synced lose their ends or hold rubbish."""

    def tear():
        for path in _pick(rng, [site.cache, *site.staging]):
            if rng.random() < 0.5:
                os.truncate(path, rng.randrange(path.stat().st_size + 1))
            else:
                _flip(rng, path)

    site.afterwards = tear
    return Plan(once(kill_flow), rng.choice(["flow", "workers"]))


def connection_dropped(rng, site):
    """The server of the sources hangs up on a few requests, at any byte."""
    site.hang_ups = [rng.random() for _ in range(rng.randint(1, 3))]
    return Plan(at=0)


def server_lost(rng, site):
    """The build gets the embedded Prefect server, which is killed."""

    def strike(step):
        for child in psutil.Process(step.flow).children():
            with suppress(psutil.NoSuchProcess):
                if "tokenmill.runtime.prefect.watchdog" in " ".join(child.cmdline()):
                    child.kill()

    return Plan(once(strike), rng.choice(["flow", "workers"]), prepare=lambda: os.environ.pop("PREFECT_API_URL"))


KINDS = (worker_killed, flow_killed, disk_full, files_torn, cache_damaged, connection_dropped, server_lost)
MUST_BE_SURVIVED = (worker_killed, connection_dropped)
"""The build that meets one of these must itself succeed."""


def serve_files(listener, folder, hang_ups):
    """Serve a folder, with ranges and ETags. Each of `hang_ups` is the share of a body after which to hang up."""

    class Files(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = (folder / self.path.lstrip("/")).read_bytes()
            first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            part = body[int(first) : int(last) + 1 if last else None]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(part)))
            self.send_header("Accept-Ranges", "bytes")
            self.send_header("ETag", f'"{zlib.crc32(body)}"')
            if "Range" in self.headers:
                self.send_header("Content-Range", f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}")
            self.end_headers()
            return part

        def do_GET(self):
            part = self.do_HEAD()
            if hang_ups and len(part) > 1:
                part = part[: int(hang_ups.pop() * len(part))]
                if len(part) % 2:  # Then with a reset.
                    self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with suppress(ConnectionError):
                self.wfile.write(part)

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files, bind_and_activate=False)
    server.socket = listener
    threading.Thread(target=server.serve_forever, daemon=True).start()
