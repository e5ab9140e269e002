"""Fuzz targets. Each takes any bytes, and must give a right result or raise a TfthawError."""
