"""The typed client against a running server. `Rag` is its reference."""

import asyncio
import inspect
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

import httpx
import numpy as np
import pytest

import ragward as rw
from ragward.client import AccessError, AsyncClient, Client, ServiceError, last_request_id, reading, writing
from ragward.client.errors import BY_CODE
from ragward.server.errors import refusal_of
from tests.server.support import ADMIN, READ, WRITE, token
from tests.service.support import ALL, doc

EVERYTHING = token(scope=f"{READ} {WRITE} {ADMIN}")
METADATA = {"big": 2**53 + 1, "whole": 1.0, "flag": True, "text": "1", "tags": ["a", "b"]}
SLIDES = [rw.Location(0, "slide", 1), rw.Location(8, "slide", 2)]
DECK = doc("deck/é 1", "# Claim\n\nA 😀 claim.", metadata=METADATA, locations=SLIDES, deny=["x"], sequence=3)


class Blocking:
    """An `AsyncClient` whose calls are waited for."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._runner.run(getattr(self._client, name)(*args, **kwargs))


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(params=["sync", "async"])
def connect(request):
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())

        def connect(url, held=EVERYTHING, answer=None, **options):
            kind, http = (
                (Client, httpx.Client) if request.param == "sync" else (AsyncClient, httpx.AsyncClient)
            )
            if answer:
                options["http"] = http(transport=httpx.MockTransport(answer))
            client = kind(url, held, **options)
            client = client if kind is Client else Blocking(runner, client)
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def client(api, connect):
    return connect(api.url)


def same(result, expected):
    """Compares types too, which tells 1 from 1.0 and from True."""
    if isinstance(result, rw.SearchResult):
        result = replace(result, timings=expected.timings)
    assert repr(result) == repr(expected)


def test_reads_give_what_the_library_gives(client, rag):
    acme = rag.tenant("acme")
    acme.index("kb", [DECK])
    for options in {}, {"ids": []}, {"top_k": np.int64(1), "mode": "lexical", "where": {"big": 2**53 + 1}}:
        same(client.search("kb", "claim", **options), acme.search("kb", "claim", principals=ALL, **options))
    same(client.search({"kb"}, "claim"), acme.search("kb", "claim", principals=ALL))
    assert [each.hits[0].document_id for each in client.search_many("kb", ["receipt", "😀 claim"])] == [
        each.hits[0].document_id for each in acme.search_many("kb", ["receipt", "😀 claim"], principals=ALL)
    ]
    for id in DECK.id, "travel", "pay", "unknown":
        same(client.get("kb", id), acme.get("kb", id, principals=ALL))
        for place in {}, {"start": 2, "end": 5}, {"end": 5}:
            same(client.excerpt("kb", id, **place), acme.excerpt("kb", id, principals=ALL, **place))
        same(
            client.explain("kb", "claim", id, top_k=1),
            acme.explain("kb", "claim", id, principals=ALL, top_k=1),
        )
    assert client.excerpt("kb", DECK.id, page=2).citation == f"{DECK.id}, slide 2"
    assert client.explain("kb", "pay", "pay", principals={"role:manager"}).rank == 1
    same(client.facets("kb", list(METADATA)), acme.facets("kb", list(METADATA), principals=ALL))
    same(client.usage(), acme.usage())
    assert client.collections() == ["kb"]


def test_a_listing_is_fetched_page_by_page(client, rag, monkeypatch):
    monkeypatch.setattr(reading, "_PAGE_SIZE", 2)
    rag.tenant("acme").index("kb", [DECK, doc("a"), doc("z")])
    for options in {}, {"limit": 3}, {"limit": 9}, {"after": "a", "limit": 2}, {"where": {"flag": True}}:
        same(client.documents("kb", **options), rag.tenant("acme").documents("kb", **options))


def test_writes_do_what_the_library_does(client, rag):
    twin = rag.tenant("twin")
    twin.index(
        "kb",
        [rag.tenant("acme").get("kb", id, principals=[*ALL, "role:manager"]) for id in ("travel", "pay")],
    )
    for name, arguments, options in [
        ("index", [[DECK, doc("a", "one", {"x"}), doc("b", "two", metadata={"k": 1})]], {}),
        ("update", [("a", "unknown")], {"principals": ["y"], "require": [["z"]], "access_sequence": 4}),
        ("update", [[DECK.id]], {"deny": [], "metadata": {}}),
        ("patch", [], {"holding": "y", "add_principals": ["w"], "set_metadata": {"k": 2}}),
        ("patch", [], {"ids": ["a"], "remove_principals": ["w", "y"], "dry_run": True}),
        ("rename_principal", ["y", "v"], {}),
        ("delete_where", [{"k": 1}], {"sequence": 7}),
        ("delete", [["pay", "unknown"]], {}),
        ("compact", [], {}),
        ("erase", [], {}),
        ("index", [[DECK]], {}),
    ]:
        same(
            getattr(client, name)("kb", *arguments, **options),
            getattr(twin, name)("kb", *arguments, **options),
        )
        same(client.documents("kb"), twin.documents("kb"))
    same(client.erase_tenant(), twin.erase_tenant())
    with pytest.raises(rw.TenantNotFoundError):
        client.erase_tenant()


def test_an_upload_takes_a_path_or_bytes(serve, connect, rag, tmp_path):
    client = connect(serve(collections=["ü ?#%2f"]).url)
    (path := tmp_path / 'a "b"\\ é.md').write_text("# Häuser\n\nText.")
    report = client.upload("ü ?#%2f", path, principals=ALL, language="german", metadata={"k": 1})
    assert (report.id, report.indexed, report.warnings) == (path.name, 1, [])
    assert client.search("ü ?#%2f", "Haus", mode="lexical", where={"k": 1}).hits[0].source == path.name
    assert client.upload("ü ?#%2f", b"text", name="dir/n.txt", id="n", principals=ALL).id == "n"
    assert client.get("ü ?#%2f", "n").title == "n"
    for file, name in (b"text", None), (tmp_path / "absent.md", None), (b"MZ", "a.exe"), (7, "a.md"):
        with pytest.raises(rw.InvalidInputError):
            client.upload("ü ?#%2f", file, name=name, principals=ALL)


def test_the_report_of_a_load_covers_all_of_its_requests(client, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH_DOCUMENTS", 2)
    good = [doc(f"d{at}", f"text {at}") for at in range(5)]
    for faulty in doc("bad", principals=[]), doc("bad", metadata={"on": date.today()}), "bad":
        client.erase("kb")
        with pytest.raises(rw.InvalidInputError) as raised:
            client.index("kb", iter([*good[:3], faulty, *good[3:]]))
        assert raised.value.report.indexed == len(client.documents("kb")) == 3
        assert len(raised.value.report.failures) == 1
        report = client.index("kb", iter([*good[:3], faulty, *good[3:]]), on_error="collect")
        assert (report.indexed, report.unchanged) == (2, 3)
        (failure,) = report.failures
        assert (failure.id, type(failure.error)) == (getattr(faulty, "id", None), rw.InvalidInputError)


def test_a_failing_source_loses_nothing_that_it_gave(client, rag, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH_DOCUMENTS", 2)

    def source():
        yield from (doc(f"d{at}", f"text {at}") for at in range(3))
        raise OSError("the source failed")

    reports = []
    for writer in client, rag.tenant("twin"):
        with pytest.raises(OSError, match="the source failed") as raised:
            writer.index("kb", source())
        reports.append(raised.value.report)
        assert {"d0", "d1", "d2"} <= {each.id for each in writer.documents("kb")}
    same(*reports)


def test_a_token_that_cannot_be_had_is_an_error_with_the_report_so_far(api, connect, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH_DOCUMENTS", 1)
    with pytest.raises(IndexError) as raised:
        connect(api.url, [EVERYTHING].pop).index("kb", [doc("a"), doc("b")])
    assert raised.value.report.indexed == 1
    with pytest.raises(RuntimeError, match="StopIteration"):  # which must not pass for the call's end
        connect(api.url, iter(()).__next__).delete("kb", ["a"])


def test_a_bound_may_be_a_date_or_a_time_as_in_the_library(client, rag):
    client.index("kb", [doc(day, metadata={"on": f"2026-03-0{day}T12:00Z"}) for day in "123"])
    east = timezone(timedelta(hours=2))
    where = {"$and": [{"on": {"$gte": date(2026, 3, 2), "$lt": datetime(2026, 3, 3, 13, tzinfo=east)}}]}
    assert [each.id for each in client.documents("kb", where=where)] == ["2"]
    for reader in client, rag.tenant("acme"):
        for faulty in {"where": {"on": {"$ne": date(2026, 3, 2)}}}, {"where": {1: "a"}}, {"limit": "2"}:
            with pytest.raises(rw.InvalidInputError):
                reader.documents("kb", **faulty)


def test_an_iterator_holds_for_every_request_of_a_call(client, monkeypatch):
    client.index("kb", [doc(id, "a claim", metadata={"k": 1}) for id in "abc"])
    results = client.search_many("kb", ["claim", "claim"], ids=iter(["travel"]))
    assert [[hit.document_id for hit in each.hits] for each in results] == [["travel"]] * 2
    monkeypatch.setattr(reading, "_PAGE_SIZE", 2)
    assert len(client.documents("kb", where={"k": {"$in": iter([1])}})) == 3


def test_errors_keep_their_type_and_have_the_request_id(api, connect, client, model, caplog):
    client.index("kb", [doc("v", "one", version="1")])
    model.fault = ConnectionError()
    for kind, code, call in [
        (rw.InvalidInputError, "invalid_input", lambda: client.search("kb", "x", top_k=0)),
        (
            rw.InvalidInputError,
            "invalid_input",
            lambda: client.search("kb", "x", principals=["role:manager"]),
        ),
        (rw.InvalidInputError, "invalid_input", lambda: client.delete("kb", "travel")),
        (rw.InvalidInputError, "too_large", lambda: client.delete("kb", ["x" * 100] * 20_000)),
        (rw.CollectionNotFoundError, "collection_not_found", lambda: client.get("other", "a")),
        (
            rw.VersionConflictError,
            "version_conflict",
            lambda: client.index("kb", [doc("v", "2", version="1")]),
        ),
        (AccessError, "missing_token", lambda: connect(api.url, None).get("kb", "travel")),
        (AccessError, "forbidden", lambda: connect(api.url, token(scope=READ)).erase_tenant()),
        (ServiceError, "not_found", lambda: connect(f"{api.url}/wrong").get("kb", "travel")),
        (rw.EmbeddingError, "embedding_error", lambda: client.search("kb", "fail")),
    ]:
        with pytest.raises(rw.RagError) as raised:
            call()
        assert (type(raised.value), raised.value.code) == (kind, code)
        assert raised.value.retryable == (kind is rw.EmbeddingError)
        assert len(raised.value.request_id) == 32
    assert raised.value.request_id in caplog.text


def test_each_method_takes_only_what_the_library_takes():
    def keywords(method):
        return {*inspect.signature(method).parameters} - {"self", "options"}

    for name in {name for name in vars(Client) if name[0] != "_"} - {"upload"}:
        assert keywords(getattr(Client, name)) == keywords(getattr(AsyncClient, name))
        if name != "answer":  # in the library it is the Assistant's
            assert keywords(getattr(Client, name)) <= keywords(getattr(rw.Rag, name))
    assert keywords(rw.Rag.search) - {*reading.SearchOptions.__annotations__} == {
        *("collection", "query", "principals", "vector", "reranker")
    }


def test_every_error_that_the_server_names_comes_back_as_itself():
    for kind in (each for each in map(vars(rw).get, rw.__all__) if isinstance(each, type)):
        if issubclass(kind, rw.RagError) and (code := refusal_of(kind()).code) != "internal_error":
            assert BY_CODE[code] is kind


@pytest.mark.parametrize(
    ("status", "content", "retryable"),
    [
        (502, {"html": "<h1>Bad gateway</h1>"}, True),
        (200, {"html": "<h1>Log in</h1>"}, False),
        (200, {"json": {}}, False),
        (404, {"json": {"error": "no route"}}, False),
        (307, {"headers": {"location": "/elsewhere"}}, False),
    ],
)
def test_a_foreign_answer_is_an_error_and_never_an_empty_result(connect, status, content, retryable):
    client = connect("https://rag.test/mounted/", answer=lambda request: httpx.Response(status, **content))
    for call in client.search, client.get:
        with pytest.raises(ServiceError, match="not Ragward's") as raised:
            call("kb", "x")
        assert raised.value.retryable == retryable


def test_a_silent_server_and_a_lost_connection_are_retryable(api, connect):
    with pytest.raises(ServiceError, match="did not answer") as raised:
        connect(api.url, timeout=0.2).search("kb", "stall")
    assert raised.value.retryable

    def refuse(request):
        raise httpx.ConnectError("refused")

    with pytest.raises(ServiceError, match="could not be reached") as raised:
        connect("https://rag.test", answer=refuse).index("kb", [DECK])
    assert (raised.value.retryable, raised.value.report) == (True, rw.IndexReport())


def test_bad_arguments_are_refused_before_anything_is_sent(connect):
    for url in "rag.test", "ftp://rag.test", "https://me:hunter2@rag.test", "https://rag.test?a=1", None:
        with pytest.raises(rw.InvalidInputError, match="url must"):
            connect(url)
    for held, collection in ("Bearer abc", "kb"), ("abc\r\nx: y", "kb"), ("abc", "kb/erase"), ("abc", ".."):
        with pytest.raises(rw.InvalidInputError) as raised:
            connect("https://rag.test", held, answer=pytest.fail).search(collection, "x")
        assert "abc" not in str(raised.value)


def test_each_task_has_its_own_token_and_request_id(api, caplog):
    caplog.set_level("INFO", "ragward.server.access")

    async def ask(http, tenant):
        async def fetch_token():
            return token(tenant)

        async with AsyncClient(api.url, fetch_token, http=http) as client:
            found = await client.get("kb", "travel")
        await asyncio.sleep(0.05)
        return found is not None, last_request_id()

    async def both():
        async with httpx.AsyncClient() as http:
            return await asyncio.gather(ask(http, "acme"), ask(http, "globex"))

    (found, first), (leaked, second) = asyncio.run(both())
    assert (found, leaked) == (True, False)
    assert f"request {first}: get 200" in caplog.text
    assert f"request {second}: get 404" in caplog.text


def test_the_page_runs_in_a_process_that_loads_no_engine(serve):
    page = (Path(__file__).parents[2] / "docs/client.md").read_text()
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1] + "import sys; print(*sys.modules)"
    variables = {"RAGWARD_URL": serve(collections=["handbook"]).url, "RAGWARD_TOKEN": EVERYTHING}
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ | variables)
    heavy = {"numba", "llvmlite", "numpy", "pyarrow", "onnxruntime", "tokenizers", "ragward.service"}
    assert "httpx" in loaded.split()
    assert heavy.isdisjoint(loaded.split())
