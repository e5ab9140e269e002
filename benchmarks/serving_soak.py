"""A soak of `tfthaw serve`: mixed shapes, bad requests, and a new version every few seconds, on loopback.

    python benchmarks/serving_soak.py [--minutes 10] [--rate 40] [-- FLAGS OF THE SERVER]

Prints the server's memory and threads as it goes. It fails if a good request fails or gets a wrong value,
if a bad one gets the wrong code, or if memory grows. Needs Linux.
"""

import argparse
import gzip
import http.client
import json
import shutil
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
from serving import PATH, free_port, started

import tfthaw
from tfthaw import dtypes
from tfthaw.formats.attrs import from_python
from tfthaw.formats.tensors import from_array, to_array
from tfthaw.proto import MetaGraphDef, NodeDef, VariableDef, serving

WIDTH, HIDDEN = 64, 16384  # 8 MiB of weights, so that a version that stays in memory shows
VERSION_SECONDS = 3
CLIENTS = 4
MAX_GROWTH = 1.1  # from the second quarter of the run to the last


def write_version(folder, number):
    """y is the mean of x along its last axis, plus the version's number."""

    def node(name, op, *inputs, **attrs):
        attrs = attrs or {"T": dtypes.float32}
        return NodeDef(name=name, op=op, input=inputs, attr={k: from_python(v) for k, v in attrs.items()})

    weights = {
        "first": np.full((WIDTH, HIDDEN), 1 / WIDTH, np.float32),
        "second": np.full((HIDDEN, WIDTH), 1 / HIDDEN, np.float32),
        "number": np.array(number, np.float32),
    }
    nodes = [node(name, "VariableV2", dtype=dtypes.float32, shape=w.shape) for name, w in weights.items()]
    nodes += [
        node("x", "Placeholder", dtype=dtypes.float32, shape=(None, None, WIDTH)),
        node("hidden", "BatchMatMulV2", "x", "first"),
        node("mean", "BatchMatMulV2", "hidden", "second"),
        node("y", "AddV2", "mean", "number"),
    ]
    meta = MetaGraphDef(
        meta_info_def={"tags": ["serve"]},
        graph_def={"node": nodes, "versions": {"producer": 30}},
        signature_def={
            "serving_default": {"inputs": {"x": {"name": "x:0"}}, "outputs": {"y": {"name": "y:0"}}}
        },
    )
    listed = [VariableDef(variable_name=f"{name}:0").SerializeToString() for name in weights]
    meta.collection_def["variables"].bytes_list.value.extend(listed)
    return tfthaw.save_model(folder, meta, weights)


def publish_versions(scratch, base, end):
    """Each is copied slowly, in place. Every fifth stays cut short."""
    number = 1
    while time.monotonic() + VERSION_SECONDS < end:
        number += 1
        source = write_version(scratch / str(number), number)
        for file in sorted(path for path in source.rglob("*") if path.is_file()):
            target, data = base / str(number) / file.relative_to(source), file.read_bytes()
            target.parent.mkdir(parents=True, exist_ok=True)
            for size in [len(data) // 2, len(data)][: 1 + bool(number % 5)]:
                target.write_bytes(data[:size])
                time.sleep(0.1)
        shutil.rmtree(source)
        shutil.rmtree(base / str(number - 10), ignore_errors=True)
        time.sleep(VERSION_SECONDS - 0.6)
    return number


def send_requests(seed, rest_port, grpc_port, rate, end):
    rng, tally, versions = np.random.default_rng(seed), Counter(), set()
    connection = http.client.HTTPConnection("127.0.0.1", rest_port, timeout=60)
    rpc = grpc.insecure_channel(f"127.0.0.1:{grpc_port}").unary_unary(
        "/tensorflow.serving.PredictionService/Predict"
    )

    def post(body, path=PATH, **headers):
        connection.request("POST", path, body, {k.replace("_", "-"): v for k, v in headers.items()})
        response = connection.getresponse()
        return response.status, json.load(response)

    def good(x):
        if (way := rng.integers(3)) == 0:
            request = serving.PredictRequest(model_spec={"name": "default"}, inputs={"x": from_array(x)})
            y = to_array(
                serving.PredictResponse.FromString(rpc(request.SerializeToString(), 60)).outputs["y"]
            )
        else:
            body = json.dumps({"instances": x.tolist()}).encode()
            status, reply = post(body) if way == 1 else post(gzip.compress(body, 1), content_encoding="gzip")
            assert status == 200, reply
            y = np.array(reply["predictions"])
        added = y - x.mean(-1, keepdims=True)
        versions.add(version := round(added.flat[0]))
        assert y.shape == x.shape and np.allclose(added, version, atol=1e-2) and version % 5

    def hang_up(x):
        with socket.create_connection(("127.0.0.1", rest_port)) as other:
            other.sendall(f"POST {PATH} HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\n[1,".encode())
        return 400, None

    bad = [
        lambda x: post(json.dumps({"instances": x[..., 1:].tolist()})),
        lambda x: post(json.dumps({"instances": x.tolist()})[:-5]),
        lambda x: post(json.dumps({"instances": [*x.tolist(), [1]]})),
        lambda x: post(json.dumps({"instances": [["a"]], "signature_name": str(x.sum())})),
        lambda x: post("{}", f"/v1/models/default/labels/{x.sum()}:predict"),
        lambda x: post("[" * 5000),
        hang_up,
    ]
    while time.monotonic() < end:
        # Some lack an axis of the signature's, which the graph can do without.
        x = rng.random((*rng.integers(1, 9, 1 + (rng.random() < 0.9)), WIDTH), np.float32)
        is_good = rng.random() < 0.8
        try:
            if is_good:
                good(x)
            else:
                assert (answer := rng.choice(bad)(x))[0] == 400, answer
            tally["good" if is_good else "bad"] += 1
        except Exception as error:
            if not tally["failed"]:
                print("FAILED:", repr(error)[:300], flush=True)
            tally["failed"] += 1
            connection.close()
        time.sleep(rng.exponential(CLIENTS / rate))
    return tally, versions


def soak(scratch, minutes, rate, flags):
    write_version(scratch / "base" / "1", 1)
    rest_port, grpc_port = free_port(), free_port()
    flags = [
        f"--model_base_path={scratch / 'base'}",
        f"--rest_api_port={rest_port}",
        f"--port={grpc_port}",
        *flags,
    ]
    with (
        started("-m", "tfthaw", "serve", *flags, ready="Serving REST") as server,
        ThreadPoolExecutor(1 + CLIENTS) as pool,
    ):
        end, memory = time.monotonic() + 60 * minutes, []
        published = pool.submit(publish_versions, scratch, scratch / "base", end)
        clients = [
            pool.submit(send_requests, seed, rest_port, grpc_port, rate, end) for seed in range(CLIENTS)
        ]
        while time.monotonic() < end:
            time.sleep(1)
            status = dict(
                line.split(":", 1) for line in Path(f"/proc/{server.pid}/status").read_text().splitlines()
            )
            memory.append(int(status["VmRSS"].split()[0]) / 1024)
            if len(memory) % 30 == 0:
                print(
                    f"{len(memory):4} s  {np.median(memory[-30:]):.0f} MiB  {int(status['Threads'])} threads",
                    flush=True,
                )
        tallies, versions = zip(*(client.result() for client in clients), strict=True)
    tally, quarters = sum(tallies, Counter()), [np.median(part) for part in np.array_split(memory, 4)]
    print(f"{tally['good']:,} good requests, {tally['bad']:,} bad, {tally['failed']} failed")
    print(f"{len(set().union(*versions))} versions answered, of {published.result()}, a fifth of them broken")
    print("Median MiB in each quarter:", *(f"{size:.0f}" for size in quarters))
    return not tally["failed"] and quarters[3] <= MAX_GROWTH * quarters[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=float, default=40, help="requests a second, at most")
    parser.add_argument("flags", nargs="*")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "base").mkdir()
        sys.exit(not soak(Path(folder), arguments.minutes, arguments.rate, arguments.flags))
