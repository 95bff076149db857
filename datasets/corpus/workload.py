"""The search workload: passages with tenants, roles, categories and vectors, and queries for them.

One tenant holds 59% of the passages and 99 small ones the rest. Past the full size, C source code is added,
and one tenant holds everything. Each source document has 1 to 3 of 20 roles and 1 of 10 categories. Queries
are 8-word runs of the text. Everything is seeded and cached.
"""

import argparse
import hashlib
import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import ragward as rw
from corpus import sources

FULL_SIZE, MILLION = 200_000, 1_000_000
LARGE_TENANT = "large"
LARGE_SHARE = 0.59
SMALL_TENANTS = [f"small-{number}" for number in range(99)]
ROLES = [f"role:{number}" for number in range(20)]
CATEGORIES = [f"category-{number}" for number in range(10)]
PASSAGE_CHARACTERS = 450
QUERY_WORDS = 8
QUERIES = 30_000


def default_cache() -> Path:
    return Path(os.environ.get("RAGWARD_BENCH_CACHE", "build/bench"))


@dataclass(frozen=True)
class Recipe:
    """Which workload to build, and where to keep it."""

    passages: int
    text: Path | None
    cache: Path

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--passages", type=int, default=FULL_SIZE, help="at most this many (%(default)s)")
        parser.add_argument("--text", type=Path, help="a folder of text, in place of the Debian packages")
        parser.add_argument(
            "--cache",
            type=Path,
            default=default_cache(),
            help="for the workload and the peers' indexes (RAGWARD_BENCH_CACHE, or build/bench)",
        )

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> "Recipe":
        return cls(arguments.passages, arguments.text, arguments.cache)

    def manuals(self) -> list[str]:
        """Whole documents, as they are on disk."""
        return sources.read_folder(self.text) if self.text else sources.debian_manuals(self.cache)

    def documents(self) -> list[str]:
        if self.text:
            return self.manuals()
        documents = self.manuals() + sources.debian_dictionary(self.cache)
        if self.passages > FULL_SIZE:
            documents += sources.kernel_sources(self.cache, (self.passages - FULL_SIZE) * PASSAGE_CHARACTERS)
        return documents

    def folder(self) -> Path:
        name = "debian"
        if self.text:
            name = "text-" + hashlib.sha256("\0".join(self.manuals()).encode()).hexdigest()[:12]
        return self.cache / f"{name}-{self.passages}-passages"

    def load(self) -> "Workload":
        folder = self.folder()
        if not (folder / "vectors.npy").exists():
            print(f"Building the workload in {folder}", file=sys.stderr)
            _build(self.documents(), self.passages, folder)
        return Workload(folder)


class Workload:
    """`passages` has the columns row, text, tenant, roles and category; `vectors[row]` goes with it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.passages = pq.read_table(folder / "passages.parquet").combine_chunks()
        self.queries: list[str] = pq.read_table(folder / "queries.parquet")["text"].to_pylist()
        self.vectors, self.query_vectors = np.split(np.load(folder / "vectors.npy"), [len(self.passages)])

    def of_tenant(self, tenant: str) -> pa.Table:
        return self.passages.filter(pc.field("tenant") == tenant)

    def tenants(self) -> list[str]:
        """Smallest first."""
        sizes = self.passages.group_by("tenant").aggregate([("row", "count")])
        return sizes.sort_by([("row_count", "ascending"), ("tenant", "ascending")])["tenant"].to_pylist()


def cut_passages(documents: list[str], count: int, rng: random.Random) -> list[list[str]]:
    """Distinct passages, grouped by source document. Every system must index each as one row."""
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    splitter = RecursiveCharacterTextSplitter(chunk_size=PASSAGE_CHARACTERS, chunk_overlap=0)
    seen: set[str] = set()
    groups = []
    for document in rng.sample(documents, len(documents)):
        passages = dict.fromkeys(text.strip() for text in splitter.split_text(sources.tidy(document)))
        groups.append(_left_whole([text for text in passages if text not in seen])[: count - len(seen)])
        seen.update(groups[-1])
        if len(seen) == count:
            break
    return groups


def _left_whole(passages: list[str]) -> list[str]:
    """Drops the passages that Ragward would cut at a heading, or of which it would leave out a blob."""
    chunks = rw.chunk(passages).to_pydict()
    return [text for at, text in zip(chunks["document"], chunks["text"], strict=True) if text == passages[at]]


def draw_queries(passages: list[str], count: int, rng: random.Random) -> list[str]:
    """Distinct runs of words. A small text may give fewer than `count`."""
    queries = {}
    for passage in rng.choices(passages, k=2 * count):
        words = passage.split()
        if len(words) >= QUERY_WORDS:
            start = rng.randint(0, len(words) - QUERY_WORDS)
            queries[" ".join(words[start : start + QUERY_WORDS])] = None
    return list(queries)[:count]


def _build(documents: list[str], count: int, folder: Path) -> None:
    from corpus.vectors import token_mean_vectors

    rng = random.Random(0)
    groups = cut_passages(documents, count, rng)
    large_rows = (1 if count > FULL_SIZE else LARGE_SHARE) * sum(map(len, groups))
    rows: list[dict] = []
    for group in groups:
        tenant = LARGE_TENANT if len(rows) < large_rows else rng.choice(SMALL_TENANTS)
        roles, category = rng.sample(ROLES, rng.randint(1, 3)), rng.choice(CATEGORIES)
        rows += [
            {"row": row, "text": text, "tenant": tenant, "roles": roles, "category": category}
            for row, text in enumerate(group, len(rows))
        ]
    passages = [row["text"] for row in rows]
    queries = draw_queries(passages, QUERIES, rng)

    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "passages.parquet")
    pq.write_table(pa.table({"text": queries}), folder / "queries.parquet")
    np.save(folder / "unfinished.npy", token_mean_vectors(passages + queries))
    (folder / "unfinished.npy").rename(folder / "vectors.npy")
