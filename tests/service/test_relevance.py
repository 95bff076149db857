"""`SearchResult.relevant`, and the default search of the calibrated models."""

import pytest

import ragward as rw
from ragward.embedders.onnx_files import GRANITE, MINILM
from ragward.service.relevance import CALIBRATIONS
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from ragward.tools import search_tool
from tests.service.support import ALL, ByCosine, doc, found

NOTHING = "Nothing relevant was found"


class Calibrated(ByCosine):
    """Passes for all-MiniLM-L6-v2, whose constants then judge the cosines that the documents state."""

    identity = next(identity for identity in CALIBRATIONS if "MiniLM" in identity)
    scripts = ()


def relevant(rag, query="question", principals=ALL, **arguments):
    return rag.search("kb", query, principals=principals, **arguments).relevant


@pytest.mark.parametrize("mode", ["hybrid", "vector"])
def test_a_cosine_must_stand_further_out_in_a_larger_collection(connect, mode):
    rag = connect(Calibrated())
    rag.index("kb", [doc("best", "text 0.3")])
    assert relevant(rag, mode=mode) is True
    rag.index("kb", [doc(f"d{n}", f"text 0.2{n:02}") for n in range(30)])
    assert {relevant(rag, mode=mode, top_k=top_k) for top_k in (1, 50)} == {False}
    rag.index("kb", [doc(f"d{n}", f"text 0.6{n:02}") for n in range(30)])
    assert relevant(rag, mode=mode) is True


def test_matching_words_and_a_rare_identifier_are_evidence(connect):
    rag = connect(Calibrated())
    rag.index("kb", [doc("words", "glacier rules 0.2"), doc("code", "XK-42 0.0"), doc("other", "tea 0.1")])
    assert [relevant(rag, query) for query in ("ice", "glacier rules", "XK-42")] == [False, True, True]


def test_a_short_number_is_no_proof(connect):
    rag = connect(Calibrated())
    rag.index("kb", [doc("seats", "The canteen seats 150. 0.0")])
    assert relevant(rag, "Is 150 too hot for rye?") is False


def test_an_identifier_is_no_proof_where_unreadable_documents_can_make_it_rare(connect, monkeypatch):
    for kind in (MemoryStore, EmbeddedStore):
        monkeypatch.setattr(kind, "shares_statistics", True, raising=False)
    rag = connect(Calibrated())
    rag.index("kb", [doc("code", "XK-42 0.0")])
    assert relevant(rag, "XK-42") is False


def test_no_hits_are_not_relevant(connect):
    rag = connect(Calibrated())
    rag.index("kb", [doc("a", "text 0.9")])
    assert relevant(rag, principals=["stranger"]) is False


def test_there_is_no_verdict_without_a_calibrated_model_that_reads_the_query(connect):
    rag = connect(Calibrated())
    rag.index("kb", [doc("a", "text 0.0")])
    assert (relevant(rag, mode="lexical"), relevant(rag, "发票"), relevant(rag)) == (None, None, False)
    other = connect(ByCosine())
    other.index("other", [doc("a", "text 0.0")])
    result = other.search("other", "question", principals=ALL)
    assert (result.relevant, NOTHING in result.context) == (None, False)


def test_the_context_and_the_tool_say_so_within_the_budget(connect):
    rag = connect(Calibrated())
    rag.index("kb", [doc("a", "text 0.0")])
    result = rag.search("kb", "question", principals=ALL)
    told = search_tool(rag, "kb", principals=ALL).invoke({"query": "question"})
    assert (NOTHING in result.context, len(result.hits)) == (True, 1)
    assert (told, told.relevant) == (result.context, False)
    tight = connect(Calibrated(), max_context_characters=160)
    assert len(tight.search("kb", "question", principals=ALL).context) <= 160


@pytest.fixture(scope="module", params=[MINILM, GRANITE])
def model(request):
    embedder = rw.OnnxEmbedder(request.param, threads=1)
    yield embedder
    embedder.close()


def test_a_real_model_doubts_only_the_off_topic_questions(model):
    texts = [
        "Employees get 28 days of paid leave each year.",
        "A travel claim needs itemised receipts.",
        "Report a stolen laptop to the service desk at once.",
        "Parking permits are renewed each January.",
    ]
    answerable = ["How much holiday do I have?", "My computer was taken", "parking"]
    off_topic = ["Who painted the Mona Lisa?", "What is the boiling point of mercury?"]
    with rw.connect(":memory:", embedder=model) as rag, rw.context(tenant="acme"):
        rag.index("kb", [doc(str(n), text) for n, text in enumerate(texts)])
        assert [relevant(rag, query) for query in answerable + off_topic] == [True] * 3 + [False] * 2


def test_a_real_model_puts_each_error_code_first(model):
    causes = ["the drum is blocked; unplug the machine and clear it", "low pressure", "an unknown error"]
    codes = [f"E-{4410 + n}" for n in range(12)]
    with rw.connect(":memory:", embedder=model) as rag, rw.context(tenant="acme"):
        rag.index("kb", [doc(code, f"Error {code} means {causes[n % 3]}.") for n, code in enumerate(codes)])
        assert [found(rag, f"What does error {code} mean?")[0] for code in codes] == codes
