"""Stores the graphs of tests/support/text_cases.py with a few results, for the quick tests.

Needs tensorflow-text: python tools/record_text_results.py
"""

import io
import random
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.text_cases import CASES, RECORDED, Comparison, to_json

with tempfile.TemporaryDirectory() as folder, tarfile.open(RECORDED, "w:xz") as archive:
    for name in CASES:
        comparison = Comparison(name)
        inputs = comparison.draw(random.Random(name), 24)
        files = {
            "graph.meta": comparison.case.write(folder).read_bytes(),
            "inputs.json": to_json(inputs).encode(),
            "outputs.json": to_json(comparison.run(inputs)).encode(),
        }
        for file, data in files.items():
            entry = tarfile.TarInfo(f"{name}/{file}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
