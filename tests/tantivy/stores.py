import ragward as rw
from ragward.testing import FakeEmbedder
from tests.contract.failing import FallibleMemoryStore
from tests.postgres.corpus import OPTIONS

EVERYONE = {"principals": [rw.TENANT]}

_REQUIRED = {"collection", "ensure_collection", "collections", "lookup", "replace", "update", "delete"}
_REQUIRED |= {"get", "scan", "erase", "close", "outage"}


class BareStore:
    """Vectors only, and none of the optional capabilities."""

    lexical = False

    def __init__(self):
        self._store = FallibleMemoryStore()
        vars(self).update({name: getattr(self._store, name) for name in _REQUIRED})

    def search(self, request):
        assert request.by_vector
        assert request.text is None
        return self._store.search(request)


def rag_on(store):
    return rw.Rag(store, FakeEmbedder(24), OPTIONS)


def plain(id, content, principal=rw.TENANT, **metadata):
    return rw.Document(id, content, principals=[principal], metadata=metadata)


def found(rag, query, **arguments):
    """The sorted ids of the documents that a search, by default lexical, finds."""
    hits = rag.search("kb", query, **{"mode": "lexical", "top_k": 50, **EVERYONE} | arguments).hits
    return sorted({hit.document_id for hit in hits})
