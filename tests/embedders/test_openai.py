import logging
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from email.utils import formatdate

import numpy as np
import openai
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import ragward as rw
from ragward.credentials import MemoryCredentials
from ragward.embedders.openai import OpenAIEmbedder
from ragward.embedders.openai_wire import token_bound
from ragward.model.context import CancellationToken, ambient_cancellation
from tests.embedders.openai_server import CAPS, EmbeddingServer, refusal, vector_of

KEY = "sk-acme-0123456789"


@pytest.fixture(autouse=True)
def tenant():
    with rw.context("acme"):
        yield


def keys(provider="openai", **by_tenant):
    credentials = MemoryCredentials()
    for tenant, key in {"acme": KEY, **by_tenant}.items():
        credentials.set(tenant=tenant, provider=f"AI:{provider}", api_key=key)
    return credentials


def embedder_of(server, profile="openai", **options):
    options = {"dimensions": 16, "credentials": keys(profile), **options}
    options.setdefault("max_tokens", server.caps["text_tokens"])
    return OpenAIEmbedder(options.pop("model", "model"), profile=profile, base_url=server.url, **options)


def documents(count, text="text"):
    return [rw.Document(f"{n:04}", f"{text} {n}", principals=[rw.TENANT]) for n in range(count)]


def sizes(server):
    return sorted((len(request.body["input"]) for request in server.received), reverse=True)


def gather_in_flight(server, count):
    """Holds each request until `count` are in flight, so that overlap doesn't depend on timing."""
    barrier = threading.Barrier(count)

    def hold(_):
        with suppress(threading.BrokenBarrierError):
            barrier.wait(5)

    server.hold, server.latency = hold, 0.02


@pytest.mark.parametrize(
    ("profile", "largest"),
    [("openai", 64), ("azure", 64), ("qwen", 10), ("ollama", 64), ("vllm", 64), ("tei", 32)],
)
def test_each_profile_indexes_within_its_caps_and_the_batch_size(profile, largest):
    with (
        EmbeddingServer(profile) as server,
        rw.connect(":memory:", embedder=embedder_of(server, profile)) as rag,
    ):
        assert rag.index("c", documents(130)).embedded == 130
        assert (sizes(server)[0], sum(sizes(server))) == (largest, 130)
        for n in (0, 77, 129):
            hit = rag.search("c", f"text {n}", principals=[rw.TENANT], mode="vector").hits[0]
            assert (hit.document_id, hit.similarity) == (f"{n:04}", pytest.approx(1))


@pytest.mark.parametrize(("profile", "count"), [("openai", 2100), ("qwen", 25), ("tei", 70)])
def test_a_long_list_is_split_and_shuffled_replies_are_put_in_order(profile, count):
    texts = [f"text {n}" for n in range(count)]
    with EmbeddingServer(profile) as server:
        vectors = embedder_of(server, profile).embed(texts, "document")
    assert sizes(server)[0] == CAPS[profile]["texts"]
    assert vectors.dtype == np.float32
    assert np.array_equal(vectors, [vector_of(text, 16) for text in texts])


def test_requests_stay_under_the_token_cap(server):
    embedder_of(server).embed(["字" * 2700] * 64, "document")
    assert sizes(server) == [37, 27]


def test_requests_stay_under_the_size_cap():
    with EmbeddingServer("tei") as server:
        embedder_of(server, "tei", tokenizer=lambda _: 1).embed(['"' * 100_000] * 12, "document")
    assert sizes(server) == [9, 3]


@pytest.mark.parametrize("profile", ["ollama", "tei"])
def test_a_server_that_cuts_silently_is_never_given_a_long_text(profile):
    content = "出差需要提交发票。" * 200 + "zebra"
    with EmbeddingServer(profile) as server:
        embedder = embedder_of(server, profile, document_prefix="passage: ", query_prefix="query: ")
        with rw.connect(":memory:", embedder=embedder) as rag:
            rag.index("c", [rw.Document("a", content, title="标题" * 99, principals=[rw.TENANT])])
            indexed = [text for request in server.received for text in request.body["input"]]
            assert rag.search("c", "发票" * 999, principals=[rw.TENANT]).hits
        with pytest.raises(rw.EmbeddingError, match="split it"):
            embedder.embed(["x" * 250], "document")
    assert server.cut == []
    assert all(text.startswith("passage: 标题") for text in indexed)
    assert any("zebra" in text for text in indexed)
    assert server.received[-1].body["input"][0].startswith("query: 发票")


@pytest.mark.parametrize(
    "normalizer", [normalizers.NFKC(), normalizers.Lowercase(), normalizers.Sequence([])]
)
def test_the_bound_holds_for_a_tokenizer_that_merges_nothing(normalizer):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    tokenizer.normalizer, tokenizer.pre_tokenizer = (
        normalizer,
        pre_tokenizers.ByteLevel(add_prefix_space=True),
    )
    for text in ("plain", "\ufdfa" * 9, "İ" * 9, "ｗｉｄｅ", "한국어", "👩‍💻", "㍿"):
        assert len(tokenizer.encode(text)) + 2 <= token_bound(text)


def test_a_tokenizer_file_counts_all_tokens_whatever_its_own_truncation(server, tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "<s>": 1}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $0", special_tokens=[("<s>", 1)])
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    embedder = embedder_of(server, tokenizer=tmp_path / "tokenizer.json", query_prefix="query ")
    assert embedder.count_tokens(["word " * 20, "word"], "query") == [22, 3]


def test_empty_input_is_never_sent(server):
    assert embedder_of(server).embed([], "query").shape == (0, 16)
    assert embedder_of(server).embed([""], "query").shape == (1, 16)
    assert sizes(server) == [1]


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({}, None),
        ({"send_dimensions": True}, 16),
        ({"model": "text-embedding-3-small"}, 16),
        ({"model": "text-embedding-ada-002", "dimensions": None}, None),
    ],
)
def test_dimensions_are_asked_for_only_to_shorten(server, options, sent):
    embedder = embedder_of(server, **options)
    server.dimensions = embedder.dimensions
    embedder.embed(["a"], "query")
    assert server.received[0].body.get("dimensions") == sent


def test_the_identity_follows_model_and_prefixes_but_not_the_address(server):
    changes = [{}, {"model": "other"}, {"query_prefix": "q"}, {"document_prefix": "q"}, {"profile": "tei"}]
    assert len({embedder_of(server, **change).identity for change in changes}) == len(changes)
    assert embedder_of(server).identity == OpenAIEmbedder("model", dimensions=16).identity


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"profile": "other"}, "profile"),
        ({"profile": "azure"}, "base_url"),
        ({"profile": "ollama"}, "max_tokens"),
        ({"dimensions": None}, "dimensions"),
        ({"profile": "qwen", "max_batch_size": 11}, "max_batch_size"),
        ({"max_tokens": 8193}, "max_tokens"),
        ({"max_concurrency": 0}, "max_concurrency"),
        ({"timeout": float("nan")}, "timeout"),
        ({"tokenizer": "no such file"}, "tokenizer"),
        ({"credentials": KEY}, "resolver"),
        ({"require_api_key": False}, "needs a credential"),
        ({"base_url": "http://models.invalid/v1"}, "TLS"),
        ({"base_url": f"https://user:{KEY}@models.invalid/v1"}, "no user, password"),
    ],
)
def test_bad_settings_are_refused_at_once(options, named):
    with pytest.raises(rw.InvalidInputError, match=named) as caught:
        OpenAIEmbedder("model", **{"dimensions": 16, **options})
    assert KEY not in str(caught.value)


def test_requests_overlap_up_to_the_limit_also_across_callers(server):
    gather_in_flight(server, 4)
    embedder = embedder_of(server, max_concurrency=4, max_batch_size=1)
    embedder.embed(["text"] * 8, "document")
    assert server.most_in_flight == 4

    def embed(_):
        with rw.context("acme"):
            embedder.embed(["text"] * 4, "document")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(embed, range(3)))
    assert (server.most_in_flight, len(server.received)) == (4, 20)


def test_a_query_does_not_wait_for_a_bulk_job(server):
    embedder, answers = embedder_of(server, max_concurrency=1, timeout=5, max_retries=0), []

    def ask_meanwhile(request):
        if request.body["input"] == ["bulk"]:
            with rw.context("acme"):
                answers.append(embedder.embed(["query"], "query"))

    server.hold = ask_meanwhile
    embedder.embed(["bulk"], "document")
    assert len(answers) == 1


def test_a_query_does_not_wait_for_another_tenants_queries(server):
    credentials, answers = keys(acme=KEY, globex=KEY), []
    embedder = embedder_of(server, credentials=credentials, max_concurrency=1, timeout=5, max_retries=0)

    def ask_meanwhile(request):
        if request.body["input"] == ["slow"]:
            with rw.context("globex"):
                answers.append(embedder.embed(["query"], "query"))

    server.hold = ask_meanwhile
    embedder.embed(["slow"], "query")
    assert len(answers) == 1


def test_passing_faults_are_retried_with_growing_pauses(server, pauses):
    server.script += [refusal(429), refusal(500), lambda _: (None, None, None), refusal(424), refusal(503)]
    assert np.array_equal(embedder_of(server).embed(["a"], "query")[0], vector_of("a", 16))
    assert pauses[5:] == [0]
    assert all(2**n / 4 <= pause <= 2**n / 2 for n, pause in enumerate(pauses[:5]))


def test_retry_after_sets_the_pause(server, pauses):
    date = formatdate(time.time() + 100, usegmt=True)
    hints = [{"Retry-After": "7"}, {"retry-after-ms": "1500"}, {"Retry-After": date}, {"Retry-After": "nan"}]
    server.script += [refusal(429, headers=hint) for hint in hints]
    embedder_of(server).embed(["a"], "query")
    assert pauses == [*map(pytest.approx, (7, 1.5)), pytest.approx(80, abs=20), pytest.approx(3, abs=1), 0]


@pytest.mark.parametrize(
    ("fault", "error", "retryable", "attempts"),
    [
        (refusal(503), rw.EmbeddingError, True, 3),
        (lambda _: (None, None, None), rw.EmbeddingError, True, 3),
        (refusal(429, headers={"Retry-After": "3600"}), rw.EmbeddingError, True, 1),
        (refusal(429, type="insufficient_quota"), rw.EmbeddingError, False, 1),
        (refusal(400), rw.EmbeddingError, False, 1),
        (refusal(307, headers={"Location": "/v1/embeddings"}), rw.EmbeddingError, False, 1),
        (refusal(401), rw.CredentialError, False, 1),
        (refusal(403), rw.CredentialError, False, 1),
    ],
)
def test_failures_map_to_the_error_tree(server, pauses, fault, error, retryable, attempts):
    server.script += [fault] * 3
    with pytest.raises(error, match=server.url) as caught:
        embedder_of(server, max_retries=2).embed(["a"], "query")
    assert (caught.value.retryable, len(server.received)) == (retryable, attempts)
    assert caught.value.__cause__ is not None


def test_a_silent_server_times_out(server):
    released = threading.Event()
    server.hold = lambda _: released.wait(10)
    with pytest.raises(rw.EmbeddingError, match="timed out") as caught:
        embedder_of(server, timeout=0.05, max_retries=0).embed(["a"], "query")
    released.set()
    assert caught.value.retryable


def test_cancelling_ends_a_pause_and_starts_no_request(server):
    token = CancellationToken()
    server.script += [refusal(429, headers={"Retry-After": "100"})] * 2
    server.hold = lambda _: token.cancel()
    embedder, before = (
        embedder_of(server, max_batch_size=1, max_concurrency=2),
        ambient_cancellation.set(token),
    )
    with pytest.raises(rw.OperationCancelledError):
        embedder.embed(["a"] * 50, "document")
    ambient_cancellation.reset(before)
    assert len(server.received) <= 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: {"data": data[:1]},
        lambda data: {"data": [*data, data[0]]},
        lambda data: {"data": [data[0], data[0]]},
        lambda data: {"data": [item | {"index": item["index"] + 1} for item in data]},
        lambda data: {"data": [{"embedding": item["embedding"]} for item in data]},
        *[
            lambda data, bad=bad: {"data": [data[0], data[1] | {"embedding": bad}]}
            for bad in ([1.0] * 15, [1.0] * 17, ["1"] * 16, [None] * 16, [[1.0]] * 16, None, "?", "AAAA")
        ],
        lambda _: {"error": "with status 200"},
        lambda _: b"<html>",
    ],
)
def test_a_faulty_reply_is_an_error(server, spoil):
    server.script.append(lambda reply: (200, spoil(reply["data"]), {}))
    with pytest.raises(rw.EmbeddingError):
        embedder_of(server).embed(["a", "b"], "document")


def test_tenants_at_once_each_send_their_own_key(server):
    tenants = [f"t{n}" for n in range(40)]  # more than the cache holds
    credentials = keys(**{tenant: f"key-{tenant}" for tenant in tenants})

    def embed(tenant):
        with rw.context(tenant):
            embedder.embed([tenant] * 3, "document")

    with closing(embedder_of(server, credentials=credentials, max_batch_size=1)) as embedder:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(embed, tenants))
        credentials.set(tenant="t0", provider="AI:openai", api_key="rotated")
        embed("t0")
    sent = [(request.headers["authorization"], request.body["input"][0]) for request in server.received]
    assert sorted(sent[:-3]) == sorted([(f"Bearer key-{tenant}", tenant) for tenant in tenants] * 3)
    assert sent[-3:] == [("Bearer rotated", "t0")] * 3


def test_nothing_comes_from_the_process(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer ambient\napi-key: ambient")
    with EmbeddingServer() as other:
        for name in ("OPENAI_BASE_URL", "http_proxy", "all_proxy"):
            monkeypatch.setenv(name, other.url)
        monkeypatch.setenv("no_proxy", "")
        with rw.context("keyless"):
            for options in ({}, {"credentials": None}):
                with pytest.raises(rw.CredentialError, match=r"keyless.*AI:openai.*missing"):
                    embedder_of(server, **options).embed(["a"], "query")
            assert server.received == []
            embedder_of(server, require_api_key=False).embed(["a"], "query")
        embedder_of(server).embed(["a"], "query")
    assert [request.headers.get("authorization") for request in server.received] == [None, f"Bearer {KEY}"]
    assert "ambient" not in repr(server.received)
    assert other.received == []


def test_a_default_resolver_binds_a_copy_and_yields_to_the_embedders_own(server):
    bare, own = embedder_of(server, credentials=None), embedder_of(server)
    for embedder in (bare, own):
        embedder.with_default_credentials(keys(acme="default")).embed(["a"], "query")
    assert [each.headers["authorization"] for each in server.received] == ["Bearer default", f"Bearer {KEY}"]
    with pytest.raises(rw.CredentialError):
        bare.embed(["a"], "query")


@pytest.mark.parametrize("has_resolver", [False, True])
def test_closing_a_rag_closes_the_copy_that_connect_bound_and_not_the_callers_own(
    server, monkeypatch, has_resolver
):
    opened, new = [], openai.DefaultHttpxClient
    monkeypatch.setattr(openai, "DefaultHttpxClient", lambda **how: opened.append(new(**how)) or opened[-1])
    with closing(embedder_of(server, credentials=keys() if has_resolver else None)) as embedder:
        with rw.connect(":memory:", embedder=embedder, credentials=keys()) as rag:
            rag.index("c", documents(1))
        assert [client.is_closed for client in opened] == [not has_resolver]


def test_the_key_is_in_no_repr_log_error_or_file(server, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "openai")
    credentials, shown = keys(), []
    embedder = embedder_of(server, credentials=credentials)
    with rw.connect(tmp_path, embedder=embedder) as rag:
        rag.index("c", documents(2))
        for fault in (refusal(401, f"wrong key {KEY}"), refusal(400, "x" * 390 + KEY)):
            server.script.append(fault)
            with pytest.raises(rw.RagError) as caught:
                rag.search("c", "text", principals=[rw.TENANT])
            shown += traceback.format_exception(caught.value)
        shown += map(repr, [credentials, embedder, vars(embedder), rag, rag.options])
    shown += [path.read_bytes().decode("latin-1") for path in tmp_path.rglob("*") if path.is_file()]
    assert "wrong key [redacted]" in "".join(shown)
    assert "/embeddings" in caplog.text
    assert KEY[:8] not in "".join([*shown, caplog.text])
