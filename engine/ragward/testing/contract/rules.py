"""`require` and `deny` hold on every path, or the store is refused them."""

import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from ragward.model.access import ANYONE, MAX_REQUIRED_LISTS
from ragward.model.errors import StoreError
from ragward.stores.memory import MemoryStore
from ragward.stores.protocol import Dumps
from ragward.testing.contract.base import Base, Subject, document, paragraphs
from ragward.testing.oracle import may_read

_NAMES = ["a", "b", "c", "0 a", "it's", '{"组"}']


def _enforces(subject: Subject) -> bool:
    """Returns whether the store declares that it enforces rules. If not, checks that it is refused them."""
    if getattr(subject.store, "enforces_rules", False):
        return True
    subject.index(document("plain", deny=[], require=[]))
    rules: list[dict[str, Any]] = [{"deny": ["x"]}, {"require": [["x"]]}]
    for rule in rules:
        with pytest.raises(StoreError, match="enforce"):
            subject.index(document("ruled", **rule))
        with pytest.raises(StoreError, match="enforce"):
            subject.rag.update(subject.name, ["plain"], **rule)
    assert subject.ids() == subject.found("budget") == ["plain"]
    return False


class Rules(Base):
    def test_random_rules_agree_with_the_oracle(self, subject: Subject) -> None:
        if not _enforces(subject):
            return
        chance = random.Random(16)

        def some(least: int, most: int) -> list[str]:
            return sorted(chance.sample(_NAMES, chance.randint(least, most)))

        def rules() -> dict[str, Any]:
            return {"require": [some(2, 4) for _ in range(chance.randint(0, 3))], "deny": some(0, 1)}

        documents = {
            f"{n:02}": document(f"{n:02}", f"budget {n}", *some(2, 5), **(rules() if n % 5 else {}))
            for n in range(30)
        }
        subject.index(*documents.values())
        for _ in range(8):
            held = some(1, 4)
            expected = [id for id, each in documents.items() if may_read(each, held)]
            assert subject.found("budget", *held) == expected
            assert len(subject.hits("budget", *held, top_k=2)) == len(expected[:2])
            chosen = chance.sample(sorted(documents), 3)
            assert [id for id in chosen if subject.get(id, *held)] == [id for id in chosen if id in expected]
            change: dict[str, Any] = dict(chance.sample([*rules().items(), ("principals", some(2, 5))], 2))
            subject.rag.update(subject.name, chosen, **change)
            documents |= {id: replace(documents[id], **change) for id in chosen}

    def test_the_most_lists_allowed_are_each_required(self, subject: Subject) -> None:
        if not _enforces(subject):
            return
        names = [f"level:{n:02}" for n in range(MAX_REQUIRED_LISTS)]
        subject.index(document("deep", "budget", "all", require=[[name] for name in names]))
        assert subject.found("budget", "all", *names) == ["deep"]
        assert subject.found("budget", "all", *names[:-1]) == subject.found("budget", *names) == []

    def test_what_a_rule_hides_costs_no_hit_and_moves_no_score(self, subject: Subject) -> None:
        def scores() -> list[float | None]:
            hits = sorted(subject.hits("merger plan", "all", top_k=2), key=lambda hit: hit.document_id)
            lexical = [hit.lexical_score for hit in hits] if self.PRIVATE_STATISTICS else []
            return [hit.similarity for hit in hits] + lexical

        if not _enforces(subject):
            return
        subject.index(document("a", "merger of offices", "all"), document("b", "plan of the office", "all"))
        before = scores()
        rules: list[dict[str, Any]] = [{"deny": ["all"]}, {"require": [["all"], ["board"]]}]
        subject.index(
            *(document(f"secret-{n}", f"merger plan {n}", "all", **rules[n % 2]) for n in range(40))
        )
        assert len(before) >= 2
        assert scores() == pytest.approx(before, abs=1e-5)

    def test_a_rule_stays_until_a_write_names_it(self, subject: Subject) -> None:
        if not _enforces(subject):
            return
        rag, name = subject.rag, subject.name
        subject.index(document("a", "budget", "hr", require=[["uk"]], deny=["eve"]))
        rag.update(name, ["a"], principals=["all"], metadata={"k": 1})
        subject.index(document("a", paragraphs("budget", 3), "all"))
        rag.compact(name)
        assert subject.found("budget", "all") == subject.found("budget", "all", "uk", "eve") == []
        (hit,) = subject.hits("budget", "all", "uk", top_k=1, neighbours=2)
        assert hit.text == paragraphs("budget", 3)
        rag.update(name, ["a"], deny=[])
        assert [(info.require, info.deny) for info in rag.documents(name)] == [([["uk"]], [])]
        subject.index(document("a", "budget", "all", require=[]))
        assert subject.found("budget", "all", "eve") == ["a"]

    def test_a_rule_waits_for_its_document_and_outlasts_a_deletion(self, subject: Subject) -> None:
        if not _enforces(subject):
            return
        rag, name, first = subject.rag, subject.name, document("a", "budget", "all", access_sequence=1)
        subject.index()
        rag.update(name, ["a"], deny=["eve"], access_sequence=2)
        assert subject.index(replace(first, deny=[])).stale == 1
        assert (subject.found("budget", "all"), subject.found("budget", "all", "eve")) == (["a"], [])
        rag.delete(name, ["a"])
        assert subject.index(first).stale == 1
        assert (rag.documents(name)[0].deny, subject.found("budget", "all")) == ([ANYONE], [])
        assert subject.get("a", "all") is None
        subject.index(replace(first, deny=[], access_sequence=3))
        assert subject.found("budget", "all", "eve") == ["a"]

    def test_rules_go_along_with_a_copy_and_an_old_copy_lifts_none(
        self, subject: Subject, tmp_path: Path
    ) -> None:
        path, source = tmp_path / "export.parquet", Subject(MemoryStore())
        source.index(document("a", "budget", "all", require=[["uk", "eu"]], deny=[]))
        source.rag.update(source.name, ["later"], deny=["eve"], access_sequence=2)
        source.rag.export_parquet(source.name, path)
        if not _enforces(subject):
            with pytest.raises(StoreError, match="enforce"):
                subject.rag.import_parquet(subject.name, path)
            assert subject.ids() == ["plain"]
            return
        subject.rag.import_parquet(subject.name, path)
        subject.rag.update(subject.name, ["a"], deny=["eve"])
        subject.rag.import_parquet(subject.name, path)
        copies = [subject]
        if isinstance(subject.store, Dumps):
            copies += [Subject(subject.store), Subject(subject.store)]
            subject.rag.reindex(subject.name, copies[1].name)
            subject.rag.export_parquet(subject.name, path)
            subject.rag.import_parquet(copies[2].name, path)
        for copy in copies:
            copy.index(document("later", "budget", "all", access_sequence=1))
            assert copy.found("budget", "all", "eu") == ["a", "later"]
            assert (copy.found("budget", "all"), copy.found("budget", "all", "eu", "eve")) == (["later"], [])
