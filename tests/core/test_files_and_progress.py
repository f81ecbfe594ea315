import io
import os
import signal
import subprocess
import sys

import pytest

from skxmlc._core.files import check_writable, version_of, whole_file
from skxmlc._core.parallel import progress

posix_only = pytest.mark.skipif(os.name != "posix", reason="Needs signals, links and /dev.")


def write_in_a_process(path, then="pass", **streams):
    code = (
        "import signal, sys\nfrom skxmlc._core.files import whole_file\n"
        f"with whole_file(sys.argv[1]) as file:\n    file.write(b'new')\n    {then}"
    )
    return subprocess.run([sys.executable, "-c", code, path], check=False, **streams).returncode


@posix_only
def test_an_input_is_known_under_any_name(tmp_path):
    (tmp_path / "a").write_text("kept")
    (tmp_path / "hard").hardlink_to(tmp_path / "a")
    (tmp_path / "soft").symlink_to(tmp_path / "a")
    for output, source in ("hard", "a"), ("soft", "a"), ("a", "soft"), ("a", "."):
        with pytest.raises(FileExistsError, match="also an input"):
            check_writable(tmp_path / output, [None, tmp_path / source])


@posix_only
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_standard_output_is_continued(tmp_path, name):
    (tmp_path / "log").write_text("old ")
    with open(tmp_path / "log", "ab") as log:
        assert write_in_a_process(name, stdout=log) == 0
    assert (tmp_path / "log").read_text() == "old new"


@posix_only
def test_sigterm_leaves_only_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    status = write_in_a_process(tmp_path / "a", "signal.raise_signal(signal.SIGTERM)")
    assert status == -signal.SIGTERM
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@posix_only
def test_permissions_are_the_usual_ones_less_what_a_source_denies(tmp_path):
    usual, source, new, derived = (tmp_path / name for name in "abcd")
    usual.touch()
    source.touch(0o640)
    with whole_file(new), whole_file(derived, made_from=[source]):
        assert {path.stat().st_mode & 0o777 for path in tmp_path.glob(".*")} == {0o700}
        assert {path.stat().st_mode & 0o777 for path in tmp_path.glob(".*/*")} == {0o600}
    assert new.stat().st_mode == usual.stat().st_mode
    assert derived.stat().st_mode == source.stat().st_mode
    assert len(list(tmp_path.iterdir())) == 4


def test_of_two_updates_of_one_version_only_the_first_is_saved(tmp_path):
    (path := tmp_path / "a").write_text("old")
    version = version_of(path)
    with whole_file(path, version=version) as file:
        file.write(b"first")
    with pytest.raises(FileExistsError, match="changed"), whole_file(path, version=version) as file:
        file.write(b"second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def fit_in_layers():
    with progress("Fitting", 0, 1):
        for _ in range(12):
            with progress("Training", 2, 1) as advance, progress("Hidden", 1, 0):
                advance(1)
        with progress("Tuning", 1, 1):
            pass


def test_a_log_gets_a_line_for_each_stage(capsys):
    fit_in_layers()
    assert capsys.readouterr() == ("", "Fitting...\n  Training...\n  Tuning...\n")


def test_a_terminal_gets_a_bar_for_each_open_stage(monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    fit_in_layers()
    shown = terminal.getvalue()
    assert "Fitting..." in shown and "left  Training" in shown and "left  Tuning" in shown
    assert "%|" in shown and "Hidden" not in shown
    assert shown.count("\n") == shown.count("\x1b[A")  # The cursor ends on its first line.


def test_a_file_that_windows_will_not_replace_stays_whole(tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError(13, "Access is denied")

    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(PermissionError, match="open or mapped"), whole_file(tmp_path / "a") as file:
        file.write(b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
