"""Checksums, keys, signatures and atomic writes."""

import os
import secrets
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import xxhash

# Small enough to stay in the processor's cache between reading and hashing.
READ_SIZE = 1 << 20

_MOUNTS = Path("/proc/self/mountinfo")
_RENUMBERING_FILE_SYSTEMS = ("fuse", "virtiofs", "9p", "vfat", "exfat")

_dropped_lately: deque[tuple[Path, int, int]] = deque(maxlen=8)


def new_checksum() -> xxhash.xxh3_128:
    return xxhash.xxh3_128()


def checksum(data: Any) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def key_of(*parts: Any) -> str:
    """A cache key for plain values, paths and msgspec structs."""
    return checksum(msgspec.json.encode(parts, enc_hook=os.fspath, order="deterministic"))


def read_range(path: Path | str, start: int = 0, size: int | None = None) -> Iterator[memoryview]:
    """Yield a file's bytes in chunks that share one buffer. Ends early if the file does."""
    with Path(path).open("rb", buffering=0) as file:
        left = os.fstat(file.fileno()).st_size - start if size is None else size
        buffer = memoryview(bytearray(max(0, min(READ_SIZE, left))))
        file.seek(start)
        while left > 0 and (count := file.readinto(buffer[:left])):
            left -= count
            yield buffer[:count]


def checksum_range(path: Path | str, start: int = 0, size: int | None = None) -> str:
    digest = new_checksum()
    for chunk in read_range(path, start, size):
        digest.update(chunk)
    return digest.hexdigest()


def signature(path: Path | str) -> str | None:
    """A string that changes whenever the file's content may have, or None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 - called for every input file, and Path() costs more than stat
    except (FileNotFoundError, NotADirectoryError):
        return None
    inode = status.st_ino if _keeps_inode_numbers(status.st_dev) else 0
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{inode}"


def still_has_signature(path: Path | str, recorded: str | None) -> bool:
    """For a signature that another host may have taken, which may see the same file under another inode number."""
    return (signature(path) or "").rpartition("-")[0] == (recorded or "").rpartition("-")[0]


@cache
def _keeps_inode_numbers(device: int) -> bool:
    """Mounts of buckets, and some others, number their files afresh each time and on each host."""
    with suppress(OSError):
        for mount in _MOUNTS.read_text(errors="replace").splitlines():
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return not mount.partition(" - ")[2].startswith(_RENUMBERING_FILE_SYSTEMS)
    return True


def sync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's entries, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def drop_page_cache(path: Path, offset: int, size: int) -> None:
    """Start the disk on bytes that the build is done with, and free their pages for the next ones.

    Streaming through a few pages costs a fraction of filling fresh ones, and leaves the final sync little to do.
    Only pages that have reached the disk are freed, so each call comes back to the last few stretches.
    """
    if size and hasattr(os, "posix_fadvise"):
        _dropped_lately.append((path, offset, size))
        for earlier, start, length in list(_dropped_lately):
            with suppress(OSError), earlier.open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), start, length, os.POSIX_FADV_DONTNEED)


@contextmanager
def atomic_file(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all.

    Cache files need not be `durable`: they carry checksums, and are made again if torn.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        if durable:
            sync(draft)
        draft.replace(path)
        if durable:
            sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    with atomic_file(path, durable=durable) as file:
        file.write(data)


def encode_checked(record: Any) -> str:
    """A record as text that carries its own checksum."""
    body = msgspec.json.encode(record)
    return checksum(body) + body.decode()


def decode_checked(text: str, kind: Any) -> Any:
    """The record that `encode_checked` wrote. Raises ValueError if a single character of it has changed."""
    body = text[32:].encode()
    if checksum(body) != text[:32]:
        raise ValueError("the record does not match its checksum")
    return msgspec.json.decode(body, type=kind)
