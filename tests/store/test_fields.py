"""The store hands back every field of an access and of a tombstone as it was given."""

import random
from types import SimpleNamespace

from ragward.model.access import ANYONE, Access, Rules, to_json
from ragward.model.identity import key_of
from ragward.stores.embedded.catalog import checksum_of
from ragward.stores.embedded.manifest import ABSENT
from ragward.stores.embedded.segment.filters import Page, PageEncoder
from ragward.stores.embedded.tombstones import Tombstones
from ragward.stores.records import Tombstone
from ragward.testing import oracle

NAMES = [f"{start}{n}" for start in ("user:", "é ", "发", "😀", '"') for n in range(60)]


def random_access(chance):
    def names():
        return tuple(sorted(chance.sample(NAMES, chance.choice([1, 3, 100]))))

    require = chance.choice([None, None, (), (names(),), tuple(sorted({names() for _ in range(12)}))])
    rules = Rules(require, chance.choice([None, None, (), (ANYONE,), names()])).encode()
    metadata, sequence = to_json(oracle.random_metadata(chance)), chance.choice([None, 0, -7])
    return Access(names(), metadata, sequence, chance.choice(["", "h"]), chance.choice(["", "o"]), rules)


def test_an_access_page_keeps_histories_and_origins():
    accesses = [
        Access(("a", "b"), '{"k":1}', 0, "é history", "drive/发票.txt"),
        None,
        Access(("a", "b"), '{"k":1}', 0, "", "other"),
        Access(("a",), "{}", None, "only history"),
        Access(("a",), "{}", -5),
        Access(("a",), "{}", -5, rules='{"deny":["b"]}'),
    ]
    assert Page(PageEncoder().encode(accesses), len(accesses)).accesses() == accesses


def test_documents_with_different_origins_share_one_copy_of_their_principals():
    page = PageEncoder().encode([Access(("marker",), "{}", None, "h", f"{n}") for n in range(256)])
    assert page.count(b"marker") == 1


def test_a_page_holds_each_name_of_long_acls_once():
    acls = [tuple(sorted(["marker", *NAMES[n:]])) for n in range(100)]
    page = PageEncoder().encode([Access(acl, f'{{"n":{n}}}', None) for n, acl in enumerate(acls)])
    assert page.count(b"marker") == 1


def test_an_edited_page_has_the_accesses_and_the_index_of_a_new_one():
    chance = random.Random(0)
    for documents in (1, 3, 70, 256):
        pool = [None, *(random_access(chance) for _ in range(30))]
        accesses = chance.choices(pool, k=documents)
        page = Page(PageEncoder().encode(accesses), documents)
        for _ in range(25):
            slots = chance.sample(range(documents), min(documents, chance.choice([1, 2, 200])))
            changes = {slot: chance.choice([chance.choice(pool), None]) for slot in slots}
            accesses = [changes.get(slot, access) for slot, access in enumerate(accesses)]
            page = Page(PageEncoder().edit(page, changes), documents)
            assert page.accesses() == accesses
            assert page.accesses(slots) == list(changes.values())
            edited, new = page.contents(), Page(PageEncoder().encode(accesses), documents).contents()
            assert edited.table.keys.tolist() == new.table.keys.tolist()
            assert edited.table.bitmaps.tolist() == new.table.bitmaps.tolist()
            assert edited.live == new.live
            assert edited.required_lists == new.required_lists


class Trie:
    """Tombstones in a catalog that is a dictionary, and that counts the bytes that pass."""

    def __init__(self):
        self.bodies, self.root, self.traffic = {}, ABSENT, 0

    def read(self, keys):
        return Tombstones.read(SimpleNamespace(read=self._get), "index", self.root, keys)

    def write(self, tombstones):
        self.root = self.read([each.key for each in tombstones]).write(self._put, tombstones)

    def _get(self, key, checksum):
        body = self.bodies[key]
        assert checksum_of(key, body) == checksum
        self.traffic += len(body)
        return body

    def _put(self, name, body):
        self.bodies[key := f"index/{name}"] = body
        self.traffic += len(body)
        return checksum_of(key, body)


def test_tombstones_keep_histories_and_absent_sequences():
    tombstones = [
        Tombstone(b"a" * 16, None),
        Tombstone(b"b" * 16, 0, 0, "é" * 100_000),
        Tombstone(b"c" * 16, None, -(2**63), "h"),
        Tombstone(b"d" * 16, 2**63 - 1),
    ]
    (trie := Trie()).write(tombstones)
    assert list(trie.read(None).found.values()) == tombstones


def test_tombstones_are_found_and_replaced_as_their_trie_grows():
    chance, trie, expected = random.Random(0), Trie(), {}
    keys = [key_of(str(n)) for n in range(3000)] + [bytes(15) + bytes([n]) for n in range(256)]
    for sequence, count in enumerate([1, 63, 1, 1, 500, 2, 2000, 3000, 1]):
        new = {key: Tombstone(key, sequence) for key in chance.sample(keys, count)}
        trie.write(list(new.values()))
        expected |= new
        wanted = chance.sample(keys, 300)
        assert trie.read(wanted).found == {key: expected[key] for key in wanted if key in expected}
        assert trie.read(None).found == expected


def test_one_more_tombstone_costs_little_among_many():
    (trie := Trie()).write([Tombstone(key_of(str(n)), 1) for n in range(100_000)])
    trie.traffic = 0
    trie.write([Tombstone(key_of("new"), 1)])
    assert trie.traffic < 6000
