"""The state that all methods of `Rag` share."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, cast

from ragward.embedders.protocol import Embedder, EmbedderLoader
from ragward.model.audit import AuditHook
from ragward.model.checks import check_flag, check_name
from ragward.model.context import Context, current_context
from ragward.model.errors import InvalidInputError, MissingContextError, StoreError
from ragward.model.options import Options
from ragward.model.sharing import Shared
from ragward.service.audit.calls import record_calls
from ragward.service.audit.commits import AuditedStore
from ragward.service.audit.trail import Trail
from ragward.service.embedding import Embedders
from ragward.service.scopes import Scopes, cancellation
from ragward.stores.protocol import KnowledgeStore, Scope, StoreRequest

Where = Mapping[str, Any]  # a value, a list of values, a mapping of operators, or further filters


class RagBase:
    """Holds the store, the embedders and the options, and makes the scope of each call."""

    def __init__(
        self,
        store: KnowledgeStore,
        embedder: Embedder | EmbedderLoader,
        options: Options | None = None,
        *,
        shared: Shared | None = None,
        other_embedders: Iterable[Embedder] = (),
        audit: AuditHook | None = None,
        audit_queries: bool = False,
    ) -> None:
        if not hasattr(store, "ensure_collection"):
            raise InvalidInputError("store must be a KnowledgeStore; `connect` opens a folder or an address")
        if not isinstance(options, Options | None):
            raise InvalidInputError(f"options must be an Options, not {type(options).__name__}")
        self.options = options or Options()
        self._trail = None if audit is None else Trail(audit)
        if check_flag("audit_queries", audit_queries) and not self._trail:
            raise InvalidInputError("audit_queries needs an audit hook")
        if self._trail:
            store = cast(KnowledgeStore, AuditedStore(store, self._trail))
            record_calls(self, self._trail, self.options.max_query_characters if audit_queries else 0)
        self._states_chunk_sizes = options is not None
        self._store, self._scopes = store, Scopes(store, shared)
        self._embedder, self._embedders = embedder, Embedders(embedder, self.options, other_embedders)
        self._closed = False

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("this Rag is closed; connect again")

    def _context(self) -> Context:
        self._check_open()
        return current_context()

    def _scope(self, context: Context, collection: str) -> Scope:
        return self._scopes.own(context, collection)

    def _store_request(self) -> StoreRequest:
        """Returns the request of a call that needs no context. Without one, it logs in as `default`."""
        with suppress(MissingContextError):
            return StoreRequest(self._context(), cancellation())
        return StoreRequest(Context(tenant="default"), cancellation())

    def _unshared_name(self, collection: str) -> str:
        """Checks a collection's name, and refuses it if there is a context whose tenant is a guest there."""
        with suppress(MissingContextError):
            return self._scopes.own_name(self._context(), collection)
        return check_name("collection", collection)
