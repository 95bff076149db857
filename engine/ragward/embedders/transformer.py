"""An embedder and a reranker that sentence-transformers runs. Neither runs code that comes with a model."""

import math
import os
import threading
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.embedders import declared
from ragward.embedders.cache import checksum, fingerprint
from ragward.embedders.hub import ModelSource, failing_to
from ragward.embedders.protocol import Purpose
from ragward.model.checks import check_integer, check_label, check_name, show
from ragward.model.errors import EmbeddingError
from ragward.model.extras import needs_extra
from ragward.model.fairness import FairSemaphore
from ragward.text.scripts import scripts_of_vocabulary

_KIND = "a sentence-transformers model"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


class _Model:
    """A model that loads on first need. Calls take turns: torch uses all cores, and tokenizers have state."""

    def __init__(self, source: ModelSource, device: str, loader: str) -> None:
        self._source, self._device, self._loader = source, check_name("device", device), loader
        self._lock, self._turns = threading.RLock(), FairSemaphore(1)
        self._loaded: Any = None

    def close(self) -> None:
        """Frees the model. A later call loads it again."""
        with self._lock:
            self._loaded = None

    def _load(self) -> Any:
        with self._lock, self._failing_to("load"):
            if self._loaded is None:
                with needs_extra("sentence-transformers"):
                    import sentence_transformers

                load = getattr(sentence_transformers, self._loader)
                self._loaded = load(
                    self._source.name,
                    revision=self._source.revision,
                    device=self._device,
                    trust_remote_code=False,
                )
            return self._loaded

    def _failing_to(self, action: str) -> AbstractContextManager[None]:
        return failing_to(action, self._source.name, f"{_KIND} that needs no code of its own")


class SentenceTransformerEmbedder(_Model):
    """Any text model of sentence-transformers, from the Hugging Face hub or from a folder.

    The prefixes default to the prompts in the model's files, and `max_tokens` to the limit there.
    `revision` is a commit on the hub.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        query_prefix: str | None = None,
        document_prefix: str | None = None,
        max_tokens: int | None = None,
        revision: str | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(ModelSource(model, revision), device, "SentenceTransformer")
        given = {"query": query_prefix, "document": document_prefix}
        self._given = {
            purpose: check_label(f"{purpose}_prefix", text)
            for purpose, text in given.items()
            if text is not None
        }
        self._limit = None if max_tokens is None else check_integer("max_tokens", max_tokens, 1, 2**31)

    @property
    def recipe(self) -> dict[str, str]:
        prefixes = {f"{purpose}_prefix": prefix for purpose, prefix in self._prefixes.items()}
        limit = {"max_tokens": str(self._limit)} if self._limit else {}
        with self._failing_to("find"):
            return {
                "model": f"sentence-transformers:{self._source.name}",
                **prefixes,
                **limit,
                **self._source.recipe,
            }

    @cached_property
    def identity(self) -> str:
        """Identifies the model by the contents of its files, so that a copy in a folder is the same model."""
        with self._failing_to("find"):
            contents = fingerprint(list(map(checksum, _model_files(self._source))))
        prefixes = [f"{purpose} prefix {prefix!r}" for purpose, prefix in self._prefixes.items() if prefix]
        return ", ".join([f"model (sentence-transformers, {contents})", *prefixes])

    @cached_property
    def dimensions(self) -> int:
        return int(self.embed(["a"], "query").shape[1])

    @cached_property
    def max_tokens(self) -> int:
        if self._limit:
            return self._limit
        modules = [_input_module(self._load(), purpose) for purpose in ("query", "document")]
        limits = [module.max_seq_length for module in modules]
        return int(min(filter(None, [*limits, getattr(modules[1], "document_length", None), 2**31])))

    @cached_property
    def scripts(self) -> frozenset[str]:
        return scripts_of_vocabulary(self._tokenizers["document"])

    def count_tokens(self, texts: list[str], purpose: Purpose) -> list[int]:
        tokenizer, prefix = self._tokenizers[purpose], self._prefixes[purpose]
        with self._failing_to("tokenise for"):
            return [len(tokenizer.encode(prefix + text)) for text in texts]

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self.dimensions), np.float32)
        if (longest := max(self.count_tokens(texts, purpose))) > self.max_tokens:
            raise EmbeddingError(
                f"A text has {longest:,} tokens, and the model reads {self.max_tokens:,}; split it"
            )
        with self._turns.turn(), self._lock, self._failing_to("run"):
            model = self._load()
            if self._limit:
                _set_limit(_input_module(model, purpose), self._limit)
            encode = model.encode_query if purpose == "query" else model.encode_document
            vectors = (encode if _has_route(model, purpose) else model.encode)(
                texts, prompt=self._prefixes[purpose], normalize_embeddings=True, show_progress_bar=False
            )
        return np.asarray(vectors, np.float32)

    @cached_property
    def _prefixes(self) -> dict[str, str]:
        if self._given.keys() == {"query", "document"}:
            return self._given
        with self._failing_to("find"):
            return declared.prefixes(self._source) | self._given

    @cached_property
    def _tokenizers(self) -> dict[str, Any]:
        """Returns the tokenizer for each purpose. Only a model with a Router has two."""
        with self._lock, self._failing_to("tokenise for"):
            query, document = (_input_module(self._load(), each).tokenizer for each in ("query", "document"))
            copy = _plain_copy(document)
            return {"document": copy, "query": copy if query is document else _plain_copy(query)}


def _plain_copy(theirs: Any) -> Any:
    """Returns a copy of a model's tokenizer that neither truncates nor pads."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(getattr(theirs, "backend_tokenizer", theirs).to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _model_files(source: ModelSource) -> list[Path]:
    """Returns the files that decide the model's vectors, for each route of a Router that comes first."""
    modules = source.read_json("modules.json")
    first, *later = [PurePosixPath(module["path"]) for module in modules] or [PurePosixPath()]
    if not modules or not modules[0]["type"].endswith(".Router"):
        return _route_files(source, [first, *later], PurePosixPath())
    files = []
    for names in source.read_json(str(first / "router_config.json"))["structure"].values():
        files += _route_files(source, [*(first / name for name in names), *later], first / names[0])
    return files


def _route_files(source: ModelSource, modules: list[PurePosixPath], home: PurePosixPath) -> list[Path]:
    """Returns the files of a chain of modules, given their folders. `home` holds the shards and tokenizer."""
    name, weights = source.first(tuple(str(modules[0] / each) for each in _WEIGHTS), _KIND)
    shards = source.read_json(name)["weight_map"].values() if name.endswith(".json") else ()
    names = [str(home / each) for each in (*sorted(set(shards)), "tokenizer.json")]
    for folder in modules[1:]:  # pooling and projections
        names.append(f"{folder}/config.json")
        names += [f"{folder}/{each}" for each in _WEIGHTS if "Dense" in str(folder)]
    return [weights, *filter(None, map(source.fetch, names))]


def _has_route(model: Any, purpose: str) -> bool:
    """Returns False for a Router whose routes have other names. It then takes its default route."""
    routers = [module for module in model if hasattr(module, "sub_modules")]
    return all(purpose in router.sub_modules or router.route_mappings for router in routers)


def _input_module(model: Any, purpose: str) -> Any:
    """Returns the module that tokenises for a purpose."""
    routes = getattr(model[0], "sub_modules", {})
    return routes[purpose][0] if purpose in routes else model[0]


def _set_limit(module: Any, limit: int) -> None:
    for name in ("max_seq_length", "document_length"):
        if getattr(module, name, None) not in (None, math.inf):
            setattr(module, name, limit)


class TorchCrossEncoder(_Model):
    """Runs the cross-encoders that `CrossEncoderReranker` cannot run itself."""

    def __init__(self, source: ModelSource, device: str) -> None:
        super().__init__(source, device, "CrossEncoder")

    def score(self, query: str, texts: list[str]) -> list[float]:
        with self._turns.turn(), self._lock, self._failing_to("run"):
            # Pairs are sorted by length, so small batches waste little on padding.
            scores = self._load().predict(
                [(query, text) for text in texts], batch_size=8, show_progress_bar=False
            )
        if np.ndim(scores) != 1:
            raise EmbeddingError(
                f"{show(self._source.name)} gives several scores for a pair; choose a reranker"
            )
        return list(map(float, scores))
