"""Write a file whole or not at all, and never over an input."""

import os
import re
import secrets
import shutil
import signal
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from threading import current_thread, main_thread
from typing import IO, Any

from filelock import SoftFileLock

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_LOCK_SECONDS = 10  # A process holds the lock only to compare and rename.
_BUSY = "Windows replaces no file that is open or mapped, so close it or use a new name."


def _is_same(path: Any, other: Any) -> bool:
    """Tell whether a path leads to the same file as another, or as an open descriptor."""
    with suppress(OSError, ValueError):
        return os.path.samefile(path, other)
    return False


def _stream_of(path: Any) -> Any:
    """Return the open descriptor behind a name such as /dev/stdout, a device's path, or None."""
    numbered = re.fullmatch(r"/(?:dev|proc/\w+)/fd/(\d+)", os.path.abspath(path))
    descriptors = [int(numbered[1])] if numbered else [1, 2]
    device = path if os.path.exists(path) and not os.path.isfile(path) else None
    return next((number for number in descriptors if _is_same(path, number)), device)


def check_writable(path: Any, inputs: Iterable[Any] = ()) -> Path:
    """Return the real path of a file that can be written, or say why it cannot.

    An input is a path, a folder of files, "-" for standard input, or None.
    """
    target = Path(path).resolve()
    for source in filter(None, inputs) if target.is_file() else ():
        files = Path(source).iterdir() if os.path.isdir(source) else [source]
        if any(_is_same(path, 0 if file == "-" else file) for file in files):
            raise FileExistsError(f"Cannot write {path}: it is also an input, which would be lost.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if _stream_of(path) is not None:
        return target
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise PermissionError(f"Cannot write {path}: {error.strerror}.") from None
    return target


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """Give a path at which to make a file or a folder, and from which to rename it to `target`.

    It lies in a private folder, which is removed after the block, or when SIGTERM ends the process.
    """
    folder = target.with_name(f".{target.name[:100]}.{secrets.token_hex(8)}.part")

    def clean_and_stop(number: int, frame: Any) -> None:
        undo.close()
        signal.raise_signal(number)

    with ExitStack() as undo:
        for number in _STOP_SIGNALS:
            if current_thread() is main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                undo.callback(signal.signal, number, signal.signal(number, clean_and_stop))
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        # On Windows, what is made in a private folder stays private after it has been moved out.
        folder.mkdir(0o777 if os.name == "nt" else 0o700)
        yield folder / "new"


def version_of(path: Any) -> tuple[int, ...]:
    """Return what changes whenever a file is written or replaced; () if there is no such file."""
    if not os.path.isfile(path):
        return ()
    found = os.stat(path)
    return found.st_ino, found.st_mtime_ns, found.st_size


def _allow_as(draft: Path, mode: int, others: Iterable[Any]) -> None:
    """Give a draft these permissions, less any that one of the other files denies its readers."""
    for theirs in map(os.stat, filter(os.path.isfile, filter(None, others))):
        if theirs.st_gid != draft.stat().st_gid and not theirs.st_mode & stat.S_IROTH:
            try:
                os.chown(draft, -1, theirs.st_gid)
            except PermissionError:  # The same bits would open the file to another group.
                mode &= ~stat.S_IRWXG
        mode &= theirs.st_mode | stat.S_IRWXU
    draft.chmod(stat.S_IMODE(mode))


@contextmanager
def whole_file(
    path: Any, *, made_from: Iterable[Any] = (), version: tuple[int, ...] | None = None
) -> Iterator[IO[bytes]]:
    """Give a binary file that replaces `path` only if the block ends without an error.

    It is never more widely readable than the files that it is `made_from`, or the one that it
    replaces. Given a `version`, it replaces only a file that still has that version.
    """
    target = check_writable(path)
    if (stream := _stream_of(path)) is not None:  # A stream is continued, and not replaced.
        sys.stdout.flush()
        with open(os.dup(stream) if isinstance(stream, int) else stream, "wb") as file:
            yield file
        return
    with draft_of(target) as draft:
        with open(draft, "wb") as file:
            mode = (target if target.exists() else draft).stat().st_mode
            draft.chmod(0o600)
            yield file
            file.flush()
            os.fsync(file)
        _allow_as(draft, mode, (target, *made_from))
        lock = target.with_name(f".{target.name[:100]}.lock")
        with nullcontext() if version is None else SoftFileLock(lock, _LOCK_SECONDS):
            if version not in (None, version_of(target)):
                cause = "was changed by another process meanwhile, so nothing was saved"
                raise FileExistsError(f"{target} {cause}. Try again.")
            try:
                os.replace(draft, target)
            except PermissionError as error:
                raise PermissionError(f"Cannot write {target}: {error.strerror}. {_BUSY}") from None
