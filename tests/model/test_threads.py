import threading

import pytest

from ragward.model.threads import ThreadPool


def test_as_many_calls_as_the_size_run_at_once_and_no_more():
    barrier, threads = threading.Barrier(3), set()

    def meet(number):
        barrier.wait(30)
        threads.add(threading.current_thread())
        return number

    with ThreadPool(3, "meeting") as pool:
        gate = threading.Event()
        blockers = [pool.submit(gate.wait, 30) for _ in range(3)]
        results = pool.map(meet, range(12))
        gate.set()
    assert all(blocker.result(0) for blocker in blockers)
    assert (list(results), len(threads)) == (list(range(12)), 3)


def test_a_failure_reaches_its_own_future_alone():
    with ThreadPool(1, "failing") as pool:
        failed, next_one = pool.submit(int, "x"), pool.submit(int, "7")
    with pytest.raises(ValueError, match="invalid literal"):
        failed.result(0)
    assert next_one.result(0) == 7


def test_the_caller_does_the_work_when_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with ThreadPool(2, "refused") as pool:
        assert pool.submit(threading.current_thread).result(0) is threading.current_thread()
