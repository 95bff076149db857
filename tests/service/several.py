"""Checks of several collections and of shared ones, which the tests of each store run on it."""

import random

import pytest

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.service.support import ALL, MODES, doc

GUEST = [rw.TENANT, rw.PUBLIC]
NAMES = ["small", "large"]
HELP = [
    doc("open", "reset a password", [rw.PUBLIC, "link:secret"], deny=["user:9"]),
    doc("internal", "reset every password", [rw.TENANT]),
    doc("admins", "reset the root password", ["admin"]),
    doc("pro", "reset passwords in bulk", ["plan:pro"]),
    doc("banned", "reset the forum password", [rw.PUBLIC], deny=["user:7"]),
    doc("cleared", "reset the vault password", [rw.PUBLIC], require=[["admin", rw.TENANT, "plan:pro"]]),
]


def corpus(count, seed=0, prefix="d", **fields):
    """Words are skewed, so that they differ in their document frequencies."""
    chance = random.Random(seed)
    words = (
        [f"word{chr(97 + int(20 * chance.random() ** 2))}" for _ in range(chance.randint(3, 12))]
        for _ in range(count)
    )
    return [
        doc(f"{prefix}{n:03}", " ".join(each), metadata={"n": n}, **fields) for n, each in enumerate(words)
    ]


def split(rag, documents):
    for name, some in {"whole": documents, "small": documents[:3], "large": documents[3:]}.items():
        rag.index(name, some)


def ranking(rag, collection, query, principals=ALL, **arguments):
    hits = rag.search(collection, query, principals=principals, **arguments).hits
    return [(hit.document_id, hit.score, hit.lexical_score) for hit in hits]


def assert_alike(ours, expected):
    assert [each[0] for each in ours] == [each[0] for each in expected] != []
    assert [each[1:] for each in ours] == [pytest.approx(each[1:], abs=1e-4) for each in expected]


def check_ranks_as_one_collection(store):
    rag = rw.Rag(store, FakeEmbedder(24)).tenant("acme")
    split(rag, corpus(30))
    for name in NAMES:
        rag.index(name, corpus(5, 1, "hidden", principals=["other"]) + corpus(5, 2, "denied", deny=ALL))
    for mode in MODES:
        ours, whole = (ranking(rag, each, "worda wordk words", mode=mode) for each in (NAMES, "whole"))
        assert_alike(ours, whole)


def check_guests(store):
    rag = rw.Rag(store, FakeEmbedder(24), shared={"help": rw.Share("globex", ["plan:pro"])})
    guest = rag.tenant("acme")
    rag.tenant("globex").index("help", HELP)
    guest.index("docs", [doc("open", "our password rules")])
    for held, readable in [
        ([rw.TENANT, "admin"], set()),
        ([*GUEST, "admin"], {"open", "banned"}),
        ([*GUEST, "user:7"], {"open"}),
        ([*GUEST, "plan:pro"], {"open", "banned", "pro", "cleared"}),
    ]:
        assert {each.id for each in HELP if guest.get("help", each.id, principals=held)} == readable
        for mode in MODES:
            how = {"principals": held, "mode": mode, "top_k": 10}
            assert {hit.document_id for hit in guest.search("help", "password", **how).hits} == readable
            hits = guest.search(["help", "docs"], "password", **how, neighbours=1).hits
            expected = {("docs", "open"), *(("help", id) for id in readable)}
            assert {(hit.collection, hit.document_id) for hit in hits} == expected
