"""Search of the large tenant, with a new query for each round."""

import pytest

import ragward as rw
from benches import ours
from benches.cases import ALL_ROLES, THREE_ROLES
from benches.peers.numpy_scan import NumpyScan
from benches.report import MIN_RECALL
from benches.timing import Trial

pytestmark = pytest.mark.parametrize("scope", [ALL_ROLES, THREE_ROLES], ids=lambda scope: scope.name)


@pytest.fixture(scope="module")
def rag(run):
    with rw.connect(run.store, embedder=run.embedder) as rag:
        yield rag


def time_queries(benchmark, run, search):
    queries, trial = run.queries(500), Trial()
    search(queries.pop())
    benchmark.pedantic(lambda: trial.run(search, [queries.pop()]), rounds=len(queries))
    return trial


@pytest.mark.parametrize("mode", ["hybrid", "lexical"])
def test_search(benchmark, run, rag, scope, mode):
    trial = time_queries(benchmark, run, ours.searcher(rag, mode, scope))
    assert any(trial.answers)
    assert {row for answer in trial.answers for row in answer} <= set(scope.readable(run.workload).tolist())


@pytest.mark.parametrize("system", ["Ragward", "NumPy"])
def test_vector_search(benchmark, run, rag, scope, system):
    search = (
        ours.searcher(rag, "vector", scope) if system == "Ragward" else NumpyScan(run.workload).vector(scope)
    )
    benchmark.extra_info["recall"] = run.with_recall(time_queries(benchmark, run, search), scope).recall
    assert benchmark.extra_info["recall"] >= MIN_RECALL
