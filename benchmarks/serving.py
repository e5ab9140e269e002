"""Serving: `tfthaw serve` beside FastAPI with TensorFlow, and with tf2onnx's file in ONNX Runtime.

    python benchmarks/serving.py [--folder build/benchmark] [--models MLP ...] [--rounds 3] [--choices]

Needs wrk, and Linux. All of a model's servers run at once on loopback, and take turns under load. Every
server's reply is checked against TensorFlow's. With --choices, it compares HTTP servers and JSON parsers.
"""

import argparse
import asyncio
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

import tfthaw
from tfthaw.cores import usable_cores

HERE = Path(__file__).parent
ENVIRONMENT = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "ORT_DISABLE_TELEMETRY": "1"}
SECONDS = {"MLP": 2, "LSTM and GRU": 3, "MobileNetV2": 5}  # of one round
CONNECTIONS = 32
PATH = "/v1/models/default:predict"
OURS, GRPC, EMPTY = "tfthaw", "tfthaw, gRPC", "empty handler"
PEERS = {"FastAPI, TensorFlow": "tensorflow", "FastAPI, ONNX Runtime": "onnxruntime"}
WRK_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = io.open(%s):read("*a")
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration, latency:percentile(99), errors.status + errors.timeout)
end
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def started(*arguments, ready="ready", times=1, **variables):
    """A process with its children, from the time that it has printed `ready` that many times."""
    with tempfile.TemporaryFile() as log:
        command, environment = [sys.executable, *map(str, arguments)], ENVIRONMENT | variables
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            while (text := os.pread(log.fileno(), 2**20, 0).decode()).count(ready) < times:
                if process.poll() is not None:
                    sys.exit(text)
                time.sleep(0.1)
            time.sleep(0.5)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def cpu_seconds(process):
    """Of the process and its children."""
    total = 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = file.read_text().rpartition(")")[2].split()
            total += (int(fields[11]) + int(fields[12])) * (int(fields[2]) == process.pid)
    return total / os.sysconf("SC_CLK_TCK")


def wait_until_idle(process):
    """A server goes on with the requests that wrk has left behind."""
    before = -1
    while (now := cpu_seconds(process)) - before > 0.02:
        before = now
        time.sleep(0.15)


def wrk(port, script, seconds):
    """The number of replies, the seconds, and the 99th percentile of latency in seconds."""
    load = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=60s", "-s", script]
    output = subprocess.check_output(["wrk", *load, f"http://127.0.0.1:{port}{PATH}"], text=True)
    count, microseconds, p99, errors = map(float, output.splitlines()[-1].split())
    assert not errors, output
    return count, microseconds / 1e6, p99 / 1e6


async def grpc_load(port, request, seconds):
    """The same figures from a client in Python, which takes about as much CPU time as the server."""
    import grpc

    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
        times, start = [], time.perf_counter()

        async def caller():
            while (sent := time.perf_counter()) < start + seconds:
                await predict(request)
                times.append(time.perf_counter() - sent)

        await asyncio.gather(*(caller() for _ in range(CONNECTIONS)))
    return len(times), time.perf_counter() - start, np.percentile(times, 99)


def take_turns(loads, rounds, seconds):
    """For each name, the medians of requests a second, p99 in ms, and the server's CPU ms for a request."""
    samples = {name: [] for name in loads}
    for _ in range(rounds):
        for name, (process, load) in loads.items():
            before = cpu_seconds(process)
            count, duration, p99 = load(seconds)
            used = cpu_seconds(process) - before
            samples[name].append((count / duration, 1e3 * p99, 1e3 * used / max(count, 1)))
            wait_until_idle(process)
    return {name: np.median(rows, axis=0) for name, rows in samples.items()}


def request_files(folder, name):
    """One instance, as JSON and as a script for wrk."""
    instance = np.load(folder / f"{name}.npy")[:1]
    (body := folder / f"{name}.json").write_text(json.dumps({"instances": instance.tolist()}))
    (script := folder / f"{name}.lua").write_text(WRK_SCRIPT % json.dumps(str(body)))
    return instance, body, script


def measure(folder, name, rounds, worker_counts):
    from tfthaw.formats.tensors import from_array
    from tfthaw.proto import serving

    model, onnx = folder / name, folder / f"{name}.tf2onnx.onnx"
    instance, body, script = request_files(folder, name)
    (key,) = tfthaw.load(model).signatures["serving_default"].inputs
    message = serving.PredictRequest(model_spec={"name": "default"}, inputs={key: from_array(instance)})
    with ExitStack() as stack:
        servers, port, grpc_port = {}, free_port(), free_port()
        flags = [f"--rest_api_port={port}", f"--port={grpc_port}"]
        ours = stack.enter_context(started("-m", "tfthaw", "serve", model, *flags, ready="Serving REST"))
        servers[OURS, 1] = ours, port
        for peer, engine in PEERS.items():
            for workers in worker_counts:
                flags = ["--port", port := free_port(), "--workers", workers, "--no-access-log"]
                command = [
                    "-m",
                    "uvicorn",
                    "--app-dir",
                    HERE,
                    "--factory",
                    "serving_peers:fastapi_app",
                    *flags,
                ]
                variables = {"ENGINE": engine, "MODEL": str(model if engine == "tensorflow" else onnx)}
                variables |= {"DTYPE": instance.dtype.name, "INPUTS": str(folder / f"{name}.npy")}
                patience = ["--timeout-worker-healthcheck", 120]
                servers[peer, workers] = (
                    stack.enter_context(started(*command, *patience, times=workers, **variables)),
                    port,
                )

        def reply(port):
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{PATH}", body.read_bytes()) as response:
                return np.array(json.load(response)["predictions"])

        expected = reply(servers[next(iter(PEERS)), worker_counts[0]][1])
        for _, port in servers.values():
            np.testing.assert_allclose(reply(port), expected, atol=1e-3 * np.abs(expected).max())
        port = free_port()
        servers[EMPTY, 1] = stack.enter_context(started(HERE / "serving_peers.py", "granian", port)), port
        loads = {
            key: (process, lambda seconds, port=port: wrk(port, script, seconds))
            for key, (process, port) in servers.items()
        }
        loads[GRPC, 1] = (
            ours,
            lambda seconds: asyncio.run(grpc_load(grpc_port, message.SerializeToString(), seconds)),
        )
        return take_turns(loads, rounds, SECONDS[name])


def prepare(folder, names):
    """The SavedModels, a batch of inputs for each, and tf2onnx's files."""
    folder.mkdir(parents=True, exist_ok=True)
    if missing := [name for name in names if not (folder / f"{name}.npy").exists()]:
        script = "import sys, pathlib, keras_models\n"
        script += "for name in sys.argv[2:]: keras_models.export(name, pathlib.Path(sys.argv[1]))"
        subprocess.run(
            [sys.executable, "-c", script, folder, *missing], cwd=HERE, env=ENVIRONMENT, check=True
        )
    for name in names:
        if not (onnx := folder / f"{name}.tf2onnx.onnx").exists():
            command = [
                sys.executable,
                "-m",
                "tf2onnx.convert",
                "--saved-model",
                folder / name,
                "--output",
                onnx,
            ]
            subprocess.run(command, env=ENVIRONMENT, check=True, capture_output=True)


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def report(results):
    print("| Model | Server | Workers | Requests/s | p99 (ms) | CPU for a request (ms) |")
    print("|---|---|---:|---:|---:|---:|")
    ratios = {peer: [] for peer in PEERS}
    for name, figures in results.items():
        for server in (OURS, *PEERS, GRPC, EMPTY):
            best = max((key for key in figures if key[0] == server), key=lambda key: figures[key][0])
            print(f"| {name} | {server} | {best[1]} | {' | '.join(map(figure, figures[best]))} |")
            ratios.get(server, []).append(figures[OURS, 1][0] / figures[best][0])
    for peer, each in ratios.items():
        print(f"\n{statistics.geometric_mean(each):.2f} times {peer}: {', '.join(map(figure, each))}")


def compare_choices(folder, rounds):
    import orjson

    from tfthaw.serve import json_text

    print("| Microseconds to an array | json | orjson | tfthaw, on simdjson |\n|---|---:|---:|---:|")
    for name in SECONDS:
        instance, body, _ = request_files(folder, name)
        text, times = body.read_bytes(), []
        for parse in (json.loads, orjson.loads, json_text.parse):

            def to_array(parse=parse, text=text, dtype=instance.dtype):
                return np.asarray(parse(text)["instances"], dtype)

            count = max(10**6 // len(text), 1)
            times.append(1e6 * min(timeit.repeat(to_array, number=count, repeat=10)) / count)
        print(f"| {name} | {' | '.join(map(figure, times))} |")
    print("\n| Empty handler | Requests/s | p99 (ms) | CPU for a request (ms) |\n|---|---:|---:|---:|")
    with ExitStack() as stack:
        loads = {}
        for kind in ("granian", "granian-asgi", "uvicorn"):
            process = stack.enter_context(started(HERE / "serving_peers.py", kind, port := free_port()))
            loads[kind] = process, lambda seconds, port=port: wrk(port, folder / "MLP.lua", seconds)
        for kind, figures in take_turns(loads, rounds, 2).items():
            print(f"| {kind} | {' | '.join(map(figure, figures))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "benchmark")
    parser.add_argument("--models", nargs="+", default=list(SECONDS), choices=list(SECONDS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--choices", action="store_true")
    arguments = parser.parse_args()
    print(f"Load average at the start: {os.getloadavg()[0]:.2f}\n")
    prepare(where := arguments.folder.absolute(), arguments.models)
    if arguments.choices:
        compare_choices(where, arguments.rounds)
    else:
        counts = sorted({1, usable_cores()})
        report({name: measure(where, name, arguments.rounds, counts) for name in arguments.models})
