"""The parts of a checkpoint. `tfthaw.formats.checkpoint` puts them together."""
