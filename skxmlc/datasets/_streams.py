"""Open files whatever their compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import chardet

from skxmlc._core.files import whole_file
from skxmlc._core.messages import warn

_COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    ".gz": (rb"\x1f\x8b", gzip),
    ".bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2),
    ".xz": (rb"\xfd7zXZ\x00", lzma),
}
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
WINDOWS = "cp1252"
_NOT_ASCII = re.compile(r"[^\x00-\x7f]\S{0,20}")


def name_of(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", "<stream>") if hasattr(source, "read") else source)


def suffix_of(source: Any) -> str:
    """Return the lower-case ending under any compression: ".tsv" for "a.tsv.xz"."""
    path = Path(name_of(source).lower())
    return Path(path.stem).suffix if path.suffix in _COMPRESSIONS else path.suffix


def fault(source: Any, line: int | None, cause: str) -> ValueError:
    return ValueError(f"{name_of(source)}{f', line {line}' if line else ''}: {cause}")


def caution(source: Any, line: int | None, doubt: str) -> None:
    """Warn of a reading that is only likely. `doubt` ends with the flag that settles it."""
    warn(str(fault(source, line, doubt)))


@contextmanager
def open_bytes(source: Any) -> Iterator[Any]:
    """Open a path or an open file for reading, decompressed according to its first bytes."""
    with ExitStack() as stack:
        if hasattr(source, "read"):
            content = source.read()
            content = content.encode() if isinstance(content, str) else content
            file: Any = io.BufferedReader(io.BytesIO(content))
        else:
            file = stack.enter_context(open(source, "rb"))
        start = file.peek(16)
        for magic, module in _COMPRESSIONS.values():
            if re.match(magic, start):
                file = stack.enter_context(module.open(file))
        try:
            yield file
        except (EOFError, lzma.LZMAError, zlib.error, OSError) as error:
            raise fault(source, None, f"the file is damaged or cut short ({error}).") from None


def encoding_of(content: bytes, legacy: str = WINDOWS) -> str:
    """Return the codec that reads these bytes: one of Unicode's, or else `legacy`."""
    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=[*_UNICODE, legacy],
        no_match_encoding=legacy,
    )
    return codecs.lookup(found["encoding"] or "utf-8").name


def read_bytes(source: Any) -> bytes:
    with open_bytes(source) as file:
        return file.read()


def decode(source: Any, content: bytes, encoding: str | None, legacy: str | None = None) -> str:
    """Return the text with "\\n" line ends. `legacy` is expected of a file that is not Unicode."""
    chosen = encoding or encoding_of(content, legacy or WINDOWS)
    try:
        text = content.decode(chosen)
    except LookupError:
        raise fault(source, None, f"{chosen!r} is not a text encoding.") from None
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(chosen, "ignore").count("\n") + 1
        cause = f"the bytes are not valid {chosen}. Mend them, or name the encoding (--encoding)."
        raise fault(source, line, cause) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise fault(source, line, "there is a NUL character, so this is not a text file.")
    if chosen == WINDOWS and not (encoding or legacy) and (word := _NOT_ASCII.search(text)):
        caution(
            source,
            text.count("\n", 0, word.start()) + 1,
            f"this is not valid UTF-8, so it is read as Windows-1252, which gives {word[0]!r}. If "
            "that is wrong, name the encoding (--encoding).",
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(source: Any, encoding: str | None) -> str:
    return decode(source, read_bytes(source), encoding)


@contextmanager
def create_bytes(path: Any) -> Iterator[Any]:
    """Write a whole file, compressed according to its ending."""
    with whole_file(path) as file:
        if compression := _COMPRESSIONS.get(Path(path).suffix.lower()):
            with compression[1].open(file, "wb") as compressed:
                yield compressed
        else:
            yield file
