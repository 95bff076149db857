import itertools
import threading

import pytest

from ragward.files.ahead import read_ahead


def test_reading_runs_a_bounded_way_ahead_and_stops_when_the_consumer_leaves():
    made, ahead, closed = [], threading.Event(), threading.Event()

    def source(_):
        try:
            for number in itertools.count():
                made.append(number)
                if number == 3:
                    ahead.set()
                yield number
        finally:
            closed.set()

    with read_ahead(source, lambda _: 2**22) as items:
        assert next(items) == 0
        assert ahead.wait(60)
    assert closed.wait(60)
    assert len(made) <= 11


def test_an_error_comes_after_what_was_read_before_it():
    def source(_):
        yield from range(1000)
        raise KeyError

    with read_ahead(source, lambda _: 2**20) as items:
        assert list(itertools.islice(items, 1000)) == list(range(1000))
        with pytest.raises(KeyError):
            next(items)
