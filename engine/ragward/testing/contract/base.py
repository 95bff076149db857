"""What the contract's tests share."""

from collections.abc import Iterator
from typing import Any, ClassVar
from uuid import uuid4

import pytest

from ragward.model.access import TENANT
from ragward.model.context import context
from ragward.model.document import Document
from ragward.model.options import Options
from ragward.model.results import Hit, IndexReport
from ragward.service.query import Mode
from ragward.service.rag import Rag
from ragward.stores.protocol import KnowledgeStore
from ragward.testing.embedder import FakeEmbedder

DIMENSIONS = 37  # no round number, so that padding shows
OPTIONS = Options(max_chunk_characters=80, chunk_overlap_characters=0)


def document(id: str, content: str = "budget plan", *principals: str, **fields: Any) -> Document:
    return Document(id, content, principals=list(principals or [TENANT]), **fields)


def paragraphs(word: str, count: int) -> str:
    """Text of `count` distinct chunks, each holding `word`."""
    return "\n\n".join(f"Part {n} of the {word} handbook says what the office does." for n in range(count))


class Subject:
    """A new collection of the store under test, seen through `Rag`."""

    def __init__(self, store: KnowledgeStore, name: str | None = None, options: Options = OPTIONS) -> None:
        self.store, self.name = store, name or f"contract_{uuid4().hex}"
        self.embedder = FakeEmbedder(DIMENSIONS)
        self.rag = Rag(store, self.embedder, options)
        self.modes: list[Mode] = ["vector", "hybrid", "lexical"] if store.lexical else ["vector", "hybrid"]

    def index(self, *documents: Document) -> IndexReport:
        return self.rag.index(self.name, documents)

    def hits(self, query: str, *principals: str, **arguments: Any) -> list[Hit]:
        arguments.setdefault("top_k", 50)
        return self.rag.search(self.name, query, principals=principals or [TENANT], **arguments).hits

    def found(self, query: str, *principals: str, **arguments: Any) -> list[str]:
        """The sorted document ids of the hits, on which every mode must agree."""
        return self._agreed("document_id", query, principals, arguments)

    def texts(self, query: str, *principals: str) -> list[str]:
        return self._agreed("text", query, principals, {})

    def get(self, id: str, *principals: str) -> Document | None:
        return self.rag.get(self.name, id, principals=principals or [TENANT])

    def content(self, id: str, *principals: str) -> str | None:
        stored = self.get(id, *principals)
        return None if stored is None else stored.content

    def ids(self, **arguments: Any) -> list[str]:
        return [info.id for info in self.rag.documents(self.name, **arguments)]

    def _agreed(
        self, field: str, query: str, principals: tuple[str, ...], arguments: dict[str, Any]
    ) -> list[str]:
        by_mode = {
            mode: sorted(getattr(hit, field) for hit in self.hits(query, *principals, mode=mode, **arguments))
            for mode in self.modes
        }
        assert by_mode == dict.fromkeys(self.modes, by_mode["vector"])
        return by_mode["vector"]


class Base:
    TENANTS: ClassVar[tuple[str, ...]] = ("acme", "Acme", "../acme", "globex")

    PRIVATE_STATISTICS: ClassVar[bool] = False
    """Set it if lexical scores, like similarities, owe nothing to what the caller can't read."""

    ORDERED_TIES: ClassVar[bool] = False
    """Set it if ties break by document id also where a leg is cut off."""

    KEEPS_STRUCTURE: ClassVar[bool] = False
    """Set it if the store hands back each chunk's `structure`, so that hits have their section."""

    ALL_CONDITIONS: ClassVar[bool] = False
    """Set it if the store applies every kind of condition. Otherwise it may refuse any but the plain ones."""

    RANDOM_FILTERS: ClassVar[int] = 24
    RANDOM_DOCUMENTS: ClassVar[int] = 300  # more than an access page of the embedded store holds
    """How many filters are drawn."""

    @pytest.fixture
    def subject(self, store: KnowledgeStore) -> Iterator[Subject]:
        with context(self.TENANTS[0]):
            yield Subject(store)
