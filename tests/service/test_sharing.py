"""A collection that the operator shares is open to other tenants for `search` and `get` alone."""

import asyncio
import inspect

import pytest

import ragward as rw
from ragward.factory import open_store
from ragward.model.context import current_context
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.service.several import GUEST, HELP, check_guests, ranking
from tests.service.support import ALL, Scripted, doc

OPEN_TO_GUESTS = {"search", "search_many", "explain", "excerpt", "get", "language", "warm_up"}
METHODS = {
    name: inspect.signature(method).parameters
    for name, method in inspect.getmembers(rw.Rag, inspect.isfunction)
    if not name.startswith("_") and "collection" in inspect.signature(method).parameters
}


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def rag(store):
    rag = rw.Rag(store, FakeEmbedder(), shared={"help": "vendor", "later": "vendor"})
    rag.tenant("vendor").index("help", HELP)
    rag.tenant("acme").index("docs", [doc("ours", "our password rules")])
    return rag


def found(rag, collection="help", principals=GUEST):
    return {id for id, *_ in ranking(rag, collection, "password", principals, top_k=10)}


def test_guests_read_by_what_crosses_tenants_and_every_deny_holds(tmp_path):
    check_guests(MemoryStore())
    check_guests(open_store(tmp_path, None, None))


def test_by_default_only_public_crosses_and_the_owner_is_unaffected(rag):
    held = [*GUEST, "admin", "plan:pro", "link:secret"]
    assert found(rag.tenant("acme"), principals=held) == {"open", "banned"}
    assert found(rag.tenant("vendor"), principals=held) == {each.id for each in HELP}
    assert found(rag.tenant("vendor"), "docs") == set()


def test_the_owners_internal_documents_move_no_score(rag):
    searches = [
        (rag.tenant("acme"), each, "password", [*GUEST, "admin"]) for each in ("help", ["help", "docs"])
    ]
    before = [ranking(*each) for each in searches]
    assert rag.tenant("vendor").delete("help", ["internal", "admins", "pro", "cleared"]) == 4
    assert [ranking(*each) for each in searches] == before


@pytest.mark.parametrize("collection", ["help", "later"])
@pytest.mark.parametrize("name", sorted(METHODS.keys() - OPEN_TO_GUESTS))
def test_every_other_method_refuses_a_guest(rag, store, tmp_path, name, collection):
    """A new method is tested as it comes. If it requires a new argument, add a value here."""
    guest, before = rag.tenant("acme"), rag.tenant("vendor").documents("help")
    guest.export_parquet("docs", path := tmp_path / "docs.parquet")
    values = {
        "collection": collection,
        "documents": [doc("open")],
        "ids": ["open"],
        "keys": ["k"],
        "path": path,
    }
    values |= {"target": "copy", "principals": GUEST, "add_principals": ["x"], "where": {"k": 1}}
    values |= {"old": "admin", "new": "x", "name": "copy"}
    given = {key: value for key, value in values.items() if key in METHODS[name]}
    if "ids" in given:
        given.pop("where", None)
    caller = rag if name in ("alias", "drop") else guest  # a handle refuses these for any collection
    with rw.context("acme"), pytest.raises(rw.SharedCollectionError, match="shared by another tenant"):
        getattr(caller, name)(**given)
    assert rag.tenant("vendor").documents("help") == before
    assert (guest.collections(), store.collection("later"), store.collection("copy")) == (
        ["docs"],
        None,
        None,
    )


def test_a_guest_cannot_reindex_into_it(rag):
    with pytest.raises(rw.SharedCollectionError):
        rag.tenant("acme").reindex("docs", "help")


def test_get_shows_a_guest_no_access_but_its_own(rag):
    seen = rag.tenant("acme").get("help", "open", principals=[*GUEST, "link:secret"])
    assert (seen.content, seen.principals, seen.deny) == ("reset a password", [rw.PUBLIC], None)
    assert rag.tenant("vendor").get("help", "open", principals=GUEST).deny == ["user:9"]


def test_a_chunk_has_one_id_for_all_and_a_revocation_reaches_guests(rag):
    how = {"principals": GUEST, "ids": ["open"]}
    ids = {rag.tenant(each).search("help", "password", **how).hits[0].id for each in ("vendor", "acme", "b")}
    assert len(ids) == 1
    rag.tenant("vendor").update("help", ["open"], principals=ALL)
    assert found(rag.tenant("acme")) == {"banned"}


def test_a_guests_own_data_under_the_name_is_kept_and_listed_but_not_served(rag, store):
    guest, unshared = rag.tenant("acme"), rw.Rag(store, FakeEmbedder()).tenant("acme")
    unshared.index("help", [doc("old", "our old password help")])
    assert (found(guest), guest.get("help", "old", principals=GUEST)) == ({"open", "banned"}, None)
    assert (found(unshared), guest.collections()) == ({"old"}, ["docs", "help"])
    with pytest.raises(rw.SharedCollectionError, match="without `shared`"):
        guest.erase("help")
    unshared.erase("help")
    assert (found(guest), guest.collections()) == ({"open", "banned"}, ["docs"])


def test_the_store_is_reached_as_the_owner_and_the_embedder_as_the_caller():
    seen = set()

    class Watched(MemoryStore):
        def collection(self, name):
            seen.add((name, *vars(current_context()).values()))
            return super().collection(name)

        def search(self, request):
            seen.add((request.scope.collection.name, *vars(request.scope.context).values()))
            return super().search(request)

    embedder = Scripted(lambda _, vectors: seen.add(("model", *vars(current_context()).values())) or vectors)
    rag = rw.Rag(Watched(), embedder, shared={"help": "vendor"})
    rag.tenant("vendor").index("help", HELP)
    rag.tenant("acme").index("ours", [doc("a")])
    seen.clear()
    search = rw.AsyncRag(rag).tenant("acme", "eu", "test").search(["help", "ours"], "x", principals=GUEST)
    assert asyncio.run(search).hits
    whose = {"help": "vendor", "ours": "acme", "model": "acme"}
    assert seen == {(what, tenant, "eu", "test") for what, tenant in whose.items()}


def test_the_setting_is_checked_and_copied():
    for bad in (["help"], "help", {"help": None}, {"": "vendor"}, {"help": ["vendor"]}):
        with pytest.raises(rw.InvalidInputError):
            rw.connect(":memory:", shared=bad)
    for bad in ([rw.TENANT], [rw.NOBODY], "admin", [""]):
        with pytest.raises(rw.InvalidInputError):
            rw.Share("vendor", bad)
    rag = rw.connect(":memory:", embedder=FakeEmbedder(), shared=(shared := {"help": "vendor"}))
    shared["help"] = "acme"
    with pytest.raises(rw.CollectionNotFoundError):
        found(rag.tenant("acme"))
    rag.tenant("vendor").index("help", HELP)
    assert found(rag.tenant("acme")) == {"open", "banned"}
