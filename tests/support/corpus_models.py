"""The cases of the shared corpus, as test parameters. Without the corpus there are none."""

import json
from pathlib import Path

import pytest

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"


def cases(folders, *kinds):
    """The path and the case.json of each case of these kinds, in the folders that match a glob."""
    found = {
        file.parent: json.loads(file.read_text()) for file in sorted(CORPUS.glob(f"{folders}/*/case.json"))
    }
    return [
        pytest.param(folder / case["path"], case, id=folder.name)
        for folder, case in found.items()
        if case["kind"] in kinds
    ]
