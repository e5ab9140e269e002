"""Runs both protocols in one process, until a signal stops it."""

import asyncio
import gc
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tfthaw.errors import InputError
from tfthaw.serve.allocator import keep_freed_memory
from tfthaw.serve.grpc_server import credentials, grpc_server
from tfthaw.serve.http_server import http_server
from tfthaw.serve.options import Options
from tfthaw.serve.rest import Rest
from tfthaw.serve.service import Service
from tfthaw.serve.status import log

GRPC_PORT, REST_PORT = 8500, 8501
MIN_GRACE_SECONDS = 30  # for the requests in flight, after a signal
FLUSH_SECONDS = 0.1  # Granian does not say when it has sent a reply
# A thread that loads a version holds the GIL this long each time that a request asks for it. Python's
# default is ten times as much.
SWITCH_SECONDS = 0.0005


class Listening(NamedTuple):
    host: str  # as it is written in a URL
    grpc_port: int  # 0 if it is off
    rest_port: int

    @property
    def own_host(self) -> str:
        """How this machine reaches the server."""
        return {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(self.host, self.host)


def run(options: Options, announce: Callable[[Service, Listening], None]) -> None:
    """Load the models, and only then open the ports. `announce` is called when they are open."""
    grpc_port, rest_port = _ports(options)
    address = _check_address(options.host, [grpc_port, rest_port])
    listening = Listening(f"[{address}]" if ":" in address else address, grpc_port, rest_port)
    with _tuned_interpreter(), asyncio.Runner(loop_factory=_new_loop) as runner:
        service = Service(options)
        keep_freed_memory()
        runner.run(_serve(service, listening, announce))


@contextmanager
def _tuned_interpreter() -> Iterator[None]:
    before = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()  # a full collection holds up every request, so spare it the modules
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(before)


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def _ports(options: Options) -> tuple[int, int]:
    """With TensorFlow Serving's flags the defaults are its own: gRPC is on, and REST is off."""
    if options.model and options.port is None and options.rest_api_port is None:
        return GRPC_PORT, REST_PORT
    grpc_port = GRPC_PORT if options.port is None and not options.model else options.port or 0
    rest_port = options.rest_api_port or 0
    if not (grpc_port or rest_port or options.grpc_socket_path):
        raise InputError("Nothing would listen. Give --port, --rest_api_port or --grpc_socket_path.")
    if grpc_port and grpc_port == rest_port:
        raise InputError("--rest_api_port cannot be the same as --port.")
    return grpc_port, rest_port


def _check_address(host: str, ports: list[int]) -> str:
    """The host's address. Granian would share a port with a server that has it already."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host} is not an address of this machine: {error}.") from None
    family, *_, (address, *_) = min(found)
    for port in filter(None, ports):
        try:
            socket.create_server((address, port), family=family).close()
        except (OSError, OverflowError) as error:
            reason = str(getattr(error, "strerror", error)).partition(" (")[0]
            raise InputError(f"Cannot listen on {host}, port {port}: {reason}. Choose another.") from None
    return str(address)


def _accepts(listening: Listening) -> bool:
    """Granian does not say when it listens."""
    with (
        suppress(OSError),
        socket.create_connection((listening.own_host.strip("[]"), listening.rest_port), 1),
    ):
        return True
    return False


async def _serve(
    service: Service, listening: Listening, announce: Callable[[Service, Listening], None]
) -> None:
    options, loop, stop = service.options, asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))

    rest = Rest(service)
    rpc, secrets = grpc_server(service), credentials(options)
    targets = [f"{listening.host}:{listening.grpc_port}"] if listening.grpc_port else []
    targets += [f"unix:{options.grpc_socket_path}"] if options.grpc_socket_path else []
    for target in targets:
        try:
            rpc.add_secure_port(target, secrets) if secrets else rpc.add_insecure_port(target)
        except RuntimeError:
            raise InputError(
                f"gRPC cannot listen on {target}{' with this key and certificate' * bool(secrets)}."
            ) from None
    await rpc.start()
    http = http_server(rest.handle, listening.host.strip("[]"), listening.rest_port)
    waiting = [asyncio.create_task(stop.wait())]
    if listening.rest_port:
        waiting.append(asyncio.create_task(http.serve()))
        while not (any(task.done() for task in waiting) or _accepts(listening)):
            await asyncio.sleep(0.005)
    if not any(task.done() for task in waiting):
        announce(service, listening)
    done, _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)

    service.is_stopping = True
    log.info("Stopping, after the requests in flight: %d", service.in_flight)
    stop.clear()
    grace = max(options.rest_api_timeout_in_ms / 1000, MIN_GRACE_SECONDS)
    http.stop()  # type: ignore[no-untyped-call]
    rpc_stopped, deadline = asyncio.create_task(rpc.stop(grace)), time.monotonic() + grace
    while True:  # a second signal ends the wait
        is_idle = not service.in_flight and rpc_stopped.done()
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), FLUSH_SECONDS)
        if (is_idle and not service.in_flight) or stop.is_set() or time.monotonic() > deadline:
            break
    service.close()
    for task in done:
        task.result()
