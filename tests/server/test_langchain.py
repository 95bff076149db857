"""The retriever, under LangChain's own suite and ours."""

import asyncio
from contextvars import Context

import pytest

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.embedders.needs import need

suite = need("langchain_tests.integration_tests.retrievers")

from langchain_core.runnables import RunnableParallel  # noqa: E402

from ragward.integrations.langchain import RagwardRetriever  # noqa: E402


@pytest.fixture
def rag():
    with rw.connect(":memory:", embedder=FakeEmbedder()) as rag, rw.context("acme"):
        rag.index(
            "kb",
            [
                rw.Document(
                    id, f"A claim {id}", principals=[rw.TENANT], metadata={"v": v, "citation": "fake"}
                )
                for id, v in {"one": 1, "true": True, "text": "1"}.items()
            ],
        )
        rag.index("kb", [rw.Document("pay", "A claim on pay", principals=["role:manager"])])
        yield rag


@pytest.mark.asyncio
@pytest.mark.filterwarnings("ignore:.*is not an async function")  # the mark is for the suite's async test
class TestLangChainsSuite(suite.RetrieversIntegrationTests):
    retriever_constructor = RagwardRetriever
    retriever_query_example = "claim"

    @pytest.fixture(autouse=True)
    def _store(self, rag):
        self.rag = rag

    @property
    def retriever_constructor_params(self):
        return {"rag": self.rag, "collection": "kb", "principals": [rw.TENANT]}


def retriever(rag, **fields):
    return RagwardRetriever(**{"rag": rag, "collection": "kb", "principals": [rw.TENANT], **fields})


def ids(documents):
    return sorted(each.metadata["document_id"] for each in documents)


def test_documents_are_the_hits(rag):
    hits = rag.search("kb", "claim", principals=[rw.TENANT]).hits
    documents = retriever(rag).invoke("claim")
    assert [(each.id, each.page_content, each.metadata["citation"]) for each in documents] == [
        (hit.id, hit.text, hit.citation) for hit in hits
    ]
    assert documents[0].metadata["metadata"] == hits[0].metadata
    assert asyncio.run(retriever(rag).ainvoke("claim", k=2)) == documents[:2]


def test_the_principals_and_the_filter_are_bound(rag):
    assert ids(retriever(rag, principals=["role:manager"]).invoke("claim")) == ["pay"]
    assert ids(retriever(rag, where={"v": True}).invoke("claim")) == ["true"]
    assert ids(retriever(rag, where={"v": {"$ne": 1}}, ids=["true"]).invoke("claim")) == ["true"]
    assert ids(retriever(rag, ids=[]).invoke("claim")) == []
    for stated in {"principals": ["role:manager"]}, {"where": {}}, {"tenant": "borealis"}:
        with pytest.raises(TypeError):
            retriever(rag).invoke("claim", **stated)
    with pytest.raises(ValueError, match="frozen"):
        retriever(rag).principals = ["role:manager"]


@pytest.mark.parametrize("fields", [{"principals": []}, {"principals": "role:manager"}, {"tenant": "acme"}])
def test_a_faulty_binding_is_refused(rag, fields):
    with pytest.raises((rw.InvalidInputError, ValueError), match=next(iter(fields))):
        retriever(rag, **fields)


def test_the_tenant_follows_the_call_into_langchains_threads_and_tasks(rag):
    chain = RunnableParallel(a=retriever(rag), b=retriever(rag))
    for tenant, count in ("acme", 3), ("borealis", 0):
        with rw.context(tenant):
            results = [*chain.batch(["claim"] * 2), *asyncio.run(chain.abatch(["claim"] * 2))]
        assert {len(documents) for each in results for documents in each.values()} == {count}


def test_a_failure_is_raised_and_is_never_an_empty_list(rag):
    with pytest.raises(rw.CollectionNotFoundError):
        retriever(rag, collection="other").invoke("claim")
    with pytest.raises(rw.MissingContextError):
        Context().run(retriever(rag).invoke, "claim")


def test_it_takes_phrases_and_distinct(rag):
    rag.index("kb", [rw.Document("one again", "A claim one", principals=[rw.TENANT])])

    def found(**fields):
        retriever = RagwardRetriever(rag=rag, collection="kb", principals=[rw.TENANT], k=2, **fields)
        return [each.metadata["document_id"] for each in retriever.invoke("claim one")]

    assert found(must_contain=["CLAIM TRUE"]) == ["true"]
    assert found(distinct=False) == ["one", "one again"] != found()
