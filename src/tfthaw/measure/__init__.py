"""Runs models to measure them: `compare` and `profile`."""
