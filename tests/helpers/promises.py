"""What the tests of the promises share."""

import os

from tests.helpers.builds import sample_texts
from tests.helpers.layout import PRIVATE

BIN = "train/data_text_document.bin"
TEXTS = sample_texts(300)


def snapshot(out):
    """Every public file's bytes and identity."""
    files = (path for path in out.rglob("*") if path.is_file() and PRIVATE not in path.parts)
    return {path: (path.read_bytes(), path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "deleted": os.unlink,
    "shortened": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "altered": flip_a_bit,
}
