"""The names that programs are written against, and `connect`."""

import inspect
import pickle
import subprocess
import sys
from dataclasses import fields

import pytest

import ragward as rw
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder

ERRORS = """InvalidInputError MissingContextError VersionConflictError CollectionNotFoundError EmbeddingError
    EmbedderMismatchError CredentialError StoreError CorruptStoreError OperationCancelledError"""
NAMES = """connect Rag AsyncRag context Document IndexReport SearchResult Hit Options clean chunk Embedder
    KnowledgeStore TENANT PUBLIC NOBODY RagError"""
SIGNATURES = {
    rw.connect: "target, *, embedder=None, options=None, credentials=None, lexical=None",
    rw.Rag: "store, embedder, options=None",
    rw.chunk: "texts, options=None",
    rw.Rag.index: "self, collection, documents, *, language=None, on_error='raise', progress=None",
    rw.Rag.search: "self, collection, query, *, principals, where=None, top_k=None, mode='hybrid', "
    "fusion='auto', min_similarity=None, exact=False, max_per_document=None, neighbours=0, reranker=None",
    rw.Rag.update: "self, collection, ids, *, principals=None, metadata=None, access_sequence=None",
    rw.Rag.get: "self, collection, id, *, principals",
    rw.Rag.delete: "self, collection, ids, *, sequence=None",
    rw.Rag.documents: "self, collection, *, where=None",
}
FIELDS = {
    rw.Hit: "id document_id version chunk_index text start end title source metadata citation score "
    "similarity lexical_score",
    rw.SearchResult: "hits context truncated timings",
    rw.IndexReport: "indexed unchanged stale chunks embedded reused failures",
    rw.UpdateReport: "updated stale missing",
}
DOCUMENT = rw.Document("travel", "A travel claim needs a receipt.", principals=[rw.TENANT])


def test_every_promised_name_is_exported():
    assert {*NAMES.split(), *ERRORS.split()} <= set(rw.__all__)
    assert all(hasattr(rw, name) for name in rw.__all__)
    assert not hasattr(rw, "unknown")


@pytest.mark.parametrize("function", SIGNATURES)
def test_signatures(function):
    parameters = inspect.signature(function).parameters.values()
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    assert str(plain) == f"({SIGNATURES[function]})"


@pytest.mark.parametrize("kind", FIELDS)
def test_results_have_their_fields_by_keyword_only(kind):
    assert set(FIELDS[kind].split()) <= {field.name for field in fields(kind) if field.kw_only}


@pytest.mark.parametrize("name", ERRORS.split())
def test_errors_are_rag_errors_and_cross_processes_whole(name):
    error = getattr(rw, name)("message", retryable=True)
    error.report = rw.IndexReport(indexed=2, failures=[rw.IndexFailure(id="a", error=error)])
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, rw.RagError)
    assert (type(copy), str(copy), copy.retryable, copy.report.indexed) == (type(error), "message", True, 2)
    assert isinstance(copy, rw.StoreError) == name.endswith("StoreError")


def test_importing_loads_neither_numba_nor_onnxruntime():
    script = "import sys, ragward; ragward.Options(); print({'numba', 'onnxruntime'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_folder_is_made_by_the_first_write_and_stays_where_it_was_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rw.connect("deep/kb", embedder=FakeEmbedder()) as rag, rw.context(tenant="acme"):
        assert (rag.collections(), list(tmp_path.iterdir())) == ([], [])
        monkeypatch.chdir(tmp_path.parent)
        rag.index("handbook", [DOCUMENT])
    with rw.connect(tmp_path / "deep/kb", embedder=FakeEmbedder()) as rag, rw.context(tenant="acme"):
        result = rag.search("handbook", "What does a travel claim need?", principals=[rw.TENANT])
    assert [hit.citation for hit in result.hits] == ["travel, line 1"]


def test_each_memory_store_is_new():
    first, second = (rw.connect(":memory:", embedder=FakeEmbedder()) for _ in range(2))
    with rw.context(tenant="acme"):
        first.index("handbook", [DOCUMENT])
        assert (first.collections(), second.collections()) == (["handbook"], [])


def test_a_collection_of_a_callers_embedder_needs_it_only_to_embed(tmp_path):
    with rw.context(tenant="acme"):
        with rw.connect(tmp_path, embedder=FakeEmbedder()) as rag:
            rag.index("handbook", [DOCUMENT])
        with rw.connect(tmp_path) as rag:
            assert rag.search("handbook", "receipt", principals=[rw.TENANT], mode="lexical").hits
            with pytest.raises(rw.EmbedderMismatchError, match="pass it as `embedder`"):
                rag.search("handbook", "receipt", principals=[rw.TENANT])
            assert rag.delete("handbook", ["travel"]) == 1


def test_each_collection_uses_the_local_model_that_it_records():
    def local(recipe):
        model = FakeEmbedder(int(recipe["width"]) if recipe else 8)
        model.recipe = {"width": str(model.dimensions)}
        loaded.append(recipe)
        return model

    loaded, store = [], MemoryStore()
    with rw.context(tenant="acme"):
        rw.Rag(store, local({"width": "32"})).index("wide", [DOCUMENT])
        loaded.clear()
        rag = rw.Rag(store, local)
        assert (rag.collections(), loaded) == (["wide"], [])
        assert rag.search("wide", "receipt", principals=[rw.TENANT], mode="vector").hits
        rag.index("new", [DOCUMENT])
    assert [store.collection(name).dimensions for name in ("wide", "new")] == [32, 8]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"target": ""}, "path must not be blank"),
        ({"target": None}, "path must be a string"),
        ({"embedder": "a-model-name"}, "embedder must be"),
        ({"options": {"max_top_k": 5}}, "options must be"),
        ({"credentials": "token"}, "credentials"),
        ({"lexical": "lucene"}, "lexical"),
    ],
)
def test_connect_refuses_bad_arguments(arguments, cause):
    with pytest.raises(rw.InvalidInputError, match=cause):
        rw.connect(**{"target": ":memory:"} | arguments)


@pytest.mark.parametrize("scheme", ["unknown", "unknown+tls", " unknown", "jdbc:unknown"])
def test_an_unknown_address_is_no_folder_and_its_password_is_not_shown(scheme):
    with pytest.raises(rw.InvalidInputError, match="no store for") as raised:
        rw.connect(f"{scheme}://user:hunter2@host.invalid/db")
    assert "hunter2" not in str(raised.value)
