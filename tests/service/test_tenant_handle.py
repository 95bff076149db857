"""`rag.tenant(...)`, and the calls that carry a generator's tenant to our own threads."""

import asyncio
import inspect

import pytest

import ragward as rw
from ragward import tools
from ragward.model.context import Context, current_context
from ragward.testing import FakeEmbedder
from tests.embedders.needs import need

ANYONE = {"principals": [rw.TENANT]}
METHODS = [name for name, _ in inspect.getmembers(rw.Rag, callable) if not name.startswith("_")]


class Watching(FakeEmbedder):
    """Like a hosted embedder, it reads the ambient context, on several threads."""

    max_batch_size, max_concurrency = 1, 4

    def __init__(self):
        super().__init__()
        self.seen = set()

    def embed(self, texts, purpose):
        self.seen.add(current_context())
        return super().embed(texts, purpose)


def documents(tenant, count=1):
    return [rw.Document(f"{tenant}{n or ''}", f"The claim {n} of {tenant}", **ANYONE) for n in range(count)]


def ids(result):
    return [hit.document_id for hit in result.hits]


@pytest.fixture
def embedder():
    return Watching()


@pytest.fixture
def rag(embedder):
    with rw.connect(":memory:", embedder=embedder) as rag:
        for tenant in "acme", "other":
            with rw.context(tenant):
                rag.index("kb", documents(tenant))
        embedder.seen.clear()
        yield rag


def test_a_handle_needs_no_context_and_ignores_any(rag, embedder):
    acme = rag.tenant("acme")
    assert ids(acme.search("kb", "claim", **ANYONE)) == ["acme"]
    with rw.context("other", "cn", "staging"):
        assert acme.index("kb", documents("more", 8)).indexed == 8
        assert acme.delete("kb", ["acme", "other"]) == 1
        assert [info.id for info in rag.documents("kb")] == ["other"]
    assert embedder.seen == {Context(tenant="acme")}
    with pytest.raises(rw.MissingContextError):
        rag.collections()


def test_a_handle_selects_credentials_by_its_region_and_environment(rag, embedder):
    rag.tenant("acme", "cn", environment="staging").search("kb", "claim", **ANYONE)
    assert embedder.seen == {Context(tenant="acme", region="cn", environment="staging")}


def test_a_handle_ignores_the_block_of_the_generator_that_calls_it(rag):
    def replies():
        with rw.context("other"):
            yield ids(rag.tenant("acme").search("kb", "claim", **ANYONE))

    assert list(replies()) == [["acme"]]


@pytest.mark.parametrize("arguments", [[None], [...], [""], ["acme", ""], ["acme", None, 7]])
def test_a_bad_name_is_refused_and_not_inherited(rag, arguments):
    with rw.context("other"), pytest.raises(rw.InvalidInputError):
        rag.tenant(*arguments)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_reaches_the_handle(rag, name):
    assert name in vars(type(rag.tenant("acme")))
    # A lazy result would do its work after the call, and so outside the call's tenant.
    assert not inspect.isgeneratorfunction(inspect.unwrap(getattr(rw.Rag, name)))


def test_a_handle_has_every_public_attribute(rag):
    public = {name: value for name, value in vars(rag).items() if not name.startswith("_")}
    assert public.items() <= vars(rag.tenant("acme")).items()


def test_closing_a_handle_leaves_the_store_open(rag):
    async def use():
        async with rw.AsyncRag(rag).tenant("acme") as acme:
            return ids(await acme.search("kb", "claim", **ANYONE))

    with rag.tenant("acme") as acme:
        assert asyncio.run(use()) == ["acme"]
    assert rag.tenant("other").collections() == ["kb"]
    rag.close()
    with pytest.raises(rw.StoreError, match="closed"):
        acme.collections()


def test_the_search_tool_takes_a_handle(rag):
    search = tools.search_tool(rag.tenant("acme"), "kb", **ANYONE)
    with rw.context("other"):
        assert ids(search.invoke({"query": "claim"})) == ["acme"]


def test_the_retriever_takes_a_handle(rag):
    need("langchain_core")
    from ragward.integrations.langchain import RagwardRetriever

    retriever = RagwardRetriever(rag=rag.tenant("acme"), collection="kb", **ANYONE)
    found = retriever.invoke("claim") + asyncio.run(retriever.ainvoke("claim"))
    assert [each.metadata["document_id"] for each in found] == ["acme", "acme"]


def test_mcp_serves_a_handle_to_its_own_tenant_only(rag):
    mcp = need("mcp")
    from ragward.integrations.mcp import Caller, mcp_server

    async def ask(tenant):
        server = mcp_server(rag.tenant("acme"), "kb", lambda _: Caller(tenant=tenant, **ANYONE))
        async with mcp.Client(server) as client:
            try:
                return (await client.call_tool("search", {"query": "claim"})).content[0].text
            except mcp.MCPError as error:
                return str(error)

    assert "of acme" in asyncio.run(ask("acme"))
    assert asyncio.run(ask("other")) == "the caller could not be identified"
    with pytest.raises(rw.InvalidInputError, match="tenant is not that of the handle"):
        mcp_server(rag.tenant("acme"), "kb", Caller(tenant="other", **ANYONE))


def test_the_http_service_refuses_a_handle(rag):
    need("fastapi")
    from ragward.server import create_app

    with pytest.raises(rw.InvalidInputError, match="every token"):
        create_app(rag.tenant("acme"), ["kb"], dev=True)


def test_a_generators_tenant_reaches_the_embedding_threads(rag, embedder):
    def steps():
        with rw.context("acme"):
            yield
            yield rag.index("kb", documents("more", 8)).embedded

    with rw.context("other"):
        assert list(steps()) == [None, 8]
    assert embedder.seen == {Context(tenant="acme")}


def test_streamed_replies_search_their_own_tenants(rag):
    search = tools.search_tool(rag, "kb", **ANYONE)

    async def replies(tenant):
        with rw.context(tenant):
            while True:
                found = await rw.AsyncRag(rag).search("kb", "claim", **ANYONE)
                yield ids(found) + ids(await search.ainvoke({"query": "claim"}))

    async def main():
        streams = [replies("acme"), replies("other")] * 2
        return [await anext(each) for each in streams] + await asyncio.gather(*map(anext, streams[:2]))

    assert asyncio.run(main()) == [["acme"] * 2, ["other"] * 2] * 3


@pytest.mark.parametrize("concurrent", [1, 2])
def test_a_tool_loops_stream_keeps_its_tenant_inside_another_tenants_generator(rag, concurrent):
    class Searching(tools.ChatClient):
        def complete(self, messages, options=None):
            calls = () if len(messages) > 1 else (tools.ToolCall("1", "search", '{"query": "claim"}'),)
            return tools.ChatResponse(messages=[tools.Message("assistant", "", calls)])

    def written():
        with rw.context("acme"):
            loop = tools.ToolLoop(Searching(), max_concurrent_calls=concurrent)
            yield loop.stream("?", tools.ChatOptions(tools=[tools.search_tool(rag, "kb", **ANYONE)]))

    def consumed(updates):
        with rw.context("other"):
            yield from updates

    response = tools.ChatResponse.of(consumed(next(written())))
    assert [hit.document_id for hit in tools.passages(response.messages).values()] == ["acme"]
