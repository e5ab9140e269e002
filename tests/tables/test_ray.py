"""Scoring on a real Ray cluster of two nodes, on loopback."""

import os
import signal
import subprocess
import sys
import tempfile
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.cli import tfthaw as command
from support.tiny_models import node, placeholder, write_graph

import tfthaw
from tfthaw.tables.cluster import private_ray

ROWS = 400_000


@pytest.fixture(scope="module")
def home():
    """Ray keeps its files here. The name is short, because a socket's path has a limit."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        patch.dict(os.environ, HOME=folder, RAY_TMPDIR=folder, RAY_memory_monitor_refresh_ms="0"),
    ):
        os.environ.pop("RAY_ADDRESS", None)
        yield folder


@pytest.fixture(scope="module")
def address(home):
    from ray.cluster_utils import Cluster

    with private_ray():
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
            assert cluster.address.startswith("127.0.0.1:")
            yield cluster.address
        finally:
            cluster.shutdown()


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("rows"), np.arange(ROWS)
    pq.write_table(pa.table({"id": numbers.astype(str), "x": numbers + 1.0}), folder / "a.parquet")
    (folder / "b.csv").write_text("id;x\n007;1\n")
    return folder


def test_ray_and_one_machine_write_the_same_file(address, model, tables, tmp_path):
    arguments = ["predict", model, tables, "--signature", "checked", "--keep", "id", "--output"]
    assert command(*arguments, tmp_path / "local.csv").exit_code == 0
    result = command(*arguments, tmp_path / "ray.csv", "--ray", address)
    assert f"wrote {ROWS + 1:,} rows" in result.stdout, result.stderr
    assert (tmp_path / "ray.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()


def test_no_row_is_lost_or_doubled_when_a_worker_is_killed(address, tables, tmp_path):
    @tfthaw.register_op("Fragile", outputs={"y": "float32"})
    def fragile(x):
        from tfthaw.compile.calling import pickling

        (function,) = pickling._copies[os.getpid()].values()
        (tmp_path / f"worker-{os.getpid()}-{id(function)}-{function.origin.settings.threads}").touch()
        if ROWS // 2 in x and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return -x

    graph = write_graph(tmp_path / "g.pb", placeholder("x", (None,)), node("y", "Fragile", "x"))
    try:
        result = tfthaw.predict(
            graph, pq.read_table(tables / "a.parquet"), outputs=["y:0"], keep="x", ray=address
        )
    finally:
        tfthaw.unregister_op("Fragile")
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(result["x"], np.arange(ROWS) + 1)
    np.testing.assert_array_equal(result["y:0"], -np.arange(ROWS) - 1)
    _, workers, _, threads = zip(*(file.name.split("-") for file in tmp_path.glob("worker-*")), strict=True)
    assert len(set(workers)) == len(workers) > 1  # each loaded the model once
    assert set(threads) == {"1"}


def test_state_is_refused_before_ray_starts(model, tables):
    with pytest.raises(tfthaw.UnsupportedError, match="changes state"):
        tfthaw.predict(model, tables, signature="running", ray=True)


def test_a_private_ray_names_a_bad_row_as_one_machine_does(home, model, tmp_path):
    own, table = tempfile.mkdtemp(dir=home, prefix=""), tmp_path / "t.csv"
    table.write_text("id,x\n" + "a,1\n" * 70_000 + "b,\n")
    arguments = ["--ray", model, table, "--signature", "checked", "--output", tmp_path / "o.jsonl"]
    result = subprocess.run(
        [sys.executable, "-m", "tfthaw", "predict", *arguments],
        env=os.environ | {"RAY_TMPDIR": own},
        capture_output=True,
        text=True,
    )
    assert "t.csv, row 70001 (line 70002), column 'x': the cell is empty" in result.stderr
    assert result.returncode == 1 and list(tmp_path.iterdir()) == [table]
    logs = os.listdir(f"{own}/ray/session_latest/logs")
    assert "raylet.out" in logs and "dashboard.log" not in logs  # the process that reports usage never ran
