"""Fixtures and dependencies that yield inside a block name its tenant, and streamed replies do not."""

import asyncio
from typing import Annotated

import pytest

from ragward.model.context import context
from tests.embedders.needs import need
from tests.model.test_context_generators import astream, on_thread, stream, who, wrapper

pytest_asyncio, fastapi = need("pytest_asyncio"), need("fastapi")


@pytest.fixture
def direct():
    with context("acme"):
        yield
        assert who() == "acme"


@pytest.fixture
def delegating():
    yield from wrapper.__wrapped__("acme")


@pytest_asyncio.fixture
async def of_asyncio():
    with context("acme"):
        yield
        assert who() == "acme"


@pytest.fixture
async def of_anyio():
    with context("acme"):
        yield


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("fixture", ["direct", "delegating"])
def test_a_fixture(fixture, request):
    request.getfixturevalue(fixture)
    assert [who(), on_thread(who), next(stream("other"))] == ["acme", "acme", "other"]


@pytest.mark.asyncio
async def test_a_fixture_of_pytest_asyncio(of_asyncio):
    assert [who(), await asyncio.to_thread(who)] == ["acme"] * 2


@pytest.mark.anyio
async def test_a_fixture_of_anyio(of_anyio):
    assert [who(), await asyncio.to_thread(who)] == ["acme"] * 2


@pytest.fixture(scope="module")
def client():
    async def dependency(tenant: str):
        with context(tenant):
            yield

    app, scoped = fastapi.FastAPI(), Annotated[None, fastapi.Depends(dependency)]

    @app.get("/async/{tenant}")
    async def on_the_loop(_: scoped):
        return who()

    @app.get("/sync/{tenant}")
    def on_a_thread(_: scoped):
        return who()

    @app.get("/sync-stream/{tenant}")
    def streamed_by_threads(_: scoped):
        rows = zip(range(3), stream("streamed"), strict=False)
        return fastapi.responses.StreamingResponse(f"{inner} {who()}," for _, inner in rows)

    @app.get("/async-stream/{tenant}")
    def streamed_by_a_task(_: scoped):
        async def body():
            replies = astream("streamed")
            for _ in range(3):
                yield f"{await anext(replies)} {who()},"

        return fastapi.responses.StreamingResponse(body())

    with need("fastapi.testclient").TestClient(app) as client:
        yield client


@pytest.mark.parametrize("route", ["async", "sync"])
def test_a_dependency(client, route):
    assert [client.get(f"/{route}/{tenant}").json() for tenant in ("a", "b")] == ["a", "b"]


@pytest.mark.parametrize("route", ["sync-stream", "async-stream"])
def test_a_streamed_reply(client, route):
    steps = client.get(f"/{route}/acme").text.split(",")[:-1]
    assert len(steps) == 3
    assert set(steps) <= {"streamed acme", "streamed None"}
