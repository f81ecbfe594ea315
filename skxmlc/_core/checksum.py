"""zlib's CRC-32, computed nearly as fast as memory is read.

x**300 + x**155 + x**117 + x**89 + 1 is a multiple of the checksum's polynomial, and so is the same
sum of powers of x**64. Hence the checksum stays the same when a 64-bit word is cleared and XORed
into four later words. This folds any data into its last 300 words, which zlib then reads.
"""

import zlib

import numpy as np

from skxmlc._core.dtypes import Array, readonly
from skxmlc._core.jit import kernel

_LAGS = (145, 183, 211, 300)  # 300 less each of the lower powers.
_SPAN = _LAGS[-1]
_STEP = 128  # Below the least lag, so the words of one step do not depend on each other.
_WINDOW = 16 * _STEP
_LEAST_BYTES = 1 << 16


@kernel
def _fold(words: Array, recent: Array) -> None:
    """`recent` starts with the last _SPAN folded words, both before and after."""
    for start in range(0, len(words), _WINDOW):
        size = min(_WINDOW, len(words) - start)
        for at in range(0, size, _STEP):
            fresh, out = words[start + at : start + at + _STEP], recent[_SPAN + at :]
            a, b = recent[_SPAN + at - _LAGS[0] :], recent[_SPAN + at - _LAGS[1] :]
            c, d = recent[_SPAN + at - _LAGS[2] :], recent[at:]
            for i in range(np.uint64(len(fresh))):
                out[i] = fresh[i] ^ a[i] ^ b[i] ^ c[i] ^ d[i]
        last = recent[size:]
        for i in range(np.uint64(_SPAN)):
            recent[i] = last[i]


def crc32(content: Array, checksum: int = 0) -> int:
    """Return what `zlib.crc32` does for a contiguous array of bytes."""
    if len(content) < _LEAST_BYTES:
        return zlib.crc32(content.data, checksum)
    end = len(content) // 8 * 8
    words, recent = readonly(content[:end].view("<u8"), np.uint64), np.zeros(_SPAN + _WINDOW, "u8")
    recent[0] = checksum ^ 0xFFFFFFFF  # It reaches only the first word, as zlib's state would.
    _fold(words[:-_SPAN], recent)
    rest = words[-_SPAN:].copy()
    for lag in _LAGS:
        rest[:lag] ^= recent[_SPAN - lag : _SPAN]
    return zlib.crc32(rest.astype("<u8").tobytes() + content[end:].tobytes(), 0xFFFFFFFF)
