"""The `tfthaw` command."""

from tfthaw.cli.app import main

__all__ = ["main"]
