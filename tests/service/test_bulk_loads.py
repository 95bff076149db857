"""Checking a column at a time, and writing while the next group is read, change no result."""

import random
import threading

import pyarrow as pa
import pytest

import ragward as rw
from ragward.service import gathering, indexing
from ragward.service.column_checks import check_columns
from ragward.service.intake import Checker
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.service.support import ALL, doc, stored

ROWS = 32
CHOICES = {
    "content": ["one", " two\r\n", "发票"],
    "principals": [["a"], ["b"], ["a", "b"], ["b", "a"], ["ab"]],
    "title": [None, "", " ", "T"],
    "source": [None, "a.md"],
    "version": [None, "1"],
    "sequence": [None, 0, -5],
    "access_sequence": [None, 0, 1],
    "require": [None, [], [["a"], ["b"]], [["a", "b"]]],
    "deny": [None, [], ["a"]],
    "metadata": [
        None,
        {},
        {"n": 0},
        {"n": 1, "f": 1.0},
        {"s": "", "b": False},
        {"s": "x"},
        {"l": []},
        {"l": ["x"]},
    ],
    "embedding": [[1.0, 0.0], [0.0, 2.0]],
}


def random_rows(count, seed=0):
    chance = random.Random(seed)
    columns = {name: chance.choices(values, k=count) for name, values in CHOICES.items()}
    return {"id": [f"d{n}" for n in range(count)]} | columns


def outcome(table, slice_rows):
    """What is reported and stored if the rows arrive so many at a time. One at a time is the plain way."""
    rag = rw.Rag(MemoryStore(), rw.ExternalEmbedder("m", 2), rw.Options(max_document_bytes=9)).tenant("acme")
    rag.index("kb", [])  # so that it can be listed if every row fails
    report = rag.index("kb", table.to_reader(slice_rows), vector_column="embedding", on_error="collect")
    failures = [(failure.id, str(failure.error)) for failure in report.failures]
    documents = rag.documents("kb")
    texts = [rag.get("kb", info.id, principals=["a", "b", "ab"]) for info in documents]
    again = rag.index("kb", table.to_reader(1), vector_column="embedding", on_error="collect")
    return report.indexed, failures, repr(documents), texts, again.unchanged


def as_views(kind):
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, as_views(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.large_list(as_views(kind.value_type))
    return pa.string_view() if kind == pa.string() else kind


def with_map(columns):
    maps = [each and [(key, str(value)) for key, value in each.items()] for each in columns["metadata"]]
    maps = pa.array(
        [each or None for each in maps], pa.map_(pa.string(), pa.dictionary(pa.int8(), pa.string()))
    )
    return pa.table(columns | {"metadata": maps})


def with_views(columns):
    schema = pa.table(columns).schema
    return pa.table(columns, pa.schema([(field.name, as_views(field.type)) for field in schema]))


@pytest.mark.parametrize("form", [pa.table, with_map, with_views])
def test_whole_columns_state_what_their_rows_state(form):
    table = form(random_rows(127))[7:]
    assert check_columns(Checker(rw.Options()), None, table.drop_columns("embedding").to_batches()[0])
    assert outcome(table, 70) == outcome(table, 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("id", each) for each in [None, "", "\u3000", "a\0", "x" * 4097, "d3"]),
        *(("content", each) for each in [None, "", "\n", "\ufeff", "over the limit"]),
        *(("principals", each) for each in [None, [], [None], ["ragward:other"]]),
        *(("title", "a\0"), ("source", "x" * 4097), ("version", " "), ("pages", [1]), ("pages", [99])),
        *(("require", [[]]), ("deny", [rw.NOBODY]), ("metadata", {"f": float("nan")})),
        *(("embedding", each) for each in [None, [1.0], [0.0, 0.0]]),
    ],
)
def test_one_unusual_row_among_many_fares_as_it_would_alone(name, value):
    columns = random_rows(2 * ROWS) | {"pages": [None] * 2 * ROWS}
    columns[name][ROWS + 5] = value
    table = pa.table(columns)
    assert outcome(table, ROWS) == outcome(table, 1)


@pytest.mark.parametrize("name", ["id", "content", "title", "version", "sequence", "access_sequence"])
def test_a_column_of_another_type_fails_every_row(name):
    table = pa.table(random_rows(ROWS) | {name: [n + 0.5 for n in range(ROWS)]})
    indexed, failures, *_ = outcome(table, ROWS)
    assert (indexed, len(failures)) == (0, ROWS)


class Watched(MemoryStore):
    """Notes the thread of each write, and fails one of them."""

    def __init__(self, failing=None):
        super().__init__()
        self.threads, self.failing = [], failing

    def replace(self, request):
        self.threads.append(threading.current_thread())
        if len(self.threads) == self.failing:
            raise rw.StoreError("down")
        return super().replace(request)


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(gathering, "MAX_GROUP_DOCUMENTS", 4)
    monkeypatch.setattr(indexing, "MIN_DOCUMENTS_TO_OVERLAP", 2)


@pytest.mark.usefixtures("small_groups")
def test_a_group_sees_the_one_before_though_that_was_written_on_another_thread():
    rag, events = rw.Rag(store := Watched(), FakeEmbedder()).tenant("acme"), []
    documents = [doc(f"d{n % 6}", f"text {n % 3}") for n in range(10)]
    report = rag.index(
        "kb", documents, progress=lambda event: events.append((event.documents, threading.current_thread()))
    )
    assert report == rw.IndexReport(indexed=6, unchanged=4, chunks=6, embedded=3, reused=3)
    assert threading.current_thread() not in store.threads
    assert events == sorted(events, key=lambda event: event[0])
    assert {thread for _, thread in events} == {threading.current_thread()}


@pytest.mark.usefixtures("small_groups")
def test_a_write_that_fails_on_the_other_thread_stops_the_call():
    rag = rw.Rag(Watched(failing=2), FakeEmbedder()).tenant("acme")
    with pytest.raises(rw.StoreError, match="down") as raised:
        rag.index("kb", [doc(f"d{n:02}") for n in range(20)], on_error="collect")
    assert raised.value.report.indexed == len(stored(rag)) == 4


@pytest.mark.usefixtures("small_groups")
def test_an_interrupt_waits_for_the_write_in_flight_and_counts_it():
    def documents():
        yield from (rw.Document(f"d{n}", "text", principals=ALL) for n in range(5))
        raise KeyboardInterrupt

    rag = rw.Rag(Watched(), FakeEmbedder()).tenant("acme")
    with pytest.raises(KeyboardInterrupt) as raised:
        rag.index("kb", documents())
    assert raised.value.report.indexed == len(stored(rag)) == 4
