"""Open a source whatever its compression and encoding, and word what is wrong with it."""

import bz2
import codecs
import gzip
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import chardet
import numpy as np

from skxmlc._core.checks import MAX_DEPTH
from skxmlc._core.files import whole_file
from skxmlc._core.messages import is_quiet, warn
from skxmlc.labels import preview_names

_COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    ".gz": (rb"\x1f\x8b", gzip),
    ".bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2),
    ".xz": (rb"\xfd7zXZ\x00", lzma),
}
# A compressed file may unpack to this many times its size, and in any case to this many bytes.
_MOST_GROWTH, _ALWAYS_UNPACKED = 200, 1 << 24
_DAMAGE = EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.error, zlib.error
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_OF_ZIPPED_FORMAT = re.compile(r"\[Content_Types\]\.xml|mimetype|format\.npy")  # xlsx, ods, npz
_NO_DATA = re.compile(r"(?i)__MACOSX/.*|(.*/)?(\..*|(readme|licen[cs]e)[^/]*|)")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "ascii", "cp1252")
_NO_BRACKETS = re.compile(r'(?s)(?:"(?:[^"\\]++|\\.)*+"?|[^"[\]{}]++)++')
_DECODER = json.JSONDecoder()
_doubts: ContextVar[list[str] | None] = ContextVar("doubts", default=None)


def suffix_of(name: Any) -> str:
    """Return the lower-case ending under any compression: ".tsv" for "a.tsv.xz"."""
    path = Path(str(name).lower())
    return Path(path.stem).suffix if path.suffix in _COMPRESSIONS else path.suffix


def fault(source: Any, line: int | None, cause: str) -> ValueError:
    return ValueError(f"{source}{f', line {line}' if line else ''}: {cause}")


@contextmanager
def naming(source: Any, cause: str = "{}", errors: Any = ValueError) -> Iterator[None]:
    """Word the errors of code that does not know the file's name. They go into `cause` at {}."""
    try:
        yield
    except errors as error:
        raise fault(source, None, cause.format(error)) from None


def caution(source: Any, line: int | None, doubt: str, setting: str = "") -> None:
    """Warn of a reading that is only likely, and name the flag or setting that decides it."""
    advice = f" To settle it, set {setting}." if setting else ""
    if not is_quiet():
        with one_warning() as doubts:
            doubts.append(str(fault(source, line, doubt + advice)))


@contextmanager
def one_warning() -> Iterator[list[str]]:
    """Gather the cautions of a block into one warning, with a line for each."""
    outer = _doubts.get()
    doubts = [] if outer is None else outer
    token = _doubts.set(doubts)
    try:
        yield doubts
    finally:
        _doubts.reset(token)
        if doubts and outer is None:
            warn("\n".join(dict.fromkeys(doubts)))


class File:
    """A path, an open file or a data frame. It is read once, and prints as its name.

    Its `content` is the unpacked bytes, the text once that is known, a folder's path or the frame.
    """

    def __init__(self, source: Any, name: str | None = None) -> None:
        is_path = isinstance(source, str | bytes | os.PathLike)
        is_open = hasattr(source, "read") and not hasattr(source, "columns")
        self.path = Path(os.fsdecode(source)) if is_path else None
        unnamed = str(getattr(source, "name", "<stream>")) if is_open else "The table"
        self.name = name or (os.fsdecode(source) if is_path else unnamed)
        self.suffix = suffix_of(self.name)
        self.encoding: str | None = None
        self.parsed: dict[str, Any] = {}  # The cells of a frame or a workbook, once they are made.
        self.content: Any = source.read() if is_open else source
        if self.path:
            self.content = self.path if self.path.is_dir() else self.path.read_bytes()
        if isinstance(self.content, bytes):
            with naming(self, "the file is damaged or cut short ({}).", _DAMAGE):
                self._unpack(max(_MOST_GROWTH * len(self.content), _ALWAYS_UNPACKED))

    def __str__(self) -> str:
        return self.name

    def _unpack(self, most: int) -> None:
        """Undo gz, bz2 or xz, and take the one file out of a zip file."""
        too_large = f"it unpacks to over {_MOST_GROWTH} times its size, which is the limit."
        too_large += " If you trust it, unpack it first."
        for magic, module in _COMPRESSIONS.values():
            if re.match(magic, self.content):
                self.content = module.open(BytesIO(self.content)).read(most + 1)
        if len(self.content) > most:
            raise fault(self, None, too_large)
        if not self.content.startswith(_ZIP):
            return
        archive = zipfile.ZipFile(BytesIO(self.content))
        if sum(member.file_size for member in archive.infolist()) > most:
            raise fault(self, None, too_large)
        names = [name for name in archive.namelist() if not _NO_DATA.fullmatch(name)]
        if self.suffix != ".npz" and not any(map(_OF_ZIPPED_FORMAT.fullmatch, names)):
            if len(names) != 1:
                cause = f"it holds {len(names)} files of data ({preview_names(names)}), and not"
                raise fault(self, None, f"{cause} one. Unpack it, and name the one to read.")
            self.content, self.suffix = archive.open(names[0]).read(most), suffix_of(names[0])

    @cached_property
    def container(self) -> str | None:
        """The format, unless the file is text: "folder", "parquet", "workbook" or "frame"."""
        content = self.content
        if isinstance(content, Path):
            has_parts = not any(content.glob("[!.]*.txt")) and any(content.rglob("*.parquet"))
            return "parquet" if has_parts else "folder"
        if not isinstance(content, bytes):
            return None if isinstance(content, str) else "frame"
        if content.startswith(b"PAR1") and 0 in content[:4096]:
            return "parquet"
        return "workbook" if content.startswith((_ZIP, _OLD_EXCEL)) else None

    def utf8(self, size: int | None = None) -> bytes:
        """Return the content, or its start, for the formats that are UTF-8 unless they say so."""
        is_plain = isinstance(self.content, bytes) and self.encoding in (None, "utf-8")
        if is_plain and not (self.container or re.match(rb"\xff\xfe|\xfe\xff|.?\0", self.content)):
            return self.content[:size].removeprefix(codecs.BOM_UTF8)
        return self.text[:size].encode(errors="replace")

    @cached_property
    def text(self) -> str:
        """The text, with "\\n" line ends. Bytes become text here and nowhere else."""
        content, is_guess = self.content, self.encoding is None
        if self.container:
            raise fault(self, None, f"this is no text, but has the format {self.container!r}.")
        if isinstance(content, str):
            text, self.encoding = content, None
        else:
            name = self.encoding or chardet.detect(
                content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS
            ).get("encoding")
            try:
                self.encoding = codecs.lookup("utf-8" if name in (None, "ascii") else name).name
                text = content.decode(self.encoding)
            except LookupError:
                raise fault(self, None, f"{name!r} is not a text encoding.") from None
            except UnicodeDecodeError as error:
                cause = f"the bytes are not valid {self.encoding}. Mend them, or name the encoding"
                line = error.object.count(b"\n", 0, error.start) + 1
                raise fault(self, line, f"{cause} (--encoding).") from None
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise fault(self, line, "there is a NUL character, so this is not a text file.")
        if is_guess and self.encoding == "cp1252" and (word := re.search(r"[^\0-~]\S{,20}", text)):
            doubt = f"this is not UTF-8, so it is read as Windows-1252, which gives {word[0]!r}."
            caution(self, text.count("\n", 0, word.start()) + 1, doubt, "--encoding")
        self.content = text.removeprefix("\ufeff")  # The bytes are freed.
        return self.content


def opened(source: Any, encoding: str | None = None) -> File:
    """Return a source as a `File`, which it may be already."""
    file = source if isinstance(source, File) else File(source)
    file.encoding = encoding or file.encoding
    return file


def parse_json(text: str, **options: Any) -> Any:
    """Parse JSON, unless it is nested so deeply that a parser would run out of stack."""
    if len(text) > MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH:
        brackets = np.frombuffer(_NO_BRACKETS.sub("", text).encode(), np.uint8)
        if np.where(np.isin(brackets, list(b"[{")), 1, -1).cumsum().max(initial=0) > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    return json.loads(text, **options) if options else _DECODER.decode(text)


@contextmanager
def create_bytes(path: Any) -> Iterator[Any]:
    """Write a whole file, compressed according to its ending."""
    with whole_file(path) as file:
        if compression := _COMPRESSIONS.get(Path(path).suffix.lower()):
            with compression[1].open(file, "wb") as compressed:
                yield compressed
        else:
            yield file
