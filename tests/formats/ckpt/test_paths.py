import functools
import http.server
import re
import sys
import threading

import numpy as np
import pytest
from support.checkpoint_files import write_with_tensorflow

from tfthaw import (
    FormatError,
    InputError,
    MissingExtraError,
    NotFoundError,
    load_checkpoint,
    save_checkpoint,
)

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"


@pytest.mark.parametrize(
    "name", ["", "m[1]é.ckpt-2", "m[1]é.ckpt-2.index", "m[1]é.ckpt-2.meta", "checkpoint"]
)
def test_every_way_to_name_a_checkpoint(tmp_path, name):
    folder = tmp_path / "run [*]"
    save_checkpoint(folder / "m[1]é.ckpt-10", {"step": 10})
    save_checkpoint(folder / "m[1]é.ckpt-2", {"step": 2})
    (folder / "m[1]é.ckpt-2.meta").touch()
    assert load_checkpoint(f"{folder}/{name}")["step"] == 2
    assert load_checkpoint(folder / "m[1]é.ckpt-10.data-00000-of-00001")["step"] == 10


@pytest.mark.parametrize("name", ["", "10", "10/saved_model.pb", "10/variables"])
def test_saved_models_and_their_highest_version(tmp_path, name):
    for version in (9, 10):
        save_checkpoint(tmp_path / f"{version}/variables/variables", {"version": version}, state_file=False)
        (tmp_path / f"{version}/saved_model.pb").touch()
    assert load_checkpoint(tmp_path / name)["version"] == 10


@pytest.mark.parametrize("named", ["/gone/b", "./run/b", r"C:\\runs\\b", "gs://bucket/b"])
def test_a_stale_state_file_is_read_beside_itself(tmp_path, named):
    for name in "ab":
        save_checkpoint(tmp_path / name, {name: 1})
    (tmp_path / "checkpoint").write_text(f'\ufeffmodel_checkpoint_path: "{named}"\r\n', encoding="utf-8")
    assert list(load_checkpoint(tmp_path)) == ["b"]


@pytest.mark.parametrize(
    ("named", "expected"), [("{}/b", 1), ("{}/run/b", 2), ("run/b", 2), ("b", 1), ("/gone/run/b", 1)]
)
def test_a_state_file_tells_apart_checkpoints_of_one_name(tmp_path, named, expected):
    folder = tmp_path / "run"
    save_checkpoint(folder / "b", {"which": 1})
    save_checkpoint(folder / "run/b", {"which": 2})
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{named.format(folder.as_posix())}"')
    assert load_checkpoint(folder)["which"] == expected


def test_a_state_file_never_leads_out_of_its_folder(tmp_path):
    save_checkpoint(tmp_path / "private/ckpt", {"w": 1})
    (tmp_path / "model").mkdir()
    for named in ("../private/ckpt", tmp_path / "private/ckpt"):
        (tmp_path / "model/checkpoint").write_text(f'model_checkpoint_path: "{named}"')
        with pytest.raises(NotFoundError, match="not in that folder"):
            load_checkpoint(tmp_path / "model")


def test_a_prefix_that_ended_in_a_slash(tmp_path):
    write_with_tensorflow(f"{tmp_path}/", {"w": np.array(3)})
    assert load_checkpoint(tmp_path)["w"] == load_checkpoint(tmp_path / ".index")["w"] == 3
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "."')
    assert load_checkpoint(tmp_path)["w"] == 3


@pytest.mark.parametrize("name", ["", "m", "m-?????-of-00002", "m-?????-of-?????", "m-00001-of-00002"])
def test_every_way_to_name_sharded_v1(tmp_path, name):
    for number, key in enumerate("ab"):
        write_with_tensorflow(tmp_path / f"m-{number:05}-of-00002", {key: np.array(1)}, version=1)
    assert list(load_checkpoint(tmp_path / name)) == ["a", "b"]
    (tmp_path / "m-00000-of-00002").unlink()
    with pytest.raises(NotFoundError, match="m-00000-of-00002 is missing"):
        load_checkpoint(tmp_path / name)


def test_wrong_paths_say_what_is_there(tmp_path):
    with pytest.raises(NotFoundError, match="holds no checkpoint"):
        load_checkpoint(tmp_path)
    for name in ("m-1", "m-2"):
        save_checkpoint(tmp_path / name, {"w": 1}, state_file=False)
    with pytest.raises(InputError, match=r"2 checkpoints.*m-1.*m-2"):
        load_checkpoint(tmp_path)
    with pytest.raises(NotFoundError, match=r"That folder has.*m-1"):
        load_checkpoint(tmp_path / "m")
    (tmp_path / "m-1.index").unlink()
    with pytest.raises(NotFoundError, match=r"m-1\.index is missing"):
        load_checkpoint(tmp_path / "m-1")
    (tmp_path / "m-2.data-00000-of-00001").unlink()
    with pytest.raises(NotFoundError, match=r"shard .*m-2\.data-00000-of-00001 is missing"):
        load_checkpoint(tmp_path / "m-2")["w"]
    (tmp_path / "weights.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    with pytest.raises(FormatError, match="HDF5"):
        load_checkpoint(tmp_path / "weights.h5")


@pytest.mark.parametrize("name", ["m.index", "m.data-00000-of-00001", "checkpoint"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    save_checkpoint(tmp_path / "m", {"w": 1})
    (tmp_path / name).write_text(LFS_POINTER)
    with pytest.raises(FormatError, match=f"{name} is a Git LFS pointer"):
        load_checkpoint(tmp_path).view("w")


def test_a_url_without_the_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "upath", None)
    with pytest.raises(MissingExtraError, match=r"pip install.*remote"):
        load_checkpoint("memory://absent/ckpt")


def test_remote_storage_is_written_and_replaced(tmp_path):
    pytest.importorskip("upath")
    folder = f"memory://{tmp_path.name}[1]"
    for value in (1, 2):
        save_checkpoint(f"{folder}/ckpt", {"w": np.full(3, value), "s": "text"}, overwrite=True)
    checkpoint = load_checkpoint(folder)
    assert (checkpoint.view("w").tolist(), checkpoint["s"]) == ([2, 2, 2], b"text")
    names = sorted(file.name for file in checkpoint.prefix.parent.iterdir())
    assert names == ["checkpoint", "ckpt.data-00000-of-00001", "ckpt.index"]


@pytest.fixture
def web(tmp_path):
    """The URL of `tmp_path` on a loopback server, and the bytes that it has sent of each file."""
    pytest.importorskip("upath")
    pytest.importorskip("aiohttp")
    sent = {}

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            file = tmp_path / self.path.lstrip("/")
            if not file.is_file():
                return super().do_GET()
            data, wanted = file.read_bytes(), re.findall(r"\d+", self.headers.get("Range", ""))
            data = data[int(wanted[0]) : int(wanted[1]) + 1] if wanted else data
            sent[file.name] = sent.get(file.name, 0) + len(data)
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            return self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", sent
        server.shutdown()


@pytest.mark.parametrize(
    "name", ["run/ckpt", "run/ckpt.index", "run", "run/", "run/ckpt.data-00000-of-00001"]
)
def test_over_http_a_listing_fetches_no_data_and_a_tensor_only_its_bytes(tmp_path, web, name):
    url, sent = web
    save_checkpoint(tmp_path / "run/ckpt", {"a": np.zeros(50_000), "b": np.arange(10)})
    checkpoint = load_checkpoint(f"{url}/{name}")
    assert checkpoint.info("a").shape == (50_000,)
    assert set(sent) <= {"ckpt.index", "checkpoint"}
    assert checkpoint["b"].tolist() == list(range(10))
    assert sent["ckpt.data-00000-of-00001"] == 80


def test_over_http_v1_is_read_and_an_absent_checkpoint_is_named(tmp_path, web):
    url, _ = web
    write_with_tensorflow(tmp_path / "old", {"w": np.array(3)}, version=1)
    assert load_checkpoint(f"{url}/old")["w"] == 3
    with pytest.raises(NotFoundError, match="no checkpoint at"):
        load_checkpoint(f"{url}/absent")
