"""The limit of `facets`, and the cancellation of calls that filter every document."""

import pytest

import ragward as rw
from ragward.model.access import Filter
from ragward.model.context import CancellationToken
from ragward.model.where import check_where
from ragward.service.rag import destination
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.protocol import CountRequest, ScanRequest
from tests.service.support import ALL, doc


def test_facets_give_the_commonest_values_up_to_a_limit(rag):
    rag.index("kb", [doc(str(n), metadata={"n": min(n, 149)}) for n in range(152)])
    assert rag.facets("kb", ["n"], principals=ALL) == {"n": [(149, 3), *((n, 1) for n in range(99))]}
    assert rag.facets("kb", ["n"], principals=ALL, limit=2) == {"n": [(149, 3), (0, 1)]}
    assert len(rag.facets("kb", ["n"], principals=ALL, limit=10_000)["n"]) == 150
    for limit in (0, 10_001, True, "5"):
        with pytest.raises(rw.InvalidInputError, match="limit"):
            rag.facets("kb", ["n"], principals=ALL, limit=limit)


def test_a_filter_that_matches_nothing_can_be_cancelled(rag):
    rag.index("kb", [doc("a", metadata={"n": 1})])
    store, scope, _ = destination(rag, "kb")
    scope, conditions = scope._replace(cancellation=CancellationToken()), check_where({"n": 2}, 100)
    scope.cancellation.cancel()
    with pytest.raises(rw.OperationCancelledError):
        list(store.scan(ScanRequest(scope, conditions)))
    if isinstance(store, EmbeddedStore):
        with pytest.raises(rw.OperationCancelledError):
            list(store.count_metadata(CountRequest(scope, Filter(frozenset(ALL), conditions))))


def test_filters_reach_every_page_and_documents_without_text(rag):
    rag.index("kb", [doc(f"{n:03}", "text" * (n % 2), metadata={"n": n}) for n in range(600)])
    rag.delete("kb", ["257"])
    where, expected = {"n": {"$gte": 255, "$lt": 514}}, [n for n in range(255, 514) if n != 257]
    assert [int(each.id) for each in rag.documents("kb", where=where)] == expected
    counted = rag.facets("kb", ["n"], principals=ALL, where=where, limit=600)
    assert counted == {"n": [(n, 1) for n in expected]}
