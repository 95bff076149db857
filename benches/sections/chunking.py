"""Chunking at 1,200 characters with an overlap of 120.

`rw.chunk` takes Arrow, cleans the text and builds the text column. The peers take Python strings and do
not clean. chonkie's fast chunker has no overlap and counts bytes, so it gets as many as 1,200 characters
of the text take.
"""

from collections.abc import Iterator

import pyarrow as pa
from chonkie import FastChunker
from corpus.sources import chinese
from langchain_text_splitters import RecursiveCharacterTextSplitter

import ragward as rw
from benches.report import Row, Timing
from benches.run import Run
from benches.timing import ROUNDS, median_seconds

SIZE, OVERLAP = 1200, 120


def measure(run: Run) -> Iterator[Row]:
    texts = run.recipe.manuals()
    yield from _contest("", texts)
    if han := chinese(texts):
        yield from _contest(" of Chinese", han)


def _contest(kind: str, texts: list[str]) -> Iterator[Row]:
    column = pa.array(texts, pa.large_string())
    size = sum(len(text.encode()) for text in texts)
    options = rw.Options(max_chunk_characters=SIZE, chunk_overlap_characters=OVERLAP)
    recursive = RecursiveCharacterTextSplitter(chunk_size=SIZE, chunk_overlap=OVERLAP)
    # Without the fallback, chonkie may cut a long line inside a character, and raise.
    fast = FastChunker(chunk_size=SIZE * size // sum(map(len, texts)), forward_fallback=True)
    works = {
        "Ragward": lambda: rw.chunk(column, options),
        "LangChain recursive": lambda: [recursive.split_text(text) for text in texts],
        "chonkie fast": lambda: fast.chunk_batch(texts),
    }
    median_seconds(works, 1)
    timings = {
        name: Timing(seconds, note=f"{size / seconds / 1e6:,.0f} MB/s")
        for name, seconds in median_seconds(works, ROUNDS).items()
    }
    for name in ("LangChain recursive", "chonkie fast"):
        yield Row(f"Chunking {size / 1e6:.1f} MB{kind}", timings["Ragward"], name, timings[name])
