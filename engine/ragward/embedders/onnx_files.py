"""Finds an ONNX model's files, in a folder or on the Hugging Face hub, and reads what they declare."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ragward.model.checks import show
from ragward.model.errors import EmbeddingError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")

# The default model is recognised by its weights, so that a copy in a folder behaves the same. It was
# trained on 256 tokens, though its files say 512.
_DEFAULT_MAX_TOKENS = 256
_DEFAULT_WEIGHTS = {
    "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1": "all-MiniLM-L6-v2 int8",
    "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e": "all-MiniLM-L6-v2 float32",
}


@dataclass(frozen=True)
class ModelFiles:
    file: str  # the weights' name within the model
    weights: Path
    tokenizer: Path
    fingerprint: str  # depends on the files' contents alone
    max_tokens: int


def locate(model: str | os.PathLike[str]) -> str:
    """A folder as an absolute path; a hub name as it is."""
    if isinstance(model, str) and not model.startswith(("/", ".", "~")) and not Path(model).is_dir():
        return model
    return str(Path(model).expanduser().absolute())


def find_files(model: str, file: str | None, max_tokens: int | None) -> ModelFiles:
    """Downloads only what the hub's cache lacks: weights and JSON, never code."""
    tokenizer = _first(model, ("tokenizer.json",))[1]
    names = (file,) if file else _WEIGHTS[:1] if model == DEFAULT_MODEL else _WEIGHTS
    file, weights = _first(model, names)
    # Large models keep their tensors in a second file.
    parts = [weights, *sorted(weights.parent.glob(f"{weights.name}?data*")), tokenizer]
    digests = [_digest(part) for part in parts]
    name = _DEFAULT_WEIGHTS.get(digests[0])
    if max_tokens is None:
        max_tokens = _DEFAULT_MAX_TOKENS if name or model == DEFAULT_MODEL else _declared_limit(model)
    digest = hashlib.sha256("".join(digests).encode()).hexdigest()[:24]
    return ModelFiles(file, weights, tokenizer, f"{name or 'model'} (ONNX, {digest})", max_tokens)


def _first(model: str, names: tuple[str, ...]) -> tuple[str, Path]:
    for name in names:
        if path := _fetch(model, name):
            return name, path
    wanted = " or ".join(map(show, names))
    if Path(model).is_absolute():
        raise EmbeddingError(f"There is no {wanted} in {show(model)}; name the folder of an ONNX model")
    raise EmbeddingError(
        f"Could not get {wanted} of {show(model)} from the Hugging Face hub or its cache; check the name "
        "and the connection, or pass a folder that holds the model",
        retryable=True,
    )


def _fetch(model: str, name: str) -> Path | None:
    if Path(model).is_absolute():
        path = Path(model, name)
        return path if path.is_file() else None

    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    cached = try_to_load_from_cache(model, name)
    if cached is not None:  # a path, or a marker that the model has no such file
        return Path(cached) if isinstance(cached, str) else None
    try:
        path = Path(hf_hub_download(model, name))
    except EntryNotFoundError:
        return None
    if name.endswith(".onnx"):
        _fetch(model, f"{name}_data")
    return path


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _declared_limit(model: str) -> int:
    for name, key in (
        ("sentence_bert_config.json", "max_seq_length"),
        ("tokenizer_config.json", "model_max_length"),
        ("config.json", "max_position_embeddings"),
    ):
        path = _fetch(model, name)
        settings: dict[str, Any] = json.loads(path.read_bytes()) if path else {}
        limit = settings.get(key)
        if isinstance(limit, int) and 0 < limit < 2**31:  # 10**30 stands for "not set"
            return limit
    raise EmbeddingError(f"The files of {show(model)} give no token limit; pass max_tokens")
