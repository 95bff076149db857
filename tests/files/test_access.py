"""Access that is only for a new document is settled inside each store's own write."""

from contextlib import closing

import pytest

import ragward as rw
from ragward.factory import open_store
from ragward.service.intake import MetadataIfNew, PrincipalsIfNew
from ragward.testing import FakeEmbedder
from tests.files.samples import needs


def stated(content, principals=PrincipalsIfNew, metadata=MetadataIfNew, **more):
    return [rw.Document("a", content, principals=principals(["staff"]), metadata=metadata(k=1), **more)]


def check_a_revocation_just_before_the_commit_stays(store, monkeypatch, name="kb"):
    def found(principal, mode):
        hits = rag.search(name, "words", principals=[principal], where={"k": 2}, mode=mode).hits
        return [hit.text for hit in hits]

    def revoking(request, replace=store.replace):
        rag.update(name, ["a"], principals=["boss"], metadata={"k": 2})
        return replace(request)

    rag = rw.Rag(store, FakeEmbedder())
    rag.index(name, stated("old words"))
    assert rag.get(name, "a", principals=["staff"]).metadata == {"k": 1}
    monkeypatch.setattr(store, "replace", revoking)
    assert rag.index(name, stated("new words")).indexed == 1
    for mode in ("vector", "lexical"):
        assert (found("staff", mode), found("boss", mode)) == ([], ["new words"])


@pytest.mark.parametrize("kind", ["memory", "embedded", "tantivy"])
def test_a_revocation_just_before_the_commit_stays(kind, tmp_path, monkeypatch):
    if lexical := "tantivy" if kind == "tantivy" else None:
        needs("tantivy")
    with (
        closing(open_store(":memory:" if kind == "memory" else tmp_path, None, lexical)) as store,
        rw.context("acme"),
    ):
        check_a_revocation_just_before_the_commit_stays(store, monkeypatch)


@pytest.mark.parametrize("content", ["old", "new"])
@pytest.mark.parametrize(
    ("halves", "expected"),
    [
        ({}, (["boss"], {"k": 2})),
        ({"access_sequence": 1}, (["boss"], {"k": 2})),
        ({"principals": list}, (["staff"], {"k": 2})),
        ({"metadata": dict}, (["boss"], {"k": 1})),
    ],
)
def test_each_half_is_kept_on_its_own(content, halves, expected):
    with rw.connect(":memory:", embedder=FakeEmbedder()) as rag, rw.context("acme"):
        rag.index("kb", [rw.Document("a", "old", principals=["boss"], metadata={"k": 2})])
        rag.index("kb", stated(content, **halves))
        assert [(each.principals, each.metadata) for each in rag.documents("kb")] == [expected]
