"""A zip file whose members are stored uncompressed and aligned, so that they can be mapped."""

import io
import math
import os
import struct
import zipfile
import zlib
from typing import IO

import numpy as np
from numpy.lib import format as npy

from skxmlc._core.dtypes import Array

_ALIGNMENT = 64  # The .npy header keeps it for the numbers that follow.
_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and the extra field.
_ZIP64_FIELD_SIZE = 20
_PADDING_FIELD = struct.Struct("<HH")
_PADDING_ID = 0xD935  # The extra field that zipalign pads with.
_MAX_NPY_HEADER = 4096
_PIECE_SIZE = 1 << 18  # A piece is checked while it is still in the cache.


def write_archive(file: IO[bytes], texts: dict[str, str], arrays: dict[str, Array]) -> None:
    """The same content always gives the same bytes: no member has a date."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in texts.items():
            archive.writestr(zipfile.ZipInfo(name), text)
        for name, array in arrays.items():
            member = zipfile.ZipInfo(name)
            header_size = _LOCAL_HEADER.size + len(name) + _PADDING_FIELD.size + _ZIP64_FIELD_SIZE
            padding = -(archive.start_dir + header_size) % _ALIGNMENT
            member.extra = _PADDING_FIELD.pack(_PADDING_ID, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, np.asarray(array), version=(1, 0), allow_pickle=False)


class Archive:
    """Reads members, and raises `zipfile.BadZipFile` for one that fails its checksum."""

    def __init__(self, file: io.BufferedReader, mmap: bool) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size
        try:
            self._zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
            raise zipfile.BadZipFile("it is cut short, or its table of contents is wrong") from None
        self._mapped = np.memmap(file, np.uint8, "r") if mmap else None

    def __contains__(self, name: str) -> bool:
        return name in self._zip.NameToInfo

    def read(self, name: str) -> Array:
        """Return a member's bytes. `ZipFile.read` would copy them twice, and cannot map them."""
        member, start = self._locate(name)
        if self._mapped is not None:
            content: Array = self._mapped[start : start + member.file_size]
            checksum = zlib.crc32(content.data)
        else:
            content, checksum = np.empty(member.file_size, np.uint8), 0
            self._file.seek(start)
            for at in range(0, len(content), _PIECE_SIZE):
                piece = content.data[at : at + _PIECE_SIZE]
                checksum = zlib.crc32(piece[: self._file.readinto(piece)], checksum)
        if checksum != member.CRC or not len(content):
            raise zipfile.BadZipFile(f"the checksum of {name} does not match its content")
        return content

    def _locate(self, name: str) -> tuple[zipfile.ZipInfo, int]:
        if name not in self:
            raise zipfile.BadZipFile(f"it lacks {name}")
        member = self._zip.getinfo(name)
        if member.compress_type != zipfile.ZIP_STORED:
            raise zipfile.BadZipFile(f"{name} is marked as compressed, which save_model never does")
        start = member.header_offset + _LOCAL_HEADER.size
        if _LOCAL_HEADER.size <= start <= self._size:
            self._file.seek(member.header_offset)
            start += sum(_LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size)))
        if member.header_offset < 0 or start + member.file_size > self._size:
            raise zipfile.BadZipFile(f"{name} lies outside the file")
        return member, start

    def read_array(self, name: str) -> Array:
        content = self.read(name)
        header = io.BytesIO(content[:_MAX_NPY_HEADER].tobytes())
        npy.read_magic(header)
        shape, fortran_order, dtype = npy.read_array_header_1_0(header)
        numbers = content[header.tell() :]
        if dtype.hasobject or len(numbers) != math.prod(shape) * dtype.itemsize:
            raise zipfile.BadZipFile(f"{name} is not an array of plain numbers or text")
        array = numbers.view(dtype).reshape(shape, order="F" if fortran_order else "C")
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
