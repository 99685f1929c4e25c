"""The masked CRC-32C of TFRecord files, for many stretches of bytes at once."""

import functools

import numpy as np

from tokenmill.engine.core.arrays import Array, kernel

_POLYNOMIAL = 0x82F63B78
_MASK_DELTA = 0xA282EAD8
_BYTES_A_STEP = 16


@functools.cache
def _tables() -> Array:
    """[k, byte]: what a byte adds to the remainder when k more bytes follow it."""
    tables = np.empty((_BYTES_A_STEP, 256), np.uint32)
    remainders = np.arange(256, dtype=np.uint32)
    for table in tables:
        for _ in range(8):
            remainders = (remainders >> 1) ^ (remainders & 1) * np.uint32(_POLYNOMIAL)
        table[:] = remainders
    return tables


def masked_checksums(data: Array, starts: Array, stops: Array) -> Array:
    plain = _checksums(data, starts, stops, _tables())
    return ((plain >> 15 | plain << 17) + np.uint32(_MASK_DELTA)).astype("<u4")


@kernel
def _checksums(data: Array, starts: Array, stops: Array, tables: Array) -> Array:
    out = np.empty(len(starts), np.uint32)
    for index in range(len(starts)):
        rest = data[starts[index] : stops[index]]
        whole = len(rest) - len(rest) % _BYTES_A_STEP
        crc = np.uint32(0xFFFFFFFF)
        for start in range(0, whole, _BYTES_A_STEP):
            # Unsigned, so that the compiled loop does not test for indices from the end.
            at = np.uint64(start)
            folded = np.uint32(0)
            for byte in range(4, _BYTES_A_STEP):
                folded ^= tables[_BYTES_A_STEP - 1 - byte, rest[at + np.uint64(byte)]]
            for byte in range(4):
                folded ^= tables[_BYTES_A_STEP - 1 - byte, np.uint8(rest[at + np.uint64(byte)] ^ (crc >> 8 * byte))]
            crc = np.uint32(folded)
        for value in rest[whole:]:
            crc = np.uint32(tables[0, np.uint8(value ^ crc)] ^ (crc >> 8))
        out[index] = ~crc
    return out
