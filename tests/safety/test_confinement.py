"""What a model cannot make tfthaw do. Every file that stands for a secret is made in the test's folder."""

import json
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support import cli

import tfthaw
from fuzz.graph_seeds import FLOAT, TEXT, const, meta_graph, node, seed_graphs
from fuzz.graphs import write_model
from tfthaw.formats.ckpt.state import places
from tfthaw.formats.confinement import inside
from tfthaw.graph.op_signatures import standard_op_defs
from tfthaw.ops.registry import all_ops

SECRET = b"the secret"
X = np.ones((1, 2), np.float32)


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_bytes(SECRET)
    return tmp_path / "secret"


def reading(name):
    meta = meta_graph(const("path", os.fsencode(name)), node("y", "ReadFile", "path"))
    if name == "words.txt":
        meta.asset_file_def.add(filename=name, tensor_info={"name": "path:0"})
    return meta


def result(model):
    return tfthaw.load(model).compile()(x=X)["y"]


def assert_nothing_leaks(model, folder):
    with pytest.raises(tfthaw.UnsupportedError, match=r"outside the model's own|outside its own"):
        result(model)
    outputs = [cli.tfthaw("show", model, "--values", "--all").output, cli.tfthaw("verify", model).output]
    for name in ("out.onnx", "out.pb", "out.npz"):
        outputs.append(cli.tfthaw("convert", model, folder / name).output)
    outputs.append(cli.tfthaw("edit", model, folder / "edited", "--cast", "float32").output)
    written = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    assert not any(SECRET in data for data in [*written, *map(str.encode, outputs)])


@pytest.mark.parametrize("name", ["{}", "../secret", "assets/../../secret", "file://{}", ".git/config"])
def test_a_name_in_the_graph_reads_nothing_outside(tmp_path, secret, name):
    model = write_model(tmp_path / "model", reading(name.format(secret)))
    (model / ".git").mkdir()
    (model / ".git" / "config").write_bytes(SECRET)
    with pytest.raises(tfthaw.TfthawError, match=r"outside|missing"):
        result(model)


def test_a_name_that_is_computed_or_fed_reads_nothing_outside(tmp_path, secret):
    function = tfthaw.load(write_model(tmp_path / "model", reading("words.txt"))).compile(inputs=["path:0"])
    assert function("assets/words.txt")["y"] == b"w\nkeys\n"
    with pytest.raises(tfthaw.UnsupportedError, match="outside"):
        function(str(secret))


@pytest.mark.parametrize("link", ["file", "relative", "folder", "hidden", "graph too"])
def test_links_that_an_archive_brings_are_not_followed(tmp_path, secret, link):
    model = write_model(tmp_path / "model", reading("words.txt"))
    asset = model / "assets" / "words.txt"
    asset.unlink()
    if link == "folder":
        asset.parent.rmdir()
        asset.parent.symlink_to(tmp_path / "private")
        (tmp_path / "private").mkdir()
        secret.rename(tmp_path / "private" / "words.txt")
    elif link == "hidden":
        asset.symlink_to(secret.rename(model / ".netrc"))
    else:
        asset.symlink_to("../../secret" if link == "relative" else secret)
    if link == "graph too":
        (model / "saved_model.pb").symlink_to((model / "saved_model.pb").rename(tmp_path / "graph"))
    (tmp_path / "out").mkdir()
    assert_nothing_leaks(model, tmp_path / "out")
    assert tfthaw.load(model).assets[0].path is None


def test_saving_copies_no_stray_link_and_only_the_tensors_of_a_linked_shard(tmp_path, secret):
    model = write_model(tmp_path / "model", reading("words.txt"))
    shard = tfthaw.load_checkpoint(model).files[1]
    secret.write_bytes(shard.read_bytes() + SECRET)
    shard.unlink()
    shard.symlink_to(secret)
    saved = tfthaw.load(model).save(tmp_path / "saved")
    assert not tfthaw.diff(model, saved)
    assert SECRET not in tfthaw.load_checkpoint(saved).files[1].read_bytes()
    (model / "README").symlink_to(secret)
    with pytest.warns(UserWarning, match="README"):
        assert not os.path.lexists(tfthaw.load(model).save(tmp_path / "again") / "README")
    (model / "assets" / "notes").symlink_to(secret)
    with pytest.raises(tfthaw.UnsupportedError, match="notes is a link"):
        tfthaw.load(model).save(tmp_path / "never")


STORES = {
    "mirror": lambda name, number: f"elsewhere/{name}",
    "flat": lambda name, number: f"cache/blobs/{number}",
    "by digest": lambda name, number: f".dvc/{number:02}/{number:030x}",
    "inside": lambda name, number: f"model/..2024_01_01/{name}",
}


@pytest.mark.parametrize("store", STORES)
def test_links_of_a_store_are_followed(tmp_path, store):
    model = write_model(tmp_path / "model", reading("words.txt"))
    for number, file in enumerate([file for file in model.rglob("*") if file.is_file()]):
        if store != "by digest" or file.suffix != ".pb":
            stored = tmp_path / STORES[store](file.relative_to(model), number)
            stored.parent.mkdir(parents=True, exist_ok=True)
            file.symlink_to(file.rename(stored))
    (tmp_path / "link").symlink_to(model)
    for path in (model, tmp_path / "link"):
        assert result(path) == b"w\nkeys\n"
        assert result(tfthaw.load(path).save(tmp_path / f"{path.name} copy")) == b"w\nkeys\n"


def test_an_asset_that_is_a_pipe_is_not_waited_for(tmp_path):
    model = write_model(tmp_path / "model", reading("words.txt"))
    (model / "assets" / "words.txt").unlink()
    os.mkfifo(model / "assets" / "words.txt")
    with pytest.raises(tfthaw.NotFoundError):
        result(model)


@pytest.mark.parametrize("named", ["../other/ckpt", "{}/other/ckpt", "a/../../other/ckpt"])
def test_a_state_file_leads_nowhere_else(tmp_path, named):
    tfthaw.save_checkpoint(tmp_path / "other" / "ckpt", {"secret": 1})
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "checkpoint").write_text(f'model_checkpoint_path: "{named.format(tmp_path)}"')
    with pytest.raises(tfthaw.NotFoundError, match="not in that folder"):
        tfthaw.load_checkpoint(tmp_path / "run")


def test_no_op_that_runs_code_or_reaches_outside_is_implemented():
    pattern = "PyFunc|^Save|^Restore|WriteFile|Checkpoints|MatchingFiles|ImmutableConst|Reader|Rpc"
    pattern += "|(Record|TextLine|CSV|Sql|LMDB|Load|Generator|Register)Dataset|DatasetToTFRecord"
    pattern += "|Snapshot.|DataService"
    pattern += "|DatasetFromGraph|Send|Recv|Remote|Collective|^Abort|LoadAndRemap|DebugIdentityV"
    dangerous = set(filter(re.compile(pattern).search, standard_op_defs()))
    assert len(dangerous) > 100
    assert not dangerous & all_ops().keys()


def test_a_model_writes_and_prints_nothing(tmp_path, capfd):
    target = tmp_path / "written"
    nodes = [const("path", os.fsencode(target)), const("url", os.fsencode(f"file://{target}"))]
    printing = [
        node("log", "PrintV2", "url", output_stream=f"file://{target}"),
        node("y", "Print", "x", "path", "^log", T=FLOAT, U=[TEXT]),
    ]
    np.testing.assert_array_equal(result(write_model(tmp_path / "a", meta_graph(*nodes, *printing))), X)
    writing = [node("write", "WriteFile", "path", "path"), node("y", "Identity", "x", "^write", T=FLOAT)]
    with pytest.raises(tfthaw.UnsupportedError, match="WriteFile"):
        result(write_model(tmp_path / "b", meta_graph(*nodes, *writing)))
    assert not target.exists()
    assert capfd.readouterr() == ("", "")


NASTY = "\x1b]0;t\x07\x1b[2J\x9b\r\u202e[link=x][bold]\ntfthaw: ../../up"


@pytest.mark.parametrize("runs", [True, False])
def test_names_steer_no_terminal_and_become_no_path(tmp_path, monkeypatch, runs):
    inner = NASTY.replace(":", "")
    meta = meta_graph(
        const(inner, NASTY.encode()),
        node("y", "Identity" if runs else NASTY.replace(".", ""), inner, T=TEXT),
        node(f"v{inner}", "VariableV2", dtype=FLOAT, shape=()),
    )
    meta.meta_info_def.tags[:] = [NASTY]
    meta.meta_info_def.tensorflow_version = NASTY
    signature = meta.signature_def[NASTY]
    signature.method_name = NASTY
    signature.inputs[NASTY].name, signature.outputs[NASTY].name = "x:0", "y:0"
    del meta.signature_def["serving_default"]
    meta.asset_file_def.add(filename=NASTY, tensor_info={"name": "unused:0"})
    folder = tmp_path / "a" / "b" / "c"
    model, other = write_model(folder / "model", meta), write_model(folder / "other", seed_graphs()[0])
    tfthaw.save_checkpoint(model / "variables" / "variables", {NASTY: 1.0, "/abs": 2}, overwrite=True)
    monkeypatch.chdir(folder)
    (folder / "rows.json").write_text(json.dumps({NASTY: [[1, 2]]}))
    values = "model/variables/variables"
    commands = [
        *(
            ["show", model, *options]
            for options in ([], ["--all", "--values"], ["--only", "nodes"], ["--json"])
        ),
        ["show", model, "--tags", "none"],
        ["verify", model],
        *(["diff", model, other, *options] for options in (["--all"], ["--json"])),
        *(["run", model, "-i", "rows.json", *more] for more in ([], ["--json"], ["-o", "results.npz"])),
        ["run", model, "-i", "wrong=1"],
        ["run", model, "--signature", "none"],
        *(["convert", model, f"out.{suffix}"] for suffix in ("onnx", "pb", "npz", "safetensors", "ckpt")),
        ["edit", values, "edited", "--drop", "bold"],
        ["average", values, values, "-o", "mean"],
        ["average", values, other, "-o", "unlike"],
        ["predict", model, "rows.json", "--output", "scored.csv"],
    ]
    for arguments in commands:
        outcome = cli.tfthaw(*arguments)
        assert outcome.output.replace("\n", "").isprintable(), arguments
        assert "\ntfthaw: ../" not in outcome.output, arguments
    assert {path for path in tmp_path.rglob("*") if not path.is_relative_to(folder)} == {*folder.parents[:2]}
    for archive in folder.glob("*.npz"):
        assert not any(re.search(r"^/|(^|/)\.\./", name) for name in zipfile.ZipFile(archive).namelist())


WATCHED = """
import os, stat, sys, threading

def sockets():
    links = set()
    for name in os.listdir("/proc/self/fd"):
        try:
            links.add(os.readlink(f"/proc/self/fd/{name}"))
        except OSError:
            pass
    return {link for link in links if link.startswith("socket:")}

inherited, seen, done = sockets(), set(), threading.Event()

def watch():
    while not done.wait(0.001):
        seen.update(sockets() - inherited)

def audit(event, arguments):
    starts = event.startswith(("socket.", "subprocess.", "os.system", "os.exec", "os.posix_spawn"))
    if starts or event == "pickle.find_class":
        seen.add(event)
    is_pipe = event == "open" and type(arguments[0]) is int and stat.S_ISFIFO(os.fstat(arguments[0]).st_mode)
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not is_pipe:  # verify has a child
        seen.add(f"wrote {arguments[0]}")

sys.addaudithook(audit)
watcher = threading.Thread(target=watch)
watcher.start()
try:
    import tfthaw
    for path in sys.argv[1:]:
        tfthaw.load(path).compile()(x=[[1, 2], [3, 4]])
        tfthaw.verify(path)
finally:
    done.set()
    watcher.join()
print(sorted(seen | sockets() - inherited), os.environ["ORT_DISABLE_TELEMETRY"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it lists descriptors in /proc")
def test_importing_and_running_opens_no_socket_and_writes_no_file(tmp_path):
    models = [write_model(tmp_path / str(number), meta) for number, meta in enumerate(seed_graphs())]
    home = tmp_path / "home"
    home.mkdir()
    environment = {**os.environ, "HOME": str(home), "TMPDIR": str(home)}
    command = [sys.executable, "-B", "-c", WATCHED, *models]
    done = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)
    assert (done.stdout, done.stderr, list(home.iterdir())) == ("[] 1\n", "", [])


def test_usage_reports_are_switched_off_before_onnx_runtime_loads():
    """The import is stopped at that moment, so the library never loads without the setting."""
    script = """
import os, sys
def audit(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(audit)
del os.environ["ORT_DISABLE_TELEMETRY"]
import tfthaw.compile.compiler
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "1\n"


@pytest.mark.parametrize("name", ["%2e%2e/secret", "a/.%2E%2f..%2fsecret"])
def test_a_name_that_a_web_server_would_read_as_a_way_up_is_refused(tmp_path, name):
    assert inside(tmp_path, name) is None
    assert not any("%" in part for place in places(name, str(tmp_path)) for part in place)
