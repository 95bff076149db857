"""Search of the large tenant in each store, with a new query for each round."""

import pytest

import ragward as rw
from benches import ours
from benches.cases import ALL_ROLES, THREE_ROLES
from benches.peers.numpy_scan import NumpyScan
from benches.report import MIN_RECALL
from benches.timing import Trial

pytestmark = pytest.mark.parametrize("scope", [ALL_ROLES, THREE_ROLES], ids=lambda scope: scope.name)


@pytest.fixture(scope="module")
def rag(backend):
    with backend.connect(backend.run.embedder) as rag:
        for tenant, documents in backend.run.documents.items():
            with rw.context(tenant=tenant):
                assert rag.index(ours.COLLECTION, documents).indexed == len(documents)
        yield rag


def time_queries(benchmark, run, search):
    queries, trial = run.queries(500), Trial()
    benchmark.extra_info["passages"] = run.recipe.passages
    search(queries.pop())
    benchmark.pedantic(lambda: trial.run(search, [queries.pop()]), rounds=len(queries))
    return trial


def time_vector_queries(benchmark, run, search, scope):
    benchmark.extra_info["recall"] = run.with_recall(time_queries(benchmark, run, search), scope).recall
    return benchmark.extra_info["recall"]


@pytest.mark.parametrize("mode", ["hybrid", "lexical"])
def test_search(benchmark, backend, rag, scope, mode):
    trial = time_queries(benchmark, backend.run, ours.searcher(rag, mode, scope))
    assert any(trial.answers)
    readable = scope.readable(backend.run.workload).tolist()
    assert {row for answer in trial.answers for row in answer} <= set(readable)


def test_vector_search(benchmark, backend, rag, scope):
    search = ours.searcher(rag, "vector", scope)
    assert time_vector_queries(benchmark, backend.run, search, scope) >= MIN_RECALL


def test_numpy_scan(benchmark, run, scope):
    assert time_vector_queries(benchmark, run, NumpyScan(run.workload).vector(scope), scope) >= MIN_RECALL
