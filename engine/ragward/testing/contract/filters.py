"""A filter selects what the oracle selects, or is refused. It is never ignored."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ragward.model.document import Document
from ragward.model.errors import StoreError
from ragward.model.where import MAX_DEPTH
from ragward.testing import oracle
from ragward.testing.contract.base import Base, Subject, document, paragraphs

_ROLES = ["all", "board", "legal", "uk"]


class Filtering(Base):
    def test_random_filters_and_facets_agree_with_the_oracle(self, subject: Subject) -> None:
        chance, rag, name = random.Random(2), subject.rag, subject.name
        has_rules = getattr(subject.store, "enforces_rules", False)

        def some_roles(most: int) -> list[str]:
            return chance.sample(_ROLES, chance.randint(1, most))

        def access() -> dict[str, Any]:
            drawn: dict[str, Any] = {"principals": some_roles(3), "metadata": oracle.random_metadata(chance)}
            if has_rules:
                drawn["require"] = [some_roles(3) for _ in range(chance.choice([0, 0, 1, 2]))]
                drawn["deny"] = some_roles(1) if chance.random() < 0.25 else []
            return drawn

        ids = [f"{n:03}" for n in range(self.RANDOM_DOCUMENTS)]
        documents = {id: Document(id, f"budget {id}" if int(id) % 12 else "", **access()) for id in ids}
        subject.index(*documents.values())
        for turn in range(self.RANDOM_FILTERS):
            where, caller = oracle.random_where(chance, turn % 3), some_roles(3)
            matching = [each for each in documents.values() if oracle.matches(each.metadata, where)]
            readable = [each for each in matching if oracle.may_read(each, caller)]
            mode, named = subject.modes[turn % len(subject.modes)], chance.sample([*ids, "absent"], 40)
            named += sorted(set(ids) - set(documents))[:8]
            for among in (None, named):
                expected = [each.id for each in readable if each.content and each.id in (among or ids)]
                with self._unless_refused():
                    hits = subject.hits("budget", *caller, where=where, ids=among, mode=mode)
                    found = {hit.document_id for hit in hits}
                    assert found <= set(expected), (where, caller, among)
                    assert len(hits) == len(found) == min(len(expected), 50), (where, caller, among)
            with self._unless_refused():
                assert subject.ids(where=where) == [each.id for each in matching], where
                for key, values in rag.facets(name, ["n", "t", "p"], principals=caller, where=where).items():
                    counts = {(isinstance(value, bool), value): count for value, count in values}
                    assert counts == oracle.count(readable, key), (where, caller)
            if turn % 2:
                gone, changed = chance.sample(sorted(documents), 2)
                rag.delete(name, [documents.pop(gone).id])
                documents[changed] = replace(documents[changed], **(drawn := access()))
                rag.update(name, [changed], **drawn)

    def test_no_filter_widens_access_or_revives_a_document(self, subject: Subject) -> None:
        subject.index(document("a"), document("gone"), document("hidden", "budget plan", "board"))
        subject.rag.delete(subject.name, ["gone"])
        deepest: dict[str, Any] = {"k": {"$ne": 1}}
        for _ in range(MAX_DEPTH):
            deepest = {"$or": [{"k": 1}, deepest], "k": {"$exists": False}}
        filters: list[dict[str, Any]] = [{"$not": {"k": []}}, {"$or": [{}]}, deepest]
        for where in filters:
            with self._unless_refused():
                assert subject.found("budget", where=where) == ["a"]
                assert subject.ids(where=where) == ["a", "hidden"]

    def test_a_range_costs_no_hits(self, subject: Subject) -> None:
        subject.index(
            *(document(f"old-{n}", f"budget {n}", metadata={"id": 2**53 - n}) for n in range(30)),
            document("new", "the budget of an office far away", metadata={"id": 2**53 + 1}),
        )
        with self._unless_refused():
            assert subject.found("budget", where={"id": {"$gt": 2**53}}, top_k=1) == ["new"]

    def test_ids_limit_a_search_and_open_nothing(self, subject: Subject) -> None:
        subject.index(
            *(document(f"near-{n}", f"budget {n}") for n in range(60)),
            document("long", paragraphs("budget", 3), metadata={"k": 1}),
            document("hidden", "budget", "board"),
            document("gone"),
        )
        subject.rag.delete(subject.name, ["gone"])
        ids = ["long", "near-7", "hidden", "gone", "absent"]
        with self._unless_refused():
            assert subject.found("budget", ids=ids) == ["long"] * 3 + ["near-7"]
            assert subject.found("budget", ids=[]) == []
            (hit,) = subject.hits("budget", ids=ids, where={"k": 1}, top_k=1, neighbours=2)
            assert hit.text == paragraphs("budget", 3)

    def test_facets_count_only_readable_documents(self, subject: Subject) -> None:
        subject.index(
            document("a", paragraphs("budget", 3), metadata={"tags": ["x", "y", "y"], "k": 1}),
            document("b", metadata={"tags": "y", "k": 1.0}),
            document("c", metadata={"k": True}),
            document("hidden", "budget", "board", metadata={"tags": ["x", "secret"], "k": 1}),
        )
        facets = subject.rag.facets(subject.name, ["tags", "k", "none"], principals=["ragward:tenant"])
        counted = {key: repr(list(map(tuple, values))) for key, values in facets.items()}
        assert counted == {"tags": "[('y', 2), ('x', 1)]", "k": "[(1, 2), (True, 1)]", "none": "[]"}

    @contextmanager
    def _unless_refused(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if self.ALL_CONDITIONS or "cannot apply" not in str(error):
                raise
