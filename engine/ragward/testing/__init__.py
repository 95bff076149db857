"""Helpers for testing programs that use Ragward, and adapters written for it."""

from typing import TYPE_CHECKING

from ragward.testing.embedder import FakeEmbedder

if TYPE_CHECKING:
    from ragward.testing.contract import StoreContract as StoreContract
else:

    def __getattr__(name: str) -> object:
        """The contract needs pytest and numba, so it loads on first use, and `import *` leaves it out."""
        if name != "StoreContract":
            raise AttributeError(f"module 'ragward.testing' has no attribute {name!r}")
        import pytest

        pytest.register_assert_rewrite("ragward.testing.contract")
        from ragward.testing.contract import StoreContract

        globals()[name] = StoreContract
        return StoreContract


__all__ = ["FakeEmbedder"]
