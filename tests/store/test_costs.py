"""Long ACLs and long metadata give the right answers, in memory that follows their size."""

import random
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import pytest

from ragward.model.identity import key_of
from ragward.testing import oracle
from tests.store.support import document, found, open_rag
from tests.store.test_wiping import on_disk

USERS = [f"user:{n}" for n in range(3000)]


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_long_acls_agree_with_the_oracle_through_every_kind_of_write(folder):
    chance = random.Random(0)

    def users(*sizes):
        return sorted(chance.sample(USERS[:200], chance.choice(sizes)))

    def acl():
        require = sorted(users(5, 150) for _ in range(chance.randrange(3)))
        return {"principals": users(5, 100), "require": require, "deny": users(0, 2, 70)}

    def update():
        ids, fields = chance.sample(list(documents), chance.choice([1, 40])), acl()
        fields = dict(chance.sample(list(fields.items()), chance.randint(1, 3)))
        rag.update("kb", ids, **fields)
        documents.update({id: replace(documents[id], **fields) for id in ids})

    def delete():
        rag.delete("kb", [documents.pop(id).id for id in chance.sample(list(documents), 20)])

    documents = {str(n): document(str(n), metadata={"n": n}, **acl()) for n in range(300)}
    with open_rag(folder) as rag:
        rag.index("kb", documents.values())
        for step in [update, delete, update, update, lambda: rag.compact("kb"), update]:
            step()
            for held in (users(1, 3) for _ in range(6)):
                readable = {id for id, each in documents.items() if oracle.may_read(each, held)}
                assert found(rag, principals=held) == readable
        stored = {each.id: (each.principals, each.require, each.deny) for each in rag.documents("kb")}
        assert stored == {id: (each.principals, each.require, each.deny) for id, each in documents.items()}
        assert rag.verify().damage == []


@pytest.mark.parametrize(("field", "start"), [("principals", "p"), ("require", "mr0 "), ("deny", "md")])
def test_a_shared_acl_is_wiped_with_its_last_document(folder, field, start):
    def stating(names):
        return {field: [names] if field == "require" else names}

    markers = {"name": b"namemarker", "key": key_of(f"{start}namemarker")[:8]}
    with open_rag(folder) as rag:
        shared = [document(id, **stating(["namemarker", *USERS])) for id in "ab"]
        rag.index("kb", [*shared, document("c", **stating(USERS))])
        rag.delete("kb", ["a"])
        rag.compact("kb")
        assert on_disk(folder, markers) == {"name", "key"}
        rag.update("kb", ["b"], **stating(USERS))
        rag.compact("kb")
        assert on_disk(folder, markers) == set()


def test_long_acls_fill_groups_and_batches(folder):
    def stream():
        for n in range(300):
            yield document(str(n), principals=USERS[n : n + 2200])

    committed = set()
    with open_rag(folder) as rag:
        rag.index("kb", stream(), progress=lambda progress: committed.add(progress.report.indexed))
        assert max(later - earlier for earlier, later in pairwise(sorted({0, *committed}))) < 130
        rag.delete("kb", ["200"])
        rag.compact("kb")
        assert found(rag, principals=["user:270"]) == set(map(str, range(271))) - {"200"}
        assert found(rag, principals=["user:2450"]) == set(map(str, range(251, 300)))


def test_a_long_key_is_not_repeated_for_each_item_of_its_list(folder):
    key, items = "k" * 32_000, [f"{n:04x}" for n in range(4500)]

    def work():
        rag.index("kb", [document("long", metadata={key: items}), document("neighbour")])
        rag.update("kb", ["neighbour"], metadata={key: "other"})
        assert found(rag, where={key: "00ff"}) == {"long"}
        assert [each.id for each in rag.documents("kb", where={key: "00ff"})] == ["long"]

    with open_rag(folder) as rag:
        rag.index("kb", [document("first")])
        found(rag)
        assert peak_bytes(work) < 20_000_000  # a copy of the key for each item takes 144 MB
