"""Bytes to messages and arrays, and back."""
