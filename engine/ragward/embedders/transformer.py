"""An embedder and a reranker that sentence-transformers runs. Neither runs code that comes with a model."""

import json
import os
import re
import threading
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ragward.embedders import hub
from ragward.embedders.protocol import Purpose
from ragward.model.checks import check_integer, check_label, check_name, show
from ragward.model.errors import EmbeddingError
from ragward.model.extras import needs_extra
from ragward.text.scripts import scripts_of_vocabulary

_KIND = "a sentence-transformers model"
_DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_E5 = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?")  # their files omit their prefixes
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


class _Model:
    """A model that loads on first need. Calls take turns: torch uses all cores, and tokenizers have state."""

    def __init__(self, model: str | os.PathLike[str], device: str, loader: str) -> None:
        self._name, self._device, self._loader = hub.locate(model), check_name("device", device), loader
        self._lock = threading.RLock()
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
                self._loaded = load(self._name, device=self._device, trust_remote_code=False)
            return self._loaded

    def _failing_to(self, action: str) -> AbstractContextManager[None]:
        return hub.failing_to(action, self._name, f"{_KIND} that needs no code of its own")


class SentenceTransformerEmbedder(_Model):
    """Any text model of sentence-transformers, from the Hugging Face hub or from a folder.

    The prefixes default to the prompts in the model's files, and `max_tokens` to the limit there.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        query_prefix: str | None = None,
        document_prefix: str | None = None,
        max_tokens: int | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(model, device, "SentenceTransformer")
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
        return {"model": f"sentence-transformers:{self._name}", **prefixes, **limit}

    @cached_property
    def identity(self) -> str:
        """Identifies the model by the contents of its files, so that a copy in a folder is the same model."""
        with self._failing_to("find"):
            folders = [module["path"] for module in hub.read_json(self._name, "modules.json")] or [""]
            name, weights = hub.first(
                self._name, tuple(str(PurePosixPath(folders[0], n)) for n in _WEIGHTS), _KIND
            )
            shards = hub.read_json(self._name, name)["weight_map"].values() if name.endswith(".json") else ()
            names = [*sorted(set(shards)), "tokenizer.json"]
            for folder in folders[1:]:  # pooling and projections
                names.append(f"{folder}/config.json")
                names += [f"{folder}/{each}" for each in _WEIGHTS if "Dense" in folder]
            files = filter(None, [weights, *(hub.fetch(self._name, each) for each in names)])
            fingerprint = hub.fingerprint(list(map(hub.checksum, files)))
        prefixes = [f"{purpose} prefix {prefix!r}" for purpose, prefix in self._prefixes.items() if prefix]
        return ", ".join([f"model (sentence-transformers, {fingerprint})", *prefixes])

    @cached_property
    def dimensions(self) -> int:
        return int(self.embed(["a"], "query").shape[1])

    @cached_property
    def max_tokens(self) -> int:
        return self._limit or int(min(self._load().max_seq_length, 2**31))

    @cached_property
    def scripts(self) -> frozenset[str]:
        return scripts_of_vocabulary(self._tokenizer)

    def count_tokens(self, texts: list[str], purpose: Purpose) -> list[int]:
        tokenizer, prefix = self._tokenizer, self._prefixes[purpose]
        with self._failing_to("tokenise for"):
            return [len(tokenizer.encode(prefix + text)) for text in texts]

    def embed(self, texts: list[str], purpose: Purpose) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self.dimensions), np.float32)
        if (longest := max(self.count_tokens(texts, purpose))) > self.max_tokens:
            raise EmbeddingError(
                f"A text has {longest:,} tokens, and the model reads {self.max_tokens:,}; split it"
            )
        with self._lock, self._failing_to("run"):
            model = self._load()
            if self._limit:
                model.max_seq_length = self._limit
            vectors = model.encode(
                texts, prompt=self._prefixes[purpose], normalize_embeddings=True, show_progress_bar=False
            )
        return np.asarray(vectors, np.float32)

    @cached_property
    def _prefixes(self) -> dict[str, str]:
        if len(self._given) == len(_PROMPT_NAMES):
            return self._given
        with self._failing_to("find"):
            config = hub.read_json(self._name, "config_sentence_transformers.json")
            prompts = {"query": "query: ", "passage": "passage: "} if _E5.fullmatch(self._name) else {}
            prompts |= {name: text for name, text in (config.get("prompts") or {}).items() if text}
            default = prompts.get(config.get("default_prompt_name"), "")
        declared = {
            purpose: next((prompts[name] for name in names if name in prompts), default)
            for purpose, names in _PROMPT_NAMES.items()
        }
        return declared | self._given

    @cached_property
    def _tokenizer(self) -> Any:
        """Returns a copy of the model's tokenizer that neither truncates nor pads."""
        from tokenizers import Tokenizer

        with self._lock, self._failing_to("tokenise for"):
            theirs = self._load().tokenizer
            tokenizer = Tokenizer.from_str(getattr(theirs, "backend_tokenizer", theirs).to_str())
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer


class CrossEncoderReranker(_Model):
    """A cross-encoder, from the Hugging Face hub or from a folder. It cuts a pair that is over its limit."""

    def __init__(self, model: str | os.PathLike[str] = _DEFAULT_RERANKER, *, device: str = "cpu") -> None:
        super().__init__(model, device, "CrossEncoder")

    def score(self, query: str, texts: list[str]) -> list[float]:
        if not self._has_scoring_layer:
            raise EmbeddingError(
                f"{show(self._name)} is not a cross-encoder; choose a reranker, such as {_DEFAULT_RERANKER}"
            )
        with self._lock, self._failing_to("run"):
            # Pairs are sorted by length, so small batches waste little on padding.
            scores = self._load().predict(
                [(query, text) for text in texts], batch_size=8, show_progress_bar=False
            )
        if np.ndim(scores) != 1:
            raise EmbeddingError(f"{show(self._name)} gives several scores for a pair; choose a reranker")
        return list(map(float, scores))

    @cached_property
    def _has_scoring_layer(self) -> bool:
        """Whether the model is a cross-encoder. The library would give any other a random scoring layer."""
        with self._failing_to("find"):
            config = json.loads(hub.first(self._name, ("config.json",), "a cross-encoder")[1].read_bytes())
            kind = hub.read_json(self._name, "config_sentence_transformers.json").get("model_type")
            heads = ("ForSequenceClassification", "ForCausalLM")
            return kind == "CrossEncoder" or any(each.endswith(heads) for each in config["architectures"])
