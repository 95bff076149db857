"""Cuts the manuals with LangChain's splitters, and has Ragward search the pieces."""

import re
from collections.abc import Iterator

from langchain_text_splitters import MarkdownHeaderTextSplitter, RecursiveCharacterTextSplitter

import ragward as rw
from benches.passages.questions import Span
from benches.passages.searching import Run, run

SIZE, OVERLAP = rw.Options().max_chunk_characters, rw.Options().chunk_overlap_characters
HEADERS = [("#" * level, f"h{level}") for level in range(1, 7)]
SEPARATORS = ["  \n", "\n\n", "\n", " ", ""]  # the header splitter rewrites a blank line as the first
_MARKDOWN_HEADING = re.compile(r"^[ \t]*#+ .*", re.MULTILINE)
_UNDERLINES = "=-~^"  # in the order of Debian Policy's levels
_REST_HEADING = re.compile(rf"^(\S.*)\n([{re.escape(_UNDERLINES)}])\2{{3,}}$", re.MULTILINE)


def run_langchain(manuals: list[rw.Document], embedder: rw.Embedder) -> Run:
    """Indexes each piece as a document of its own, with its title and headings in front."""
    texts = {manual.id: as_markdown(manual) for manual in manuals}
    spans, documents = [], []
    for manual in manuals:
        pieces = list(split(texts[manual.id], manual.title, embedder))
        spans += locate([body for _, body in pieces], manual.id, texts[manual.id])
        for headings, body in pieces:
            id = str(len(documents))
            documents.append(rw.Document(id, headings + body, principals=[rw.TENANT], source=manual.source))
    # Ragward's own chunker must leave the pieces whole. One that it did cut would still take one place.
    return run(
        texts,
        documents,
        lambda hit: spans[int(hit.document_id)],
        {"max_per_document": 1},
        embedder=embedder,
        options=rw.Options(max_chunk_characters=2 * SIZE),
    )


def as_markdown(manual: rw.Document) -> str:
    """Returns the text with Markdown's headings, which the HTML reader has already written."""
    text = rw.clean(manual.content)
    if not manual.id.endswith(".rst.txt"):
        return text
    return _REST_HEADING.sub(lambda match: f"{'#' * (_UNDERLINES.index(match[2]) + 1)} {match[1]}", text)


def split(text: str, title: str, embedder: rw.Embedder) -> Iterator[tuple[str, str]]:
    """Yields each piece's line of headings and its body. Together they fit the model's token limit."""
    for section in MarkdownHeaderTextSplitter(HEADERS).split_text(text):
        headings = " > ".join(dict.fromkeys([title, *section.metadata.values()])) + "\n"
        for body in _splitter(headings, embedder).split_text(section.page_content):
            yield headings, body


def _splitter(headings: str, embedder: rw.Embedder) -> RecursiveCharacterTextSplitter:
    def length(text: str) -> float:
        """Counts characters, or tokens on the same scale where they would run out first."""
        if getattr(embedder, "max_tokens", None) is None:
            return len(text)
        special, used, tokens = embedder.count_tokens(["", headings, text], "document")
        return max(len(text), SIZE * (tokens - special) / (embedder.max_tokens - used))

    return RecursiveCharacterTextSplitter(
        SEPARATORS, chunk_size=SIZE, chunk_overlap=OVERLAP, length_function=length
    )


def locate(bodies: list[str], file: str, text: str) -> Iterator[Span]:
    """Yields each piece's span."""
    offsets, kept = _kept_characters(text)
    start = end = 0
    for body in bodies:
        _, wanted = _kept_characters(body)
        start = kept.index(wanted, max(start, end - OVERLAP))
        end = start + len(wanted)
        yield Span(file, offsets[start], offsets[end - 1] + 1)


def _kept_characters(text: str) -> tuple[list[int], str]:
    """Returns the characters that the header splitter is sure to keep, after their offsets.

    It drops spaces and unprintable characters, and the heading between two sections of the same name.
    """
    blanked = _MARKDOWN_HEADING.sub(lambda match: " " * len(match[0]), text)
    offsets = [at for at, each in enumerate(blanked) if each.isprintable() and not each.isspace()]
    return offsets, "".join(text[at] for at in offsets)
