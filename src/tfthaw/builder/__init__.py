"""Builds a TensorFlow graph from Python, checking each op as it is added."""
