"""Every error that tfthaw raises on purpose."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# The second form is for a password with a slash in it, which a port number is not.
URL_USER = re.compile(r"://([^/\s?#]{0,999}(?=@)|[^/\s:@\[]{0,99}:(?!\d*(?:[/?\s]|$))\S{0,999}?)@")
_URL_QUERY = re.compile(r"(://[^\s?]{0,999})\?[^\s=?]{0,99}=[^\s'\"]*(?<![.,:)])")


def without_secrets(text: str) -> str:
    """The text without the user, the password and the query of any URL in it."""
    return _URL_QUERY.sub(r"\1", URL_USER.sub("://", text))


class TfthawError(Exception):
    """The base of every error. Its message names the file or node, the cause, and what to do next."""

    def __init__(self, *args: object) -> None:
        super().__init__(
            *(without_secrets(arg) if type(arg) is str and "://" in arg else arg for arg in args)
        )


class FormatError(TfthawError):
    """A file is damaged, or is not of the kind that was asked for."""


class NotFoundError(TfthawError):
    """A file, tag set, signature or tensor does not exist."""


class MissingKeyError(NotFoundError, KeyError):
    """A mapping, such as a checkpoint, has no such key."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class LimitError(TfthawError):
    """A file goes past a stated limit of size or nesting."""


class UnsupportedError(TfthawError):
    """tfthaw cannot give TensorFlow's result, so it gives none."""


class InputError(TfthawError):
    """The caller's arguments or data do not fit."""


class StorageError(InputError):
    """Storage failed or refused, so it is not known whether a file is there."""


class DeniedError(StorageError):
    """Remote storage refused access. One that may not be listed answers so for a file that it lacks, too."""


class ExecutionError(TfthawError):
    """An op rejected its inputs, as it would in TensorFlow."""


class WriteError(TfthawError):
    """A result cannot be stored. The source and any earlier target are as they were."""


class MissingExtraError(TfthawError):
    """An optional dependency is not installed."""

    def __init__(self, extra: str, purpose: str) -> None:
        super().__init__(extra, purpose)

    def __str__(self) -> str:
        extra, purpose = self.args
        return f"{purpose} needs the '{extra}' extra. In tfthaw's folder, run: pip install \".[{extra}]\""


@contextmanager
def naming_the_model(path: object) -> Iterator[None]:
    """Put the path before each message that lacks it."""
    try:
        yield
    except TfthawError as error:
        if str(path) in str(error) or len(error.args) != 1:
            raise
        raise type(error)(f"{path}: {error}") from error
