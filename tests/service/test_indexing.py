"""One call of `index` over many documents: failures, progress, commits and generators."""

import itertools
from contextlib import suppress
from enum import Enum

import numpy as np
import pytest

import ragward as rw
from ragward.service import gathering, indexing, vectorising
from tests.service.support import Scripted, content, counts, doc, failing_on, hits, paragraphs, stored


def numbered(count):
    return [doc(f"d{n:02}", f"text {n}.") for n in range(count)]


def test_collecting_goes_on_past_each_kind_of_fault(rag):
    rag.index("kb", [doc("conflict", "old", version="1"), doc("same")])
    documents = [
        doc("a"),
        doc("invalid", "\ud800"),
        doc("conflict", "new", version="1"),
        doc("same"),
        doc("z"),
    ]
    report = rag.index("kb", documents, on_error="collect")
    assert counts(report) == {"indexed": 2, "unchanged": 1, "chunks": 2, "reused": 2}
    assert {failure.id: type(failure.error) for failure in report.failures} == {
        "invalid": rw.InvalidInputError,
        "conflict": rw.VersionConflictError,
    }
    assert stored(rag) == ["a", "conflict", "same", "z"]


def test_the_error_raised_is_that_of_the_first_bad_document(rag):
    rag.index("kb", [doc("a", "old", version="1")])
    with pytest.raises(rw.VersionConflictError):
        rag.index("kb", [doc("a", "new", version="1"), doc("b", None)])


def test_an_id_given_twice_is_written_twice_in_order(rag):
    report = rag.index("kb", [doc("a", "one"), doc("b"), doc("a", "two"), doc("a", "two")])
    assert (report.indexed, report.unchanged, content(rag, "a")) == (3, 1, "two")
    report = rag.index("kb", [doc("a", "seven", sequence=7), doc("a", "six", sequence=6)])
    assert (report.indexed, report.stale, content(rag, "a")) == (1, 1, "seven")


def test_progress_rises_batch_by_batch_to_the_final_report(connect):
    rag, events = connect(embedding_batch_size=4), []
    rag.index("kb", numbered(2))
    report = rag.index("kb", [doc(None), *numbered(20)], on_error="collect", progress=events.append)
    assert [event.documents for event in events] == [7, 11, 15, 19, 21, 21]
    assert events[-1].report == report


def test_a_run_of_bad_documents_shows_progress(rag, monkeypatch):
    monkeypatch.setattr(gathering, "GATHERING_SECONDS", -1)
    events = []
    rag.index("kb", [doc(None)] * 3, on_error="collect", progress=events.append)
    assert [event.documents for event in events] == [1, 2, 3, 3]


def test_a_long_call_commits_as_it_goes(connect, monkeypatch):
    monkeypatch.setattr(indexing, "COMMIT_SECONDS", -1)
    rag, reader, seen = connect(embedding_batch_size=4), connect(), []
    rag.index(
        "kb", numbered(10), progress=lambda event: seen.append((event.report.indexed, len(stored(reader))))
    )
    assert seen == [(4, 4), (8, 8), (10, 10), (10, 10)]


@pytest.mark.parametrize("error", [OSError("down"), KeyboardInterrupt()])
def test_running_again_resumes(connect, error):
    with pytest.raises((rw.EmbeddingError, KeyboardInterrupt)) as raised:
        connect(failing_on("13.", error), embedding_batch_size=4).index("kb", numbered(20))
    assert raised.value.report.indexed == 12
    report = connect().index("kb", numbered(20))
    assert counts(report) == {"unchanged": 12, "indexed": 8, "chunks": 8, "embedded": 8}


def test_an_error_of_the_generator_keeps_its_type_and_what_came_before(rag):
    def documents():
        yield from numbered(3)
        raise OSError("the source is gone")

    with pytest.raises(OSError, match="source is gone") as raised:
        rag.index("kb", documents(), on_error="collect")
    assert raised.value.report.indexed == len(stored(rag)) == 3


def test_an_error_of_the_progress_callback_stops_the_call(connect):
    rag = connect(embedding_batch_size=4)
    with pytest.raises(ZeroDivisionError):
        rag.index("kb", numbered(20), progress=lambda event: 1 / 0)
    assert len(stored(rag)) == 4


def test_a_generator_in_another_tenants_context_does_not_redirect_the_call(connect):
    seen = []
    rag = connect(Scripted(lambda texts, vectors: seen.append(rag.collections()) or vectors))

    def documents():
        with rw.context(tenant="globex"):
            rag.index("theirs", [doc("x", "")])
            yield from [doc("a", "one"), doc("a", "two"), doc("b", "three")]

    rag.index("kb", documents())
    assert (stored(rag), seen) == (["a", "b"], [[], ["kb"]])
    with rw.context(tenant="globex"):
        assert rag.collections() == ["theirs"]


def test_a_generator_left_in_another_tenants_context_does_not_redirect_the_caller(rag):
    def generate():
        with rw.context(tenant="globex"):
            yield from [doc("a"), doc(None), doc("b")]

    documents = generate()
    with pytest.raises(rw.InvalidInputError):
        rag.index("kb", documents)
    assert stored(rag) == ["a"]
    with suppress(ValueError):  # the context that it would leave has ended with the call
        documents.close()


def test_an_endless_stream_is_written_while_it_is_read(connect, monkeypatch):
    monkeypatch.setattr(gathering, "GATHERING_SECONDS", 3600)
    rag, read = connect(), itertools.count()

    def stop(event):
        if event.report.indexed:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        rag.index("kb", (doc(str(n), " " * 2**17) for n in read), progress=stop)
    assert 0 < len(stored(rag)) < next(read) < 20


def test_how_the_work_is_divided_changes_no_result(connect, monkeypatch):
    text = paragraphs(40)
    documents = [doc(f"d{n}", "\n\n".join(text[n : n + n % 7]), title=f"T{n % 2}") for n in range(40)]
    rag = connect(max_chunk_characters=200, embedding_batch_size=3)

    def outcome():
        report = rag.index("kb", documents)
        results = [hits(rag, query, top_k=50, exact=True) for query in text[::8]]
        rag.erase("kb")
        return report, results

    whole = outcome()
    monkeypatch.setattr(indexing, "COMMIT_SECONDS", -1)
    monkeypatch.setattr(indexing, "MAX_VECTOR_BYTES", 20 * 64 * 4)
    monkeypatch.setattr(vectorising, "ROWS_AT_A_TIME", 7)
    monkeypatch.setattr(gathering, "MAX_GROUP_DOCUMENTS", 13)
    assert whole[0].reused > 0
    assert outcome() == whole


def test_members_of_an_enum_are_stored_as_their_values(rag):
    text = Enum("Text", {"MEMBER": "value"}, type=str).MEMBER
    rag.index(text, [rw.Document(text, "budget", principals=[text], title=text, source=text, version=text)])
    (hit,) = rag.search("value", "budget", principals=["value"]).hits
    assert repr({hit.document_id, hit.title, hit.source, hit.version, *rag.collections()}) == "{'value'}"


def test_numpy_integers_serve_as_integers(connect):
    four = np.int64(4)
    rag = connect(max_top_k=np.uint8(255))
    stated = rw.Document(
        "a", "budget", principals=["p"], sequence=four, access_sequence=four, pages=np.arange(2)
    )
    rag.index("c", [stated])
    stored = rag.get("c", "a", principals=["p"])
    assert (
        repr([stored.sequence, stored.access_sequence, stored.pages, rag.options.max_top_k])
        == "[4, 4, [0, 1], 255]"
    )
    assert len(rag.search("c", "budget", principals=["p"], top_k=four).hits) == 1
    assert rag.delete("c", ["a"], sequence=four) == 1
    with pytest.raises(rw.InvalidInputError, match="sequence"):
        rag.delete("c", ["a"], sequence=np.True_)
