"""Ctrl-C, closed pipes, leaks and forks. Each test has a process of its own, without TensorFlow's threads."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import hostile_models as hostile

import tfthaw
from fuzz.graph_seeds import FLOAT, const, meta_graph, node, seed_graphs
from fuzz.graphs import write_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it watches processes in /proc")

PATIENCE = 60  # seconds; promptness is judged by processor time, which a busy machine does not stretch
READY = "import sys, tfthaw.compile.export, tfthaw.cli; print(flush=True); tfthaw.cli.main(sys.argv[1:])"


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def children(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


@contextmanager
def started(*arguments):
    def hear_interrupts():  # a shell's background jobs inherit deafness
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command, pipe = [sys.executable, "-c", READY, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(
        command, stdout=pipe, stderr=pipe, text=True, preexec_fn=hear_interrupts
    ) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def interrupt(process):
    before = processor_seconds(process)
    process.send_signal(signal.SIGINT)
    wait_until(lambda: os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG))
    assert processor_seconds(process) - before < 1
    assert (process.wait(), process.stderr.read()) == (130, "tfthaw: interrupted.\n")


@pytest.mark.parametrize(
    ("make", "job"),
    [
        (hostile.endless_loop, "run"),
        (lambda: hostile.endless_loop(on_host=True), "run"),
        (lambda: hostile.looping_init_op(doubling=False), "convert"),
        (lambda: hostile.chain(40_000), "convert"),
        (hostile.long_arithmetic, "run"),
    ],
    ids=["ONNX loop", "host loop", "init op", "compile", "no loop"],
)
def test_ctrl_c_stops_the_work(tmp_path, make, job):
    model = write_model(tmp_path / "model", make())
    arguments = ["-i", "x=[[1, 2]]", "-o", tmp_path / "out.npz"] if job == "run" else [tmp_path / "out.onnx"]
    with started(job, model, *arguments) as process:
        start = processor_seconds(process)
        wait_until(lambda: processor_seconds(process) > start + 0.5)
        interrupt(process)
    assert list(tmp_path.iterdir()) == [model]


def test_ctrl_c_in_show_leaves_no_process(tmp_path):
    with started("show", write_model(tmp_path / "model", hostile.looping_init_op(doubling=False))) as process:
        wait_until(lambda: children(process))
        (child,) = children(process)
        time.sleep(0.05)
        interrupt(process)
    assert not Path(f"/proc/{child}").exists()


@pytest.mark.parametrize("target", ["copy", "out.npz"])
def test_ctrl_c_in_a_long_write_leaves_no_file(tmp_path, target):
    source = tfthaw.save_checkpoint(tmp_path / "in" / "ckpt", {f"w{n}": np.ones(1) for n in range(20_000)})
    with started("convert", source, tmp_path / target) as process:
        wait_until(lambda: len(list(tmp_path.iterdir())) > 1)
        time.sleep(0.01)
        interrupt(process)
    assert list(tmp_path.iterdir()) == [tmp_path / "in"]


def test_a_closed_pipe_ends_a_run_quietly(tmp_path):
    with started("run", write_model(tmp_path / "model", seed_graphs()[0]), "-i", "x=[[1, 2]]") as process:
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (141, "")


def run_script(script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def models(tmp_path):
    """With loops, tables, state and weights that ONNX Runtime's threads multiply."""
    wide = [const("a", np.ones((2, 512), np.float32)), const("b", np.ones((512, 512), np.float32))]
    products = [node("h", "MatMul", "x", "a", T=FLOAT), node("y", "MatMul", "h", "b", T=FLOAT)]
    metas = [*seed_graphs(), meta_graph(*wide, *products)]
    return [write_model(tmp_path / str(number), meta) for number, meta in enumerate(metas)]


LEAKS = """
import ctypes, gc, os, sys
import numpy as np, tfthaw
from tfthaw.onnx.infer import inference

def held():
    inference._infer.cache_clear()  # it is bounded, but takes longer than this to fill
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # freed memory that the allocator keeps is no leak
    pages = int(open("/proc/self/statm").read().split()[1])
    mapped = open("/proc/self/maps").read().count("variables.data")
    counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task")]
    return np.array([*counts, mapped, len(gc.get_objects()), pages * os.sysconf("SC_PAGE_SIZE") >> 20])

def grown(work, count):
    for number in range(count // 4):
        work(number)
    before = held()
    for number in range(count):
        work(number)
    print(*held() - before)

paths, x = sys.argv[1:], np.ones((2, 2), np.float32)
grown(lambda n: tfthaw.load(paths[n % len(paths)]).compile(threads=2)(x=x), 200)
functions = [tfthaw.load(path).compile() for path in paths]
grown(lambda n: functions[n % len(paths)](x=x), 10_000)
"""


def test_loads_and_calls_leak_nothing(models):
    for line in run_script(LEAKS, *models).splitlines():
        descriptors, threads, mappings, objects, megabytes = map(int, line.split())
        assert (descriptors, threads, mappings) == (0, 0, 0)
        assert (objects < 200, megabytes < 10) == (True, True), line


FORKS = """
import gc, os, signal, sys, threading
import numpy as np, tfthaw

x = np.ones((2, 2), np.float32)
functions = [tfthaw.load(path).compile(threads=3) for path in sys.argv[1:]]
feeds = [x] * (len(functions) - 1) + [np.ones((256, 2), np.float32)]
done = threading.Event()

def call_all():
    return [function(x=feed)["y"] for function, feed in zip(functions, feeds) if not function.changes_state]

def keep_calling():
    while not done.is_set():
        for function, feed in zip(functions[-2:], feeds[-2:]):
            function(x=feed)

expected = call_all()
thread = threading.Thread(target=keep_calling)
thread.start()
for attempt in range(4):
    if not (child := os.fork()):
        signal.alarm(10)
        assert all(map(np.array_equal, call_all(), expected))
        functions[-2](x=x)
        tfthaw.load(sys.argv[-1]).compile()(x=x)
        functions.clear()
        gc.collect()
        sys.exit()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end=" ", flush=True)
done.set()
"""


def test_functions_work_in_a_child_that_is_forked_during_a_call(models):
    assert run_script(FORKS, *models) == "0 " * 4
