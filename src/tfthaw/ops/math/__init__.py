"""Elementwise arithmetic, and its reductions."""
