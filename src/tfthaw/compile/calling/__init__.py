"""A compiled function, and the values that pass in and out of it."""
