"""One large document, 20 MB at full size, through each stage of indexing and then into each store."""

import numpy as np
import pyarrow as pa
import pytest

import ragward as rw
from benches.growth import DOCUMENT_BYTES_A_PASSAGE, CheapEmbedder
from ragward.embedders.onnx import OnnxEmbedder
from ragward.kernels.chunking import BYTE_END, BYTE_START, OWNER
from ragward.text.analyzer import Analyzer
from ragward.text.chunking import split
from ragward.text.cleaning import clean_column
from ragward.text.column import buffers
from ragward.text.fitting import fit
from ragward.text.placing import Outline

SIZE, OVERLAP = 1200, 120
TITLE = pa.array(["Manuals"], pa.large_string())


def document_of(run):
    return "\n\n".join(run.recipe.manuals())[: DOCUMENT_BYTES_A_PASSAGE * run.recipe.passages]


@pytest.fixture(scope="module")
def text(run):
    return document_of(run)


@pytest.fixture(scope="module")
def content(text):
    return clean_column(pa.array([text], pa.large_string()))


@pytest.fixture
def timed(benchmark):
    return lambda work, *arguments: benchmark.pedantic(work, arguments, rounds=3, warmup_rounds=1)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_clean(timed, text, content, line_end):
    assert timed(clean_column, pa.array([text.replace("\n", line_end)], pa.large_string())) == content


def test_split(timed, content):
    assert len(timed(split, content, SIZE, OVERLAP)[0]) == len(rw.chunk(content))


def test_fit_a_tenth_to_minilm(timed, text):
    """Nearly all of this is the model's tokenizer."""
    content, embedder = clean_column(pa.array([text[: len(text) // 10]], pa.large_string())), OnnxEmbedder()
    chunks, blocks = split(content, SIZE, OVERLAP)

    def count(texts):
        return embedder.count_tokens(texts, "document")

    outline = Outline(content, blocks, TITLE, embedder.max_tokens, count)
    assert len(timed(fit, outline, chunks, SIZE, OVERLAP, embedder.max_tokens, count)) >= len(chunks)


def test_postings(timed, content):
    chunks, _ = split(content, SIZE, OVERLAP)
    spans = chunks[:, BYTE_START], chunks[:, BYTE_END]
    postings = timed(Analyzer().postings, buffers(content)[0], *spans, TITLE, chunks[:, OWNER])
    assert np.count_nonzero(postings.lengths) == len(chunks)


def test_index(timed, benchmark, backend):
    text, embedder = document_of(backend.run), CheapEmbedder()
    benchmark.extra_info["characters"] = len(text)

    def index():
        with backend.connect(embedder) as rag, rw.context(tenant="acme"):
            return rag.index("manuals", [rw.Document("all", text, principals=[rw.TENANT])])

    assert timed(index).chunks == len(rw.chunk([text]))
