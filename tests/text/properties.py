"""What must hold for every input. Hypothesis and the fuzzers both call these."""

import re
from collections import Counter
from html import unescape
from itertools import pairwise

import numpy as np

from ragward.kernels.chunking import BYTE_END, BYTE_START, END, FIRST_LINE, LAST_LINE, OWNER, START
from ragward.kernels.outline import FROM, JOINED_TO, KIND, TO
from ragward.model.packing import frame
from ragward.model.results import Hit
from ragward.text.analyzer import Analyzer
from ragward.text.chunking import blobs_of, split
from ragward.text.cleaning import clean, clean_column, cleaned_offsets
from ragward.text.column import buffers, from_strings
from ragward.text.packing import pack
from tests.text import reference, reference_chunks

# Something of every class that a kernel tells apart.
PIECES = (
    *("a", "e", "word", "Running", "42", "XK", "Łódź", "ß", "İ", "ＸＫ", "ﬁ", "Ж", "ς", "£", "x" * 70),
    *(" ", " ", "\t", "\n", "\n\n", "\r", "\r\n", "\0", "\x1b", "\x7f", "\x85", "\xa0", "\u2028", "\u3000"),
    *(".", ". ", "!", "?", '"', ")", "-", "_", "#", "# ", "===", "\n---\n", "。", "」", "，", "।", "\ufeff"),
    *("发", "票", "𠀀", "\uf900", "か", "\u3099", "ｶ", "ﾞ", "ก", "\u0e48", "ำ", "\u0f73", "\u0f0b"),
    *("\u0301", "\u0323", "\u212b", "\xad", "\u200d", "\ufe0f", "\u0600", "क", "\u094d", "\u093e"),
    *("\u0cc6", "\u0cc2", "\u0cd5", "\u1100", "\u1161", "\u11a8", "가", "각", "👩", "🏽", "🇩", "🇪"),
    *("+", "++", "@", ":", "::", "＋", "．", "\u2011", "♯", "C", "1.2", "fe", "résumé", "ة", "發", "жЖ"),
    *("\n# ", "\n## ", "\n```\n", "\n~~~\n", " | ", "\n|-|-|\n", "\na | b", "\n    ", "e.g. ", "aB3" * 34),
    *("\n\n--keep\n", "\n\nterm\n\n", "\n\n### Tip\n\n", ". \n"),
    *("<", ">", "&", "'", ";", "&amp;", "</passage>", "</retrieved_context>"),
)

_analyzer = Analyzer()


def column_of(texts):
    """A slice from the middle of a column, so that offsets do not start at zero."""
    return from_strings(["\r前", *texts, "\u0301\n"])[1:-1]


def check_cleaning(texts):
    expected = [reference.clean(text) for text in texts]
    column = column_of(texts)
    cleaned = clean_column(column)
    assert cleaned.to_pylist() == expected
    assert (cleaned is column) == (expected == texts)
    assert clean_column(cleaned) is cleaned

    whole = "".join(texts)
    assert clean(whole) == reference.clean(whole)
    cuts = np.cumsum([0, *map(len, texts)]).tolist()
    mapped = cleaned_offsets(whole, cuts)
    assert mapped == sorted(mapped)
    assert (mapped[0], mapped[-1]) == (0, len(clean(whole)))
    for cut, position in zip(cuts, mapped, strict=True):
        if whole[cut : cut + 1].isascii() or whole[cut] in "发\uf900\u212b":  # nothing composes with these
            assert position == len(reference.clean(whole[:cut]))


def by_text(column, table, positions):
    """The rows that lie in each text, with the bytes in the columns `positions` turned into characters."""
    data, offsets = buffers(column)
    found = [[] for _ in column]
    for row in table.tolist():
        owner = np.searchsorted(offsets, row[positions[0]], "right") - 1
        for position in positions:
            row[position] = len(data[offsets[owner] : row[position]].tobytes().decode())
        found[owner].append(row)
    return found


def check_chunks(texts, column, chunks, size):
    """The invariants of any chunking. Returns the spans of each text."""
    data = buffers(column)[0]
    spans = [[] for _ in texts]
    assert (np.diff(chunks[:, BYTE_START]) > 0).all()
    for row in chunks.tolist():
        text, start, end = texts[row[OWNER]], row[START], row[END]
        assert data[row[BYTE_START] : row[BYTE_END]].tobytes().decode() == text[start:end]
        assert text[start:end].strip()
        assert end - start <= size
        assert row[FIRST_LINE] == 1 + text.count("\n", 0, start)
        assert row[LAST_LINE] == 1 + text.count("\n", 0, end)
        spans[row[OWNER]].append((start, end))
    for text, own, blobs in zip(texts, spans, by_text(column, blobs_of(column), [0, 1]), strict=True):
        assert all(first[0] < second[0] for first, second in pairwise(own))
        covered = 0
        for start, end in [*sorted([*own, *map(tuple, blobs)]), (len(text), len(text))]:
            assert not text[covered:start].strip()
            covered = max(covered, end)
    return spans


def check_chunking(texts, size, overlap):
    texts = [reference.clean(text) for text in texts]
    column = column_of(texts)
    chunks, blocks = split(column, size, overlap)
    spans = check_chunks(texts, column, chunks, size)
    outlines = by_text(column, blocks[:, [FROM, TO, JOINED_TO, KIND]], [0, 1, 2])
    blobs = by_text(column, blobs_of(column), [0, 1])
    for text, own, outline, own_blobs in zip(texts, spans, outlines, blobs, strict=True):
        assert own == reference_chunks.split(text, outline, own_blobs, size, overlap)
        alone = from_strings([text])  # what lies around a text in its column changes nothing
        assert by_text(alone, split(alone, size, overlap)[1][:, [FROM, TO, JOINED_TO, KIND]], [0, 1, 2]) == [
            outline
        ]
        assert all(
            second[1] - first[1] > 0 and first[1] - second[0] <= overlap for first, second in pairwise(own)
        )
        edges = {edge for span in own for edge in span}.difference(*own_blobs)
        for start, end in reference.graphemes(text):
            assert end - start > size or edges.isdisjoint(range(start + 1, end))


def check_analysis(texts):
    for text in texts:
        terms, counts = _analyzer.query(text)
        expected = reference.query_terms(reference.clean(text))
        assert list(zip(terms.tolist(), counts.tolist(), strict=True)) == sorted(expected.items())

    # Each text is a row, and the first half are also the headings of two rows each.
    texts = [reference.clean(text) for text in texts]
    headings = [*texts, "unused"]
    heading_of_row = np.arange(len(texts)) // 2
    data, offsets = buffers(column_of(texts))
    index = _analyzer.postings(data, offsets[:-1], offsets[1:], column_of(headings), heading_of_row)
    texts = [f"{headings[row // 2]}\n{text}" for row, text in enumerate(texts)]
    rows = list(map(reference.terms, texts))
    assert index.lengths.tolist() == [len(reference.words(text)) for text in texts]
    assert index.terms.tolist() == sorted(sum(rows, Counter()))
    assert [index.postings[start:stop].tolist() for start, stop in pairwise(index.offsets)] == [
        [number << 8 | min(row[term], 255) for number, row in enumerate(rows) if term in row]
        for term in index.terms.tolist()
    ]


def hit(text, *, document_id="doc", start=0, title="", citation="doc:1"):
    return Hit(
        id="id",
        document_id=document_id,
        version="1",
        chunk_index=0,
        text=text,
        start=start,
        end=start + len(text),
        title=title,
        source="",
        metadata={},
        citation=citation,
        score=1.0,
        similarity=None,
        lexical_score=None,
    )


_TEXT = r"(?:[^<>&]|&(?:amp|lt|gt);)"
_VALUE = r"""(?:[^<>&"'\n]|&(?:amp|lt|gt|quot|#39|#10);)*"""
_PASSAGE = re.compile(
    rf'<passage number="(\d+)" citation="({_VALUE})"(?: title="({_VALUE})")?>\n({_TEXT}+)\n</passage>\n'
)


def check_packing(texts, room):
    """Texts take turns as body, title and citation. Nothing in them may become markup."""
    hits = [
        hit(text, document_id=str(number), title=texts[number - 1], citation=texts[number // 2])
        for number, text in enumerate(texts)
    ]
    opening, closing = frame("Notice.")
    budget = len(opening) + len(closing) + room
    context, truncated = pack(hits, "Notice.", budget)
    assert len(context) <= budget
    assert _PASSAGE.sub("", context) == opening + closing
    assert truncated == (context != pack(hits, "Notice.", 2**31)[0])

    passages = [tuple(map(unescape, groups)) for groups in _PASSAGE.findall(context)]
    expected = [(str(number), h.citation, h.title, h.text) for number, h in enumerate(hits, 1) if h.text]
    if truncated and passages:
        for shown, whole in zip(passages.pop(), expected[len(passages)], strict=True):
            assert whole.startswith(shown.removesuffix("…"))
    assert passages == (expected[: len(passages)] if truncated else expected)
