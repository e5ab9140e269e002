"""Compile the .proto files into the descriptors and type stubs that ship in tfthaw.proto.

Run it after any change to a .proto file or to the builders: python tools/generate_schema.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

PACKAGE = Path(__file__).resolve().parent.parent / "src" / "tfthaw" / "proto"
SCHEMA = PACKAGE / "schema"
DESCRIPTORS = SCHEMA / "descriptors.bin"
STUBS = PACKAGE / "messages.pyi"


def compile_descriptors() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "set")
        sources = sorted(path.name for path in SCHEMA.glob("*.proto"))
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", f"-o{target}"]
        subprocess.run([*protoc, *sources], cwd=SCHEMA, check=True)
        schema = FileDescriptorSet.FromString(target.read_bytes())
    for file in schema.file:
        file.ClearField("options")  # they concern other languages, and vary with protoc's release
    return schema.SerializeToString()


if __name__ == "__main__":
    DESCRIPTORS.write_bytes(compile_descriptors())

    from schema_stubs import stub_file  # only now: it loads the descriptors that were just written

    STUBS.write_text(stub_file())
