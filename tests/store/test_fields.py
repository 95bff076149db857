"""The store hands back every field of an access and of a tombstone as it was given."""

from ragward.model.access import Access
from ragward.stores.embedded.manifest import decode_tombstones, encode_tombstones
from ragward.stores.embedded.segment.filters import Page, PageEncoder
from ragward.stores.records import Tombstone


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


def test_a_bucket_keeps_histories_and_absent_sequences():
    tombstones = [
        Tombstone(b"a" * 16, None),
        Tombstone(b"b" * 16, 0, 0, "é" * 100_000),
        Tombstone(b"c" * 16, None, -(2**63), "h"),
        Tombstone(b"d" * 16, 2**63 - 1),
    ]
    assert list(decode_tombstones(encode_tombstones(tombstones))) == tombstones
