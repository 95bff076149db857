"""`patch`, `rename_principal` and `delete_where` act on what is stored when the store writes."""

import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, cast

import pytest

from ragward.model.access import NOBODY
from ragward.model.document import Document
from ragward.model.errors import InvalidInputError
from ragward.model.results import PatchReport
from ragward.stores.protocol import KeepsNotes, KnowledgeStore, ListsTombstones, ScanRequest
from ragward.stores.records import Entry
from ragward.testing.contract.base import OPTIONS, Base, Subject, document, paragraphs
from ragward.testing.oracle import may_read, names, patched, renamed

_NAMES = ["a", "b", "c", "it's", '{"组"}']


class _Overtaken:
    """Lets another writer in between a scan and what is done about it."""

    def __init__(self, store: KnowledgeStore, write: Callable[[], object]) -> None:
        self._store, self._write = store, write

    def scan(self, request: ScanRequest) -> Iterator[Entry]:
        yield from self._store.scan(request)
        self._write()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def _overtaken(subject: Subject, write: Callable[[], object]) -> Subject:
    return Subject(cast(KnowledgeStore, _Overtaken(subject.store, write)), subject.name)


def _access(each: Any) -> tuple[object, ...]:
    return each.id, each.principals, each.require, each.deny, each.metadata


class Bulk(Base):
    def test_a_renaming_reaches_an_update_that_waits(self, subject: Subject) -> None:
        if not (isinstance(subject.store, ListsTombstones) and isinstance(subject.store, KeepsNotes)):
            pytest.skip("this store does not list its tombstones, or keeps no notes")
        rag, name = subject.rag, subject.name
        rag.index(name, [Document("other", "text", principals=["b"])])
        rag.update(name, ["late"], principals=["old"], access_sequence=5)
        rag.rename_principal(name, "old", "new")
        rag.index(name, [Document("late", "text", principals=["b"], access_sequence=4)])
        assert [each.principals for each in rag.documents(name)] == [["new"], ["b"]]

    def test_a_renaming_reaches_later_writes_of_its_tenant_until_erasure(self, subject: Subject) -> None:
        if not isinstance(subject.store, KeepsNotes):
            pytest.skip("this store keeps no notes")
        rag, name, stale = subject.rag, subject.name, document("a", "budget", "old", access_sequence=1)
        (other := rag.tenant(self.TENANTS[1])).index(name, [stale])
        subject.index(document("b", "budget", "hr"))
        rag.rename_principal(name, "old", "new")
        rag.update(name, ["c"], principals=["old"], access_sequence=2)
        for _ in range(2):
            subject.index(stale, document("b", "budget anew", "old"), replace(stale, id="c"))
            assert (subject.found("budget", "new"), subject.found("budget", "old")) == (["a", "b", "c"], [])
        other.index(name, [replace(stale, id="b")])
        assert [each.principals for each in other.documents(name)] == [["old"]] * 2
        rag.erase(name)
        subject.index(stale)
        assert subject.found("budget", "old") == ["a"]

    def test_a_patch_by_id_reaches_an_update_that_waits(self, subject: Subject) -> None:
        rag, name = subject.rag, subject.name
        subject.index(document("other"))
        rag.update(name, ["late"], principals=["eve", "hr"], access_sequence=5)
        assert rag.patch(name, ids=["late", "typo"], remove_principals=["eve"]) == PatchReport(missing=2)
        subject.index(document("late", "budget", "eve", "hr", access_sequence=4))
        assert (subject.found("budget", "eve"), subject.found("budget", "hr")) == ([], ["late"])

    def test_random_patches_agree_with_the_oracle(self, subject: Subject) -> None:
        chance, rag, name = random.Random(4), subject.rag, subject.name

        def some(least: int, most: int) -> list[str]:
            return sorted(chance.sample(_NAMES, chance.randint(least, most)))

        def rules() -> dict[str, Any]:
            is_ruled = getattr(subject.store, "enforces_rules", False) and chance.random() < 0.6
            return {"require": [some(1, 3)], "deny": some(0, 1)} if is_ruled else {}

        stated = [
            document(f"{n:02}", f"budget {n}", *some(1, 3), metadata={"n": n % 3, "old": 1}, **rules())
            for n in range(12)
        ]
        subject.index(*stated)
        documents, embedded = stated, list(subject.embedder.embedded)
        for step in range(8):
            before, (old, new) = documents, chance.sample(_NAMES, 2)
            edits: dict[str, Any] = {"add_principals": [new], "remove_principals": [old]}
            edits |= {"set_metadata": {"step": step}, "unset_metadata": ["old"]}
            if step % 4 == 0 and isinstance(subject.store, KeepsNotes):
                report = rag.rename_principal(name, old, new)
                rag.rename_principal(name, old, old)
                documents = [renamed(each, old, new) for each in before]
            else:
                selection, chosen = [
                    ({"ids": ["03", "04"]}, before[3:5]),
                    ({"where": {"n": 1}}, before[1::3]),
                    ({"holding": old}, [each for each in before if old in names(each)]),
                ][step % 4 - 1]
                edits |= cast(dict[str, Any], selection)
                report = rag.patch(name, **edits)
                documents = [patched(each, **edits) if each in chosen else each for each in before]
            assert list(map(_access, rag.documents(name))) == list(map(_access, documents))
            assert report.ids == [each.id for each in documents if each not in before]
            held = some(2, 3)
            assert subject.found("budget", *held) == [each.id for each in documents if may_read(each, held)]
        assert subject.ids(where={"step": 7}) == report.ids
        subject.index(*stated)
        assert list(map(_access, rag.documents(name))) == list(map(_access, documents))
        assert subject.embedder.embedded == embedded

    def test_a_removal_reaches_every_chunk_and_outlasts_an_edit(self, subject: Subject) -> None:
        subject.index(document("a", paragraphs("budget", 3), "eve", "hr"), document("b", "budget", "eve"))
        report = subject.rag.patch(subject.name, holding="eve", remove_principals=["eve"])
        assert report == PatchReport(changed=2, closed=1, ids=["a", "b"])
        assert (subject.found("budget", "eve"), subject.found("budget", "hr")) == ([], ["a"] * 3)
        subject.rag.compact(subject.name)
        assert subject.index(document("a", "budget anew", "eve", "legal")).stale == 1
        assert [info.principals for info in subject.rag.documents(subject.name)] == [["legal"], [NOBODY]]

    def test_a_patch_undoes_nothing_that_was_written_after_its_scan(self, subject: Subject) -> None:
        rag, name = subject.rag, subject.name
        subject.index(*(document(id, "budget", "old", "eve") for id in "abc"))

        def write() -> None:
            rag.update(name, ["a"], principals=["old"])
            rag.update(name, ["b"], principals=["board"])
            rag.delete(name, ["c"])

        report = _overtaken(subject, write).rag.patch(name, holding="old", add_principals=["new"])
        assert report == PatchReport(changed=1, ids=["a"])
        assert [info.principals for info in rag.documents(name)] == [["new", "old"], ["board"]]

    def test_racing_removals_all_hold(self, subject: Subject) -> None:
        rag, name, users = subject.rag.tenant(self.TENANTS[0]), subject.name, ["u1", "u2", "u3", "u4"]
        subject.index(*(document(id, "budget", "hr", *users) for id in "ab"))
        with ThreadPoolExecutor(len(users)) as pool:
            reports = pool.map(lambda user: rag.patch(name, ids=["a", "b"], remove_principals=[user]), users)
            assert [report.changed for report in reports] == [2] * len(users)
        assert (subject.found("budget", *users), subject.found("budget", "hr")) == ([], ["a", "b"])

    def test_a_document_at_its_limit_stays_whole_and_stops_no_other(self, subject: Subject) -> None:
        subject.index(
            *(document(id, "budget", "x", *more) for id, more in zip("abc", ["", "y", ""], strict=True))
        )
        rag = Subject(subject.store, subject.name, replace(OPTIONS, max_principals=2)).rag
        with pytest.raises(InvalidInputError, match="'b' cannot be patched") as raised:
            rag.patch(subject.name, holding="x", add_principals=["z"], set_metadata={"k": 1})
        assert isinstance(report := raised.value.report, PatchReport)
        assert (report.changed, report.failed) == (2, 1)
        assert subject.found("budget", "z") == subject.ids(where={"k": 1}) == ["a", "c"]

    def test_only_what_still_matches_is_deleted(self, subject: Subject) -> None:
        rag, name, where = subject.rag, subject.name, {"state": "old"}
        subject.index(*(document(id, metadata=where) for id in "abc"), document("d"))
        assert rag.delete_where(name, where, dry_run=True) == 3
        overtaken = _overtaken(subject, lambda: rag.update(name, ["b"], metadata={"state": "kept"}))
        assert overtaken.rag.delete_where(name, where, sequence=5) == 2
        assert subject.index(document("a", sequence=5), document("b", "budget anew", sequence=1)).stale == 1
        assert subject.ids() == subject.found("budget") == ["b", "d"]

    def test_bulk_changes_stay_in_their_tenant(self, subject: Subject) -> None:
        name, stated = subject.name, document("a", "budget", "hr", metadata={"k": 1})
        subject.index(stated)
        other = subject.rag.tenant(self.TENANTS[1])
        other.index(name, [stated])
        assert other.patch(name, holding="hr", add_principals=["x"]).changed == 1
        assert other.delete_where(name, {"k": 1}) == 1
        assert other.patch(name, ids=["a"], remove_principals=["hr"]) == PatchReport(missing=1)
        assert subject.found("budget", "hr") == ["a"]
