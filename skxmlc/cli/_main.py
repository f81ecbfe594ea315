"""Run a command, and turn a user's mistake into one line."""

import os
import sys
import warnings
from typing import Any

from skxmlc.cli._parser import make_parser


def _say(kind: str, message: Any) -> None:
    print(f"skxmlc: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _in_flags(message: str) -> str:
    """The library's advice on caps names its parameters, where a command's user needs flags."""
    if not message.startswith("max_per_label cannot be met"):
        return message
    message = message.replace("max_per_label", "--max-per-label")
    return message.replace("at_most=True", "a --min-proba above 0")


def main(argv: list[str] | None = None) -> int:
    """Return the exit status: 0, 1 for bad input, 2 for bad usage, 130 for Ctrl-C."""
    args = make_parser().parse_args(argv)
    try:
        from skxmlc.cli import _commands  # Slow to import, and --help does not need it.

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            getattr(_commands, args.command)(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("stopped", "interrupted; no output file was changed.")
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        _say("error", f"{error.filename}: {error.strerror}." if error.filename else error)
        return 1
    except (ValueError, ImportError, MemoryError) as error:
        _say("error", _in_flags(str(error)) or "out of memory.")
        return 1
    return 0
