"""Complex numbers, spectra and audio."""
