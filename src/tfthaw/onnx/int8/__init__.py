"""Rewrites a block for 8-bit integers. `compile/int8` decides which layers to rewrite."""
