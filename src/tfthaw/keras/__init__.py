"""Builds the graph of a Keras model, one layer at a time."""
