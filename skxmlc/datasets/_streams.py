"""Open files whatever their compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from skxmlc._core.files import whole_file

_COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    ".gz": (rb"\x1f\x8b", gzip),
    ".bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2),
    ".xz": (rb"\xfd7zXZ\x00", lzma),
}


def name_of(source: Any) -> str:
    return str(getattr(source, "name", "<stream>") if hasattr(source, "read") else source)


def suffix_of(source: Any) -> str:
    """Return the lower-case ending under any compression: ".tsv" for "a.tsv.xz"."""
    path = Path(name_of(source).lower())
    return Path(path.stem).suffix if path.suffix in _COMPRESSIONS else path.suffix


def fault(source: Any, line: int | None, cause: str) -> ValueError:
    return ValueError(f"{name_of(source)}{f', line {line}' if line else ''}: {cause}")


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


def encoding_of(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for name, high, low in (
        ("utf-16-le", start[1:16:2], start[:16:2]),
        ("utf-16-be", start[:16:2], start[1:16:2]),
    ):
        if high and not any(high) and all(low):
            return name
    return "utf-8-sig"


def read_text(source: Any, encoding: str | None) -> str:
    """Return the whole text with "\\n" line ends. What is not Unicode is read as Windows-1252."""
    with open_bytes(source) as file:
        content = file.read()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise fault(source, None, "this is a workbook, archive or Parquet file. Export it as CSV.")
    chosen = encoding or encoding_of(content[:16])
    try:
        text = content.decode(chosen)
    except LookupError:
        raise fault(source, None, f"{chosen!r} is not a text encoding.") from None
    except UnicodeDecodeError as error:
        text = _as_windows_text(content) if encoding is None and chosen == "utf-8-sig" else ""
        if not text:
            line = content[: error.start].decode(chosen, "ignore").count("\n") + 1
            cause = (
                f"the bytes are not valid {chosen.removesuffix('-sig')}. Mend them, or name the "
                "encoding."
            )
            raise fault(source, line, cause) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise fault(source, line, "there is a NUL character, so this is not a text file.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _as_windows_text(content: bytes) -> str:
    """Return "" if it cannot be that, or looks more like UTF-8 with a few bad bytes."""
    mended = content.decode("utf-8", "replace")
    n_bad = mended.count("\ufffd")
    if len(mended) - len(mended.encode("ascii", "ignore")) - n_bad >= n_bad:
        return ""
    try:
        return content.decode("cp1252")
    except UnicodeDecodeError:
        return ""


@contextmanager
def create_bytes(path: Any) -> Iterator[Any]:
    """Write a whole file, compressed according to its ending."""
    with whole_file(path) as file:
        if compression := _COMPRESSIONS.get(Path(path).suffix.lower()):
            with compression[1].open(file, "wb") as compressed:
                yield compressed
        else:
            yield file
