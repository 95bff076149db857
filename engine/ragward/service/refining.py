"""The steps after fusion: set copies aside, cap the passages of each document, and rerank."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, neg
from typing import overload

from ragward.embedders.protocol import Reranker
from ragward.kernels.hits import CHUNK_INDEX, ID, PASSAGE_FIELDS, TEXT
from ragward.model.errors import EmbeddingError, RagError
from ragward.stores.passages import Passages
from ragward.stores.records import Passage


@dataclass(slots=True)
class ScoredPassage:
    """A passage on its way to becoming a hit."""

    passage: Passage
    score: float  # what orders the hits: the fused score, the one leg's score, or the reranker's
    similarity: float  # its score in the vector leg
    lexical_score: float


class Ranking(Sequence[ScoredPassage]):
    """Scored passages kept as columns. Most searches never ask for one of them, and so make none."""

    __slots__ = ("columns", "passages")

    def __init__(self, passages: Passages, columns: list[list[float]]) -> None:
        self.passages = passages
        self.columns = columns  # the passages' scores, their similarities, and their lexical scores

    @staticmethod
    def of(ranking: Sequence[ScoredPassage]) -> "Ranking":
        if type(ranking) is Ranking:
            return ranking
        columns = [list(map(attrgetter(name), ranking)) for name in ("score", "similarity", "lexical_score")]
        return Ranking(Passages.of([each.passage for each in ranking]), columns)

    def take(self, indexes: Sequence[int]) -> "Ranking":
        return Ranking(
            self.passages.take(indexes), [[column[at] for at in indexes] for column in self.columns]
        )

    def keys(self) -> list[tuple[str, int]]:
        """Returns each passage's document id and chunk index."""
        ids, chunk_indexes = self.passages.fields[ID::PASSAGE_FIELDS], self.passages.positions[:, CHUNK_INDEX]
        return list(zip(ids, chunk_indexes.tolist(), strict=True))

    def followed_by(self, later: "Ranking") -> "Ranking":
        """Joins two rankings. A later passage's score is lowered where it would otherwise sort ahead."""
        columns = [ours + theirs for ours, theirs in zip(self.columns, later.columns, strict=True)]
        joined = Ranking(self.passages.followed_by(later.passages), columns)
        scores, keys = columns[0], joined.keys()
        for at in range(max(len(self), 1), len(scores)):
            if (-scores[at], keys[at]) < (-scores[at - 1], keys[at - 1]):
                scores[at] = math.nextafter(scores[at - 1], -math.inf)
        return joined

    def best(self, count: int) -> "Ranking":
        """Returns the first `count` in the order of `best_first`, given that the scores never rise."""
        scores = self.columns[0]
        if len(set(scores)) == len(scores) <= count:
            return self
        keys = list(zip(map(neg, scores), self.keys(), strict=True))
        order = sorted(range(len(keys)), key=keys.__getitem__)[:count]
        return self if order == list(range(len(keys))) else self.take(order)

    def __len__(self) -> int:
        return len(self.columns[0])

    @overload
    def __getitem__(self, at: int) -> ScoredPassage: ...
    @overload
    def __getitem__(self, at: slice) -> "Ranking": ...
    def __getitem__(self, at: int | slice) -> "ScoredPassage | Ranking":
        if isinstance(at, slice):
            whole = range(len(self.columns[0]))
            return self if whole[at] == whole else self.take(whole[at])
        return ScoredPassage(self.passages[at], *[column[at] for column in self.columns])

    def __iter__(self) -> Iterator[ScoredPassage]:
        return map(ScoredPassage, self.passages, *self.columns)


def best_first(scored: ScoredPassage) -> tuple[float, str, int]:
    """Returns the sort key of a hit. Ties break by document id, then chunk index."""
    return -scored.score, scored.passage.record.id, scored.passage.chunk_index


def thinned(
    ranking: Sequence[ScoredPassage], distinct: bool, max_per_document: int | None
) -> tuple[Sequence[ScoredPassage], list[ScoredPassage]]:
    """Returns the passages that take a place, and the copies that may fill the places left over.

    With `distinct`, a copy is a passage whose embedded text has a place already. Both lists together hold at
    most `max_per_document` passages of a document.
    """
    if max_per_document is None:
        chunks = Ranking.of(ranking).passages.fields[TEXT::PASSAGE_FIELDS]
        if not distinct or len(set(chunks)) == len(chunks):
            return ranking, []
    else:
        ranking = _within_cap(Ranking.of(ranking), distinct, max_per_document)
    by_document = Counter[str]()

    def takes_place(scored: ScoredPassage) -> bool:
        by_document[scored.passage.record.id] += 1
        return max_per_document is None or by_document[scored.passage.record.id] <= max_per_document

    kept, copies, texts = [], [], set()
    for scored in ranking:
        text = scored.passage.model_input()
        if distinct and text in texts:
            copies.append(scored)
        elif takes_place(scored):
            kept.append(scored)
            texts.add(text)
    return kept, list(filter(takes_place, copies))


def _within_cap(ranking: Ranking, distinct: bool, max_per_document: int) -> Ranking:
    """Leaves out the passages that come after their document has surely filled its places.

    That spares making an object of each. A passage is surely no copy if its chunk's text is new.
    """
    fields, within = ranking.passages.fields, []
    filled, chunks = Counter[str](), set()
    for at, (id, chunk) in enumerate(
        zip(fields[ID::PASSAGE_FIELDS], fields[TEXT::PASSAGE_FIELDS], strict=True)
    ):
        if filled[id] < max_per_document:
            within.append(at)
            filled[id] += not distinct or chunk not in chunks
            chunks.add(chunk)
    return ranking.take(within)


def rescore(ranking: Sequence[ScoredPassage], reranker: Reranker, query: str) -> list[ScoredPassage]:
    """Gives each passage the score of a reranker, which sees what the embedder saw."""
    if not ranking:
        return []
    texts = [each.passage.model_input() for each in ranking]
    try:
        scores = list(map(float, reranker.score(query, texts)))
    except RagError:
        raise
    except Exception as error:
        raise EmbeddingError(
            f"the reranker failed: {type(error).__name__}: {error}",
            retryable=isinstance(error, ConnectionError | TimeoutError),
        ) from error
    if len(scores) != len(ranking) or not all(map(math.isfinite, scores)):
        raise EmbeddingError(f"the reranker must return one finite number for each of {len(ranking)} texts")
    return [replace(scored, score=score) for scored, score in zip(ranking, scores, strict=True)]
