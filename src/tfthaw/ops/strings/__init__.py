"""Ops on byte strings, the parsers that read them, and lookup tables."""
