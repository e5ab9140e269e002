"""The schema, in a pool of its own so that it cannot clash with TensorFlow's or TensorBoard's."""

import os

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor

# tools/generate_schema.py writes this file: FileDescriptorProtos, each after its 4-byte length.
# A FileDescriptorSet would need descriptor_pb2, which takes longer to import than all of this.
_DESCRIPTORS = os.path.join(os.path.dirname(__file__), "schema", "descriptors.bin")

POOL = descriptor_pool.DescriptorPool()


def _add_files() -> list[FileDescriptor]:
    files = []
    with open(_DESCRIPTORS, "rb") as stream:
        while size := int.from_bytes(stream.read(4), "little"):
            files.append(POOL.AddSerializedFile(stream.read(size)))
    return files


FILES = _add_files()
