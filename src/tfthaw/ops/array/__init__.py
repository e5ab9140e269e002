"""Ops that make, move, pick and convert elements."""
