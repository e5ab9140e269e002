"""Gradients and optimizer steps, where a signature holds them."""
