"""What happens to stored terms and chunks when the analyzer or the chunker changes."""

import shutil
from contextlib import closing
from contextvars import copy_context

import pytest

import ragward as rw
from ragward.model.context import CancellationToken, ambient_cancellation
from ragward.stores.embedded.store import EmbeddedStore
from ragward.text import chunking
from ragward.text.analyzer import Analyzer
from tests.store.support import (
    READER,
    CountingDisk,
    document,
    drop_privileges,
    found,
    in_child,
    open_rag,
    set_modes,
    stored,
)


@pytest.fixture
def older(folder, monkeypatch):
    """A store whose terms come from an older analyzer, which hashed each word to another term."""
    postings = Analyzer.postings

    def other_terms(*arguments):
        result = postings(*arguments)
        return result._replace(terms=result.terms + 1)

    with monkeypatch.context() as patch, open_rag(folder) as rag:
        patch.setattr(Analyzer, "version", Analyzer.version - 1)
        patch.setattr(Analyzer, "postings", other_terms)
        rag.index("kb", [document("a"), document("b"), document("hidden", principals=["other"])])
        rag.index("kb", [document("c")])
        assert found(rag) == set()
    return folder


def test_a_search_rebuilds_the_terms_of_an_older_analyzer_once(older):
    with open_rag(older, disk := CountingDisk()) as rag:
        rag.index("kb", [document("d")])
        assert found(rag) == found(rag) == set("abcd")
        assert (disk.counts["files"], rag.verify().damage) == (3, [])


def test_a_search_that_is_cancelled_still_finishes_rebuilding_the_terms(older):
    class CancellingDisk(CountingDisk):
        def write(self, *arguments):
            token.cancel()
            super().write(*arguments)

    def search():
        ambient_cancellation.set(token)
        with open_rag(older, CancellingDisk()) as rag:
            found(rag)

    token = CancellationToken()
    with pytest.raises(rw.OperationCancelledError):
        copy_context().run(search)
    with open_rag(older, disk := CountingDisk()) as rag:
        assert (found(rag), disk.counts["files"]) == (set("abc"), 0)


def test_a_read_only_store_refuses_such_a_search_until_its_owner_compacts(older, public):
    def search():
        drop_privileges()
        with open_rag(copy) as rag:
            assert len(rag.search("kb", "common", principals=READER, mode="vector").hits) == 3
            try:
                return found(rag)
            except rw.StoreError as error:
                return str(error)

    copy = shutil.copytree(older, public / "store")
    set_modes(copy, 0o444, 0o555)
    assert "another analyzer made some terms" in in_child(search)
    set_modes(copy, 0o644, 0o755)
    with open_rag(copy) as rag:
        rag.compact("kb")
    set_modes(copy, 0o444, 0o555)
    assert in_child(search) == set("abc")


def test_the_terms_of_a_newer_analyzer_are_refused(folder, monkeypatch):
    with monkeypatch.context() as patch, open_rag(folder) as rag:
        patch.setattr(Analyzer, "version", Analyzer.version + 1)
        rag.index("kb", [document("a")])
    with (
        open_rag(folder) as rag,
        pytest.raises(rw.StoreError, match=r"newer than analyzer.*upgrade") as caught,
    ):
        found(rag)
    assert caught.type is rw.StoreError


def test_a_newer_chunker_is_recorded_with_what_it_cuts_and_leaves_the_rest(folder, monkeypatch):
    def versions():
        with closing(EmbeddedStore(folder)) as store:
            return [chunking.Chunking.parse(each.record.chunking).version for each in stored(store, "ab")]

    version = chunking.CHUNKER_VERSION
    with open_rag(folder) as rag:
        rag.index("kb", [document("a"), document("b")])
        monkeypatch.setattr(chunking, "CHUNKER_VERSION", version + 1)
        report = rag.index("kb", [document("a"), document("b", "changed")])
    assert (report.unchanged, report.indexed, report.embedded) == (1, 1, 1)
    assert versions() == [version, version + 1]
