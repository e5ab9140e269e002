"""Passes that make a lowered block faster. `compile/rewrites` lists them in order."""
