import threading

import pytest

from tfthaw.threads import side_by_side, started


def fail():
    raise KeyError("from the job")


def refuse(thread):
    raise RuntimeError("can't start new thread")


@pytest.mark.parametrize("has_threads", [True, False])
def test_a_job_gives_its_result_or_its_error(monkeypatch, has_threads):
    if not has_threads:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    assert (started(threading.current_thread)() is threading.current_thread()) != has_threads
    assert started(lambda: None)() is None
    with pytest.raises(KeyError, match="from the job"):
        started(fail)()


@pytest.mark.parametrize("failing", range(2))
def test_an_error_waits_for_the_other_jobs(failing):
    has_failed, ended = threading.Event(), []

    def fail_first():
        has_failed.set()
        fail()

    jobs = [lambda: None, lambda: ended.append(has_failed.wait(60))]
    jobs.insert(failing, fail_first)
    with pytest.raises(KeyError):
        side_by_side(*jobs)
    assert ended == [True]
