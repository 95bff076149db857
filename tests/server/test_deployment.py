"""`ragward serve` as it is deployed: with a provider's keys, a real reranker, and nginx in front."""

import shlex
from contextlib import ExitStack
from threading import Event
from uuid import uuid4

import pytest

import ragward as rw
from ragward.server import AnswerOptions, McpOptions
from ragward.tools import ChatClient, ChatUpdate
from tests.server import test_command
from tests.server.nginx import proxied
from tests.server.providers import Entra
from tests.server.support import LINES, PATIENCE, bearer, hosted, lines, refused, row, token, until
from tests.server.test_mcp_access import PUBLIC, ROUTE, WELL_KNOWN, challenge, list_tools

folder, ragward, apps = test_command.folder, test_command.ragward, test_command.apps


@pytest.fixture
def behind_nginx(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda api: stack.enter_context(proxied(api, tmp_path_factory.mktemp("nginx")))


def test_a_providers_user_gets_reranked_hits_through_the_proxy(ragward, apps, behind_nginx):
    model, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "How many days of paid leave does everyone get?"
    groups = [str(uuid4()) for _ in range(200)]  # more than nginx takes in a header by default
    documents = [
        row("echo", "How many days of leave?"),
        row("leave", "All staff have 26 days of paid holiday a year.", [f"group:{groups[-1]}"]),
        row("closed", "Everyone gets 30 days of paid leave.", ["group:board"]),
    ]
    with Entra() as entra:
        flags = f"--collection kb --reranker {model} {shlex.join(entra.flags())}"
        assert ragward(f"serve --port 0 {flags}").status == 0
        with hosted(*apps) as server:
            api, ada = behind_nginx(server), entra.user("acme", "ada", groups)
            api.call("index", entra.app("acme", "write"), documents=documents)
            assert api.found(query, ada, rerank=False) == ["echo", "leave"]
            result = api.call("search", ada, query=query)
            assert [hit["document_id"] for hit in result["hits"]] == ["leave", "echo"]
            assert result["timings"]["rerank"] > 0
            assert api.call("/inspector/kb", ada, query=query)["context"] == result["context"]
        assert len(entra.agents) == 1


def test_the_prefix_holds_for_pages_names_and_mcp_and_the_metrics_are_hidden(serve, behind_nginx):
    name = "部门 a?b#c%41"
    api = behind_nginx(serve(collections=["kb", name], mcp=McpOptions(public_url=PUBLIC)))
    assert api.http.get("/", follow_redirects=True).url == f"{api.url}/inspector"
    api.call("/v1/collections/部门%20a%3Fb%23c%2541/index", documents=[row("a")])
    for path in "/metrics", "/%6detrics", "/metrics%0a", "/v1/%2e%2e/metrics":
        assert api.http.get(path).status_code == 404

    assert list_tools(api, token(), origin="https://search.example.com").is_success
    pointed_to = challenge(list_tools(api))["resource_metadata"].replace(PUBLIC, api.url)
    well_known = f"{api.url.removesuffix('/rag')}{WELL_KNOWN}/rag{ROUTE}"  # where RFC 9728 has clients look
    assert [api.http.get(url).json()["resource"] for url in (pointed_to, well_known)] == [PUBLIC + ROUTE] * 2


def test_a_bulk_load_reaches_the_server_as_it_is_sent_and_may_be_large(api, behind_nginx, monkeypatch):
    front, started = behind_nginx(api), []
    index = rw.Rag.index
    monkeypatch.setattr(rw.Rag, "index", lambda *args, **kwargs: started.append(1) or index(*args, **kwargs))

    def body():
        yield lines(row("first"))
        until(lambda: started)
        yield lines(row("second", " " * 2**21))

    assert front.send("index", body(), LINES).json()["indexed"] == 2
    refused(front.post("search", query=" " * 2**21), 413, "too_large")
    refused(front.send("index", lines(row("third", " " * 2**21)), LINES, held=None), 401, "missing_token")


def test_an_answer_is_passed_on_as_the_model_writes_it(serve, behind_nginx):
    was_read = Event()

    class Pausing(ChatClient):
        def stream(self, messages, options=None):
            yield ChatUpdate(text="Early. ")
            assert was_read.wait(PATIENCE)
            yield ChatUpdate(text="Late.")

    api = behind_nginx(serve(answers=AnswerOptions(Pausing())))
    asked = {"json": {"question": "Well?"}, "headers": bearer()}
    with api.http.stream("POST", "/v1/collections/kb/answer", **asked) as response:
        events = response.iter_lines()
        assert any("Early." in line for line in events)
        was_read.set()
        assert any("Late." in line for line in events)


def test_a_development_server_refuses_the_proxy(serve, behind_nginx):
    refused(behind_nginx(serve(dev=True)).post("search", None, query="claim"), 403, "forbidden_host")
