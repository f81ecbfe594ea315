"""Open files whatever their compression and encoding."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from io import BufferedReader, BytesIO, StringIO, TextIOWrapper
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
_WINDOWS = "cp1252"
_doubts: ContextVar[list[str] | None] = ContextVar("doubts", default=None)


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


def caution(source: Any, line: int | None, doubt: str, setting: str = "") -> None:
    """Warn of a reading that is only likely, and name the flag or setting that decides it."""
    advice = f" To settle it, set {setting}." if setting else ""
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


@contextmanager
def open_content(source: Any) -> Iterator[Any]:
    """Open a path or an open file, decompressed according to its first bytes. Text stays text."""
    with ExitStack() as stack:
        if not hasattr(source, "read"):
            file: Any = stack.enter_context(open(source, "rb"))
        elif isinstance(content := source.read(), str):
            yield StringIO(content, newline=None)
            return
        else:
            file = BufferedReader(BytesIO(content))
        start = file.peek(16)
        for magic, module in _COMPRESSIONS.values():
            if re.match(magic, start):
                file = stack.enter_context(module.open(file))
        try:
            yield file
        except (EOFError, lzma.LZMAError, zlib.error, OSError) as error:
            raise fault(source, None, f"the file is damaged or cut short ({error}).") from None


def read_content(source: Any) -> bytes | str:
    with open_content(source) as file:
        return file.read()


def encoding_of(content: bytes, legacy: str = _WINDOWS) -> str:
    """Return the codec that reads these bytes: one of Unicode's, or else `legacy`."""
    choices: Any = {"include_encodings": [*_UNICODE, legacy], "no_match_encoding": legacy}
    found = chardet.detect(content, max_bytes=len(content) + 1, **choices)
    name = codecs.lookup(found["encoding"] or "utf-8").name
    return "utf-8" if name == "ascii" else name


def as_text_file(file: Any, encoding: str | None = None, errors: str = "strict") -> Any:
    """Return an opened file as text with "\\n" line ends. Bytes become text here and nowhere else.

    Without an encoding, the first bytes choose it, which is enough for a file of numbers.
    """
    if isinstance(file, StringIO):
        return file
    return TextIOWrapper(file, encoding or encoding_of(file.peek(4096)[:4096]), errors)


def text_of(source: Any, content: bytes | str, encoding: str | None) -> str:
    """Return a whole file's text, or name the line that is no text in this encoding."""
    try:
        file = StringIO(content) if isinstance(content, str) else BytesIO(content)
        text = as_text_file(file, encoding).read()
    except LookupError:
        raise fault(source, None, f"{encoding!r} is not a text encoding.") from None
    except UnicodeDecodeError as error:
        cause = f"the bytes are not valid {encoding}. Mend them, or name the encoding (--encoding)."
        raise fault(source, error.object.count(b"\n", 0, error.start) + 1, cause) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise fault(source, line, "there is a NUL character, so this is not a text file.")
    return text.removeprefix("\ufeff")


def guess_encoding(source: Any, content: bytes | str, legacy: str | None = None) -> str | None:
    """Return the encoding of bytes. `legacy` is expected of those that are not Unicode."""
    if isinstance(content, str):
        return None
    encoding = encoding_of(content, legacy or _WINDOWS)
    text = text_of(source, content, encoding) if encoding == _WINDOWS and not legacy else ""
    if word := re.search(r"[^\x00-\x7f]\S{0,20}", text):
        doubt = f"this is not valid UTF-8, so it is read as Windows-1252, which gives {word[0]!r}."
        caution(source, text.count("\n", 0, word.start()) + 1, doubt, "--encoding")
    return encoding


def read_text(source: Any, encoding: str | None) -> str:
    content = read_content(source)
    return text_of(source, content, encoding or guess_encoding(source, content))


@contextmanager
def create_bytes(path: Any) -> Iterator[Any]:
    """Write a whole file, compressed according to its ending."""
    with whole_file(path) as file:
        if compression := _COMPRESSIONS.get(Path(path).suffix.lower()):
            with compression[1].open(file, "wb") as compressed:
                yield compressed
        else:
            yield file
