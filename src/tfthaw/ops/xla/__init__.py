"""XLA's operations."""
