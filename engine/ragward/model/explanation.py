"""What `Rag.explain` returns."""

from dataclasses import dataclass
from typing import Literal

Reason = Literal["returned", "missing", "unreadable", "filtered", "below_similarity", "outranked"]
Rule = Literal[
    "principals",
    "require",
    "deny",
    "ids",
    "where",
    "content",
    "must_contain",
    "min_similarity",
    "mode",
    "distinct",
    "exact",
    "top_k",
]


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why a search did or did not return a document. It holds none of the document's text.

    `rule` is the field of the document, or the argument of the search, that kept it out, and `detail` says
    so in a sentence. The rank and the scores are those of the document's best chunk, as in a `Hit`. Each is
    None if the search never came to rank or score it.
    """

    id: str
    reason: Reason
    rule: Rule | None = None
    detail: str
    collection: str | None = None
    version: str | None = None
    chunk_index: int | None = None
    rank: int | None = None  # from 1
    score: float | None = None
    similarity: float | None = None
    lexical_score: float | None = None
