"""`connect`: the one place that knows every adapter."""

import os
import re
from pathlib import Path

from ragward.embedders.onnx import OnnxEmbedder
from ragward.embedders.protocol import Embedder
from ragward.model.checks import check_name, show
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.service.rag import Rag
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from ragward.stores.protocol import KnowledgeStore


def connect(
    target: str | os.PathLike[str],
    *,
    embedder: Embedder | None = None,
    options: Options | None = None,
    credentials: None = None,
    lexical: None = None,
) -> Rag:
    """Opens the store in a folder, which the first write creates, or with `":memory:"` a passing one.

    With no embedder, a collection uses the local model that it records, and a new one the default.
    `credentials` and `lexical` are for remote back ends; neither of these stores takes them.
    """
    if credentials is not None or lexical is not None:
        raise InvalidInputError("a folder or ':memory:' takes neither `credentials` nor `lexical`")
    if embedder is not None and not hasattr(embedder, "embed"):
        raise InvalidInputError(f"embedder must be an object such as OnnxEmbedder(...), not {show(embedder)}")
    return Rag(_store(target), _local_model if embedder is None else embedder, options)


def _store(target: object) -> KnowledgeStore:
    if target == ":memory:":
        return MemoryStore()
    path = check_name("the store's path", os.fspath(target) if isinstance(target, os.PathLike) else target)
    if url := re.match(r"\s*([a-zA-Z][\w+.:-]+)://", path):  # the rest may hold a password
        raise InvalidInputError(f"there is no store for {url[1]}:// addresses; give a folder or ':memory:'")
    return EmbeddedStore(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 (no error without a home)


def _local_model(recipe: dict[str, str] | None) -> Embedder:
    return OnnxEmbedder() if recipe is None else OnnxEmbedder.from_recipe(recipe)
