import pytest

from tfthaw.runtime import large, parallel


@pytest.fixture(params=["with host steps", "in ONNX alone"])
def forms(request, monkeypatch):
    """Small tensors take the forms for large ones, in parts of the size that the test's module names."""
    monkeypatch.setenv("TFTHAW_PASSES", "check,large")
    monkeypatch.setattr(parallel, "PART_ELEMENTS", request.module.PART_ELEMENTS)
    if request.param == "in ONNX alone":
        legalize_for = large.legalize_for
        monkeypatch.setattr("tfthaw.runtime.plan.legalize_for", lambda *given: legalize_for(*given[:3]))
