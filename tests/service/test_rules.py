"""`require` and `deny`: how they are stated, and how they are ordered."""

import math
from itertools import permutations

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ragward as rw
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from ragward.stores.tantivy import TantivyStore
from ragward.testing import FakeEmbedder
from tests.service.support import EFFORT, doc, found

denials = st.sampled_from([None, [], ["eve"], ["bob"], ["bob", "eve"]])


def rules(rag):
    (info,) = rag.documents("kb")
    return info.require, info.deny


def test_the_stores_that_ship_declare_that_they_enforce_rules(tmp_path):
    assert EmbeddedStore.enforces_rules is TantivyStore(MemoryStore(), None).enforces_rules is True


@pytest.mark.parametrize(
    "rule",
    [
        *(
            {"require": each}
            for each in ("hr", ["hr"], [[]], [[""]], [[1]], [["ragward:anyone"]], {"a": "b"})
        ),
        {"require": [["a"]] * 33},
        {"require": [["a", "b", "c"], ["d", "e", "f"]]},
        *({"deny": each} for each in ("eve", [["eve"]], [None], [rw.NOBODY], ["ragward:x"], list("abcdef"))),
    ],
    ids=repr,
)
def test_a_bad_rule_is_refused(connect, rule):
    rag = connect(max_principals=5)
    with pytest.raises(rw.InvalidInputError):
        rag.index("kb", [doc("a", **rule)])
    with pytest.raises(rw.InvalidInputError):
        rag.update("kb", ["a"], **rule)


def test_arrow_states_rules_and_a_null_keeps_them(rag):
    columns = {"id": ["a"], "content": ["text"], "principals": [["all"]]}
    rag.index("kb", pa.table(columns | {"require": [[["uk", "eu"], ["hr"]]], "deny": [["eve"]]}))
    assert rules(rag) == ([["eu", "uk"], ["hr"]], ["eve"])
    rag.index("kb", pa.table(columns | {"require": [None], "deny": [[]]}))
    assert rules(rag) == ([["eu", "uk"], ["hr"]], [])
    document = rag.get("kb", "a", principals=["all", "uk", "hr"])
    assert rag.index("kb", [document]).unchanged == 1


def test_a_numbered_feed_of_rules_ends_alike_in_every_order(rag):
    events = [
        lambda id: rag.index("kb", [doc(id, require=[], deny=[], sequence=1, access_sequence=1)]),
        lambda id: rag.update("kb", [id], require=[["uk"]], deny=["bob"], access_sequence=2),
        lambda id: rag.update("kb", [id], deny=["eve"], access_sequence=2),
        lambda id: rag.index("kb", [doc(id, "more text", sequence=2, access_sequence=3)]),
    ]
    rag.index("kb", [])
    for id, order in enumerate(permutations(events)):
        for event in (*order, order[0]):
            event(str(id))
    assert [(each.require, each.deny) for each in rag.documents("kb")] == [([["uk"]], ["bob", "eve"])] * 24


def test_a_retry_lifts_no_rule_that_another_index_set(rag):
    first = doc("a", deny=[], sequence=1)
    rag.index("kb", [first, doc("a", deny=["eve"], sequence=1)])
    assert (rag.index("kb", [first]).stale, rules(rag)) == (1, (None, ["eve"]))


def test_a_rule_that_an_update_lifted_returns_with_the_next_index_that_states_it(rag):
    rag.index("kb", [doc("a", principals=["hr"], deny=["eve"])])
    rag.update("kb", ["a"], deny=[])
    rag.index("kb", [doc("a", principals=["all"], deny=["eve"])])
    assert (found(rag, "text", ["all"]), found(rag, "text", ["all", "eve"])) == (["a"], [])


def test_a_write_whose_principals_are_refused_lifts_no_rule(rag):
    rag.index("kb", [doc("a", deny=["eve"])])
    rag.update("kb", ["a"], principals=["all"], access_sequence=1)
    assert rag.index("kb", [doc("a", principals=["hr"], deny=[])]).stale == 1
    assert found(rag, "text", ["all", "eve"]) == []


def test_a_plain_deletion_takes_along_the_rules_of_a_plain_index(rag):
    rag.index("kb", [doc("a", deny=["eve"])])
    rag.delete("kb", ["a"])
    assert (rag.index("kb", [doc("a")]).stale, rules(rag)) == (0, (None, None))


def test_a_copy_from_before_a_rule_restores_a_deleted_document_closed(rag, tmp_path):
    rag.index("kb", [doc("a")])
    rag.export_parquet("kb", path := tmp_path / "export.parquet")
    rag.index("kb", [doc("a", deny=["eve"])])
    rag.delete("kb", ["a"])
    assert (rag.import_parquet("kb", path).stale, rules(rag)) == (1, (None, ["ragward:anyone"]))


@settings(max_examples=math.ceil(60 * EFFORT))
@given(
    st.lists(
        st.tuples(st.sampled_from(["index", "index", "update", "delete"]), denials), min_size=2, max_size=6
    ),
    st.data(),
)
def test_a_shuffled_feed_with_deletions_denies_whomever_the_last_rule_denies(events, data):
    feed = list(enumerate(events))
    with rw.connect(":memory:", embedder=FakeEmbedder(4)) as rag, rw.context("acme"):
        rag.index("kb", [])
        for number, (kind, deny) in data.draw(
            st.permutations(feed + data.draw(st.lists(st.sampled_from(feed), max_size=3)))
        ):
            if kind == "index":
                rag.index(
                    "kb", [doc("a", f"text {number}", deny=deny, sequence=number, access_sequence=number)]
                )
            elif kind == "update":
                rag.update("kb", ["a"], principals=[rw.TENANT], deny=deny, access_sequence=number)
            else:
                rag.delete("kb", ["a"], sequence=number)
        stated = [deny for kind, deny in events if kind != "delete" and deny is not None]
        for name in stated[-1] if stated else ():
            assert rag.get("kb", "a", principals=[rw.TENANT, name]) is None


def test_a_deleted_documents_rules_are_wiped(tmp_path, embedder):
    with rw.connect(tmp_path, embedder=embedder) as rag, rw.context("acme"):
        rag.index("kb", [doc("a", require=[["secret-group"]], deny=["secret-user"], access_sequence=1)])
        rag.delete("kb", ["a"])
        rag.compact("kb")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"secret-" in path.read_bytes()]


@pytest.mark.parametrize("forged", [None, "[]", '{"deny":"eve"}', '{"allow":[]}', "{"])
def test_an_export_whose_rules_are_lost_or_malformed_is_refused(rag, tmp_path, forged):
    rag.index("kb", [doc("a")])
    rag.update("kb", ["a"], deny=["eve"])
    rag.export_parquet("kb", path := tmp_path / "export.parquet")
    table = pq.read_table(path)
    at = table.schema.get_field_index("rules")
    pq.write_table(table.set_column(at, table.field(at), pa.array([forged], pa.large_string())), path)
    with pytest.raises(rw.InvalidInputError, match="rules"):
        rag.import_parquet("copy", path)


def test_an_export_that_is_read_as_a_plain_table_opens_no_document_that_has_rules(rag, tmp_path):
    rag.index("kb", [doc("a", deny=["eve"]), doc("b", deny=[])])
    rag.export_parquet("kb", path := tmp_path / "export.parquet")
    rag.index("plain", pq.read_table(path, columns=["id", "content", "principals"]))
    assert [info.principals for info in rag.documents("plain")] == [[rw.NOBODY], [rw.TENANT]]


@pytest.mark.parametrize("name", ["Deny", "REQUIRE", "deny "])
def test_arrow_refuses_a_rule_column_that_it_would_ignore(rag, name):
    table = pa.table({"id": ["a"], "content": ["text"], "principals": [["all"]], name: [["eve"]]})
    with pytest.raises(rw.InvalidInputError, match="would be ignored"):
        rag.index("kb", table, on_error="collect")


@pytest.mark.parametrize(("limit", "is_closed"), [(4, False), (2**15, False), (2**15 + 1, True)])
def test_merged_rules_import_and_reindex(connect, tmp_path, limit, is_closed):
    rag = connect(max_principals=limit)
    first, second = ([f"{group}{n:05}" for n in range(limit)] for group in "ab")
    rag.index("kb", [doc("a", require=[first], deny=first, access_sequence=1)])
    rag.index("kb", [doc("a", require=[second], deny=second)])
    merged = ([[rw.NOBODY]], ["ragward:anyone"]) if is_closed else ([first, second], first + second)
    rag.export_parquet("kb", tmp_path / "kb.parquet")
    rag.import_parquet("imported", tmp_path / "kb.parquet")
    rag.reindex("kb", "reindexed")
    for name in ("kb", "imported", "reindexed"):
        assert [(each.require, each.deny) for each in rag.documents(name)] == [merged]
