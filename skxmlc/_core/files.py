"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


def check_writable(path: Any, inputs: Iterable[Any] = ()) -> Path:
    """Return the real path of a file that can be written, or say why it cannot."""
    target = Path(path).resolve()
    if any(source not in (None, "-") and Path(source).resolve() == target for source in inputs):
        raise FileExistsError(f"Cannot write {path}: it is also an input, which would be lost.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not _is_device(path):
        try:
            probe = _temporary_name(target)
            probe.touch()
            probe.unlink()
        except OSError as error:
            raise PermissionError(f"Cannot write {path}: {error.strerror}.") from None
    return target


def _is_device(path: Any) -> bool:
    return Path(path).exists() and not Path(path).is_file()


def _temporary_name(target: Path) -> Path:
    return target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")


@contextmanager
def whole_file(path: Any) -> Iterator[IO[bytes]]:
    """Give a binary file that replaces `path` only if the block ends without an error."""
    if _is_device(path) and not Path(path).is_dir():  # A pipe or terminal cannot be replaced.
        with open(path, "wb") as file:
            yield file
        return
    target = check_writable(path)
    temporary = _temporary_name(target)
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
