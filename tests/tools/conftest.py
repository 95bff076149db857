import asyncio

import pytest

import ragward as rw
from ragward.testing import FakeEmbedder
from ragward.tools import ChatOptions, ChatResponse, OpenAIChat, ToolLoop
from tests.tools.server import Model

WAYS = ["complete", "stream", "acomplete", "astream"]
HANDBOOK = [
    rw.Document(
        "travel",
        "A travel claim needs a receipt.",
        principals=[rw.TENANT],
        source="policies/travel.md",
        metadata={"kind": "policy", "year": 2024, "dc:title": "Travel"},
    ),
    rw.Document(
        "memo", "The claim form is blue.", principals=[rw.TENANT], metadata={"kind": "memo", "year": 1}
    ),
    rw.Document("draft", "A claim may be late.", principals=[rw.TENANT], metadata={"kind": "draft"}),
    rw.Document("pay", "A secret claim about salaries.", principals=["role:manager"]),
]


async def arespond(client, way, messages, options=None):
    if way == "acomplete":
        return await client.acomplete(messages, options)
    return ChatResponse.of([update async for update in client.astream(messages, options)])


def respond(client, way, messages, options=None):
    if way.startswith("a"):
        return asyncio.run(arespond(client, way, messages, options))
    result = getattr(client, way)(messages, options)
    return result if way == "complete" else ChatResponse.of(result)


def fill(rag):
    with rw.context(tenant="acme"):
        rag.index("handbook", HANDBOOK)
    with rw.context(tenant="borealis"):
        rag.index("handbook", [rw.Document("travel", "A secret claim of Borealis.", principals=[rw.TENANT])])
    return rag


@pytest.fixture
def acme():
    with rw.context(tenant="acme"):
        yield


@pytest.fixture
def rag():
    with rw.connect(":memory:", embedder=FakeEmbedder()) as rag:
        yield fill(rag)


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def chat(model, acme):
    with OpenAIChat("scripted", base_url=model.url, require_api_key=False) as chat:
        yield chat


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def converse(chat, way):
    def converse(*tools, messages="Hello", options=None, **settings):
        options = ChatOptions(tools=tools, **options or {})
        return respond(ToolLoop(chat, **settings), way, messages, options)

    return converse
