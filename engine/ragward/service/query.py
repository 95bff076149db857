"""Checks the arguments of a search."""

from dataclasses import dataclass
from typing import Literal

from ragward.embedders.protocol import Reranker
from ragward.model.access import Filter, check_caller
from ragward.model.checks import check_choice, check_integer, check_phrases, check_similarity, show
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.where import check_ids, check_where
from ragward.text.cleaning import clean

Mode = Literal["hybrid", "vector", "lexical"]
Fusion = Literal["auto", "rrf"]

_MAX_NEIGHBOURS = 100


@dataclass(slots=True)
class Query:
    """The arguments of `Rag.search`, checked and with defaults filled in."""

    text: str
    filter: Filter
    top_k: int
    mode: Mode
    fusion: Fusion
    min_similarity: float | None
    exact: bool
    max_per_document: int | None
    neighbours: int
    reranker: Reranker | None
    distinct: bool
    phrases: tuple[str, ...]


def check_query(
    options: Options,
    text: str,
    principals: object,
    where: object,
    top_k: int | None,
    mode: Mode,
    fusion: Fusion,
    min_similarity: float | None,
    exact: bool,
    max_per_document: int | None,
    neighbours: int,
    reranker: Reranker | None,
    distinct: bool,
    must_contain: object,
    ids: object,
) -> Query:
    """Validates the arguments of `Rag.search`. Raises InvalidInputError at the first bad one."""
    if not isinstance(text, str):
        raise InvalidInputError(f"the query must be a string, not {type(text).__name__}")
    if len(text) > options.max_query_characters:
        raise InvalidInputError(
            f"the query has {len(text):,} characters; the limit is {options.max_query_characters:,}"
        )
    if not text or text.isspace():
        raise InvalidInputError("the query is blank")
    if not (text.isascii() and text.isprintable()):
        text = clean(text.encode(errors="replace").decode())
    check_choice("mode", mode, ("hybrid", "vector", "lexical"))
    check_choice("fusion", fusion, ("auto", "rrf"))
    min_similarity = check_similarity(min_similarity)
    if max_per_document is not None:
        max_per_document = check_integer("max_per_document", max_per_document, 1, 2**31 - 1)
    if neighbours != 0:
        neighbours = check_integer("neighbours", neighbours, 0, _MAX_NEIGHBOURS)
    if reranker is not None and not hasattr(reranker, "score"):
        raise InvalidInputError(f"reranker must have score(query, texts), unlike {show(reranker)}")
    caller, conditions = (
        check_caller(principals, options.max_principals),
        check_where(where, options.max_metadata_characters),
    )
    return Query(
        text,
        Filter(caller, conditions if ids is None else (*conditions, check_ids(ids))),
        options.default_top_k if top_k is None else check_integer("top_k", top_k, 1, options.max_top_k),
        mode,
        fusion,
        min_similarity,
        bool(exact),
        max_per_document,
        neighbours,
        reranker,
        bool(distinct),
        ()
        if must_contain is None
        else tuple(map(clean, check_phrases(must_contain, options.max_query_characters))),
    )
