"""Runs a new version before it gets requests, so that the first of them do not pay for its set-up."""

from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Any

from tfthaw.errors import LimitError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.records import record_blocks
from tfthaw.proto import serving
from tfthaw.proto.methods import parse
from tfthaw.serve import inference
from tfthaw.serve.servable import Servable
from tfthaw.serve.status import StatusError

RECORDS = "assets.extra/tf_serving_warmup_requests"
MAX_RECORDS = 1000

_JOBS: dict[str | None, Callable[[Servable, Any], inference.Job[Any]]] = {
    "predict_log": inference.predict,
    "classify_log": inference.classify_message,
    "regress_log": inference.regress_message,
    "multi_inference_log": inference.multi_inference,
}


def warm_up(servable: Servable) -> int:
    """The number of the model's own records. If one of them fails, so does the version."""
    records = _read_records(servable)
    for number, record in enumerate(records, 1):
        entry = parse(serving.PredictionLog, record)
        try:
            if (kind := entry.WhichOneof("log_type")) is None:
                raise StatusError(serving.UNIMPLEMENTED, "Unsupported log_type for warmup")
            job = _JOBS[kind](servable, getattr(entry, kind).request)
            job.finish([call.run() for call in job.calls])
        except StatusError as error:
            raise StatusError(error.code, f"Warm-up record {number} failed: {error}") from None
    for endpoint in () if records else servable.endpoints.values():
        # Made-up values must leave no trace, and must not keep a loop going for ever. A made-up rank would be
        # the one that the function is tuned for.
        function = endpoint.function
        has_ranks = all(
            spec.shape is not None or key in function.features for key, spec in endpoint.inputs.items()
        )
        if has_ranks and not (function.changes_state or endpoint.has_loops):
            with suppress(TfthawError, StatusError):
                endpoint.run(endpoint.sample_feeds())
    return len(records)


def _read_records(servable: Servable) -> list[bytes]:
    folder = servable.model.path
    if storage.is_file(folder) or not storage.is_file(path := folder / RECORDS):
        return []
    data = storage.read_file(path)
    records = [
        record for block in record_blocks(path, BytesIO(data), len(data), len(data)) for record in block
    ]
    if len(records) > MAX_RECORDS:
        raise LimitError(f"{path} has {len(records):,} warm-up records; the limit is {MAX_RECORDS:,}.")
    return records
