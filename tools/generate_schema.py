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


def _compile(folder: Path, *options: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "set")
        sources = sorted(path.relative_to(SCHEMA).as_posix() for path in folder.glob("*.proto"))
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *options, f"-o{target}"]
        subprocess.run([*protoc, *sources], cwd=SCHEMA, check=True)
        schema = FileDescriptorSet.FromString(target.read_bytes())
    for file in schema.file:
        file.ClearField("options")  # they concern other languages, and vary with protoc's release
    return schema.SerializeToString()


def descriptor_files() -> dict[Path, bytes]:
    """The serving messages load later than the rest, when all that they import is in the pool."""
    return {
        SCHEMA / "descriptors.bin": _compile(SCHEMA, "--include_imports"),
        SCHEMA / "serving" / "descriptors.bin": _compile(SCHEMA / "serving"),
    }


if __name__ == "__main__":
    for path, descriptors in descriptor_files().items():
        path.write_bytes(descriptors)

    from schema_stubs import stub_files  # only now: it loads the descriptors that were just written

    for name, text in stub_files().items():
        (PACKAGE / name).write_text(text)
