"""Checks the arguments of a search."""

from dataclasses import dataclass
from numbers import Number
from typing import Literal

import numpy as np
import pyarrow as pa

from ragward.embedders.protocol import Reranker
from ragward.kernels.arrays import Float32s
from ragward.kernels.vectors import normalise
from ragward.model.access import Filter, check_caller
from ragward.model.checks import (
    check_choice,
    check_integer,
    check_list,
    check_phrases,
    check_similarity,
    show,
)
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.packing import frame
from ragward.model.where import check_ids, check_where
from ragward.stores.records import Collection
from ragward.text.cleaning import clean

Mode = Literal["hybrid", "vector", "lexical"]
Fusion = Literal["auto", "rrf"]

MAX_QUERIES = 10_000  # of one `search_many`
_MAX_NEIGHBOURS = 100


@dataclass(slots=True)
class Query:
    """The arguments of `Rag.search`, checked and with defaults filled in."""

    text: str  # empty if there is only a vector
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
    budget: int  # of the context, in characters


def check_refining(
    max_per_document: int | None, neighbours: int, reranker: Reranker | None
) -> tuple[int | None, int]:
    if max_per_document is not None:
        max_per_document = check_integer("max_per_document", max_per_document, 1, 2**31 - 1)
    if neighbours != 0:
        neighbours = check_integer("neighbours", neighbours, 0, _MAX_NEIGHBOURS)
    if reranker is not None and not hasattr(reranker, "score"):
        raise InvalidInputError(f"reranker must have score(query, texts), unlike {show(reranker)}")
    return max_per_document, neighbours


def check_text(what: str, text: object, options: Options, instead: str = "vector") -> str:
    """Returns the text of a query, cleaned. `instead` is the argument that takes what is already embedded."""
    if not isinstance(text, str):
        text = unwrapped(text)
    if not isinstance(text, str):
        raise InvalidInputError(
            f"{what} must be a string, not {type(text).__name__}; to search by embedding, pass {instead}=..."
        )
    if len(text) > options.max_query_characters:
        raise InvalidInputError(
            f"{what} has {len(text):,} characters; the limit is {options.max_query_characters:,}"
        )
    if not text or text.isspace():
        raise InvalidInputError(f"{what} is blank")
    return text if text.isascii() and text.isprintable() else clean(text.encode(errors="replace").decode())


def check_vector(what: str, vector: object, collection: Collection) -> Float32s:
    """Returns a ready vector with a length of 1, as if the collection's embedder had returned it."""
    try:
        values = np.asarray(unwrapped(vector))
    except (TypeError, ValueError, RuntimeError) as error:  # a ragged list, or a tensor on a GPU
        raise InvalidInputError(f"{what} must be a sequence or an array of numbers: {error}") from error
    if values.dtype.kind not in "fiu":
        raise InvalidInputError(f"{what} must be a sequence or an array of real numbers, not {show(vector)}")
    if values.shape != (collection.dimensions,):
        raise InvalidInputError(
            f"{what} has the shape {values.shape}, but collection {show(collection.name)} needs one "
            f"vector of {collection.dimensions} dimensions"
        )
    if values.dtype != np.float32 or not values.flags.carray:
        with np.errstate(over="ignore", under="ignore"):  # such a vector is refused next
            values = values.astype(np.float32)
    unit = np.empty((1, len(values)), np.float32)
    if normalise(values[None], unit):
        raise InvalidInputError(f"{what} is zero, infinite or NaN as float32")
    checked: Float32s = unit[0]
    return checked


def check_batch(options: Options, queries: object, vectors: object) -> tuple[list[str], list[object] | None]:
    """Returns the text of each query of `Rag.search_many`, which may be empty, and any ready vectors."""
    ready = None if vectors is None else _listed("vectors", vectors)
    if ready and isinstance(unwrapped(ready[0]), Number):
        raise InvalidInputError(
            "vectors must hold a vector for each search, not numbers; put one vector in a list"
        )
    if queries is None and ready is not None:
        return [""] * len(ready), ready
    if ready is not None and any(isinstance(each, set | frozenset) for each in (queries, vectors)):
        raise InvalidInputError("queries and vectors are paired by their order, so neither can be a set")
    listed = _listed("queries", queries)
    if ready is not None and len(ready) != len(listed):
        raise InvalidInputError(f"there are {len(listed):,} queries, but {len(ready):,} vectors")
    return [check_text(f"query {at}", text, options, "vectors") for at, text in enumerate(listed)], ready


def _listed(what: str, values: object) -> list[object]:
    if hasattr(values, "columns"):  # iterating a table gives its columns or their names, not its rows
        raise InvalidInputError(
            f"{what} cannot be a whole {type(values).__name__}; pass one of its columns, or a NumPy array"
        )
    return check_list(what, values, MAX_QUERIES)


def unwrapped(value: object) -> object:
    """Returns what an item of an Arrow column holds, and any other value as it is."""
    if not isinstance(value, pa.Scalar):
        return value
    if isinstance(value, pa.ExtensionScalar):  # such as a tensor
        return unwrapped(value.value)
    return value.values if isinstance(value, pa.ListScalar) else value.as_py()


def check_query(
    options: Options,
    text: str | None,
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
    budget: object = None,
) -> Query:
    """Validates the arguments of `Rag.search`. Raises InvalidInputError at the first bad one.

    `text` is what `check_text` returned, or None for a search by a ready vector alone.
    """
    check_choice("mode", mode, ("hybrid", "vector", "lexical"))
    check_choice("fusion", fusion, ("auto", "rrf"))
    min_similarity = check_similarity(min_similarity)
    max_per_document, neighbours = check_refining(max_per_document, neighbours, reranker)
    if text is None:
        if mode == "lexical" or reranker is not None:
            raise InvalidInputError(
                'mode="lexical" and a reranker need the text of a query, not only a vector'
            )
        text, mode = "", "vector"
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
        options.max_context_characters if budget is None else _check_budget(budget, options),
    )


def _check_budget(budget: object, options: Options) -> int:
    least = len("".join(frame(options.context_notice)))
    return check_integer("max_context_characters", budget, least, options.max_context_characters)
