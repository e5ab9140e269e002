import io
import os
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import tfthaw
from support.tiny_models import write_checkpoint

from tfthaw import FormatError
from tfthaw.cli import main, progress
from tfthaw.cli.app import COMMANDS
from tfthaw.cli.options import split_commas
from tfthaw.cli.terminal import byte_size, printable


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_an_example_on_a_line_of_its_own(command):
    lines = tfthaw(command, "--help").stdout.splitlines()
    assert any(line.strip().startswith(f"tfthaw {command} ") for line in lines)


def test_version_and_list_of_commands(capsys):
    for option in ("--version", "--help"):
        with pytest.raises(SystemExit) as caught:
            main([option])
        assert caught.value.code == 0
    text = capsys.readouterr().out
    assert text.startswith(f"tfthaw {version('tfthaw')}\n")
    assert all(f"\n  {command} " in text for command in COMMANDS)


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (FormatError("bad \x1b[2J name\n  - detail"), 1, "tfthaw: bad \\x1b[2J name\n  - detail\n"),
        (FormatError("a\nforged line"), 1, "tfthaw: a\n  forged line\n"),
        (PermissionError(13, "Permission denied", "f"), 1, "tfthaw: f: Permission denied.\n"),
        (MemoryError(), 1, "tfthaw: ran out of memory."),
        (KeyboardInterrupt(), 130, "tfthaw: interrupted.\n"),
    ],
)
def test_failures_are_one_clean_message(monkeypatch, error, status, message):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr("tfthaw.inspect.verification.verify", fail)
    result = tfthaw("verify", "model")
    assert (result.exit_code, result.stdout) == (status, "")
    assert result.stderr.startswith(message)


def show_into(stdout, prefix, **environment):
    environment = {**os.environ, "PYTHONUNBUFFERED": "", **environment}
    command = [sys.executable, "-m", "tfthaw", "show", prefix]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=environment, text=True)


def test_a_closed_pipe_ends_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = show_into(writer, write_checkpoint(tmp_path / "c", {"w": np.ones(1)}))
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_reported_once(tmp_path):
    with open("/dev/full", "w") as full:
        done = show_into(full, write_checkpoint(tmp_path / "c", {"w": np.ones(1)}))
    assert (done.returncode, done.stderr) == (1, "tfthaw: No space left on device.\n")


def test_a_name_that_the_terminal_cannot_encode(tmp_path):
    prefix = write_checkpoint(tmp_path / "c", {"é": np.ones(1)})
    assert "\\xe9" in show_into(subprocess.PIPE, prefix, PYTHONIOENCODING="ascii").stdout


@given(st.text(st.characters(codec=None)))
def test_printable(text):
    assert printable(text).isprintable()
    assert (printable(text) == text) == text.isprintable()


def test_small_helpers():
    assert [split_commas(value) for value in (None, "", "a, b,")] == [None, [], ["a", "b"]]
    assert [byte_size(n) for n in (1023, 1024, 3 * 2**29)] == ["1023 B", "1.0 KiB", "1.5 GiB"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_progress_bar_is_drawn_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar("[red]Job") as report:
        report(1, None)
        report(2, 4)
    assert ("[red]Job" in stream.getvalue()) if is_terminal else not stream.getvalue()
