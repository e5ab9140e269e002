"""The schema, in a pool of its own so that it cannot clash with TensorFlow's or TensorBoard's."""

import os

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

POOL = DescriptorPool()

# tools/generate_schema.py compiles this file from the .proto files beside it.
with open(os.path.join(os.path.dirname(__file__), "schema", "descriptors.bin"), "rb") as _stream:
    _SCHEMA = FileDescriptorSet.FromString(_stream.read())

FILES = [POOL.AddSerializedFile(file.SerializeToString()) for file in _SCHEMA.file]
