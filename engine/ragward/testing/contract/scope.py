"""Tenants, principals and metadata."""

from typing import Any

import pytest

from ragward.model.access import NOBODY, PUBLIC, TENANT
from ragward.model.context import context
from ragward.model.errors import CollectionNotFoundError
from ragward.testing.contract.base import Base, Subject, document

_ODD_KEYS = ["rev.1.2", "rev", "dc:title", "@id", "部门", "", 'a"b', "a\\b", "a[0]", "a b", "nul\0"]
_ODD_VALUES = ["it's", "50%_\\", "50%", "x' OR '1'='1", '"', "", "*", "Ünï", "ünï", "a\0b", "long " * 1000]


class Scoping(Base):
    def test_tenants_with_the_same_ids_each_read_their_own(self, subject: Subject) -> None:
        for n, tenant in enumerate(self.TENANTS):
            with context(tenant):
                report = subject.index(
                    document("shared", f"budget {n}", TENANT, PUBLIC, version="1"),
                    document(f"own-{n}", f"budget own {n}", PUBLIC, metadata={"kind": "own"}),
                )
                assert report.indexed == 2
        for n, tenant in enumerate(self.TENANTS):
            with context(tenant):
                assert subject.texts("budget", TENANT, PUBLIC) == [f"budget {n}", f"budget own {n}"]
                assert subject.content("shared") == f"budget {n}"
                assert subject.get(f"own-{(n + 1) % len(self.TENANTS)}", PUBLIC) is None
                assert subject.ids() == [f"own-{n}", "shared"]
                assert subject.ids(where={"kind": "own"}) == [f"own-{n}"]

    def test_writes_of_one_tenant_leave_the_others_alone(self, subject: Subject) -> None:
        rag, name = subject.rag, subject.name
        subject.index(document("a"), document("b"), document("c"))
        with context(self.TENANTS[1]):
            assert subject.index(document("a")).embedded == 1  # another's vectors are not reused
            subject.index(document("a", "budget rewritten"))
            report = rag.update(name, ["a", "b"], principals=[NOBODY])
            assert (report.updated, report.missing) == (1, 1)
            assert rag.delete(name, ["a", "b", "c", "later"], sequence=9) == 1
        assert subject.index(document("later", sequence=1)).indexed == 1
        with context(self.TENANTS[1]):
            rag.compact(name)
            rag.erase(name)
        assert subject.found("budget") == subject.ids() == ["a", "b", "c", "later"]
        assert subject.content("a") == "budget plan"

    def test_collections_are_shared_by_name_and_not_by_data(self, subject: Subject) -> None:
        other = Subject(subject.store)
        subject.index(document("a"))
        with pytest.raises(CollectionNotFoundError):
            other.hits("budget")
        other.index(document("a", "budget elsewhere"))
        assert subject.texts("budget") == ["budget plan"]
        assert {subject.name, other.name} <= set(subject.rag.collections())
        with context(self.TENANTS[1]):
            assert subject.found("budget") == subject.ids() == []
            assert not {subject.name, other.name} & set(subject.rag.collections())
        other.rag.delete(other.name, ["a"], sequence=1)
        assert other.name not in subject.rag.collections()
        assert subject.found("budget") == ["a"]

    def test_a_chunk_is_read_only_through_a_shared_principal(self, subject: Subject) -> None:
        holders = [
            TENANT,
            PUBLIC,
            "role:hr",
            "role:HR",
            "role:hr ",
            "role:%",
            "a,b",
            "a",
            "x' OR '1'='1",
            "组",
        ]
        subject.index(
            *(document(f"for-{n}", "budget plan", holder) for n, holder in enumerate(holders)),
            document("either", "budget plan", "user:1", "user:2"),
            document("closed", "budget plan", NOBODY),
        )
        for n, holder in enumerate(holders):
            assert subject.found("budget", holder) == [f"for-{n}"]
        assert subject.found("budget", "user:1", "user:2", "role:hr") == ["either", "for-2"]
        assert subject.found("budget", "user:3") == []
        assert subject.content("either", "user:2") == "budget plan"
        assert subject.get("either", TENANT, PUBLIC) is None
        assert subject.get("closed", *holders) is None

    def test_the_most_principals_allowed_work_on_both_sides(self, subject: Subject) -> None:
        many = [f"group:{n}" for n in range(subject.rag.options.max_principals)]
        subject.index(document("wide", "budget", *many), document("one", "budget", many[-1]), document("not"))
        assert subject.found("budget", *many) == ["one", "wide"]
        assert subject.found("budget", many[-2]) == ["wide"]

    def test_odd_metadata_is_kept_and_matches_only_itself(self, subject: Subject) -> None:
        cases: list[dict[str, Any]] = [{key: "v"} for key in _ODD_KEYS]
        cases += [{"k": value} for value in [*_ODD_VALUES, 1, "1", True, "true", 1.5, 2**63 - 1, 2**63 - 2]]
        subject.index(document("none"), *(document(str(n), metadata=each) for n, each in enumerate(cases)))
        for n, metadata in enumerate(cases):
            for mode in subject.modes:
                hits = subject.hits("budget", where=metadata, mode=mode)
                assert [(hit.document_id, repr(hit.metadata)) for hit in hits] == [(str(n), repr(metadata))]
            assert subject.ids(where=metadata) == [str(n)]

    def test_where_joins_keys_with_and_and_lists_with_or(self, subject: Subject) -> None:
        subject.index(
            document("a", metadata={"tags": ["x", "y"], "year": 2024}),
            document("b", metadata={"tags": ["y"], "year": 2025.0}),
            document("c", metadata={"tags": [], "tenant": self.TENANTS[1], "principals": "role:hr"}),
            document("hidden", "budget plan", "role:hr", metadata={"tags": ["x"]}),
        )
        assert subject.found("budget", where={"tags": "x"}) == ["a"]
        assert subject.found("budget", where={"tags": ["x", "y", "z"]}) == ["a", "b"]
        assert subject.found("budget", where={"tags": "y", "year": 2025}) == ["b"]
        assert subject.found("budget", where={"tags": "x", "year": 2025}) == []
        assert subject.found("budget", where={"tags": []}) == subject.ids(where={"tags": []}) == []
        assert subject.ids(where={"tags": "x"}) == ["a", "hidden"]
        # These are ordinary keys, whatever the store calls its own fields.
        assert subject.found("budget", where={"tenant": self.TENANTS[1], "principals": "role:hr"}) == ["c"]
        assert subject.found("budget", where={"tenant": self.TENANTS[0]}) == []

    def test_scores_owe_nothing_to_unreadable_documents(self, subject: Subject) -> None:
        def scores() -> list[float | None]:
            hits = sorted(subject.hits("merger plan"), key=lambda hit: hit.document_id)
            lexical = [hit.lexical_score for hit in hits] if self.PRIVATE_STATISTICS else []
            return [hit.similarity for hit in hits] + lexical

        subject.index(document("a", "merger plan"), document("b", "plan of the office"))
        before = scores()
        subject.index(*(document(f"secret-{n}", f"merger talks {n}", "role:board") for n in range(20)))
        with context(self.TENANTS[1]):
            subject.index(*(document(f"other-{n}", f"merger news {n}") for n in range(20)))
        assert len(before) >= 2
        assert scores() == pytest.approx(before, abs=1e-5)
