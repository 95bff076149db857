"""A revocation holds, whatever arrives before it or after it."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

from ragward.model.access import NOBODY
from ragward.model.document import Document
from ragward.stores.protocol import Dumps
from ragward.testing.contract.base import Base, Subject, document


def _first(**fields: Any) -> Document:
    return document("a", "budget", "all", **{"sequence": 1, "access_sequence": 1, **fields})


def _readers(subject: Subject) -> list[str]:
    """Returns the principals of the one document, once searches have shown the same."""
    (info,) = subject.rag.documents(subject.name)
    for principal in ("all", "hr"):
        assert subject.found("budget", principal) == ["a"] * (principal in info.principals)
    return info.principals


def _revoke(subject: Subject, access_sequence: int | None) -> tuple[int, int, int]:
    report = subject.rag.update(subject.name, ["a"], principals=["hr"], access_sequence=access_sequence)
    return report.updated, report.stale, report.missing


class Revoking(Base):
    @pytest.mark.parametrize("was_deleted", [False, True])
    def test_a_revocation_waits_for_its_document(self, subject: Subject, was_deleted: bool) -> None:
        subject.index(*[_first()] * was_deleted)
        subject.rag.delete(subject.name, ["a"] * was_deleted, sequence=1)
        assert _revoke(subject, 2) == (0, 0, 1)
        subject.rag.compact(subject.name)
        assert subject.ids() == []
        subject.index(_first(sequence=2, metadata={"k": 1}))
        assert _readers(subject) == ["hr"]
        assert subject.found("budget", "hr", where={"k": 1}) == ["a"]

    def test_erase_removes_a_revocation_that_waits(self, subject: Subject) -> None:
        subject.index()
        _revoke(subject, 2)
        subject.rag.erase(subject.name)
        subject.index(_first())
        assert _readers(subject) == ["all"]

    def test_a_document_that_arrives_during_a_revocation_is_revoked(self, subject: Subject) -> None:
        subject.index()
        delete = subject.store.delete

        def overtaken(request: Any) -> int:
            subject.index(_first())
            return delete(request)

        with patch.object(subject.store, "delete", overtaken):
            assert _revoke(subject, 2) == (1, 0, 0)
        assert _readers(subject) == ["hr"]

    def test_principals_and_metadata_are_ordered_separately(self, subject: Subject) -> None:
        subject.index(_first())
        subject.rag.update(subject.name, ["a"], metadata={"k": 3}, access_sequence=3)
        assert _revoke(subject, 2) == (1, 0, 0)
        assert subject.rag.update(subject.name, ["a"], metadata={"k": 2}, access_sequence=2).stale == 1
        (info,) = subject.rag.documents(subject.name)
        assert (_readers(subject), info.metadata, info.access_sequence) == (["hr"], {"k": 3}, 3)

    @pytest.mark.parametrize("access_sequence", [None, 1, 2])
    def test_a_retry_does_not_undo_a_revocation(self, subject: Subject, access_sequence: int | None) -> None:
        subject.index(_first())
        _revoke(subject, access_sequence)
        assert subject.index(_first()).stale == 1
        assert _readers(subject) == ["hr"]
        subject.rag.delete(subject.name, ["a"])
        subject.index(_first())
        assert _readers(subject) == [NOBODY]
        subject.index(_first(access_sequence=3))
        assert _readers(subject) == ["all"]

    @pytest.mark.parametrize("sequence", [None, 1])
    def test_a_retry_without_an_access_sequence_is_known_too(
        self, subject: Subject, sequence: int | None
    ) -> None:
        first = _first(sequence=sequence, access_sequence=None)
        subject.index(first)
        subject.rag.update(subject.name, ["a"], principals=["all", "hr"])
        _revoke(subject, None)
        assert (subject.index(first).stale, _readers(subject)) == (1, ["hr"])
        subject.rag.delete(subject.name, ["a"])
        subject.index(first)
        assert _readers(subject) == [NOBODY]
        subject.index(document("a", "budget two", "all"))  # no retry, but a new statement
        assert _readers(subject) == ["all"]

    def test_a_retry_does_not_undo_what_another_index_took_away(self, subject: Subject) -> None:
        def index(*principals: str, sequence: int | None = 1) -> tuple[int, list[str]]:
            return subject.index(document("a", "budget", *principals, sequence=sequence)).stale, _readers(
                subject
            )

        index("all", "hr")
        assert index("all", "hr", "legal") == (0, ["all", "hr", "legal"])
        assert index("hr", sequence=None) == (0, ["hr"])
        assert index("all", "hr") == index("all", "hr", "legal") == (1, ["hr"])
        assert index("hr", "legal") == (0, ["hr", "legal"])  # never stated before, so it is no retry
        assert index("all", "hr", sequence=2) == (0, ["all", "hr"])
        assert index("legal", sequence=2) == (0, ["legal"])
        assert index("all", "hr", sequence=2) == (1, [NOBODY])  # a retry or a return: neither may leak
        subject.rag.update(subject.name, ["a"], principals=["all", "hr"])
        assert index("all", "hr", sequence=2) == (0, ["all", "hr"])

    def test_without_any_number_an_index_may_return_to_earlier_principals(self, subject: Subject) -> None:
        for principal in ("all", "hr", "all"):
            subject.index(document("a", "budget", principal))
            assert _readers(subject) == [principal]

    def test_a_number_on_stale_content_does_not_widen_later_access(self, subject: Subject) -> None:
        subject.index(document("a", "budget", "hr", sequence=2))
        subject.index(document("a", "budget old", "all", "hr", sequence=1, access_sequence=1))
        assert _readers(subject) == ["hr"]

    def test_without_a_number_only_an_update_widens_numbered_access(self, subject: Subject) -> None:
        subject.index(document("a", "budget", "hr", "legal", access_sequence=2))
        assert subject.index(document("a", "budget", "all")).stale == 1
        assert _readers(subject) == ["hr", "legal"]
        subject.index(document("a", "budget two", "all", "hr"))
        assert (_readers(subject), subject.content("a", "hr")) == (["hr"], "budget two")
        subject.index(document("a", "budget three", "all"))
        assert _readers(subject) == [NOBODY]
        subject.rag.update(subject.name, ["a"], principals=["all"])
        assert _readers(subject) == ["all"]

    def test_a_second_copy_brings_deletions_and_an_old_one_undoes_no_revocation(
        self, subject: Subject, tmp_path: Path
    ) -> None:
        rag, name, old, new = subject.rag, subject.name, tmp_path / "old.parquet", tmp_path / "new.parquet"
        subject.index(document("a", "budget", "all"), document("b"))
        if not isinstance(subject.store, Dumps):
            assert rag.delete(name, ["b"]) == 1
            return
        imported, reindexed = Subject(subject.store), Subject(subject.store)
        for path in (old, new):
            rag.export_parquet(name, path)
            rag.import_parquet(imported.name, path)
            rag.reindex(name, reindexed.name)
            rag.delete(name, ["b"])
            _revoke(subject, None)
        assert _readers(imported) == _readers(reindexed) == ["hr"]
        rag.import_parquet(name, old)  # a restore
        assert rag.documents(name)[0].principals == ["hr"]
        assert subject.found("budget") == ["b"]
        rag.import_parquet(name, new)
        assert subject.ids() == ["a", "b"]  # that deletion is older than the restore
