"""The steps after fusion: set copies aside, cap the passages of each document, and rerank."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from ragward.embedders.protocol import Reranker
from ragward.model.errors import EmbeddingError, RagError
from ragward.stores.records import Passage


@dataclass(slots=True)
class ScoredPassage:
    """A passage on its way to becoming a hit."""

    passage: Passage
    score: float  # what orders the hits: the fused score, the one leg's score, or the reranker's
    similarity: float  # its score in the vector leg
    lexical_score: float


def best_first(scored: ScoredPassage) -> tuple[float, str, int]:
    """Returns the sort key of a hit. Ties break by document id, then chunk index."""
    return -scored.score, scored.passage.record.id, scored.passage.chunk_index


def followed_by(ranking: list[ScoredPassage], later: list[ScoredPassage]) -> list[ScoredPassage]:
    """Joins two rankings. A later passage's score is lowered where it would otherwise sort ahead."""
    joined = ranking.copy()
    for scored in later:
        is_ahead = joined and best_first(scored) < best_first(joined[-1])
        joined.append(
            replace(scored, score=math.nextafter(joined[-1].score, -math.inf)) if is_ahead else scored
        )
    return joined


def thinned(
    ranking: list[ScoredPassage], distinct: bool, max_per_document: int | None
) -> tuple[list[ScoredPassage], list[ScoredPassage]]:
    """Returns the passages that take a place, and the copies that may fill the places left over.

    With `distinct`, a copy is a passage whose embedded text has a place already. Both lists together hold at
    most `max_per_document` passages of a document.
    """
    if max_per_document is None and (not distinct or len({s.passage.text for s in ranking}) == len(ranking)):
        return ranking, []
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


def rescore(ranking: list[ScoredPassage], reranker: Reranker, query: str) -> list[ScoredPassage]:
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
