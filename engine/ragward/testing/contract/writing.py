"""Replacing, ordering, updating and deleting."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa
import pytest

from ragward.model.access import TENANT
from ragward.model.context import CancellationToken, context, current_context
from ragward.model.errors import RagError, VersionConflictError
from ragward.model.identity import key_of
from ragward.model.results import IndexReport
from ragward.stores.protocol import Dumps, KeepsNotes, NotesRequest, Request, ReusesVectors, Scope
from ragward.stores.records import Batch
from ragward.testing.contract.base import OPTIONS, Base, Subject, document, paragraphs


class Writing(Base):
    def test_a_document_is_replaced_whole(self, subject: Subject) -> None:
        old, new = paragraphs("old", 3), paragraphs("new", 1)
        for content in (old, new, old, new):  # a version may come back
            assert subject.index(document("a", content)).indexed == 1
            assert subject.texts("handbook") == content.split("\n\n")
            assert subject.content("a") == content
        subject.index(document("a", ""))
        assert (subject.found("handbook"), subject.ids(), subject.content("a")) == ([], ["a"], "")

    def test_a_new_version_brings_its_own_access(self, subject: Subject) -> None:
        subject.index(document("a", paragraphs("old", 3), "user:1", metadata={"state": "draft"}))
        subject.index(document("a", paragraphs("new", 1), "user:2", metadata={"state": "final"}))
        assert subject.found("handbook", "user:1") == []
        assert subject.get("a", "user:1") is None
        assert subject.found("handbook", "user:2", where={"state": "draft"}) == []
        assert subject.found("handbook", "user:2", where={"state": "final"}) == ["a"]

    def test_a_retry_changes_nothing(self, subject: Subject) -> None:
        stated = [document("a", paragraphs("a", 3), version="1", sequence=4), document("blank", "")]
        subject.index(*stated)
        before = subject.hits("handbook")
        report = subject.index(*stated)
        assert (report.unchanged, report.indexed, report.embedded) == (2, 0, 0)
        with pytest.raises(VersionConflictError):
            subject.index(document("a", "other content", version="1"))
        assert len(before) == 3
        assert subject.hits("handbook") == before

    def test_a_row_that_brings_its_vector_is_stored_with_it(self, subject: Subject) -> None:
        def index(like: str) -> IndexReport:
            row = {"id": ["a"], "content": [paragraphs("a", 3)], "principals": [[TENANT]]}
            vectors = subject.embedder.embed([like], "query").tolist()
            return subject.rag.index(subject.name, pa.table(row | {"v": vectors}), vector_column="v")

        for like in ("plums", "pears"):
            assert (index(like).indexed, index(like).unchanged) == (1, 1)
            (hit,) = subject.hits(like, mode="vector")
            assert hit.text == paragraphs("a", 3)
            assert (hit.similarity or 0) > 0.999
        assert subject.found("handbook") == ["a"]

    def test_a_version_that_a_rival_takes_first_is_a_conflict(self, subject: Subject) -> None:
        rival, embed = Subject(subject.store, subject.name), subject.embedder.embed

        def overtaken(*arguments: Any) -> Any:
            rival.index(document("a", "budget first", version="1"))
            return embed(*arguments)

        with (
            patch.object(subject.embedder, "embed", overtaken),
            pytest.raises(VersionConflictError) as caught,
        ):
            subject.index(document("b", "budget other"), document("a", "budget late", "user:1", version="1"))
        assert isinstance(report := caught.value.report, IndexReport)
        assert (report.indexed, report.unchanged, report.chunks) == (1, 0, 1)
        assert subject.texts("budget") == ["budget first", "budget other"]
        assert subject.texts("budget", "user:1") == []

    def test_indexing_again_at_another_chunk_size_leaves_no_old_chunk(self, subject: Subject) -> None:
        stated = document("a", paragraphs("same", 4), version="1")
        larger = Subject(subject.store, subject.name, replace(OPTIONS, max_chunk_characters=1200))
        subject.index(stated)
        assert larger.index(stated).indexed == 1
        assert subject.texts("handbook") == [stated.content]
        subject.index(stated)
        assert subject.texts("handbook") == stated.content.split("\n\n")

    def test_a_chunk_keeps_its_section_and_its_tables_header(self, subject: Subject) -> None:
        if not self.KEEPS_STRUCTURE:
            pytest.skip("KEEPS_STRUCTURE is not set")
        rows = "".join(f"| town{n} | {n} |\n" for n in range(12))
        text = f"# Guide\n\nRead it.\n\n## Übersee\n\n| City | Cap |\n|-|-|\n{rows}"
        subject.index(document("plain"), document("a", text, title="Rates", source="docs/kestrel.md"))
        for mode in subject.modes:
            (hit,) = [hit for hit in subject.hits("übersee", mode=mode) if "town11" in hit.text]
            assert (hit.section, hit.table_header) == (("Guide", "Übersee"), "| City | Cap |")
        assert {hit.document_id for hit in subject.hits("kestrel") if hit.lexical_score} == {"a"}
        if isinstance(subject.store, Dumps):
            settings = subject.store.collection(subject.name)
            assert settings
            assert (settings.chunk_size, settings.chunk_overlap) == (80, 0)
            pieces = subject.store.dump(Request(Scope(current_context(), settings, CancellationToken())))
            dumped = [each for piece in pieces if isinstance(piece, Batch) for each in piece.passages()]
            assert {each.model_input() for each in dumped} == set(subject.embedder.embedded)

    def test_an_edit_reuses_vectors_if_the_store_can(self, subject: Subject) -> None:
        subject.index(document("a", paragraphs("long", 4)))
        before = {hit.text: hit.similarity for hit in subject.hits("part 2")}
        report = subject.index(document("a", paragraphs("long", 5)))
        reuses = isinstance(subject.store, ReusesVectors)
        assert (report.embedded, report.reused) == ((1, 4) if reuses else (5, 0))
        after = {hit.text: hit.similarity for hit in subject.hits("part 2") if hit.text in before}
        assert after == pytest.approx(before, abs=1e-4)

    def test_sequences_order_content_and_deletion(self, subject: Subject) -> None:
        rag, name = subject.rag, subject.name
        subject.index(document("a", "budget seven", sequence=7))
        assert subject.index(document("a", "budget six", sequence=6)).stale == 1
        assert rag.delete(name, ["a"], sequence=6) == 0
        assert subject.texts("budget") == ["budget seven"]

        assert rag.delete(name, ["a", "unknown"], sequence=8) == 1
        rag.compact(name)
        for sequence in (7, 8):
            report = subject.index(document("a", sequence=sequence), document("unknown", sequence=sequence))
            assert (report.stale, report.indexed) == (2, 0)
        assert subject.found("budget") == subject.ids() == []
        subject.index(document("a", "budget nine", sequence=9))
        assert subject.texts("budget") == ["budget nine"]

    def test_new_text_with_stale_access_stays_revoked(self, subject: Subject) -> None:
        subject.index(document("a", "budget one", "user:7", sequence=1, access_sequence=10))
        subject.rag.update(subject.name, ["a"], principals=["user:8"], access_sequence=12)
        report = subject.index(document("a", "budget two", "user:7", sequence=2, access_sequence=11))
        assert (report.indexed, report.stale) == (1, 1)
        assert subject.rag.update(subject.name, ["a"], principals=["user:7"], access_sequence=11).stale == 1
        assert subject.texts("budget", "user:7") == []
        assert subject.texts("budget", "user:8") == ["budget two"]

    def test_an_update_takes_effect_at_once_and_embeds_nothing(self, subject: Subject) -> None:
        rag, name, content = subject.rag, subject.name, paragraphs("hr", 3)
        subject.index(*(document(id, content, "user:1", metadata={"old": 1}) for id in "ab"))
        subject.embedder.embedded.clear()
        report = rag.update(name, ["a", "unknown"], principals=["user:2"])
        assert (report.updated, report.stale, report.missing) == (1, 0, 1)
        assert subject.found("handbook", "user:1") == ["b"] * 3
        assert subject.get("a", "user:1") is None
        assert subject.found("handbook", "user:2", where={"old": 1}) == ["a"] * 3

        rag.update(name, ["a"], metadata={"new": 2})
        assert subject.found("handbook", "user:2", where={"old": 1}) == []
        assert [hit.metadata for hit in subject.hits("handbook", "user:2", where={"new": 2})] == [
            {"new": 2}
        ] * 3

        assert subject.index(document("b", content, "user:3")).indexed == 1
        assert subject.found("handbook", "user:1") == []
        assert subject.found("handbook", "user:3") == ["b"] * 3
        assert subject.embedder.embedded == []

    def test_a_deleted_document_is_gone_and_can_come_back(self, subject: Subject) -> None:
        stated = document("a", paragraphs("hr", 3))
        subject.index(stated, document("ab", "handbook"))
        assert subject.rag.delete(subject.name, []) == 0
        assert subject.rag.update(subject.name, [], principals=["user:1"]).updated == 0
        assert subject.rag.delete(subject.name, ["a", "a", "unknown"]) == 1
        assert subject.rag.delete(subject.name, ["a"]) == 0
        assert subject.found("handbook") == subject.ids() == ["ab"]
        assert subject.get("a") is None
        assert subject.index(stated).indexed == 1
        assert subject.found("handbook") == ["a", "a", "a", "ab"]

    def test_erase_removes_documents_tombstones_and_notes(self, subject: Subject) -> None:
        store, key = subject.store, key_of("note")
        subject.index(document("a"))
        subject.rag.delete(subject.name, ["b"], sequence=5)
        collection = store.collection(subject.name)
        assert collection is not None
        request = Request(Scope(current_context(), collection, CancellationToken()))
        if isinstance(store, KeepsNotes):
            store.set_notes(request, {key: "replaced", key_of("other"): "kept"})
            store.set_notes(request, {key: "笔记"})
            assert store.notes(NotesRequest(request.scope)) == {key: "笔记", key_of("other"): "kept"}
            assert store.notes(NotesRequest(request.scope, [key, key_of("absent")]))[key] == "笔记"
            with context(self.TENANTS[1]) as other:
                assert store.notes(NotesRequest(request.scope._replace(context=other))) == {}
        subject.rag.erase(subject.name)
        assert subject.found("budget") == subject.ids() == []
        assert subject.name not in subject.rag.collections()
        assert not isinstance(store, KeepsNotes) or store.notes(NotesRequest(request.scope)) == {}
        assert subject.index(document("b", sequence=1)).indexed == 1

    def test_a_listing_is_complete(self, subject: Subject) -> None:
        ids = [f"{n:03}" for n in range(300)]  # more than a usual page
        subject.index(*(document(id, "") for id in ids))
        assert subject.ids() == ids
        assert subject.rag.delete(subject.name, ids) == len(ids)

    def test_racing_writers_leave_one_whole_version(self, subject: Subject) -> None:
        def write(content: str) -> None:
            with context(self.TENANTS[0]):
                subject.index(document("a", content))

        subject.index(document("a"))
        versions = [paragraphs(f"writer{n}", n + 1) for n in range(4)]
        with ThreadPoolExecutor(len(versions)) as pool:
            list(pool.map(write, versions))
        content = subject.content("a")
        assert content in versions
        assert subject.texts("handbook") == content.split("\n\n")

    def test_export_and_reindex_copy_the_tenants_part_or_refuse(
        self, subject: Subject, tmp_path: Path
    ) -> None:
        rag, path = subject.rag, tmp_path / "export.parquet"
        imported, reindexed = Subject(subject.store), Subject(subject.store)
        with context(self.TENANTS[1]):
            subject.index(document("foreign"))
        subject.index(
            document("a", paragraphs("é", 3), "user:1", TENANT, title="T", metadata={"k": 1}, sequence=3),
            document("blank", ""),
        )
        rag.delete(subject.name, ["gone"], sequence=5)
        if not isinstance(subject.store, Dumps):
            with pytest.raises(RagError):
                rag.export_parquet(subject.name, path)
            with pytest.raises(RagError):
                rag.reindex(subject.name, reindexed.name)
            return
        assert rag.export_parquet(subject.name, path) == 2
        rag.import_parquet(imported.name, path)
        rag.reindex(subject.name, reindexed.name)
        expected = {hit.text: hit.similarity for hit in subject.hits("part 1")}
        for copy in (imported, reindexed):
            assert rag.documents(copy.name) == rag.documents(subject.name)
            assert copy.get("a") == subject.get("a")
            assert {hit.text: hit.similarity for hit in copy.hits("part 1")} == pytest.approx(
                expected, abs=1e-4
            )
            assert copy.index(document("gone", sequence=4)).stale == 1
