"""`search(vector=...)`: the caller embeds the query."""

from array import array

import numpy as np
import pyarrow as pa
import pytest

import ragward as rw
from tests.service.support import ALL, MODES, doc, paragraphs

TEXTS = paragraphs(30)
QUERY = TEXTS[3][:60]


def no_model(recipe):
    raise AssertionError("a model was loaded")


@pytest.fixture
def vector(rag, embedder):
    rag.index("kb", [doc(f"d{n}", text, ["hr"] if n % 5 == 0 else ALL) for n, text in enumerate(TEXTS)])
    return np.asarray(embedder.embed([QUERY], "query"))[0]


def answer(rag, *query, **arguments):
    result = rag.search("kb", *query, principals=ALL, **arguments)
    assert result.hits
    return result.hits, result.context


def test_a_ready_vector_gives_what_the_embedder_would_and_asks_no_model(connect, rag, vector):
    without_model = connect(no_model)
    for arguments in [*({"mode": mode} for mode in MODES), {"mode": "lexical", "min_similarity": -0.5}]:
        assert answer(without_model, QUERY, vector=vector, **arguments) == answer(rag, QUERY, **arguments)
    assert answer(without_model, vector=vector) == answer(rag, QUERY, mode="vector")
    assert answer(without_model, f"{QUERY} größer 漢字", vector=vector)


def test_any_sequence_of_any_length_will_do(rag, vector):
    kept, expected = vector.copy(), answer(rag, vector=vector)
    strided = np.repeat(vector, 2)[::2]
    forms = [vector.tolist(), tuple(vector), array("d", vector), pa.array(vector), strided, 8 * vector]
    for form in [*forms, vector.astype(">f4"), np.frombuffer(vector.tobytes(), np.float32)]:
        assert answer(rag, vector=form) == expected
    assert (vector == kept).all()
    assert answer(rag, vector=[1] * len(vector)) == answer(rag, vector=np.full(len(vector), 2, np.float16))


def test_what_is_no_usable_vector_is_refused(rag, vector):
    rest = vector.tolist()[1:]
    for wrong, cause in [
        (rest, f"{len(vector)} dimensions"),
        ([vector], "shape"),
        ([], "shape"),
        (0.5, "shape"),
        ("text", "real numbers"),
        ([None, *rest], "real numbers"),
        (vector > 0, "real numbers"),
        (vector * 1j, "real numbers"),
        (iter(vector), "real numbers"),
        ([[1.0], *rest], "sequence or an array"),
        (0 * vector, "zero"),
        *(([value, *rest], "infinite or NaN") for value in (np.nan, -np.inf, 1e300)),
    ]:
        with pytest.raises(rw.InvalidInputError, match=cause):
            rag.search("kb", QUERY, vector=wrong, principals=ALL)


def test_what_needs_text_is_refused_without_it(rag, vector):
    reranker = type("Reranker", (), {"score": print})()
    for arguments, cause in [
        ({}, "must be a string.*vector="),
        ({"query": vector}, "must be a string.*vector="),
        ({"query": " ", "vector": vector}, "blank"),
        ({"vector": vector, "mode": "lexical"}, "need the text"),
        ({"vector": vector, "reranker": reranker}, "need the text"),
    ]:
        with pytest.raises(rw.InvalidInputError, match=cause):
            rag.search("kb", principals=ALL, **arguments)


def test_a_vector_alone_finds_only_what_the_caller_may_read(rag, vector):
    hits = rag.search("kb", vector=vector, principals=["hr"], top_k=50).hits
    assert {hit.document_id for hit in hits} == {f"d{n}" for n in range(0, 30, 5)}
    assert rag.tenant("borealis").search("kb", vector=vector, principals=["hr"]).hits == []


def test_a_named_embedder_must_be_the_collections(connect, embedder, vector):
    assert answer(connect(rw.ExternalEmbedder(embedder.identity, len(vector))), vector=vector)
    other = connect(rw.ExternalEmbedder("another", len(vector)))
    with pytest.raises(rw.EmbedderMismatchError, match="another"):
        other.search("kb", vector=vector, principals=ALL)
    with pytest.raises(rw.EmbedderMismatchError, match="another"):
        other.search_many("kb", vectors=[vector], principals=ALL)


def test_a_text_search_without_the_model_names_the_searches_that_need_none(connect, vector):
    with pytest.raises(rw.EmbedderMismatchError, match=r"lexical mode.*vector="):
        answer(connect(no_model), QUERY)


def test_a_batch_takes_arrow_columns(rag, vector):
    matrix, queries = np.stack([vector, vector[::-1]]), [QUERY, TEXTS[7][:60]]

    def hits(queries, vectors):
        return [each.hits for each in rag.search_many("kb", queries, vectors=vectors, principals=ALL)]

    for column in (
        pa.chunked_array([[row] for row in matrix.tolist()]),
        pa.array(matrix.tolist(), pa.large_list(pa.float32())),
        pa.FixedSizeListArray.from_arrays(matrix.ravel(), len(vector)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(matrix),
    ):
        assert hits(pa.chunked_array([queries]), column) == hits(queries, matrix)
    for texts, vectors, cause in [
        (None, vector, "put one vector in a list"),
        (None, pa.table({"e": list(matrix)}), "one of its columns"),
        (pa.table({"q": queries}), None, "one of its columns"),
        (None, pa.array([vector, None]), "vector 1 must be"),
        (pa.array([QUERY, None]), None, "query 1 must be a string"),
        (matrix, None, "pass vectors="),
        (set(queries), matrix, "paired by their order"),
    ]:
        with pytest.raises(rw.InvalidInputError, match=cause):
            hits(texts, vectors)
