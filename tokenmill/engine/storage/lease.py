"""Exclusive use of a place that has no locks: a file system shared by hosts, or a bucket.

The holder creates a claim, which must not exist yet, and rewrites it every few seconds. A claim is dead when
its process is known to be gone, or when it is seen to stand still. No two clocks are ever compared.
"""

import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, Self

import msgspec
import psutil
from msgspec import Struct

from tokenmill.engine.core.errors import TokenmillError

RENEWAL_SECONDS = 2.0
EXPIRY_SECONDS = 20.0


class Owner(Struct, frozen=True):
    """A process, told apart from any other that ever has its id."""

    host: str
    boot: str
    namespace: str
    pid: int
    started: int

    @classmethod
    def of(cls, pid: int) -> Self:
        boot, namespace = str(psutil.boot_time()), ""
        with suppress(OSError):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            namespace = str(Path("/proc/self/ns/pid").readlink())
        started = round(10 * (psutil.Process(pid).create_time() - psutil.boot_time()))
        return cls(socket.gethostname(), boot, namespace, pid, started)

    def is_alive(self) -> bool | None:
        """None if that cannot be seen from this process."""
        me = Owner.of(os.getpid())
        if (self.host, self.boot, self.namespace) != (me.host, me.boot, me.namespace):
            return None
        try:
            os.kill(self.pid, 0)
            gone = psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
            return not gone and abs(Owner.of(self.pid).started - self.started) <= 1
        except (ProcessLookupError, psutil.NoSuchProcess):
            return False
        except (PermissionError, psutil.AccessDenied):
            return None


class Claim(Struct):
    owner: Owner
    token: str
    renewals: int = 0
    version: int = 1


class Claims(Protocol):
    """Where the claims on one place are kept."""

    def read(self) -> dict[str, bytes]:
        """Every claim, by name."""

    def write(self, name: str, content: bytes, *, new: bool) -> None:
        """With `new`, raise FileExistsError if there is such a claim."""

    def remove(self, name: str) -> None: ...


class FolderClaims:
    def __init__(self, stem: Path) -> None:
        self._folder, self._prefix = stem.parent, f"{stem.name}.claim-"

    def read(self) -> dict[str, bytes]:
        claims = {}
        for path in self._folder.glob(f"{self._prefix}*"):
            with suppress(FileNotFoundError):
                claims[path.name.removeprefix(self._prefix)] = path.read_bytes()
        return claims

    def write(self, name: str, content: bytes, *, new: bool) -> None:
        # A renewal overwrites in place, which works on a full disk too.
        with (self._folder / f"{self._prefix}{name}").open("xb" if new else "r+b") as file:
            file.write(content)

    def remove(self, name: str) -> None:
        (self._folder / f"{self._prefix}{name}").unlink(missing_ok=True)


class Busy(Exception):
    """A live process holds the place."""

    def __init__(self, owner: Owner | None = None) -> None:
        self.holder = f"process {owner.pid} on {owner.host}" if owner else "another tokenmill"


class Lease:
    def __init__(self, claims: Claims, what: str) -> None:
        """Take the lease, or raise Busy."""
        self._claims, self._what = claims, what
        self._claim = Claim(Owner.of(os.getpid()), secrets.token_hex(8))
        self.took_over = False
        """The last holder was only seen to stand still, so it may yet wake up."""
        self.when_lost: Callable[[], None] = lambda: None
        while not self._try_to_take():
            time.sleep(random.uniform(0, 0.2))
        self._renewed, self._lost = time.time(), False
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewer.start()

    def _try_to_take(self) -> bool:
        dead = self._dead_claims()
        self._name = str(max((int(name) for name in dead if name.isdecimal()), default=0) + 1)
        try:
            self._claims.write(self._name, msgspec.json.encode(self._claim), new=True)
        except FileExistsError:
            pass  # It may still be ours, if the request was sent twice.
        except OSError:
            if self._claims.read().get(self._name) == b"":
                self._claims.remove(self._name)
            raise
        others = self._claims.read()
        if self._claim.token.encode() not in others.pop(self._name, b""):
            return False  # A store that ignores the condition let another claim replace ours.
        if not others.items() <= dead.items():
            self._claims.remove(self._name)
            return False
        for name in others:
            self._claims.remove(name)
        return True

    def _dead_claims(self) -> dict[str, bytes]:
        """The claims that exist, once all of them have proved dead."""
        claims, since = self._claims.read(), time.monotonic()
        while True:
            owners = {name: _owner_in(content) for name, content in claims.items()}
            fates = {name: owner.is_alive() if owner else None for name, owner in owners.items()}
            if living := [owners[name] for name, alive in fates.items() if alive]:
                raise Busy(living[0])
            if None not in fates.values() or time.monotonic() - since >= EXPIRY_SECONDS:
                self.took_over = None in fates.values()
                return claims
            time.sleep(RENEWAL_SECONDS / 8)
            before, claims = claims, self._claims.read()
            if renewed := [content for name, content in claims.items() if content != before.get(name)]:
                raise Busy(_owner_in(renewed[0]))

    def _is_held(self) -> bool:
        claims = self._claims.read()
        # A late renewal can bring our claim back in a bucket, but not remove the one that followed it.
        outranked = any(name.isdecimal() and int(name) > int(self._name) for name in claims)
        return self._claim.token.encode() in claims.get(self._name, b"") and not outranked

    def _keep_renewing(self) -> None:
        while not self._lost and not self._released.wait(RENEWAL_SECONDS):
            with suppress(Exception):  # If a renewal was missed for too long, `confirm` finds out.
                began, self._lost = time.time(), not self._is_held()
                if self._lost:
                    self.when_lost()
                else:
                    self._claim.renewals += 1
                    self._claims.write(self._name, msgspec.json.encode(self._claim), new=False)
                    self._renewed = began

    def confirm(self) -> None:
        """Call this before a step that must not be taken without the lease."""
        # The wall clock, because the monotonic one stops while a machine is suspended.
        is_fresh = 0 <= time.time() - self._renewed < EXPIRY_SECONDS / 4
        if self._lost or not (is_fresh or self._is_held()):
            raise TokenmillError(
                f"Another tokenmill took over {self._what} while this one was suspended or cut off. "
                "Run the command again when it has finished."
            )

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(Exception):  # A claim that stays behind expires.
            if self._claim.token.encode() in self._claims.read().get(self._name, b""):
                self._claims.remove(self._name)


def _owner_in(content: bytes) -> Owner | None:
    with suppress(ValueError):
        return msgspec.json.decode(content, type=Claim).owner
    return None
