from contextlib import contextmanager

from ragward import StoreError
from ragward.stores.memory import MemoryStore


class FallibleMemoryStore(MemoryStore):
    """The memory store has no back end to lose, so here its dictionaries can go out of reach."""

    down = False

    def __getattribute__(self, name):
        if name in ("_listing", "_indexes") and self.down:
            raise StoreError("the memory is out of reach", retryable=True)
        return super().__getattribute__(name)

    @contextmanager
    def outage(self):
        self.down = True
        yield
        self.down = False
