"""A change feed that arrives in any order, with retries, ends as it would in order, or stricter."""

import math
import queue
import sqlite3
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.service.support import EFFORT, doc, failing_on, stored

readers = st.lists(st.sampled_from("abc"), min_size=1, max_size=3, unique=True).map(sorted)
kinds = st.sampled_from(["index", "index", "principals", "metadata", "both", "delete"])


@st.composite
def feeds(draw, max_size):
    """Events in their true order. A number is repeated now and then, as a clock's would be."""
    events, number = [], 0
    for position in range(draw(st.integers(2, max_size))):
        number += draw(st.sampled_from([1, 1, 1, 0]))
        events.append((draw(kinds), position, number, draw(readers)))
    return events


def apply(rag, event):
    kind, position, number, principals = event
    if kind == "index":
        numbers = {"sequence": position, "access_sequence": number}
        rag.index("kb", [doc("a", f"text {position}", principals, metadata={"k": number}, **numbers)])
    elif kind == "delete":
        rag.delete("kb", ["a"], sequence=position)
    else:
        principals = None if kind == "metadata" else principals
        metadata = None if kind == "principals" else {"k": number}
        rag.update("kb", ["a"], principals=principals, metadata=metadata, access_sequence=number)


def expected(events):
    """The latest content, for those whom the latest principals name. In a tie, updates go before `index`."""
    kind, position, _, _ = max(
        (e for e in events if e[0] in ("index", "delete")), key=lambda e: e[1], default="...."
    )
    if kind != "index":
        return None
    ranked = [
        ((number, kind != "index"), set(to))
        for kind, _, number, to in events
        if kind not in ("metadata", "delete")
    ]
    latest = max(rank for rank, _ in ranked)
    return position, set.intersection(*(to for rank, to in ranked if rank == latest))


def check(rag, events):
    state, wanted = rag.documents("kb"), expected(events)
    assert bool(state) == bool(wanted)
    if wanted:
        principals = set(state[0].principals) - {rw.NOBODY}
        assert state[0].sequence == wanted[0]
        assert principals <= wanted[1]
        if all(kind != "delete" for kind, *_ in events):  # only a deletion, which wipes access, may close it
            assert principals == wanted[1]
            assert state[0].metadata == {"k": max(e[2] for e in events if e[0] != "principals")}


@settings(max_examples=math.ceil(40 * EFFORT))
@given(feeds(max_size=4))
def test_every_order_of_a_short_feed(events):
    with rw.connect(":memory:", embedder=FakeEmbedder(4)) as rag:
        for tenant, order in enumerate(permutations(events)):
            with rw.context(str(tenant)):
                rag.index("kb", [])
                for event in (*order, order[0]):
                    apply(rag, event)
                check(rag, events)


@settings(max_examples=math.ceil(30 * EFFORT))
@given(feeds(max_size=7), st.data())
def test_a_shuffled_feed_with_retries_compaction_and_reopening(events, data):
    retries = data.draw(st.lists(st.sampled_from([*events, "compact", "reopen"]), max_size=8))
    with tempfile.TemporaryDirectory() as folder, rw.context("acme"):
        rag = rw.connect(folder, embedder=FakeEmbedder(4))
        rag.index("kb", [])
        for step in data.draw(st.permutations(events + retries)):
            if step == "compact":
                rag.compact("kb")
            elif step == "reopen":
                rag.close()
                rag = rw.connect(folder, embedder=FakeEmbedder(4))
            else:
                apply(rag, step)
        check(rag, events)
        rag.close()


def test_a_quiet_queue_is_committed_while_it_waits(rag):
    feed, committed = queue.Queue(), threading.Event()

    def note(event):
        if event.report.indexed:
            committed.set()

    acme = rag.tenant("acme")
    with ThreadPoolExecutor(1) as pool:
        indexing = pool.submit(acme.index, "kb", iter(feed.get, None), progress=note)
        feed.put(doc("a"))
        try:
            assert committed.wait(20)
            assert stored(rag) == ["a"]
        finally:
            feed.put(doc("b"))
            feed.put(None)
        assert indexing.result().indexed == 2


def test_a_failure_while_the_queue_waits_is_raised_to_the_caller(connect):
    failed = threading.Event()

    class Down(OSError):
        def __str__(self):
            failed.set()
            return "down"

    def documents():
        yield doc("a", "plums")
        assert failed.wait(20)
        yield doc("b")

    with pytest.raises(rw.EmbeddingError, match="down"):
        connect(failing_on("plums", Down())).index("kb", documents())


def test_the_documents_are_read_on_the_calling_thread(rag):
    rows = sqlite3.connect(":memory:").execute("SELECT 'a' UNION SELECT 'b'")  # it works on no other
    assert rag.index("kb", (doc(id) for (id,) in rows)).indexed == 2


def test_a_retry_does_not_open_new_text_of_a_document_that_returned_closed(rag):
    first = rw.Document("a", "old text", principals=["eve"], sequence=1, access_sequence=1)
    rag.index("kb", [first])
    rag.delete("kb", ["a"])
    for text, sequence in ("other text", 2), ("text for the board", 3):
        rag.index("kb", [rw.Document("a", text, principals=["board"], sequence=sequence)])
    rag.index("kb", [first])
    assert rag.get("kb", "a", principals=["eve"]) is None
