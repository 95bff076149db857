"""Tests that set OpenTelemetry's global providers.

That works once in a process and cannot be undone, so `test_telemetry.py` runs this file in one of its own.
"""

import asyncio
import json
import logging

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import ragward as rw
from tests.server.support import LINES, SECRET, lines, row, token
from tests.server.test_telemetry import scraped

MARK = "zanzibar"


@pytest.fixture(scope="module")
def providers():
    tracing, exporter = TracerProvider(), InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(tracing)
    reader = InMemoryMetricReader(dict.fromkeys([Counter, Histogram], AggregationTemporality.DELTA))
    metrics.set_meter_provider(MeterProvider([reader]))
    return exporter, reader


@pytest.fixture
def spans(rag, providers):
    exporter, _ = providers
    exporter.clear()
    return exporter.get_finished_spans


@pytest.fixture
def reader(rag, providers):
    _, reader = providers
    reader.get_metrics_data()  # drops what was measured before the test
    return reader


def measured(reader):
    """Each counter's value and each histogram's count, by name and labels."""
    (resource,) = reader.get_metrics_data().resource_metrics
    return {
        " ".join([metric.name, *point.attributes.values()]): getattr(point, "count", None) or point.value
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.data.data_points
    }


def test_the_library_reports_through_the_programs_providers(spans, reader, model):
    small = rw.Options(max_context_characters=300)
    with rw.connect(":memory:", embedder=model, options=small) as rag, rw.context("acme"):
        documents = [rw.Document(id, "claim " * 100, principals=[rw.TENANT]) for id in ("a", "b", "")]
        rag.index("kb", documents, on_error="collect")
        rag.search("kb", "claim", principals=[rw.TENANT])
        rag.search("kb", "claim", principals=["user:7"])
        with pytest.raises(rw.CollectionNotFoundError):
            rag.delete("other", ["a"])

    assert measured(reader) == {
        "ragward.operation.duration index": 1,
        "ragward.operation.duration search": 2,
        "ragward.operation.duration delete": 1,
        **{f"ragward.search.stage.duration {stage}": 2 for stage in ("embed", "search", "fuse", "pack")},
        "ragward.search.hits": 2,
        "ragward.search.empty": 1,
        "ragward.search.truncated": 1,
        "ragward.index.documents indexed": 2,
        "ragward.index.documents unchanged": 0,
        "ragward.index.documents stale": 0,
        "ragward.index.documents failed": 1,
        "ragward.index.chunks embedded": 1,
        "ragward.index.chunks reused": 1,
        "ragward.errors delete CollectionNotFoundError": 1,
    }
    indexed, found, _, failed = spans()
    assert (indexed.name, indexed.attributes["ragward.reused"]) == ("ragward.index", 1)
    assert (found.attributes["ragward.hits"], found.attributes["ragward.truncated"]) == (2, True)
    assert found.attributes["ragward.seconds.embed"] > 0
    assert (failed.status.is_ok, failed.attributes["error.type"]) == (False, "CollectionNotFoundError")


def test_an_async_call_is_a_child_of_the_callers_span(spans, rag):
    async def search():
        with trace.get_tracer("test").start_as_current_span("outer"), rw.context("acme"):
            await rw.AsyncRag(rag).search("kb", "claim", principals=[rw.TENANT])

    asyncio.run(search())
    inner, outer = spans()
    assert inner.parent.span_id == outer.context.span_id


def test_a_request_continues_the_callers_trace(spans, serve):
    api, trace_id = serve(), "1" * 32
    api.send("search", '{"query": "claim"}', headers={"traceparent": f"00-{trace_id}-{'2' * 16}-01"})
    api.http.get("/healthz")  # by now the first request's span has ended
    search, request = (each for each in spans() if each.context.trace_id == int(trace_id, 16))
    assert (search.name, request.name) == ("ragward.search", "POST /v1/collections/{collection}/search")
    assert search.parent.span_id == request.context.span_id


def test_no_query_text_name_or_secret_reaches_a_log_a_label_or_a_span(spans, reader, serve, model, caplog):
    caplog.set_level(logging.DEBUG)
    api, held = serve(), token(MARK, [MARK])
    document = row(MARK, MARK, [MARK], title=MARK, source=MARK, metadata={MARK: MARK}, version=MARK)

    def tool(name, **arguments):
        call = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
        return api.send("mcp", json.dumps({"jsonrpc": "2.0", "id": 1, **call}), held=held)

    api.call("index", held, documents=[document])
    assert api.found(MARK, held, where={MARK: MARK}) == [MARK]
    assert MARK in tool("search", query=MARK).text
    model.fault = ValueError(f"cannot embed {MARK} with the key {SECRET}")
    failures = [
        api.post("index", held, documents=[document | {"content": f"other {MARK}"}]),
        api.post("index", held, documents=[row(MARK, f"fail {MARK}")]),
        api.send("index", lines(document) + MARK.encode(), LINES, held),
        api.post("search", held, query=f"fail {MARK}"),
        api.post("search", held, query=MARK, where={MARK: {}}),
        api.post("search", held + MARK, query=MARK),
        api.post(f"search?query={MARK}&token={held}", held),
        api.post("get", held, id=f"{MARK}?"),
        api.send("mcp", json.dumps({"jsonrpc": "2.0", "params": MARK}), held=held),
    ]
    assert not any(each.is_success for each in failures)
    for response in (
        tool("search", query=f"fail {MARK}"),
        tool("search", query=[MARK]),
        tool("read", ref=MARK),
    ):
        assert response.json()["result"]["isError"]

    for mode in "auto", "legacy":
        assert not api.tool("search", held, mode, query=MARK).is_error
    clients = ("httpx", "httpcore", "mcp.client")
    logs = [logging.Formatter().format(each) for each in caplog.records if not each.name.startswith(clients)]
    assert any("embedding_error: EmbeddingError at" in each for each in logs)
    assert {"ragward.index", "ragward.search", "tools/call search"} <= {each.name for each in spans()}
    recorded = [*logs, *(each.to_json() for each in spans()), *measured(reader), *scraped(api)]
    assert [each for each in recorded if MARK in each or SECRET in each or held in each] == []
