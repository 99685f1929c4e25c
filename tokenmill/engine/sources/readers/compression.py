"""Inflating gzip, zstd, bzip2 and xz, in bounded memory and to the last byte.

The libraries' own file objects pass silently over a damaged second stream, so this drives their decompressors.
"""

import re
import sys
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from tokenmill.engine.sources.problems import Unreadable

SUFFIXES = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bzip2", ".xz": "xz"}
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))"
    rb"|(?P<xz>\xfd7zXZ\x00)"
)
_WINDOW_LOG = 29


def compression_of(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


def _decompressor(kind: str) -> tuple[Callable[[], Any], Any]:
    if kind == "gzip":
        from isal import igzip_lib

        return lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP), igzip_lib.IsalError
    if kind == "bzip2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if kind == "xz":
        import lzma

        return lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=1 << _WINDOW_LOG), lzma.LZMAError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    options = {zstd.DecompressionParameter.window_log_max: _WINDOW_LOG}
    return lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError  # type: ignore[arg-type]


def inflate(kind: str, chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    """The content of all members or frames, in chunks of at most `size`."""
    new_decompressor, failure = _decompressor(kind)
    decompressor: Any = None
    head = b""
    # Slices keep the leftovers that each new member starts from short.
    for data in chain.from_iterable(map(_slices, chunks)):
        while data or (decompressor and not decompressor.needs_input):
            if decompressor is None:
                data = data.lstrip(b"\0")  # Tapes and xz pad between streams.
                if not data:
                    break
                decompressor, head = new_decompressor(), data[:16]
            try:
                content, data = decompressor.decompress(data, size), b""
            except failure as error:
                raise Unreadable(_explain(kind, str(error), head)) from None
            if decompressor.eof:
                data, decompressor = decompressor.unused_data, None
            if content:
                yield content
    while decompressor and not decompressor.eof:
        if not (content := decompressor.decompress(b"", size)) and not decompressor.eof:
            raise Unreadable(f"the {kind} data is cut short. Fetch or write the file again")
        yield content


def _slices(chunk: bytes) -> Iterator[bytes]:
    return (chunk[start : start + (1 << 17)] for start in range(0, len(chunk), 1 << 17))


def _explain(kind: str, error: str, head: bytes) -> str:
    if "memory" not in error.lower():
        return f"the {kind} data is damaged ({error}). Fetch or write the file again"
    needed = "more"
    if kind == "zstd" and len(head) > 5 and not head[4] & 0x20:
        needed = f"{1 << (head[5] >> 3) >> 10:,} MiB"  # The frame header's window descriptor.
    unpack = "zstd -d --long=31" if kind == "zstd" else "xz -d"
    return (
        f"a worker may use {1 << _WINDOW_LOG >> 20} MiB of memory to inflate a file, and this one needs {needed}. "
        f"Unpack it first with `{unpack}`, or compress it with a smaller window"
    )
