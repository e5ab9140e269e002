"""How a request fails: with one of gRPC's codes, and a message that is fit for a stranger."""

import logging
import re
from collections.abc import Iterable

from tfthaw import errors
from tfthaw.proto import serving

log = logging.getLogger("tfthaw.serve")

MAX_MESSAGE = 1000  # characters; gRPC sends it in a header, and clients limit those

_CODES = {
    errors.StorageError: serving.UNAVAILABLE,
    errors.InputError: serving.INVALID_ARGUMENT,
    errors.ExecutionError: serving.INVALID_ARGUMENT,
    errors.LimitError: serving.RESOURCE_EXHAUSTED,
    errors.UnsupportedError: serving.UNIMPLEMENTED,
    errors.NotFoundError: serving.NOT_FOUND,
    errors.FormatError: serving.DATA_LOSS,
}
_FOLDERS = re.compile(r"""(?<![\w.:/\\-])(?:[A-Za-z]:)?[/\\](?:[^\s/\\'":]+[/\\])+""")


class StatusError(errors.TfthawError):
    """Its message goes to the client as it is."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message[:MAX_MESSAGE].encode(errors="replace").decode()

    def __str__(self) -> str:
        return self.message


class TooLargeError(StatusError):
    def __init__(self, limit: int) -> None:
        super().__init__(serving.RESOURCE_EXHAUSTED, f"The request is larger than {limit:,} bytes.")


def invalid(message: str) -> StatusError:
    return StatusError(serving.INVALID_ARGUMENT, message)


def internal_error() -> StatusError:
    return StatusError(serving.INTERNAL, "Internal error. The server's log has the details.")


def public_error(error: Exception, paths: Iterable[object] = (), name: str = "") -> StatusError:
    """Any error as a client may see it: `name` stands for each of the `paths`, and no folder is named."""
    if isinstance(error, StatusError):
        return error
    if isinstance(error, MemoryError):
        return StatusError(serving.RESOURCE_EXHAUSTED, "The server ran out of memory for this request.")
    if not isinstance(error, errors.TfthawError):
        log.error("This is a bug in tfthaw: %r", error, exc_info=error)
        return internal_error()
    message = str(error)
    for path in sorted(map(str, paths), key=len, reverse=True):
        message = message.replace(path, name)
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), serving.UNKNOWN)
    return StatusError(code, _FOLDERS.sub("", message[: 2 * MAX_MESSAGE]))
