"""Run the code of the manual's pages.

`python -m tests.manual [PAGE ...]` writes the outputs and pictures that the code gives today into
the pages. A `text` block right after a `python` block is that code's output. In a `console` block
the output follows its command, and a last line of `...` shows only its start.
"""

import io
import re
import runpy
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from skxmlc.cli._main import main

ROOT = Path(__file__).parents[1]
# This comment before a block of code says that small changes to the model would change its output.
VARIES = "<!-- output varies -->"
BLOCK = re.compile(
    rf"^(?P<varies>{VARIES}\n)?```(?P<language>python|console)\n(?P<code>.*?)^```\n"
    r"(\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
COMMAND = re.compile(r"^\$ skxmlc (?P<arguments>.*)\n(?P<output>([^$].*\n|\n)*?)(?=^\$|\Z)", re.M)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


class Output(NamedTuple):
    """What a piece of code printed, and where the page shows that."""

    printed: str
    start: int
    stop: int
    varies: bool


def printed_by(function: Callable[..., Any], *arguments: Any) -> str:
    """Commands write bytes, so the stream has a buffer as the real one does."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as stream:
        function(*arguments)
    return stream.buffer.getvalue().decode()


def write_sample_files() -> None:
    printed_by(runpy.run_path, ROOT / "examples" / "make_sample_files.py")


def run_command(arguments: str) -> None:
    assert main(shlex.split(arguments)) == 0, arguments


def run_page(text: str) -> Iterator[Output]:
    """Run a page's blocks in order in the current folder, and yield the outputs that it shows."""
    names = {"__name__": "page"}
    for block in BLOCK.finditer(text):
        varies = bool(block["varies"])
        if block["language"] == "python":
            printed = printed_by(exec, block["code"], names)
            if block["output"] is not None:
                yield Output(printed, *block.span("output"), varies)
            continue
        for command in COMMAND.finditer(text, *block.span("code")):
            lines = printed_by(run_command, command["arguments"]).splitlines(keepends=True)
            if shown := command["output"].splitlines(keepends=True):
                if shown[-1] == "...\n":
                    lines[len(shown) - 1 :] = shown[-1:]
                yield Output("".join(lines), *command.span("output"), varies)


def refresh(page: Path) -> None:
    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_sample_files()
        outputs = list(run_page(text))
        for picture in Path().glob("*.png"):
            if page.stem == "tutorial":
                shutil.copy(picture, ROOT / "docs" / "images" / f"tutorial-{picture.name}")
    for output in reversed(outputs):
        printed = "".join(f"{line.rstrip()}\n" for line in output.printed.splitlines())
        text = text[: output.start] + printed + text[output.stop :]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for page in PAGES:
        if page.stem in sys.argv[1:] or not sys.argv[1:]:
            refresh(page)
