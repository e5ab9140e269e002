"""Runs a lowered graph: ONNX Runtime sessions with host steps between them."""
