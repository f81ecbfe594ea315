import zlib

import numpy as np
import pytest

from skxmlc._core.checksum import crc32


@pytest.mark.parametrize("size", [0, 5, 65_535, 65_536, 65_543, 8 * (5 * 2048 + 300), 1_000_003])
@pytest.mark.parametrize(("offset", "start"), [(0, 0), (3, 0x9ABCDEF1)])
def test_the_checksum_is_zlibs(size, offset, start):
    content = np.random.default_rng(size).integers(256, size=offset + size, dtype=np.uint8)[offset:]
    assert crc32(content, start) == zlib.crc32(content.tobytes(), start)
