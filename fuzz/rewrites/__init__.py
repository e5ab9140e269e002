"""Differential fuzzing for graphs in and just beside the patterns that tfthaw or ONNX Runtime rewrites."""
