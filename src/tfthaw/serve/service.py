"""What both protocols share: the models, the threads that run them, and the limits on waiting requests."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tfthaw.cores import usable_cores
from tfthaw.errors import TfthawError
from tfthaw.proto import serving
from tfthaw.runtime.stopping import Stopper
from tfthaw.serve.batching import Batcher
from tfthaw.serve.config import Source, read_config, sources_of_options
from tfthaw.serve.endpoint import Arrays
from tfthaw.serve.inference import Call, Job
from tfthaw.serve.metrics import Metrics
from tfthaw.serve.options import Options
from tfthaw.serve.repository import Repository
from tfthaw.serve.status import StatusError, log, public_error

T = TypeVar("T")

SMALL_BYTES = 2**15  # of a request or a reply that the event loop converts itself
REQUESTS_IN_MEMORY = 4  # all that are held together may have this many times the bytes of the largest
MIN_HELD_BYTES = 2**26
MIN_THREADS = 4  # so that a few long calls do not hold up all others
MAX_LOGGED_FAILURES = 20  # in a second


class Ticket:
    """One request's share of the limits, and what the metrics and the log say about it."""

    __slots__ = ("api", "held_bytes", "model", "protocol", "start")

    def __init__(self, protocol: str, api: str = "") -> None:
        self.protocol, self.api, self.model = protocol, api, ""
        self.held_bytes, self.start = 0, time.perf_counter()


class Service:
    """Making one loads the models. Its coroutines run on one event loop."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.metrics = Metrics()
        self.is_stopping = False
        self.in_flight = self._queued = self._held_bytes = 0
        self._max_held_bytes = max(REQUESTS_IN_MEMORY * options.max_request_bytes, MIN_HELD_BYTES)
        self._logged_second = self._logged_failures = 0
        threads = options.tensorflow_inter_op_parallelism or max(usable_cores(), MIN_THREADS)
        self._runners = ThreadPoolExecutor(threads, "tfthaw-run")
        self._converter = ThreadPoolExecutor(
            1, "tfthaw-convert"
        )  # its work holds the GIL, so more would not help
        # Calls that wait for a compile, as those with a wrong shape may, must not take the threads of others.
        self._compilers = ThreadPoolExecutor(1, "tfthaw-compile")
        self._run = self._run_alone
        if options.enable_batching:
            file, kind = options.batching_parameters_file, serving.BatchingParameters
            self._run = Batcher(read_config(kind, file) if file else kind(), self._run_alone).run

        self._sources: list[Source] = sources_of_options(options)
        self.repository = Repository(options)
        will_retry = options.file_system_poll_wait_seconds > 0 and all(s.is_base_path for s in self._sources)
        self.repository.configure(self._sources, must_load=not will_retry)
        self._closed = threading.Event()
        self._config_complaint = ""
        self._repeat(self.repository.poll, options.file_system_poll_wait_seconds)
        if options.model_config_file:
            self._repeat(self._reread_config, options.model_config_file_poll_wait_seconds)

    def _repeat(self, work: Callable[[], None], seconds: float) -> None:
        def loop() -> None:
            while not self._closed.wait(seconds):
                try:
                    work()
                except Exception:
                    log.exception("Polling failed, and will be tried again.")

        if seconds > 0:
            threading.Thread(target=loop, name="tfthaw-poll", daemon=True).start()

    def _reread_config(self) -> None:
        try:
            if (sources := sources_of_options(self.options)) != self._sources:
                self.repository.configure(sources, must_load=False)
                self._sources = sources
                log.info("Applied the changes to %s", self.options.model_config_file)
            self._config_complaint = ""
        except TfthawError as error:
            if str(error) != self._config_complaint:
                log.error("The last good config stays in force. %s", error)
            self._config_complaint = str(error)

    def close(self) -> None:
        self._closed.set()
        for pool in (self._runners, self._converter, self._compilers):
            pool.shutdown(wait=False, cancel_futures=True)

    @property
    def is_ready(self) -> bool:
        return self.repository.is_ready and not self.is_stopping

    def admit(self, protocol: str, api: str = "") -> Ticket:
        """Each ticket must be given back to `release`."""
        self.in_flight += 1
        return Ticket(protocol, api)

    def hold(self, ticket: Ticket, size: int) -> None:
        """Count more bytes as the request's. The last of the room is kept for small requests."""
        ticket.held_bytes += size
        self._held_bytes += size
        spare = 0 if ticket.held_bytes > SMALL_BYTES else MIN_HELD_BYTES
        if self._held_bytes > self._max_held_bytes + spare and self._held_bytes > ticket.held_bytes:
            raise StatusError(serving.UNAVAILABLE, "The server holds too many bytes of requests. Try again.")

    def release(self, ticket: Ticket, error: StatusError | None) -> None:
        self.in_flight -= 1
        self._held_bytes -= ticket.held_bytes
        model = (
            ticket.model if ticket.model in self.repository.models else ""
        )  # clients can invent any number
        if error is not None:
            self.metrics.requests[model, error.code] += 1
            self._log_failure(ticket, error)
        elif ticket.api:
            self.metrics.requests[model, serving.OK] += 1
            self.metrics.latency[model, ticket.api, ticket.protocol].add(time.perf_counter() - ticket.start)

    def _log_failure(self, ticket: Ticket, error: StatusError) -> None:
        if (second := int(time.monotonic())) != self._logged_second:
            self._logged_second, self._logged_failures = second, 0
        self._logged_failures += 1
        if self._logged_failures <= MAX_LOGGED_FAILURES:
            more = " (no more failures are logged for a second)" * (
                self._logged_failures == MAX_LOGGED_FAILURES
            )
            what = " ".join(filter(None, (ticket.protocol, ticket.api, ticket.model[:100])))
            log.warning("%s failed: %s: %s%s", what, serving.Code.Name(error.code), error, more)

    async def execute(self, ticket: Ticket, read: Callable[[], Job[T]], is_small: bool) -> T:
        """Read a request, make its calls and write its reply. Only brief work stays on the event loop."""
        if self._queued >= self.options.max_queued_requests:
            raise StatusError(serving.UNAVAILABLE, "Too many requests are waiting. Try again.")
        self._queued += 1
        try:
            job = read() if is_small else await self._on_thread(self._converter, read)
            results, reply_bytes = [], 0
            for call in job.calls:
                if not is_small:  # a request may grow when it is read
                    self.hold(ticket, sum(array.nbytes for array in call.feeds.values()))
                start = time.perf_counter()
                results.append(await self._run(call))
                self.metrics.runtime_latency[call.servable.name, ticket.api, "tfthaw"].add(
                    time.perf_counter() - start
                )
                for array in results[-1].values():
                    reply_bytes += array.nbytes
            if reply_bytes <= SMALL_BYTES:
                return job.finish(results)
            self.hold(ticket, reply_bytes)
            return await self._on_thread(self._converter, lambda: job.finish(results))
        finally:
            self._queued -= 1

    async def _run_alone(self, call: Call) -> Arrays:
        if call.endpoint is not None and not call.outputs and call.endpoint.is_quick(call.feeds):
            # Requests that came together then take each step together, while its code is in the CPU's caches.
            await asyncio.sleep(0)
            outputs = call.endpoint.run_quickly(call.feeds)
            await asyncio.sleep(0)
            return outputs
        stopper, pool = Stopper(), self._compilers if call.may_compile() else self._runners
        try:
            return await self._on_thread(pool, lambda: stopper.run(call.run))
        finally:
            stopper.stop()

    @staticmethod
    async def _on_thread(pool: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        waiting = [work]  # a pool keeps a cancelled item until its turn, which must not keep the request too
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, lambda: waiting[0]())
        finally:
            waiting.clear()

    def metrics_text(self) -> bytes:
        versions = {
            (("model_name", name), ("version", str(number))): int(number in model.available)
            for name, model in self.repository.models.items()
            for number in (*model.available, *model.failed)
        }
        gauges: dict[str, Any] = {
            "tfthaw_version_available": versions,
            "tfthaw_queued_requests": {(): self._queued},
            "tfthaw_held_bytes": {(): self._held_bytes},
        }
        return self.metrics.text(gauges)


def failure(error: Exception) -> StatusError:
    """What the client is told."""
    is_late = isinstance(error, TimeoutError)
    shown = (
        StatusError(serving.DEADLINE_EXCEEDED, "Timed out waiting for the request to finish.")
        if is_late
        else public_error(error)
    )
    # Their frames are part of reference cycles, which would keep the request until the next collection.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return shown
