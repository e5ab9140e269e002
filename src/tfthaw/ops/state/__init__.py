"""Ops on what a model keeps between calls."""
