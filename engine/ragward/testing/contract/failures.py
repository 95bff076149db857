"""A failure is an error, and leaves what was stored."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pytest
from numpy.typing import NDArray

from ragward.embedders.protocol import Purpose
from ragward.model.access import TENANT, Filter
from ragward.model.conditions import AnyOf
from ragward.model.context import CancellationToken, current_context
from ragward.model.errors import EmbedderMismatchError, EmbeddingError, RagError, StoreError
from ragward.model.identity import key_of
from ragward.service.rag import Rag
from ragward.stores.history import History, by_update
from ragward.stores.ordering import AccessChange
from ragward.stores.protocol import KnowledgeStore, Request, Scope, SearchRequest, UpdateRequest
from ragward.stores.records import Collection
from ragward.testing.contract.base import DIMENSIONS, OPTIONS, Base, Subject, document, paragraphs
from ragward.testing.embedder import FakeEmbedder


class _Resizing(FakeEmbedder):
    """Returns vectors of another width from its second batch on."""

    def __init__(self, width: int) -> None:
        super().__init__(DIMENSIONS)
        self._width = width

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        if self.embedded:
            return np.ones((len(texts), self._width), np.float32)
        return super().embed(texts, purpose)


class _Prepared:
    """Answers the engine's preliminary questions itself, so that an outage reaches each data call."""

    def __init__(self, store: KnowledgeStore, name: str) -> None:
        self._store, self._collection = store, store.collection(name)

    def collection(self, name: str) -> Collection | None:
        return self._collection

    current = collection

    def lookup(self, request: Any) -> list[None]:
        return [None] * len(request.keys)

    def notes(self, request: object) -> dict[bytes, str]:
        return {}

    def __getattr__(self, name: str) -> Any:
        if name == "stored_vectors":
            raise AttributeError(name)
        return getattr(self._store, name)


class _UnknownCondition(AnyOf):
    pass


class Failures(Base):
    def test_an_outage_is_an_error_and_never_no_hits(
        self, subject: Subject, outage: AbstractContextManager[object]
    ) -> None:
        subject.index(document("a"))
        assert subject.found("budget", "user:other") == []
        prepared = Subject(cast(KnowledgeStore, _Prepared(subject.store, subject.name)), subject.name)
        rag, name, collection = prepared.rag, subject.name, subject.store.collection(subject.name)
        assert collection is not None
        scope = Scope(current_context(), collection, CancellationToken())
        revocation = AccessChange(key_of("a"), History(principals=by_update(("user:other",), None)))
        calls: dict[str, Callable[[], object]] = {
            **{f"{mode} search": partial(prepared.hits, "budget", mode=mode) for mode in subject.modes},
            "get": partial(prepared.get, "a"),
            "scan": prepared.ids,
            "collections": rag.collections,
            "collection": partial(Subject(subject.store).hits, "budget"),
            "lookup": partial(subject.index, document("a")),
            "replace": partial(prepared.index, document("a", "budget lost")),
            "update": partial(subject.store.update, UpdateRequest(scope, [revocation])),
            "delete": partial(rag.delete, name, ["a"]),
            "erase": partial(subject.store.erase, Request(scope)),
        }
        with outage:
            outcomes = {call: _outcome(run) for call, run in calls.items()}
        assert outcomes == dict.fromkeys(calls, "StoreError")
        assert subject.texts("budget") == ["budget plan"]
        subject.index(document("a", "budget again"))
        assert subject.texts("budget") == ["budget again"]

    def test_wrong_dimensions_are_refused_and_the_old_version_stays(self, subject: Subject) -> None:
        subject.index(document("a"))
        for width in (DIMENSIONS - 1, DIMENSIONS + 1):
            other = Rag(subject.store, FakeEmbedder(width))
            with pytest.raises(EmbedderMismatchError):
                other.index(subject.name, [document("b")])
            with pytest.raises(EmbedderMismatchError):
                other.search(subject.name, "budget", principals=[TENANT])
            faulty = Rag(subject.store, _Resizing(width), replace(OPTIONS, embedding_batch_size=2))
            with pytest.raises(EmbeddingError):
                faulty.index(subject.name, [document("a", paragraphs("budget", 3))])
        assert subject.texts("budget") == ["budget plan"]

    def test_a_collections_settings_never_change(self, subject: Subject) -> None:
        first = Collection(subject.name, "a model's name, 模型", DIMENSIONS, "german", {"model": "a/b"})
        assert subject.store.collection(subject.name) is None
        recorded = subject.store.ensure_collection(first)
        first = first._replace(incarnation=recorded.incarnation, known_as=recorded.known_as)
        assert recorded == first
        assert subject.store.ensure_collection(Collection(subject.name, "other", 8, "english", None)) == first
        assert subject.store.collection(subject.name) == first

    def test_an_unknown_condition_is_refused(self, subject: Subject) -> None:
        subject.index(document("a"))
        collection = subject.store.collection(subject.name)
        assert collection is not None
        scope = Scope(current_context(), collection, CancellationToken())
        filter = Filter(frozenset([TENANT]), (_UnknownCondition(frozenset(["x"])),))
        vector = subject.embedder.embed(["budget"], "query")[0]
        with pytest.raises(StoreError):
            subject.store.search(SearchRequest(scope, filter, 5, vector, True, None, None, False))


def _outcome(call: Callable[[], object]) -> str:
    try:
        return f"returned {call()!r}"
    except StoreError:
        return "StoreError"
    except RagError as error:
        return repr(error)
