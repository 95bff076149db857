from tests.contract.failing import FallibleMemoryStore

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
