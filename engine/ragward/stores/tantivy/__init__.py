"""A tantivy index in front of any store."""

from typing import TYPE_CHECKING

from ragward.model.extras import needs_extra
from ragward.stores.tantivy.settings import Tantivy

if TYPE_CHECKING:
    from ragward.stores.tantivy.store import TantivyStore

__all__ = ["Tantivy", "TantivyStore"]


def __getattr__(name: str) -> object:
    """The settings can be imported without the extra."""
    if name != "TantivyStore":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("tantivy"):
        from ragward.stores.tantivy.store import TantivyStore
    return TantivyStore
