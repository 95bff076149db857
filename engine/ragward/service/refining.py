"""The optional steps after fusion: cap the passages of each document, and rerank them."""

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


def cap_per_document(ranking: list[ScoredPassage], max_per_document: int) -> list[ScoredPassage]:
    """Keeps only the first `max_per_document` passages of each document."""
    seen, kept = Counter[str](), []
    for scored in ranking:
        id = scored.passage.record.id
        seen[id] += 1
        if seen[id] <= max_per_document:
            kept.append(scored)
    return kept


def reranked(ranking: list[ScoredPassage], reranker: Reranker, query: str) -> list[ScoredPassage]:
    """Orders the passages by a reranker, which sees what the embedder saw."""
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
    rescored = [replace(scored, score=score) for scored, score in zip(ranking, scores, strict=True)]
    return sorted(rescored, key=best_first)
