import functools

import pytest
from support import table_models

import tfthaw


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return table_models.export(tmp_path_factory.mktemp("tables") / "model")


@pytest.fixture(scope="session")
def function(model):
    """`function(name)` is that signature."""
    return functools.cache(tfthaw.load(model).compile)


@pytest.fixture(scope="session")
def vocabulary_model(tmp_path_factory):
    return table_models.with_vocabulary(tmp_path_factory.mktemp("tables") / "vocabulary")


@pytest.fixture
def small_chunks(monkeypatch):
    """A few rows make many chunks, parts and row groups."""
    for name in ("chunks.CHUNK_ROWS", "reading.PART_ROWS", "writers.ROW_GROUP_ROWS"):
        monkeypatch.setattr(f"tfthaw.tables.{name}", 7)
    for name in ("text_files", "record_files"):
        monkeypatch.setattr(f"tfthaw.tables.{name}.CHUNK_BYTES", 50)
