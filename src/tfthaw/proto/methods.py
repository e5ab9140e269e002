"""What tfthaw's messages can do beyond protobuf's own."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import Message


class MessageMethods(Message):
    """Its methods are copied onto every message class. The stubs name it as their base."""

    def __reduce__(self) -> tuple[Any, ...]:
        # protobuf's own would look for a nested class in the default pool.
        return type(self), (), self.__getstate__()
