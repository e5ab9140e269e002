"""Decoding, resampling and recolouring images, and choosing among boxes."""
