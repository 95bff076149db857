import math
import subprocess
import sys

import numpy as np
import pytest

import ragward as rw
from ragward.stores import protocol
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from ragward.stores.tantivy import TantivyStore
from tests.contract.page import run_page
from tests.postgres import corpus
from tests.tantivy.stores import EVERYONE, BareStore, found, plain, rag_on


def test_scores_are_those_of_the_memory_store_when_all_is_readable():
    """tantivy keeps lengths exactly up to 40 terms, which these chunks stay under."""
    ours, oracle = rag_on(TantivyStore(BareStore(), None)), rag_on(MemoryStore())
    documents = [each for each in corpus.documents(100) if each.content]
    for rag in (ours, oracle):
        for start in range(0, len(documents), 25):  # several segments
            rag.index("kb", documents[start : start + 25])
    for search in corpus.searches(20):
        search |= {"principals": corpus.ROLES, "where": None}
        for mode in ("lexical", "hybrid"):
            hits, expected = (rag.search("kb", mode=mode, **search).hits for rag in (ours, oracle))
            assert [(hit.id, hit.text, hit.citation) for hit in hits] == [
                (hit.id, hit.text, hit.citation) for hit in expected
            ]
            assert [hit.similarity for hit in hits] == [hit.similarity for hit in expected]
            scores, wanted = ([hit.lexical_score for hit in each] for each in (hits, expected))
            np.testing.assert_allclose(scores, wanted, rtol=1e-5)


def test_statistics_are_the_tenants_and_not_the_callers():
    rag = rag_on(TantivyStore(MemoryStore(), None))

    def score():
        return rag.search("kb", "merger", mode="lexical", **EVERYONE).hits[0].lexical_score

    rag.index("kb", [plain("a", "merger plan"), plain("b", "lunch plan")])
    assert score() == pytest.approx(math.log(2))
    with rw.context("globex"):
        rag.index("kb", [plain(str(number), "merger talks") for number in range(10)])
    assert score() == pytest.approx(math.log(2))
    rag.index("kb", [plain("c", "merger talks", "role:board")])
    assert score() == pytest.approx(math.log(1.6))


@pytest.mark.parametrize("written_through_the_index", [True, False])
def test_hybrid_search_finds_what_the_vector_leg_misses(written_through_the_index):
    inner = BareStore()
    ours, alone = rag_on(TantivyStore(inner, None)), rag_on(inner)
    documents = [plain(f"near{number}", f"the the the filler{number}") for number in range(400)]
    documents.append(plain("code", "XK-42 " + " ".join(f"other{number}" for number in range(10))))
    (ours if written_through_the_index else alone).index("kb", documents)
    query = "the the the the XK-42"
    assert "code" not in found(alone, query, mode="hybrid", fusion="rrf")
    hits = {hit.document_id: hit for hit in ours.search("kb", query, top_k=50, fusion="rrf", **EVERYONE).hits}
    oracle = rag_on(MemoryStore())
    oracle.index("kb", documents[-1:])
    assert hits["code"].similarity == oracle.search("kb", query, **EVERYONE).hits[0].similarity


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('"net thirty"', ["ordered"]),
        ("“NET  Thirty” days", ["ordered"]),
        ('"thirty net"', ["reversed"]),
        ('"net thirty" "payable"', ["ordered"]),
        ('"net thirty" "invoice"', []),
        ('"day"', []),  # a phrase is not stemmed
        ('"terms payable"', []),  # nor does it run from the title into the text
        ('"提交发票"', ["chinese"]),
        ('"发票提交"', []),
        ('"cafe ＣＲＥＭＥ"', ["accents"]),
        ('"net thirty', ["ordered", "reversed"]),
        ('"" "?" net', ["ordered", "reversed"]),
        ("key:* OR (", []),
    ],
)
def test_quoted_phrases_must_occur_word_for_word(query, expected):
    rag = rag_on(TantivyStore(MemoryStore(), None, phrases=True))
    ordered = rw.Document("ordered", "Payable net thirty days.", title="Terms", **EVERYONE)
    others = {
        "reversed": "Thirty, net of the invoice.",
        "chinese": "出差需要提交发票",
        "accents": "Café crème",
    }
    rag.index("kb", [ordered, *map(plain, others, others.values()), plain("secret", "net thirty", "role:x")])
    assert found(rag, query) == expected


@pytest.mark.parametrize("how", [{}, {"fusion": "rrf"}, {"must_contain": ["peer"]}])
def test_a_quoted_phrase_wins_in_hybrid_search(how):
    rag = rag_on(TantivyStore(MemoryStore(), None, phrases=True))
    holder = "The log of one night shows a connection reset by peer whenever our old proxy has to restart"
    near = [plain(f"near{n}", "peer by reset connection " * (n + 1)) for n in range(60)]
    rag.index("kb", [plain("holder", holder), *near])
    first, second, *_ = rag.search("kb", '"connection reset by peer"', **EVERYONE, **how).hits
    assert first.document_id == "holder"
    assert (first.similarity < second.similarity, first.score > second.score) == (True, True)
    assert rag.search("kb", "connection reset by peer", **EVERYONE, **how).hits[0].document_id != "holder"


def test_quotes_are_plain_text_unless_phrases_are_asked_for():
    rag = rag_on(TantivyStore(MemoryStore(), None))
    rag.index("kb", [plain("a", "thirty net")])
    assert found(rag, '"net thirty"') == ["a"]


def test_another_language_stems_otherwise_and_rebuilds_the_index(tmp_path):
    inner = MemoryStore()
    english, german = (rag_on(TantivyStore(inner, tmp_path, language=each)) for each in (None, "german"))
    english.index("kb", [plain("a", "Die Rechnungen"), plain("b", "running")])
    assert (found(english, "Rechnung runs"), found(german, "Rechnung runs")) == (["b"], ["a"])
    assert found(english, "Rechnung runs") == ["b"]


@pytest.mark.parametrize("arguments", [{"language": "klingon"}, {"phrases": "yes"}, {"folder": ""}])
def test_bad_settings_are_refused(arguments):
    with pytest.raises(rw.InvalidInputError, match=next(iter(arguments))):
        TantivyStore(MemoryStore(), **{"folder": None} | arguments)


def test_it_has_the_capabilities_of_its_inner_store(tmp_path):
    capabilities = protocol.ReusesVectors, protocol.Dumps, protocol.KeepsNotes, protocol.Verifies
    for inner in (BareStore(), MemoryStore(), EmbeddedStore(tmp_path)):
        store = TantivyStore(inner, None)
        assert [isinstance(store, each) for each in capabilities] == [
            isinstance(inner, each) for each in capabilities
        ]


def test_an_export_from_the_embedded_store_gives_the_same_hits(tmp_path):
    source, ours = (
        rag_on(EmbeddedStore(tmp_path / "kb")),
        rag_on(TantivyStore(BareStore(), tmp_path / "index")),
    )
    source.index("kb", corpus.documents(60))
    source.export_parquet("kb", tmp_path / "kb.parquet")
    ours.import_parquet("kb", tmp_path / "kb.parquet")
    for search in corpus.searches(8):
        hits, expected = (
            rag.search("kb", mode="vector", exact=True, **search).hits for rag in (ours, source)
        )
        assert [hit.id for hit in hits] == [hit.id for hit in expected]
    matches = [found(rag, "发票", principals=corpus.ROLES) for rag in (ours, source)]
    assert matches[0] == matches[1] != []


def test_the_settings_need_no_extra_and_the_store_names_it():
    script = """
import sys
sys.modules["tantivy"] = None
from ragward.stores.tantivy import Tantivy
assert Tantivy(phrases=True).phrases and "numba" not in sys.modules
from ragward.stores.tantivy import TantivyStore
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "it comes with Ragward's 'tantivy' extra" in done.stderr


def test_the_example_in_the_docs_runs():
    assert len(run_page("tantivy.md")["result"].hits) == 1
