import pytest

import tfthaw


@pytest.fixture(scope="session")
def echo():
    """Makes a model that gives back its input, as `y`."""

    def build(shape, dtype="float32"):
        graph = tfthaw.GraphBuilder()
        graph.signature({"y": graph.input("x", dtype, shape)})
        return graph.build()

    return build
