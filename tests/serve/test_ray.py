"""The recipe for Ray Serve, on a Ray of one node that listens on loopback."""

import json
import os
import runpy
import tempfile
import urllib.request
from pathlib import Path
from unittest.mock import patch

from support.serving import PATIENCE, eventually, free_ports, write_adder

from tfthaw.tables.cluster import private_ray

RECIPE = Path(__file__).parents[2] / "examples" / "ray_serve.py"
PATIENT_RAY = {  # on a busy machine, Ray would kill a proxy that is still starting
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": str(PATIENCE),
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": str(PATIENCE),
    "RAY_memory_monitor_refresh_ms": "0",
}


def test_replicas_answer_and_follow_new_versions(tmp_path):
    write_adder(tmp_path / "1", 1)
    (port,) = free_ports(1)

    def predict():
        url = f"http://127.0.0.1:{port}/v1/models/adder:predict"
        with urllib.request.urlopen(url, b'{"instances": [1]}', PATIENCE) as response:
            return json.load(response)["predictions"]

    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home,  # short, for its sockets
        patch.dict(os.environ, PATIENT_RAY, HOME=home, RAY_TMPDIR=home),
        private_ray(),
    ):
        import ray
        from ray import serve

        try:
            ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False)
            serve.start(http_options={"host": "127.0.0.1", "port": port})
            build = runpy.run_path(str(RECIPE))["build"]
            serve.run(build({"model_name": "adder", "model_base_path": str(tmp_path), "replicas": "2"}))
            assert serve.status().applications["default"].deployments["tfthaw"].replica_states == {
                "RUNNING": 2
            }
            assert predict() == [2]
            write_adder(tmp_path / "2", 2)
            eventually(lambda: all(predict() == [3] for _ in range(8)))
        finally:
            ray.shutdown()
