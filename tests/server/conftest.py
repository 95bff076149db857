from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.embedders.needs import need

need("fastapi")

import ragward as rw  # noqa: E402
from ragward.server import Limits, Tokens, create_app  # noqa: E402
from tests.server.support import PATIENCE, SECRET, Model, hosted  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "vcr: langchain-tests uses it in suites that we import but do not run")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    """Keys are fetched with urllib, which follows the environment's proxy."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def rag(tmp_path, model):
    with rw.connect(tmp_path / "store", embedder=model) as rag:
        with rw.context("acme"):
            travel = rw.Document("travel", "A travel claim needs a receipt.", principals=[rw.TENANT])
            rag.index("kb", [travel, rw.Document("pay", "Pay rises in May.", principals=["role:manager"])])
        yield rag


@pytest.fixture
def serve(rag, model):
    """Takes the arguments of `create_app`, with `limits` as a dictionary."""
    with ExitStack() as stack:

        def serve(rag=rag, collections=("kb",), limits=(), **arguments):
            limits = Limits(**{"receive_seconds": PATIENCE, "work_seconds": PATIENCE, **dict(limits)})
            if not arguments.get("dev"):
                arguments.setdefault("tokens", Tokens(secret=SECRET))
            app = create_app(rag, collections, limits=limits, **arguments)
            return stack.enter_context(hosted(app, limits.receive_seconds))

        yield serve
        model.go.set()


@pytest.fixture
def api(serve):
    return serve()


@pytest.fixture
def meanwhile(model):
    with ThreadPoolExecutor(16) as threads:
        yield threads.submit
        model.go.set()
