import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from support import interrupt_writer
from support.checkpoint_files import contents, read_with_tensorflow
from support.interrupt_writer import JOBS, NEW

from tfthaw import WriteError, load_checkpoint, save_checkpoint
from tfthaw.formats import atomic

OLD = {"a": np.full(4, 1.0), "b": np.full(4, 10.0)}  # the same layout as NEW, so that a mix could go unseen

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="forks")


def interrupted(root, job, how):
    """The folders that a stop at each step leaves."""
    done = subprocess.run(
        [sys.executable, interrupt_writer.__file__, root, job, how], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    folders = sorted(
        (path for path in root.iterdir() if path.name.isdigit()), key=lambda path: int(path.name)
    )
    assert len(folders) > 5
    return folders


def files(folder):
    found = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {str(name): (folder / name).read_bytes() for name in found if not str(name).startswith(".")}


@pytest.mark.parametrize("how", ["kill", "error"])
@pytest.mark.parametrize(
    ("old_shards", "job"), [(0, "two shards"), (1, "one shard"), (1, "two shards"), (2, "two shards")]
)
def test_a_stopped_checkpoint_is_the_old_or_the_new(tmp_path, old_shards, job, how):
    (tmp_path / "before").mkdir()
    if old_shards:
        save_checkpoint(tmp_path / "before/ckpt", OLD, max_shard_size=64 // old_shards)
    *stopped, finished = interrupted(tmp_path, job, how)
    seen = []
    for folder in stopped:
        if (folder / "ckpt.index").exists():
            seen.append(read_with_tensorflow(folder / "ckpt"))
            assert load_checkpoint(folder / "ckpt").problems() == []
        else:
            seen.append(None)
            assert tf.train.get_checkpoint_state(folder) is None
            assert how == "kill" or not files(folder)
    before = contents(OLD) if old_shards else None
    assert before in seen and contents(NEW) in seen
    assert all(state in (before, contents(NEW)) for state in seen)
    for folder in stopped[::4]:  # the next write clears up
        JOBS[job](folder)
        assert sorted(os.listdir(folder)) == sorted(files(finished))
    assert read_with_tensorflow(finished / "ckpt") == contents(NEW)


@pytest.mark.parametrize("how", ["kill", "error"])
@pytest.mark.parametrize("job", ["file", "folder"])
def test_a_stopped_file_or_folder_is_the_old_or_the_new(tmp_path, job, how):
    (tmp_path / "before/model").mkdir(parents=True)
    for name in ("file", "model/graph", "model/fingerprint"):
        (tmp_path / "before" / name).write_text("old")
    *stopped, finished = interrupted(tmp_path, job, how)
    assert b"new" in files(finished).values()
    assert all(files(folder) in (files(tmp_path / "before"), files(finished)) for folder in stopped)
    assert sorted(os.listdir(finished)) == ["file", "model"]


def test_a_disk_that_fills_up_leaves_the_old_checkpoint(tmp_path):
    save_checkpoint(tmp_path / "ckpt", OLD)
    before = files(tmp_path)
    code = (
        "import resource, numpy, tfthaw; resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999));"
        "tfthaw.save_checkpoint('ckpt', {'w': numpy.ones(9999)}, overwrite=True)"
    )
    done = subprocess.run([sys.executable, "-B", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "WriteError" in done.stderr.splitlines()[-1]
    assert files(tmp_path) == before and len(os.listdir(tmp_path)) == len(before)


def test_replacing_works_without_hard_links_or_exchange(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(atomic, "_exchange", lambda *paths: False)
    for _ in range(2):
        JOBS["one shard"](tmp_path)
        JOBS["folder"](tmp_path)
    assert read_with_tensorflow(tmp_path / "ckpt") == contents(NEW)
    assert len(files(tmp_path)) == 5


@pytest.mark.parametrize(
    ("writer", "job", "name"),
    [
        (atomic.new_file, "file", "file"),
        (atomic.new_folder, "folder", "model"),
        (atomic.new_checkpoint, "one shard", "ckpt"),
    ],
)
def test_an_existing_target_needs_overwrite_even_if_it_came_meanwhile(tmp_path, writer, job, name):
    with pytest.raises(WriteError, match="--force"), writer(tmp_path / name) as staged:
        staged.touch()
        JOBS[job](tmp_path)
    with pytest.raises(WriteError, match="--force"), writer(tmp_path / name):
        pytest.fail("the work must not start")


def test_the_wrong_kind_of_target_is_never_replaced(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    cases = [
        (atomic.new_file, "."),
        (atomic.new_checkpoint, "."),
        (atomic.new_folder, "file"),
        (atomic.new_folder, "."),
    ]
    for writer, name in cases:
        with pytest.raises(WriteError), writer(name, overwrite=True):
            pytest.fail("the work must not start")


def test_writers_can_be_nested_and_keep_a_file_private(tmp_path):
    (tmp_path / "file").touch(0o600)
    with atomic.new_file(tmp_path / "file", overwrite=True) as outer, atomic.new_file(outer) as inner:
        inner.write_text("new")
    assert ((tmp_path / "file").read_text(), (tmp_path / "file").stat().st_mode & 0o777) == ("new", 0o600)


def test_writers_that_race_leave_one_whole_version(tmp_path):
    def write(n):
        save_checkpoint(tmp_path / "ckpt", {"a": n, "b": n}, overwrite=True, max_shard_size=8)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(20)))
    checkpoint = load_checkpoint(tmp_path)
    assert checkpoint["a"] == checkpoint["b"] and len(os.listdir(tmp_path)) == 4
