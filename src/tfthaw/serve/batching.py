"""Joins the rows of calls that wait for the same endpoint, and runs them as one."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np

from tfthaw.cores import usable_cores
from tfthaw.errors import InputError
from tfthaw.proto import serving
from tfthaw.serve.endpoint import Arrays
from tfthaw.serve.inference import Call
from tfthaw.serve.status import StatusError, log


@dataclass(eq=False)
class _Batch:
    members: dict[asyncio.Future[Arrays | None], Call] = field(default_factory=dict)
    rows: int = 0
    is_full: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class Batcher:
    def __init__(
        self, parameters: serving.BatchingParameters, run: Callable[[Call], Awaitable[Arrays]]
    ) -> None:
        def setting(name: str, default: int, least: int = 1) -> int:
            value: int = getattr(parameters, name).value if parameters.HasField(name) else default
            if value < least:
                raise InputError(f"The batching parameter {name} must be at least {least}, not {value}.")
            return value

        self._run_alone = run
        self._max_rows = setting("max_batch_size", 1000)
        if parameters.enable_large_batch_splitting.value:
            self._max_rows = setting("max_execution_batch_size", self._max_rows)
        self._wait_seconds = setting("batch_timeout_micros", 0, least=0) / 1e6
        self._max_waiting_rows = setting("max_enqueued_batches", 10) * self._max_rows
        self._threads = asyncio.Semaphore(setting("num_batch_threads", usable_cores()))
        self._open: dict[Hashable, _Batch] = {}
        self._waiting_rows: dict[Hashable, int] = {}  # by endpoint
        if parameters.allowed_batch_sizes or parameters.pad_variable_length_inputs:
            log.info("Batches are never padded: any size runs, and requests join those of their own shape.")

    async def run(self, call: Call) -> Arrays:
        rows, endpoint = self._rows(call), call.endpoint
        if not 0 < rows <= self._max_rows:
            return await self._run_alone(call)
        if self._waiting_rows.get(endpoint, 0) + rows > self._max_waiting_rows:
            raise StatusError(serving.UNAVAILABLE, "The batch scheduling queue is full.")
        key = endpoint, frozenset([(name, array.shape[1:]) for name, array in call.feeds.items()])
        batch = self._open.get(key)
        if batch is None or batch.rows + rows > self._max_rows:
            if batch is not None:
                batch.is_full.set()
            batch = self._open[key] = _Batch()
            batch.task = asyncio.create_task(self._process(endpoint, key, batch))
        batch.rows += rows
        self._waiting_rows[endpoint] = self._waiting_rows.get(endpoint, 0) + rows
        if batch.rows == self._max_rows:
            batch.is_full.set()
        share: asyncio.Future[Arrays | None] = asyncio.get_running_loop().create_future()
        batch.members[share] = call
        try:
            outputs = await share
        finally:
            del batch.members[share]
            if share.cancelled() and not batch.members and batch.task:
                batch.task.cancel()
        return await self._run_alone(call) if outputs is None else outputs

    def _rows(self, call: Call) -> int:
        """0 if the call cannot be part of a batch."""
        if call.endpoint is None or not call.endpoint.can_batch:
            return 0
        has_all = len(call.feeds) == len(call.endpoint.inputs)
        counts = {len(array) if array.ndim else 0 for array in call.feeds.values()}
        return counts.pop() if has_all and len(counts) == 1 else 0

    async def _process(self, endpoint: Hashable, key: Hashable, batch: _Batch) -> None:
        """Give each member its rows of the outputs, or None if it is to run alone."""
        try:
            if self._wait_seconds:
                with suppress(TimeoutError):
                    await asyncio.wait_for(batch.is_full.wait(), self._wait_seconds)
            await self._threads.acquire()
        finally:
            if self._open.get(key) is batch:
                del self._open[key]
            self._waiting_rows[endpoint] -= batch.rows
            if not self._waiting_rows[endpoint]:
                del self._waiting_rows[endpoint]
        members, shares = dict(batch.members), None
        try:
            with suppress(StatusError, MemoryError):  # alone, each gets its own result or its own error
                shares = await self._run_together(list(members.values()))
        finally:
            self._threads.release()
            for position, member in enumerate(members):
                if not member.done():
                    member.set_result(shares[position] if shares else None)

    async def _run_together(self, calls: list[Call]) -> list[Arrays] | None:
        if len(calls) < 2:
            return [await self._run_alone(call) for call in calls]
        feeds = {key: np.concatenate([call.feeds[key] for call in calls]) for key in calls[0].feeds}
        ends = list(accumulate(len(next(iter(call.feeds.values()))) for call in calls))
        outputs = await self._run_alone(replace(calls[0], feeds=feeds, outputs=()))
        if any(array.shape[:1] != (ends[-1],) for array in outputs.values()):
            if calls[0].endpoint:
                calls[0].endpoint.can_batch = False
            return None
        return [
            {key: array[start:end] for key, array in outputs.items()}
            for start, end in zip([0, *ends], ends, strict=False)
        ]
