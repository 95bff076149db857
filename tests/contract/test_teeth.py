"""The contract fails for faulty stores. Each differs from one that passes in a single fault."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import ragward as rw
from ragward.model.access import Filter
from ragward.stores.ordering import Outcome
from ragward.stores.records import NO_CANDIDATES, Batch, Candidates
from ragward.testing import StoreContract
from ragward.testing.contract.base import Subject
from tests.contract.failing import FallibleMemoryStore

contract = StoreContract()


def with_fault(method, fault):
    """A store whose method is `fault(the sound method, its argument)`."""
    store = FallibleMemoryStore()
    sound = getattr(store, method)
    setattr(store, method, lambda request: fault(sound, request))
    return store


def assert_caught(test, store, by=AssertionError, **fixtures):
    with rw.context(contract.TENANTS[0]), pytest.raises(by):
        test(Subject(store), **fixtures)


def as_first_tenant(sound, request):
    context = replace(request.scope.context, tenant=contract.TENANTS[0])
    return sound(request._replace(scope=request.scope._replace(context=context)))


class WithoutAcl(Filter):
    def admits(self, access, key=None):
        return Filter(frozenset(access.principals), self.conditions).admits(access, key)


@pytest.mark.parametrize("method", ["search", "get", "scan", "replace"])
def test_a_store_that_drops_the_tenant_of_a_read_or_a_replace_fails(method):
    store = with_fault(method, as_first_tenant)
    by = rw.VersionConflictError if method == "replace" else AssertionError  # with the first tenant's version
    assert_caught(contract.test_tenants_with_the_same_ids_each_read_their_own, store, by)


@pytest.mark.parametrize("method", ["lookup", "stored_vectors", "update", "delete", "erase"])
def test_a_store_that_drops_the_tenant_on_a_side_path_fails(method):
    store = with_fault(method, as_first_tenant)
    assert_caught(contract.test_writes_of_one_tenant_leave_the_others_alone, store)


@pytest.mark.parametrize(("method", "leg"), [("search", "vector"), ("search", "text"), ("get", "key")])
def test_a_store_that_drops_the_acl_fails(method, leg):
    def fault(sound, request):
        if getattr(request, leg) is not None:
            request = request._replace(filter=WithoutAcl(*request.filter))
        return sound(request)

    assert_caught(contract.test_a_chunk_is_read_only_through_a_shared_principal, with_fault(method, fault))


@pytest.mark.parametrize(
    ("method", "nothing"),
    {
        "search": NO_CANDIDATES,
        "get": None,
        "scan": [],
        "collections": [],
        "collection": None,
        "replace": [Outcome(None)],
        "update": [],
        "delete": 0,
        "erase": None,
    }.items(),
)
def test_a_store_that_swallows_an_error_fails(method, nothing):
    def fault(sound, request):
        try:
            return sound(request)
        except rw.StoreError:
            return nothing

    store = with_fault(method, fault)
    assert_caught(contract.test_an_outage_is_an_error_and_never_no_hits, store, outage=store.outage())


def test_a_store_that_filters_after_ranking_fails():
    def fault(sound, request):
        found = sound(request._replace(filter=request.filter._replace(conditions=())))
        allowed = sound(request._replace(depth=1000))
        wanted = allowed.passages(list(range(len(allowed.scores))))
        passages = found.passages(list(range(len(found.scores))))
        kept = np.flatnonzero([passage in wanted for passage in passages])
        return Candidates(found.scores[kept], found.ranks[kept], lambda at: found.passages(kept[at].tolist()))

    assert_caught(contract.test_a_filter_never_costs_hits, with_fault("search", fault))


def test_a_store_that_keeps_old_chunks_fails():
    def fault(sound, request):
        documents = sound.__self__._index_to_write(request.scope).documents
        documents |= {b"old" + key: Batch.concatenate([batch]) for key, batch in documents.items()}
        return sound(request)

    assert_caught(contract.test_a_document_is_replaced_whole, with_fault("replace", fault))


def test_the_fake_embedder_needs_neither_pytest_nor_numba():
    code = "import sys; from ragward.testing import *; sys.exit(bool({'pytest', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
