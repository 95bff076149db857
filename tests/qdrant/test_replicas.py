"""Replicas that lag, disagree or are down."""

from uuid import uuid4

import pytest

import ragward as rw
from ragward.stores.qdrant import QdrantStore
from tests.qdrant.front import Everyone
from tests.qdrant.support import MODES, Site, version


@pytest.fixture
def replicated(front, monkeypatch):
    """Makes a site on that many replicas, which holds the document "alpha" for the role "old"."""
    monkeypatch.setattr(front, "replicated", True)
    stores = []

    def make(replicas, url=f"{front.url}?"):
        options = f"&retries=0&replication_factor={replicas}&prefix=p{uuid4().hex}"
        stores.append(QdrantStore.from_url(url + options, Everyone()))
        site = Site(stores[-1], front)
        site.index([version("alpha", "old", sequence=1)])
        return site, site.on_the_server()

    earlier = set(front.collections)
    yield make
    for store in stores:
        store.close()
    for name in set(front.collections) - earlier:
        front.drop(name)


@pytest.mark.parametrize("over_grpc", [False, True])
def test_a_stale_replica_costs_no_document(replicated, grpc_url, over_grpc):
    site, replicas = replicated(3, grpc_url) if over_grpc else replicated(3)
    replicas.lag(0)
    assert site.index([version("beta", "new"), version("gamma", "new", id="more")]).indexed == 2
    for _ in range(2):
        assert site.get("doc", principals=["new"]).content == version("beta").content
        assert [info.id for info in site.documents()] == ["doc", "more"]
        site.compact()
        replicas.catch_up()
    assert len(site.texts("new")) == 6


@pytest.mark.parametrize("change", ["update", "delete"])
def test_a_stale_replica_serves_nothing_that_was_revoked(replicated, change):
    site, replicas = replicated(3)
    replicas.lag(0)
    site.update(["doc"], principals=["new"]) if change == "update" else site.delete(["doc"])
    assert [site.hits("old", mode=mode) for mode in MODES] == [[], [], []]
    assert site.get("doc", principals=["old"]) is None


def test_a_head_on_which_replicas_disagree_is_not_missing(replicated):
    site, replicas = replicated(3)
    replicas.lag(0)
    site.update(["doc"], principals=["new"])
    replicas.lag(1)
    with pytest.raises(rw.StoreError):
        site.update(["doc"], principals=["other"])
    before = [replica.scroll(100, True, False) for replica in replicas.replicas]
    for call in (
        lambda: site.index([version("omega", "old", sequence=0)]),
        lambda: site.update(["doc"], principals=["old"]),
        lambda: site.delete(["doc"]),
        lambda: site.get("doc", principals=["other", "new"]),
        lambda: site.hits("old"),
        site.documents,
        site.compact,
    ):
        with pytest.raises(rw.StoreError, match="replicas disagree") as raised:
            call()
        assert raised.value.retryable
    assert [replica.scroll(100, True, False) for replica in replicas.replicas] == before
    replicas.catch_up()
    assert site.get("doc", principals=["other"]).content == version("alpha").content


def test_a_listing_goes_on_past_a_page_that_disagreement_cut_short(replicated):
    site, replicas = replicated(2)
    site.index([version("alpha", "old", chunks=0, id=str(number)) for number in range(300)])
    replicas.lag(0)
    with pytest.raises(rw.StoreError):
        site.index([version("beta", "old", chunks=0, id=f"new{number}") for number in range(20)])
    assert len(site.documents()) == 301


def test_a_quorum_serves_while_one_replica_is_down(replicated):
    site, replicas = replicated(3)
    replicas.lag(0)
    replicas.down.add(0)
    site.index([version("beta", "new")])
    assert (site.texts("old"), len(site.texts("new"))) == ([], 3)
    replicas.down.add(1)
    with pytest.raises(rw.StoreError, match="enough active replicas"):
        site.hits("new")
