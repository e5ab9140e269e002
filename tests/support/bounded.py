"""Runs commands in processes of their own, under hard limits, and measures them.

They are forked from one process that has done the imports, which saves most of a second each.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from typing import NamedTuple

MAX_ADDRESS_SPACE = 4 * 2**30


class Outcome(NamedTuple):
    status: int
    output: str  # both streams
    seconds: float  # of processor time
    megabytes: float


@contextmanager
def bounded_commands(max_seconds):
    """Gives a function from a command's arguments to its Outcome."""
    command = [sys.executable, __file__, str(max_seconds)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as server:

        def run(*arguments):
            print(json.dumps(list(map(str, arguments))), file=server.stdin, flush=True)
            return Outcome(*json.loads(server.stdout.readline()))

        yield run


def _run_and_exit(arguments, output, max_seconds):
    from tfthaw.cli import main

    try:
        resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_SPACE, MAX_ADDRESS_SPACE))
        resource.setrlimit(resource.RLIMIT_CPU, (max_seconds, max_seconds))
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
        main(arguments)
    except SystemExit as end:
        os._exit(end.code)
    finally:
        traceback.print_exc(limit=-12)
        os._exit(99)


def _serve(max_seconds):
    from importlib import import_module

    for name in ("api.convert", "api.model", "cli.app", "compile.export", "inspect.model_summary"):
        import_module(f"tfthaw.{name}")
    import_module("tfthaw.ops.registry").all_ops()
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+", errors="replace", newline="") as output:
            if not (child := os.fork()):
                _run_and_exit(json.loads(line), output, max_seconds)
            _, status, usage = os.wait4(child, 0)
            output.seek(0)
            measures = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
            print(json.dumps([os.waitstatus_to_exitcode(status), output.read(), *measures]), flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
