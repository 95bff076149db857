"""Replacing, ordering, updating and deleting documents."""

import pytest

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.service.support import (
    ALL,
    MODES,
    content,
    counts,
    doc,
    failing_on,
    found,
    hits,
    paragraphs,
    stored,
)

SMALL = {"max_chunk_characters": 20, "chunk_overlap_characters": 0}
THREE_CHUNKS = "old apples here\n\nold bananas here\n\nold cherries here"


@pytest.mark.parametrize("mode", MODES)
def test_nothing_of_a_replaced_version_is_found(connect, mode):
    rag = connect(**SMALL)
    assert rag.index("kb", [doc("a", THREE_CHUNKS, version="1")]).chunks == 3
    assert rag.index("kb", [doc("a", "new figs here", version="2")]).chunks == 1
    assert [(hit.version, hit.text) for hit in hits(rag, "old cherries here", mode=mode)] == [
        ("2", "new figs here")
    ]


def test_another_chunk_size_leaves_no_old_chunk(connect):
    text = "\n\n".join(paragraphs(20))
    for size in (300, 1200):
        rag = connect(max_chunk_characters=size)
        assert rag.index("kb", [doc("a", text, version="1")]).indexed == 1
        every = sorted(hits(rag, "w1", mode="vector", top_k=50), key=lambda hit: hit.chunk_index)
        assert [hit.text for hit in every] == rw.chunk([text], rag.options)["text"].to_pylist()


def test_a_failure_in_the_second_batch_leaves_the_old_version_and_its_access(connect):
    embedder = failing_on("plums", OSError("down"))
    rag = connect(embedder, embedding_batch_size=2, **SMALL)
    rag.index("kb", [doc("a", THREE_CHUNKS)])
    before = hits(rag, "here")
    embedder.batches.clear()
    with pytest.raises(rw.EmbeddingError, match="down"):
        rag.index("kb", [doc("a", "new figs here\n\nnew dates here\n\nnew plums here", ["other"])])
    assert len(embedder.batches) == 2
    assert len(before) == 3
    assert hits(rag, "here") == before
    assert content(rag, "a") == THREE_CHUNKS


def test_a_stored_version_with_other_content_is_a_conflict(rag):
    rag.index("kb", [doc("a", "one\n", version="1")])
    assert rag.index("kb", [doc("a", "one\r\n", version="1")]).unchanged == 1
    with pytest.raises(rw.VersionConflictError, match=r"'a'.*'1'") as raised:
        rag.index("kb", [doc("before"), doc("a", "two", version="1"), doc("later")])
    assert raised.value.report.indexed == 1
    assert (stored(rag), content(rag, "a")) == (["a", "before"], "one\n")


def test_the_default_version_follows_the_cleaned_content_and_the_title(rag):
    same = [doc("a", "x\n"), doc("b", "\ufeffx\r\n", ["other"], source="s", metadata={"k": 1})]
    rag.index("kb", [*same, doc("c", "y\n"), doc("d", "x\n", title="T")])
    a, b, c, d = (info.version for info in rag.documents("kb"))
    assert a == b
    assert len({a, c, d}) == 3


def test_an_older_sequence_is_stale_and_a_deletion_stays(connect):
    rag = connect()
    rag.index("kb", [doc("a", "seven", sequence=7)])
    assert counts(rag.index("kb", [doc("a", "six", sequence=6)])) == {"stale": 1}
    assert rag.delete("kb", ["a"], sequence=6) == 0
    assert content(rag, "a") == "seven"
    assert rag.delete("kb", ["a"], sequence=8) == 1
    for _ in range(2):
        for sequence in (7, 8):
            assert counts(rag.index("kb", [doc("a", "seven", sequence=sequence)])) == {"stale": 1}
        assert stored(rag) == []
        rag.compact("kb")
        rag.close()
        rag = connect()
    rag.index("kb", [doc("a", "nine", sequence=9)])
    assert content(rag, "a") == "nine"


def test_deleting_an_unknown_id_with_a_sequence_blocks_older_writes(rag):
    rag.index("kb", [])
    assert rag.delete("kb", ["a"], sequence=-(2**63)) == 0
    assert rag.index("kb", [doc("a", sequence=-(2**63))]).stale == 1
    assert rag.index("kb", [doc("a")]).indexed == 1


def test_a_write_without_a_sequence_applies_and_keeps_the_stored_one(rag):
    rag.index("kb", [doc("a", "seven", sequence=7, access_sequence=2**63 - 1)])
    rag.index("kb", [doc("a", "plain")])
    assert rag.index("kb", [doc("a", "six", sequence=6)]).stale == 1
    document = rag.get("kb", "a", principals=ALL)
    assert (document.content, document.sequence, document.access_sequence) == ("plain", 7, 2**63 - 1)


def test_new_text_with_stale_access_lands_under_the_revoked_access(rag):
    rag.index("kb", [doc("a", "old", ["ann", "bob"], access_sequence=10)])
    rag.update("kb", ["a"], principals=["ann"], access_sequence=12)
    report = rag.index("kb", [doc("a", "new", ["ann", "bob"], access_sequence=11)])
    assert (report.indexed, report.stale) == (1, 1)
    assert (content(rag, "a", ["ann"]), content(rag, "a", ["bob"])) == ("new", None)
    assert found(rag, "new", ["bob"]) == []


def test_stale_text_with_newer_access_changes_only_the_access(rag):
    rag.index("kb", [doc("a", "seven", ["ann"], sequence=7, access_sequence=1)])
    report = rag.index("kb", [doc("a", "six", ["bob"], sequence=6, access_sequence=2)])
    assert counts(report) == {"indexed": 1, "stale": 1}
    assert (content(rag, "a", ["ann"]), content(rag, "a", ["bob"])) == (None, "seven")


def test_a_document_that_returns_with_revoked_access_stays_closed(rag):
    rag.index("kb", [doc("a", "old", ["ann"], sequence=1, access_sequence=12)])
    rag.delete("kb", ["a"], sequence=2)
    rag.index("kb", [doc("a", "new", ["bob"], sequence=3, access_sequence=11)])
    assert rag.documents("kb")[0].principals == [rw.NOBODY]


def test_the_same_documents_or_new_access_embed_nothing(rag, embedder):
    rag.index("kb", [doc("a", "budget", ["ann"])])
    assert found(rag, "budget", ["ann"]) == ["a"]
    assert counts(rag.index("kb", [doc("a", "budget", ["ann"])])) == {"unchanged": 1}
    assert counts(rag.index("kb", [doc("a", "budget", ["bob"])])) == {"indexed": 1}
    assert (found(rag, "budget", ["ann"]), found(rag, "budget", ["bob"])) == ([], ["a"])
    assert embedder.embedded == ["budget"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("title", "T"),
        ("source", "s"),
        ("metadata", {"k": True}),
        ("version", "2"),
        ("sequence", 1),
        ("access_sequence", 1),
        ("pages", [0, 4]),
    ],
)
def test_a_change_in_any_field_is_written(rag, field, value):
    fields = {"version": "1", "metadata": {"k": 1}}
    rag.index("kb", [doc("a", **fields)])
    assert rag.index("kb", [doc("a", **fields | {field: value})]).indexed == 1
    assert repr(getattr(rag.get("kb", "a", principals=ALL), field)) == repr(value)


def test_an_edit_embeds_only_the_chunks_around_it(rag, embedder):
    text = paragraphs(400)
    first = rag.index("kb", [doc("a", "\n\n".join(text))])
    text[150] += " One more sentence." * 9
    embedder.embedded.clear()
    second = rag.index("kb", [doc("a", "\n\n".join(text))])
    assert first.embedded == first.chunks > 70
    assert 1 <= second.embedded == len(embedder.embedded) <= 4
    assert second.reused == second.chunks - second.embedded


def test_moved_and_repeated_text_keeps_its_vector(rag, embedder):
    rag.index("kb", [doc("x", "filler"), doc("a", "red fox"), doc("b", "red fox")])
    report = rag.index("kb", [doc("y", "other"), doc("moved", "red fox")])
    assert (report.embedded, report.reused) == (1, 1)
    assert embedder.embedded == ["filler", "red fox", "other"]
    assert found(rag, "red fox", min_similarity=0.9999) == ["a", "b", "moved"]


def test_vectors_are_not_reused_across_tenants_or_collections(rag):
    rag.index("kb", [doc("a")])
    assert rag.index("other", [doc("a")]).embedded == 1
    with rw.context(tenant="globex"):
        assert rag.index("kb", [doc("a")]).embedded == 1


def test_indexing_prunes_nothing(rag):
    rag.index("kb", [doc("a.md"), doc("b.md")])
    rag.index("kb", [doc("a.md")])
    assert stored(rag) == ["a.md", "b.md"]


def test_blanking_a_document_removes_its_text(rag):
    rag.index("kb", [doc("a", "secret", title="T")])
    assert counts(rag.index("kb", [doc("a", " \r\n", title="T")])) == {"indexed": 1}
    assert (found(rag, "secret"), content(rag, "a"), rag.collections()) == ([], " \n", ["kb"])


@pytest.mark.parametrize("mode", MODES)
def test_another_model_of_the_same_width_is_refused_naming_both(connect, embedder, mode):
    connect().index("kb", [doc("a")])
    other = FakeEmbedder()
    other.identity = "another model"
    both = f"{embedder.identity}.*another model"
    with pytest.raises(rw.EmbedderMismatchError, match=both):
        hits(connect(other), "text", mode=mode)
    with rw.context(tenant="globex"), pytest.raises(rw.EmbedderMismatchError, match=both):
        connect(other).index("kb", [doc("b")])


def test_the_same_identity_with_another_width_is_refused(connect, embedder):
    connect().index("kb", [doc("a")])
    other = FakeEmbedder(32)
    other.identity = embedder.identity
    with pytest.raises(rw.EmbedderMismatchError, match=r"64 dimensions.*32 dimensions"):
        hits(connect(other), "text")


def test_update_replaces_what_it_is_given_and_counts(rag, embedder):
    rag.index("kb", [doc("a", metadata={"x": 1}), doc("b", access_sequence=5)])
    report = rag.update("kb", ["a", "a", "b", "c"], principals=["ann"], access_sequence=4)
    assert report == rw.UpdateReport(updated=1, stale=1, missing=1)
    assert rag.get("kb", "a", principals=["ann"]).metadata == {"x": 1}
    rag.update("kb", iter(["a"]), metadata={"y": 2})
    assert [hit.metadata for hit in hits(rag, "text", ["ann"])] == [{"y": 2}]
    assert found(rag, "text") == ["b"]
    assert len(embedder.embedded) == 1


def test_delete_counts_the_documents_that_it_removed(rag):
    rag.index("kb", [doc("a"), doc("b"), doc("c")])
    assert rag.delete("kb", ["a", "a", "b", "unknown"]) == 2
    assert rag.delete("kb", ["a"]) == rag.delete("kb", []) == 0
    assert found(rag, "text") == ["c"]


def test_erase_removes_tombstones_too_and_keeps_the_collection(rag):
    rag.index("kb", [doc("a")])
    rag.delete("kb", ["b"], sequence=9)
    rag.erase("kb")
    assert (found(rag, "text"), rag.collections()) == ([], [])
    assert rag.index("kb", [doc("b", sequence=1)]).embedded == 1
