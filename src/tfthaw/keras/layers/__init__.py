"""One function for each of Keras's built-in layers, one module for each family."""
