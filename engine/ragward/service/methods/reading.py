"""The methods of `Rag` that read for a caller."""

from collections.abc import Collection, Iterable

from numpy.typing import ArrayLike

from ragward.embedders.protocol import Reranker
from ragward.model.access import (
    Filter,
    check_caller,
)
from ragward.model.checks import (
    check_integer,
    check_list,
    check_name,
    check_string,
)
from ragward.model.document import Document
from ragward.model.identity import key_of
from ragward.model.results import (
    Excerpt,
    FacetValue,
    SearchResult,
)
from ragward.model.where import check_where
from ragward.service import faceting, searching
from ragward.service.excerpts import check_place, excerpt_of
from ragward.service.methods.base import RagBase, Where
from ragward.service.query import Fusion, Mode, check_batch, check_query, check_text
from ragward.service.telemetry import observed


class ReadingMethods(RagBase):
    """Returns only what the given principals may read."""

    @observed
    def search(
        self,
        collection: str | Collection[str],
        query: str | None = None,
        *,
        vector: ArrayLike | None = None,
        principals: Collection[str],
        where: Where | None = None,
        top_k: int | None = None,
        mode: Mode = "hybrid",
        fusion: Fusion = "auto",
        min_similarity: float | None = None,
        exact: bool = False,
        max_per_document: int | None = None,
        neighbours: int = 0,
        reranker: Reranker | None = None,
        distinct: bool = True,
        must_contain: Collection[str] | None = None,
        ids: Collection[str] | None = None,
        max_context_characters: int | None = None,
    ) -> SearchResult:
        """Returns the best chunks among those that the caller may read and that match `where`.

        `vector` is the query's embedding, if the caller has it. Nothing is then embedded, and with no `query`
        the search is by vector alone.
        A list of collections, which one embedder must have built, is ranked as if it were one collection.
        `ids` limits the search to those documents, so an empty list finds nothing.
        `must_contain` admits only chunks whose text has each of its phrases, folded in case and width.
        With `distinct`, copies of one embedded text take one place, and fill only the places left over.
        That, `max_per_document` and `reranker` act before the cut at `top_k`, and a larger `top_k` only adds
        hits. After the cut, `neighbours` widens each hit by that many chunks on either side, and hits that
        then meet become one. `max_context_characters` lowers the option of that name for this call.
        """
        context = self._context()
        text = None if query is None and vector is not None else check_text("the query", query, self.options)
        checked = check_query(
            self.options,
            text,
            principals,
            where,
            top_k,
            mode,
            fusion,
            min_similarity,
            exact,
            max_per_document,
            neighbours,
            reranker,
            distinct,
            must_contain,
            ids,
            max_context_characters,
        )
        return self._scopes.read(
            context,
            collection,
            checked.filter,
            lambda targets: searching.search(
                self._store, targets, self._embedders, self.options, checked, vector
            ),
        )

    @observed
    def search_many(
        self,
        collection: str | Collection[str],
        queries: Iterable[str] | None = None,
        *,
        vectors: Iterable[ArrayLike] | None = None,
        principals: Collection[str],
        where: Where | None = None,
        top_k: int | None = None,
        mode: Mode = "hybrid",
        fusion: Fusion = "auto",
        min_similarity: float | None = None,
        exact: bool = False,
        max_per_document: int | None = None,
        neighbours: int = 0,
        reranker: Reranker | None = None,
        distinct: bool = True,
        must_contain: Collection[str] | None = None,
        ids: Collection[str] | None = None,
        max_context_characters: int | None = None,
    ) -> list[SearchResult]:
        """Returns what `search` would for each query, in their order, using every core.

        The queries are embedded together, unless `vectors` has a ready vector for each. Without `queries`,
        each search is by its vector alone. If one search fails, the call raises its error.
        """
        context = self._context()
        texts, ready = check_batch(self.options, queries, vectors)
        settings = check_query(
            self.options,
            None if queries is None else "",
            principals,
            where,
            top_k,
            mode,
            fusion,
            min_similarity,
            exact,
            max_per_document,
            neighbours,
            reranker,
            distinct,
            must_contain,
            ids,
            max_context_characters,
        )
        return self._scopes.read(
            context,
            collection,
            settings.filter,
            lambda targets: searching.search_many(
                self._store, targets, self._embedders, self.options, settings, texts, ready, context
            ),
        )

    @observed
    def facets(
        self,
        collection: str,
        keys: Collection[str],
        *,
        principals: Collection[str],
        where: Where | None = None,
        limit: int = faceting.DEFAULT_VALUES,
    ) -> dict[str, list[FacetValue]]:
        """Counts each key's `limit` commonest values in the readable documents that match `where`."""
        limit = check_integer("limit", limit, 1, faceting.MAX_VALUES)
        context, room = self._context(), self.options.max_metadata_characters
        names = [check_string("a key", key, room) for key in check_list("keys", keys, faceting.MAX_KEYS)]
        filter = Filter(check_caller(principals, self.options.max_principals), check_where(where, room))
        return self._scopes.in_own(
            context, collection, lambda scope: faceting.facets(self._store, scope, filter, names, limit)
        )

    @observed
    def get(self, collection: str, id: str, *, principals: Collection[str]) -> Document | None:
        """The document, cleaned. None if it is missing or unreadable: the two look alike."""
        return self._document(collection, id, principals)

    @observed
    def excerpt(
        self,
        collection: str,
        id: str,
        *,
        principals: Collection[str],
        page: int | None = None,
        start: int | None = None,
        end: int | None = None,
    ) -> Excerpt | None:
        """Returns one page or slide, or the characters from `start` to `end`. It is None where `get` is.

        An `end` past the text is cut to it. A page or a `start` that the document lacks is refused.
        """
        place = check_place(page, start, end)
        document = self._document(collection, id, principals)
        return excerpt_of(collection, document, place) if document else None

    def _document(self, collection: str, id: str, principals: Collection[str]) -> Document | None:
        context, key = self._context(), key_of(check_name("id", id))
        filter = Filter(check_caller(principals, self.options.max_principals))
        return self._scopes.document(context, collection, key, filter)
