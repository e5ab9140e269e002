"""Runs a compiled function over every row of a table."""
