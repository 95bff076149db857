"""The tests that every `KnowledgeStore` must pass."""

from ragward.testing.contract.administering import Administering
from ragward.testing.contract.bulk import Bulk
from ragward.testing.contract.explaining import Explaining
from ragward.testing.contract.failures import Failures
from ragward.testing.contract.filters import Filtering
from ragward.testing.contract.ranking import Ranking
from ragward.testing.contract.revoking import Revoking
from ragward.testing.contract.rules import Rules
from ragward.testing.contract.scope import Scoping
from ragward.testing.contract.searching import Searching
from ragward.testing.contract.switching import Switching
from ragward.testing.contract.writing import Writing


class StoreContract(
    Scoping,
    Rules,
    Filtering,
    Searching,
    Ranking,
    Explaining,
    Writing,
    Revoking,
    Bulk,
    Failures,
    Administering,
    Switching,
):
    """Derive a pytest class from this, and give it two fixtures.

    - `store`: a `KnowledgeStore` in which each of `TENANTS` has credentials, with no region and in the
      environment `production`. Tests may share it: each makes collections of its own, and none closes it.
    - `outage`: a context manager, entered once, inside which the store's back end fails.

    Without an optional capability, a test checks what the engine does in its place. Only those that need
    notes, listed tombstones or `KEEPS_STRUCTURE` skip.
    """
