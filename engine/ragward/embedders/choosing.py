"""Finds the embedder that a name such as `static:./model` stands for. A name with no prefix is ONNX."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from ragward.credentials.endpoints import is_loopback
from ragward.credentials.protocol import CredentialResolver
from ragward.embedders.hub import failing_to, is_commit, locate, usable_revision
from ragward.embedders.onnx import OnnxEmbedder
from ragward.embedders.onnx_files import GRANITE, MINILM
from ragward.embedders.openai_profiles import PROFILES
from ragward.embedders.protocol import Embedder
from ragward.embedders.static import StaticEmbedder
from ragward.embedders.transformer import SentenceTransformerEmbedder
from ragward.model.checks import show
from ragward.model.errors import EmbeddingError, InvalidInputError

DEFAULT_MODEL = GRANITE

_LOCAL: dict[str, Callable[..., Embedder]] = {
    "sentence-transformers": SentenceTransformerEmbedder,
    "static": StaticEmbedder,
}
_STORED = {"model", "file", "pooling", "query_prefix", "document_prefix", "max_tokens", "revision"}
_SELF_HOSTED = ("ollama", "vllm", "tei")


def local_embedder(given: Mapping[str, Any], recipe: Mapping[str, str] | None) -> Embedder:
    """Returns the recipe's model, with the given arguments overriding it, unless they name another model.

    With neither a recipe nor a name, the model is the default for a new collection. A recipe is stored data,
    so it may name weights and their settings, but never code or a server.
    """
    arguments = dict(given)
    if recipe is not None and (
        "model" not in given or _split(given["model"]) == _split(recipe.get("model", "?"))
    ):
        arguments = _arguments_of(recipe) | arguments
    # The default model is used as safetensors, so an ONNX file is one of `OnnxEmbedder`'s own default.
    default = MINILM if arguments.get("file", "").endswith(".onnx") else DEFAULT_MODEL
    prefix, model = _split(arguments.get("model", default))
    kind = _LOCAL.get(prefix, OnnxEmbedder)
    if prefix == "static":
        arguments.pop("device", None)  # it needs none
    _refuse_unknown(kind, arguments)
    if "revision" in arguments:
        with failing_to("find", model, "the collection's model"):
            arguments["revision"] = usable_revision(model, arguments["revision"])
    return kind(**arguments | {"model": model})


def hosted_embedder(given: Mapping[str, Any], credentials: CredentialResolver) -> Embedder:
    """Returns the embedder for `<profile>:<model>`. Pass only the caller's settings, never stored ones."""
    from ragward.embedders.openai import OpenAIEmbedder

    profile, _, model = given["model"].partition(":")
    arguments = {name: value for name, value in given.items() if name != "device"} | {"model": model}
    _refuse_unknown(OpenAIEmbedder, arguments)
    url = arguments.get("base_url") or PROFILES[profile].base_url or ""
    is_open = profile in _SELF_HOSTED and is_loopback(urlsplit(url).hostname or "")
    return OpenAIEmbedder(**arguments, profile=profile, credentials=credentials, require_api_key=not is_open)


def _split(name: str) -> tuple[str, str]:
    prefix, colon, model = name.partition(":")
    if prefix in _LOCAL and colon:
        return prefix, locate(model)
    if ":" in (model := locate(name)) and not model.startswith("/"):
        prefixes = ", ".join([*_LOCAL, *PROFILES])
        raise InvalidInputError(f"{show(name)} is no local model; an embedder's prefix is one of {prefixes}")
    return "", model


def _arguments_of(recipe: Mapping[str, str]) -> dict[str, Any]:
    limit = recipe.get("max_tokens")
    is_valid = (limit is None or limit.isdecimal()) and (
        "revision" not in recipe or is_commit(recipe["revision"])
    )
    if "model" not in recipe or not _STORED.issuperset(recipe) or not is_valid:
        raise EmbeddingError(f"{show(recipe)} is not the recipe of a local model; pass an embedder")
    return {**recipe, "max_tokens": int(limit)} if limit else dict(recipe)


def _refuse_unknown(kind: Callable[..., object], arguments: Mapping[str, Any]) -> None:
    try:
        inspect.signature(kind).bind_partial(**arguments)
    except TypeError as error:
        raise InvalidInputError(f"{kind.__name__} {error}; leave that setting out") from error
