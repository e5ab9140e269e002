"""TensorFlow Serving's messages. They join the pool only when this module is imported."""

from tfthaw.proto import messages, pool

FILES = pool.add_files("serving/descriptors.bin")
_NAMES = messages.public_names(FILES, __name__)
globals().update(_NAMES)
__all__ = list(_NAMES)
