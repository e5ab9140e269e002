"""Run the command line inside the test's process."""

from typer.testing import CliRunner

from tfthaw.cli.app import build_app


def tfthaw(*arguments):
    """The result has exit_code, stdout and stderr. An error that would print a traceback is raised."""
    return CliRunner().invoke(build_app(arguments[:1]), list(map(str, arguments)), catch_exceptions=False)
