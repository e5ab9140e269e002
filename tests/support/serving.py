"""Servers for tests: the real command in a process, and the ASGI app in this one."""

import asyncio
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import islice

import numpy as np
from support.tiny_models import const, node

import tfthaw
from tfthaw import dtypes
from tfthaw.proto import DT_FLOAT, MetaGraphDef, VariableDef
from tfthaw.serve import create_app

_OF_A_MODEL = re.compile(r"$|:|/version|/labels|/metadata")
PATIENCE = 60  # seconds; only a test that fails waits that long


def eventually(check):
    deadline = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def _reserved_ports():
    """Ports that stay free until a server starts: above Ray's, and below those that the system hands out."""
    with ExitStack() as reservations:
        for port in range(21000, 32768):
            # Holding the UDP port of the same number keeps other test processes off it.
            reservation = reservations.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            try:
                reservation.bind(("127.0.0.1", port))
                socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                reservation.close()
            else:
                yield port


_PORTS = _reserved_ports()


def free_ports(count):
    return list(islice(_PORTS, count))


def encoded(body):
    return body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()


class Server:
    def __init__(self, *arguments):
        self.grpc_port, self.rest_port = free_ports(2)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        ports = [f"--port={self.grpc_port}", f"--rest_api_port={self.rest_port}"]
        command = [sys.executable, "-m", "tfthaw", "serve", *map(str, arguments), *ports]
        self.process = subprocess.Popen(command, stdout=self._output, stderr=self._output)

    def __enter__(self):
        eventually(lambda: "Serving REST" in self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._output.close()

    @property
    def output(self):
        return os.pread(self._output.fileno(), 2**24, 0).decode()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=PATIENCE)

    def request(self, path, body=None, headers=()):
        connection = self.connect()
        try:
            method = "GET" if body is None else "POST"
            connection.request(method, path, body if body is None else encoded(body), dict(headers))
            response = connection.getresponse()
            return response.status, json.loads(response.read())
        finally:
            connection.close()


class Client:
    """Calls an ASGI app. A reply is its status and its parsed body."""

    def __init__(self, app):
        self.app, self.service = app, app._service

    async def send(self, path, body=None, headers=(), method=None):
        scope = {
            "type": "http",
            "method": method or ("GET" if body is None else "POST"),
            "path": f"/v1/models/default{path}" if _OF_A_MODEL.match(path) else path,
            "headers": [(name.lower().encode(), value.encode()) for name, value in dict(headers).items()],
        }
        sent = []

        async def receive():
            return await body() if callable(body) else {"type": "http.request", "body": encoded(body)}

        async def send(event):
            sent.append(event)

        await self.app(scope, receive, send)
        self.headers, self.text = dict(sent[0]["headers"]), sent[1]["body"].decode()
        return sent[0]["status"], json.loads(self.text) if b"json" in self.headers[
            b"content-type"
        ] else self.text

    def __call__(self, *arguments, **named):
        return asyncio.run(self.send(*arguments, **named))

    def together(self, requests):
        async def all_at_once():
            return await asyncio.gather(*(self.send(*request) for request in requests))

        return asyncio.run(all_at_once())

    def poll(self):
        self.service.repository.poll()


@contextmanager
def client(model=None, **flags):
    """It polls only when it is told to."""
    app = create_app(model, **{"file_system_poll_wait_seconds": 1e6, **flags})
    try:
        yield Client(app)
    finally:
        app.close()


def write_adder(folder, addend, weights=1):
    """A SavedModel of y = x + addend, made without TensorFlow. The addend is a variable's mean."""
    floats = {"T": dtypes.float32}
    nodes = [
        node("x", "Placeholder", dtype=dtypes.float32, shape=(None,)),
        node("v", "VariableV2", dtype=dtypes.float32, shape=(weights,)),
        const("axis", np.int32(0)),
        node("mean", "Mean", "v", "axis", **floats),
        node("y", "AddV2", "x", "mean", **floats),
    ]
    meta = MetaGraphDef(
        meta_info_def={"tags": ["serve"]}, graph_def={"node": nodes, "versions": {"producer": 30}}
    )
    meta.collection_def["variables"].bytes_list.value.append(
        VariableDef(variable_name="v:0").SerializeToString()
    )
    signature = meta.signature_def["serving_default"]
    for infos, name in ((signature.inputs, "x"), (signature.outputs, "y")):
        infos[name].MergeFrom(
            type(infos[name])(name=f"{name}:0", dtype=DT_FLOAT, tensor_shape={"dim": [{"size": -1}]})
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    return tfthaw.save_model(folder, meta, {"v": np.full(weights, addend, np.float32)})
