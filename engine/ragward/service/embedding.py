"""Chooses a collection's embedder, and checks what it returns."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.embedders.protocol import Embedder, EmbedderLoader, Purpose
from ragward.kernels.arrays import Bytes, Float32s, Matrix, MatrixOut
from ragward.kernels.vectors import MAX_DIMENSIONS, normalise
from ragward.kernels.warming import compile_ahead
from ragward.model.checks import check_integer, check_list, check_name, show
from ragward.model.context import ambient_cancellation, current_context
from ragward.model.errors import EmbedderMismatchError, EmbeddingError, InvalidInputError, RagError
from ragward.model.options import Options
from ragward.service.query_cache import QueryCache
from ragward.stores.records import Collection
from ragward.text.scripts import LATIN, coverage, sample_letters
from ragward.text.tokens import cut_to_tokens

logger = logging.getLogger("ragward")

UNUSABLE_VECTOR = "the embedder returned a vector that is zero, infinite or NaN"


class CheckedEmbedder:
    """An embedder whose answers are checked, and whose failures are `EmbeddingError`."""

    def __init__(self, embedder: Any, collection: Collection, cache: QueryCache, batch_size: int) -> None:
        # A collection may be dropped and made again with another model, which needs other query vectors.
        self._embedder, self._collection = embedder, f"{collection.name}\0{collection.embedder}"
        self._cache, self._batch_size = cache, batch_size
        self.dimensions = collection.dimensions
        self.max_tokens = _declared_limit(embedder, "max_tokens")
        self.max_batch_size = _declared_limit(embedder, "max_batch_size")
        self.max_concurrency = _declared_limit(embedder, "max_concurrency") or 1
        self._letters: Counter[str] | None = Counter()  # of all that was indexed, until the warning
        if self.max_tokens and not hasattr(embedder, "count_tokens"):
            raise InvalidInputError("an embedder with max_tokens must also have count_tokens(texts, purpose)")

    def count_tokens(self, texts: list[str], purpose: Purpose) -> Sequence[int]:
        try:
            counts = list(map(int, self._embedder.count_tokens(texts.copy(), purpose)))
        except RagError:
            raise
        except Exception as error:
            raise _failure("count tokens", error) from error
        if len(counts) != len(texts):
            raise EmbeddingError(f"the embedder returned {len(counts)} token counts for {len(texts)} texts")
        return counts

    def embed(self, texts: list[str], purpose: Purpose, unit: MatrixOut) -> int:
        """Writes vectors of length 1, and zero for an unusable one. Returns how many were unusable."""
        try:
            vectors = np.asarray(self._embedder.embed(texts, purpose))
        except RagError:
            raise
        except Exception as error:
            raise _failure("give an array of vectors", error) from error
        if vectors.shape != unit.shape:
            raise EmbeddingError(
                f"the embedder returned an array of shape {vectors.shape} for {len(unit)} texts; "
                f"it must return one vector of {self.dimensions} dimensions for each"
            )
        if vectors.dtype != np.float32 or not vectors.flags.carray:
            vectors = _as_float32(vectors)
        return normalise(vectors, unit)

    def embed_query(self, query: str, principals: frozenset[str]) -> Float32s:
        """Returns the unit vector of a query, from the cache if the same caller has asked it before."""
        key = (*self._caller(principals), query)
        if (kept := self._cache.get(key)) is not None:
            return np.frombuffer(kept, np.float32).copy()
        vector: Float32s = self.embed_anew([query])[0]
        self._cache.put(key, vector.tobytes())
        return vector

    def embed_queries(self, queries: Sequence[str], principals: frozenset[str]) -> Matrix:
        """Returns a row for each query, as `embed_query` gives it. Those not cached are embedded together."""
        scope = self._caller(principals)
        kept = {query: self._cache.get((*scope, query)) or b"" for query in queries}
        missing = [query for query, vector in kept.items() if not vector]
        size = min(self._batch_size, self.max_batch_size or self._batch_size)
        for start in range(0, len(missing), size):
            if cancellation := ambient_cancellation.get():
                cancellation.check()
            batch = missing[start : start + size]
            for query, vector in zip(batch, self.embed_anew(batch), strict=True):
                kept[query] = vector.tobytes()
                self._cache.put((*scope, query), kept[query])
        rows = bytearray().join([kept[query] for query in queries])
        return np.frombuffer(rows, np.float32).reshape(-1, self.dimensions)

    def _caller(self, principals: frozenset[str]) -> tuple[str, str | None, str, int, str]:
        context = current_context()
        return context.tenant, context.region, context.environment, hash(principals), self._collection

    def embed_anew(self, queries: list[str]) -> Matrix:
        """Returns the unit vectors of queries, each cut to the model's token limit. It uses no cache."""
        if limit := self.max_tokens:
            count = partial(self.count_tokens, purpose="query")
            queries = [cut_to_tokens(query, limit, count) for query in queries]
        unit = np.empty((len(queries), self.dimensions), np.float32)
        if self.embed(queries.copy(), "query", unit):
            raise EmbeddingError(f"{UNUSABLE_VECTOR} for the query")
        return unit

    def coverage(self, query: str) -> float:
        """Returns the share of the query in scripts that the model knows, or 1 if it does not name them."""
        scripts = _declared(self._embedder, "scripts")
        return 1.0 if scripts is None else coverage(query, scripts)

    def warn_if_not_covered(self, collection: str, text: Bytes) -> None:
        """Samples newly indexed text, and warns once if the model does not know the scripts of most of it."""
        if (letters := self._letters) is None:
            return
        self._letters = letters = letters + sample_letters(text)
        if 2 * (unknown := self._not_covered(letters)).total() > letters.total():
            self._letters = None
            logger.warning(
                "Most of the text for collection %s is in a script that its model cannot read (%s), so only "
                "matching words will find it. To search by meaning, index it with a multilingual model.",
                show(collection),
                unknown.most_common(1)[0][0],
            )

    def _not_covered(self, letters: Counter[str]) -> Counter[str]:
        scripts = _declared(self._embedder, "scripts") if letters.keys() - {LATIN} else None
        if scripts is None:
            return Counter()
        return Counter({script: letters[script] for script in letters.keys() - {LATIN, *scripts}})


def _as_float32(vectors: NDArray[Any]) -> Matrix:
    if vectors.dtype.kind not in "fiu":
        raise EmbeddingError(
            f"the embedder returned values of type {vectors.dtype}; it must return real numbers"
        )
    with np.errstate(over="ignore"):  # an infinite vector is refused next
        return vectors.astype(np.float32, order="C")


def _declared(embedder: object, name: str) -> Any:
    """Returns an embedder's attribute, or None. It may be a property that loads a model or asks a server."""
    try:
        return getattr(embedder, name, None)
    except RagError:
        raise
    except Exception as error:
        raise _failure(f"give its {name}", error) from error


def _declared_limit(embedder: object, name: str) -> int | None:
    limit = _declared(embedder, name)
    return None if limit is None else check_integer(f"the embedder's {name}", limit, 1, 2**63 - 1)


def _failure(action: str, error: Exception) -> EmbeddingError:
    return EmbeddingError(
        f"the embedder failed to {action}: {type(error).__name__}: {error}",
        retryable=isinstance(error, ConnectionError | TimeoutError),
    )


class Embedders:
    """Finds each collection's embedder: one that the caller gave, or else the local model on record.

    The `others` serve only the collections that they built.
    """

    def __init__(self, source: Embedder | EmbedderLoader, options: Options, others: object = ()) -> None:
        if isinstance(source, type):
            raise InvalidInputError(f"embedder must be an object, not a class; write {source.__name__}(...)")
        if not hasattr(source, "embed") and not callable(source):
            raise InvalidInputError(
                f"embedder must have identity, dimensions and embed(texts, purpose), unlike {show(source)}"
            )
        self._source: Any = source
        self._others: list[Embedder] = check_list("other_embedders", others)
        if any(isinstance(other, type) or not hasattr(other, "embed") for other in self._others):
            raise InvalidInputError("other_embedders must be a list of objects such as OpenAIEmbedder(...)")
        self.is_given = hasattr(source, "embed")
        self.is_named = self.is_given  # else a new collection gets the default model
        self.owned: list[Embedder] = []  # those of the given ones that are ours to close
        self._loaded: dict[str, Embedder] = {}  # by recipe
        self._checked: dict[tuple[str, str, int], CheckedEmbedder] = {}  # by collection and model
        self._batch_size = options.embedding_batch_size
        self.query_cache = QueryCache(options.max_query_cache_bytes)

    def describe(self, name: str, language: str) -> Collection:
        """Returns the settings that a new collection would get."""
        compile_ahead()  # while the model is fetched and loaded
        embedder = self._source if self.is_given else self._load(None)
        new = Collection(name, _identity(embedder), _dimensions(embedder), language, _recipe(embedder))
        # A collection's settings never change, so an unfit embedder must be refused before it creates one.
        CheckedEmbedder(embedder, new, self.query_cache, self._batch_size)
        return new

    def of(self, collection: Collection) -> CheckedEmbedder:
        """Returns a collection's embedder. Raises EmbedderMismatchError if another one built it."""
        checked = self._checked.get(key := (collection.name, collection.embedder, collection.dimensions))
        if checked is None:
            compile_ahead()
            checked = CheckedEmbedder(
                self._matching(collection), collection, self.query_cache, self._batch_size
            )
            self._checked[key] = checked
        return checked

    def check_given(self, collection: Collection) -> None:
        """Raises EmbedderMismatchError if the caller gave an embedder, and another built the collection."""
        if self.is_given:
            self.of(collection)

    def close(self) -> None:
        """Frees the models that were loaded here. The caller's own embedder is the caller's to close."""
        self.query_cache.clear()
        for embedder in (*self.owned, *self._loaded.values()):
            getattr(embedder, "close", lambda: None)()

    def _matching(self, collection: Collection) -> Embedder:
        for other in self._others:
            if _identity(other) == collection.embedder and _dimensions(other) == collection.dimensions:
                return other
        built = (
            f"collection {show(collection.name)} was built with {show(collection.embedder)} "
            f"({collection.dimensions} dimensions)"
        )
        if not self.is_given and collection.recipe is None:
            raise EmbedderMismatchError(
                f"{built}, which is not a local model; pass it as `embedder`. Without that model, search "
                "in lexical mode, or from Python with your own vector=..."
            )
        embedder: Embedder = self._source if self.is_given else self._load(collection.recipe)
        if (
            collection.recipe
            and hasattr(embedder, "for_recipe")
            and _identity(embedder) != collection.embedder
        ):
            embedder = embedder.for_recipe(collection.recipe)
        identity = _identity(embedder)
        if identity != collection.embedder or (
            self.is_given and _dimensions(embedder) != collection.dimensions
        ):
            raise EmbedderMismatchError(
                f"{built}, not with {show(identity)} ({_dimensions(embedder)} dimensions); "
                "use that embedder, or reindex into a new collection"
            )
        return embedder

    def _load(self, recipe: dict[str, str] | None) -> Embedder:
        embedder = self._source(recipe)  # cheap: a model loads on first use
        loaded: Embedder = self._loaded.setdefault(repr(sorted(embedder.recipe.items())), embedder)
        return loaded


def _identity(embedder: object) -> str:
    return check_name("the embedder's identity", _declared(embedder, "identity"))


def _dimensions(embedder: object) -> int:
    return check_integer("the embedder's dimensions", _declared(embedder, "dimensions"), 1, MAX_DIMENSIONS)


def _recipe(embedder: object) -> dict[str, str] | None:
    recipe: dict[str, str] | None = _declared(embedder, "recipe")
    if recipe is not None and not (
        isinstance(recipe, dict) and all(isinstance(text, str) for pair in recipe.items() for text in pair)
    ):
        raise InvalidInputError(f"the embedder's recipe must be a dict of strings, not {show(recipe)}")
    return recipe
