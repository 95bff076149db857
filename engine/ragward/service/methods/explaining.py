"""The method of `Rag` that explains a search to an operator."""

from collections.abc import Collection

from numpy.typing import ArrayLike

from ragward.embedders.protocol import Reranker
from ragward.model.checks import check_name
from ragward.model.explanation import Explanation
from ragward.service.explaining import Explainer
from ragward.service.methods.base import RagBase, Where
from ragward.service.query import Fusion, Mode, check_query, check_text
from ragward.service.scopes import Target
from ragward.service.telemetry import observed


class ExplainingMethods(RagBase):
    """Tells of documents that the given principals may not read, so it is not for their holder."""

    @observed
    def explain(
        self,
        collection: str | Collection[str],
        query: str | None,
        id: str,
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
    ) -> Explanation:
        """Runs `search` with these arguments, and tells why it did or did not return the document `id`.

        To a guest of a shared collection, a document that it may not read is `missing`.
        """
        context, id = self._context(), check_name("id", id)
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
        )

        def explain(targets: list[Target]) -> Explanation:
            search = self._store, targets, self._embedders, self.options, checked, vector
            return Explainer(context.tenant, *search).explain(id)

        return self._scopes.read(context, collection, checked.filter, explain)
