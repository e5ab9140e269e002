"""Ops that quantize, or compute with quantized tensors."""
