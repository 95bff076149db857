"""Tenants, principals and metadata filters."""

import random
from contextvars import Context

import pytest

import ragward as rw
from tests.service.support import ALL, MODES, ByCosine, content, doc, found, hits, stored

CALLS = {
    "index": lambda rag: rag.index("kb", [doc("a")]),
    "search": lambda rag: hits(rag, "text"),
    "patch": lambda rag: rag.patch("kb", ids=["a"], add_principals=["x"]),
    "rename_principal": lambda rag: rag.rename_principal("kb", "x", "y"),
    "delete_where": lambda rag: rag.delete_where("kb", {"k": 1}),
    "update": lambda rag: rag.update("kb", ["a"], principals=["x"]),
    "get": lambda rag: content(rag, "a"),
    "delete": lambda rag: rag.delete("kb", ["a"]),
    "documents": stored,
    "collections": lambda rag: rag.collections(),
    "compact": lambda rag: rag.compact("kb"),
    "erase": lambda rag: rag.erase("kb"),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_needs_a_context_and_an_open_rag(rag, call):
    rag.index("kb", [doc("a")])
    with pytest.raises(rw.MissingContextError, match="tenant"):
        Context().run(CALLS[call], rag)
    assert content(rag, "a") == "some text"
    rag.close()
    with pytest.raises(rw.StoreError, match="closed"):
        CALLS[call](rag)


@pytest.mark.parametrize("call", sorted(CALLS.keys() - {"index", "collections"}))
def test_an_unknown_collection_is_an_error(rag, call):
    with pytest.raises(rw.CollectionNotFoundError, match="'kb'"):
        CALLS[call](rag)


def test_a_tenant_without_data_finds_nothing_in_a_known_collection(rag):
    rag.index("kb", [doc("a", principals=[rw.TENANT, rw.PUBLIC])])
    with rw.context(tenant="globex"):
        assert [found(rag, "text", [rw.TENANT, rw.PUBLIC], mode=mode) for mode in MODES] == [[], [], []]
        assert (content(rag, "a"), stored(rag), rag.collections()) == (None, [], [])
        assert (rag.delete("kb", ["a"]), rag.update("kb", ["a"], metadata={}).missing) == (0, 1)
        rag.compact("kb")
        rag.erase("kb")
    assert found(rag, "text") == ["a"]


def test_region_and_environment_do_not_scope_data(rag):
    rag.index("kb", [doc("a")])
    with rw.context(region="cn", environment="staging"):
        assert found(rag, "text") == ["a"]


def test_similar_tenants_touch_only_their_own(rag):
    tenants = ["Acme", "acme", "../acme", "acme ", "ácme", "a\u0301cme"]
    for tenant in tenants:
        with rw.context(tenant=tenant):
            rag.index("kb", [doc("doc-1", f"plan of {tenant!a}")])
    with rw.context(tenant=tenants[0]):
        rag.delete("kb", ["doc-1"], sequence=9)
    with rw.context(tenant=tenants[1]):
        rag.update("kb", ["doc-1"], principals=[rw.NOBODY])
    with rw.context(tenant=tenants[2]):
        rag.erase("kb")
    for tenant in tenants:
        with rw.context(tenant=tenant):
            expected = [f"plan of {tenant!a}"] if tenant in tenants[3:] else []
            assert [hit.text for hit in hits(rag, "plan")] == expected


def test_tenant_and_collection_names_cannot_run_together(rag):
    for tenant, collection in (("a/b", "c"), ("a", "b/c"), ("a/", "bc")):
        with rw.context(tenant=tenant):
            assert rag.index(collection, [doc("x")]).embedded == 1
            assert rag.collections() == [collection]


def test_a_crowd_of_unreadable_chunks_costs_no_hit(connect):
    rag = connect(ByCosine(), max_chunk_characters=12, chunk_overlap_characters=0)
    crowd = [doc(f"near{n}", "budget 0.99\n" * 200, ["boss"]) for n in range(100)]
    report = rag.index("kb", crowd + [doc(f"far{n}", f"budget 0.{n}") for n in range(7)])
    assert report.chunks == 20_007
    best = [f"far{n}" for n in reversed(range(7))]
    for mode in ("vector", "hybrid"):
        assert found(rag, "budget", mode=mode, top_k=5) == best[:5]
        assert found(rag, "budget", mode=mode, top_k=10) == best
    assert sorted(found(rag, "budget", mode="lexical", top_k=10)) == best[::-1]


@pytest.mark.parametrize("mode", MODES)
def test_only_the_readable_document_is_a_hit(rag, mode):
    rag.index("kb", [doc(str(n), "budget", ALL if n == 3 else ["boss"]) for n in range(5)])
    assert found(rag, "budget", mode=mode) == ["3"]
    assert content(rag, "2") is content(rag, "unknown") is None


def test_no_principal_implies_another(rag):
    principals = [rw.TENANT, rw.PUBLIC, "role:a", "Role:a", "role:ab", "*"]
    rag.index("kb", [doc(name, principals=[name]) for name in [*principals, rw.NOBODY]])
    for name in principals:
        assert found(rag, "text", [name]) == [name]
    assert found(rag, "text", {"role:a", "*", "unknown"}) == ["*", "role:a"]


def test_an_empty_list_matches_nothing_and_tenant_is_an_ordinary_key(rag):
    rag.index("kb", [doc("a", metadata={"k": "v", "tenant": "other"}), doc("b", metadata={"k": []})])
    with rw.context(tenant="other"):
        rag.index("kb", [doc("theirs", metadata={"tenant": "other"})])
    assert found(rag, "text", where={"k": []}) == []
    assert found(rag, "text", where={"tenant": "other"}) == ["a"]
    assert found(rag, "text", where={}) == ["a", "b"]


@pytest.mark.parametrize("mode", MODES)
def test_unreadable_and_deleted_documents_move_no_score(rag, mode):
    rag.index("kb", [doc("a", "merger plan"), doc("b", "holiday plan for the plan"), doc("c", "merger")])
    before = hits(rag, "merger plan", mode=mode)
    rag.index(
        "kb", [doc("gone", "plan " * 50), *(doc(f"x{n}", f"merger {n}", ["boss"]) for n in range(1000))]
    )
    rag.delete("kb", ["gone"])
    assert len(before) == 3
    assert hits(rag, "merger plan", mode=mode) == before


def test_ties_break_by_id_whatever_the_order_of_writing(rag):
    ids = [f"{prefix}{n}" for prefix in ("z", "é", "\uffee", "\U0001f600", "Z") for n in range(40)]
    random.Random(1).shuffle(ids)
    for start in range(0, 200, 30):
        rag.index("kb", map(doc, ids[start : start + 30]))
    for _ in range(2):
        for mode in MODES:
            assert found(rag, "text", mode=mode, top_k=10) == sorted(ids)[:10]
        assert found(rag, "text", fusion="rrf", top_k=10) == sorted(ids)[:10]
        rag.compact("kb")


def test_any_key_and_value_match_only_themselves(rag):
    keys = ["rev.1.2", "rev", "dc:title", "@id", "部门", "", "a\0b"]
    values = ["it's", "50%_\\", "50%", "x' OR '1'='1", "", "\0"]
    pairs = [{key: value} for key in keys for value in values]
    rag.index("kb", [doc(str(n), metadata=pair) for n, pair in enumerate(pairs)])
    for n, pair in enumerate(pairs):
        assert [(hit.document_id, hit.metadata) for hit in hits(rag, "text", where=pair)] == [(str(n), pair)]
        assert [info.id for info in rag.documents("kb", where=pair)] == [str(n)]


def test_values_are_never_coerced(rag):
    values = {"int": 1, "str": "1", "bool": True, "big": 2**53 + 1, "near": float(2**53)}
    rag.index("kb", [doc("absent"), *(doc(id, metadata={"k": value}) for id, value in values.items())])
    for id, value in values.items():
        (hit,) = hits(rag, "text", where={"k": value})
        assert (hit.document_id, repr(hit.metadata["k"])) == (id, repr(value))
    assert found(rag, "text", where={"k": 1.0}) == ["int"]


def test_keys_are_anded_and_lists_mean_any_of(rag):
    rag.index("kb", [doc("a", metadata={"tag": ["x", "y"], "n": 1}), doc("b", metadata={"tag": "y", "n": 2})])
    assert found(rag, "text", where={"tag": "y"}) == ["a", "b"]
    assert found(rag, "text", where={"tag": ["x", "z"]}) == ["a"]
    assert found(rag, "text", where={"tag": "y", "n": [2, 3]}) == ["b"]
    assert found(rag, "text", where={"tag": "x", "n": 2}) == []


def test_changing_an_input_or_a_result_changes_nothing_stored(rag):
    document = doc("a", principals=["ann"], metadata={"tag": ["x"]})
    rag.index("kb", [document])
    document.principals.append("bob")
    document.metadata["tag"].append("y")
    hits(rag, "text", ["ann"])[0].metadata["tag"].append("z")
    rag.documents("kb")[0].principals.append("bob")
    assert found(rag, "text", ["bob"]) == []
    assert hits(rag, "text", ["ann"])[0].metadata == {"tag": ["x"]}
