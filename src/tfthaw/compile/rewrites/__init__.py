"""Rewrites of TensorFlow's graph, before it is lowered."""
