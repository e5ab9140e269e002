"""One function for each TensorFlow op, one module for each family."""
