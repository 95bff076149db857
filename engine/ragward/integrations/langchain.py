"""A LangChain retriever."""

from typing import Any

from ragward.model.access import check_caller
from ragward.model.checks import check_collections
from ragward.model.extras import needs_extra
from ragward.model.results import SearchResult
from ragward.service.async_rag import AsyncRag
from ragward.service.query import Mode
from ragward.service.rag import Rag

with needs_extra("langchain"):
    from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
    from pydantic import ConfigDict, Field, SkipValidation

__all__ = ["RagwardRetriever"]


class RagwardRetriever(BaseRetriever):
    """Searches one or more collections as these principals, for the tenant of the `context` or the handle.

    A call may change `k`, and nothing else: no input of a chain widens what it can read.
    """

    model_config = ConfigDict(extra="forbid")

    rag: Rag
    collection: str | tuple[str, ...] = Field(frozen=True)
    principals: frozenset[str] = Field(frozen=True)
    # The search checks these. Pydantic would turn True into 1, which selects other documents.
    k: SkipValidation[int | None] = None
    where: SkipValidation[dict[str, Any] | None] = None
    mode: Mode = "hybrid"
    min_similarity: SkipValidation[float | None] = None
    distinct: bool = True
    ids: SkipValidation[list[str] | None] = None
    must_contain: SkipValidation[list[str] | None] = None

    def model_post_init(self, context: Any, /) -> None:
        check_collections(self.collection)
        check_caller(self.principals, self.rag.options.max_principals)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, k: int | None = None
    ) -> list[Document]:
        return _documents(self.rag.search(self.collection, query, **self._arguments(k)))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, k: int | None = None
    ) -> list[Document]:
        return _documents(await AsyncRag(self.rag).search(self.collection, query, **self._arguments(k)))

    def _arguments(self, k: int | None) -> dict[str, Any]:
        return {
            "principals": self.principals,
            "where": self.where,
            "ids": self.ids,
            "top_k": self.k if k is None else k,
            "mode": self.mode,
            "min_similarity": self.min_similarity,
            "distinct": self.distinct,
            "must_contain": self.must_contain,
        }


def _documents(result: SearchResult) -> list[Document]:
    """Converts the hits. A document's own metadata stays under `metadata`, so it can't pose as a citation."""
    return [
        Document(
            hit.text,
            id=hit.id,
            metadata={name: value for name, value in vars(hit).items() if name not in ("id", "text")}
            | {"relevant": result.relevant},
        )
        for hit in result.hits
    ]
