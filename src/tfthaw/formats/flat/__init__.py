"""Flat files of named arrays, .safetensors and .npz, which stand in for a checkpoint."""
