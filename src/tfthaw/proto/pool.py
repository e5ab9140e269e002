"""The schema, in a pool of its own so that it cannot clash with TensorFlow's or TensorBoard's."""

import os

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

POOL = DescriptorPool()


def add_files(descriptors: str) -> list[FileDescriptor]:
    """`descriptors` is a file that tools/generate_schema.py compiled from the .proto files beside it."""
    with open(os.path.join(os.path.dirname(__file__), "schema", descriptors), "rb") as stream:
        schema = FileDescriptorSet.FromString(stream.read())
    return [POOL.AddSerializedFile(file.SerializeToString()) for file in schema.file]


FILES = add_files("descriptors.bin")
