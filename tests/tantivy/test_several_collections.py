import pytest

from ragward.stores.memory import MemoryStore
from ragward.stores.tantivy import TantivyStore
from tests.service.several import NAMES, check_guests, ranking
from tests.tantivy.stores import BareStore, plain, rag_on


def test_guests():
    check_guests(TantivyStore(MemoryStore(), None))


@pytest.mark.parametrize("inner", [MemoryStore, BareStore])
def test_quotes_hold_and_equal_texts_score_alike_in_several_collections(inner):
    rag = rag_on(TantivyStore(inner(), None, phrases=True)).tenant("acme")
    rag.index("small", [plain("a", "refund policy")])
    others = [plain(f"o{n}", f"policy {n} refund") for n in range(5)]
    rag.index("large", [plain("b", "refund policy"), *others])
    first, second = ranking(rag, NAMES, '"refund policy"', mode="lexical", distinct=False)
    assert (first[0], second[0], first[1:]) == ("a", "b", second[1:])
    assert [id for id, _, score in ranking(rag, NAMES, '"refund policy"', distinct=False) if score] == [
        "a",
        "b",
    ]
