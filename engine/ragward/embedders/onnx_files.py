"""Finds an ONNX model's files, in a folder or on the Hugging Face hub, and reads what they declare."""

from dataclasses import dataclass
from pathlib import Path

from ragward.embedders.hub import checksum, fingerprint, first, read_json
from ragward.model.checks import show
from ragward.model.errors import EmbeddingError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_KIND = "an ONNX model (for PyTorch weights, put sentence-transformers: before the name)"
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


def find_files(model: str, file: str | None, max_tokens: int | None) -> ModelFiles:
    """Finds the model's files. It downloads only the weights and JSON that the cache lacks, never code."""
    tokenizer = first(model, ("tokenizer.json",), _KIND)[1]
    names = (file,) if file else _WEIGHTS[:1] if model == DEFAULT_MODEL else _WEIGHTS
    file, weights = first(model, names, _KIND)
    # Large models keep their tensors in a second file.
    parts = [weights, *sorted(weights.parent.glob(f"{weights.name}?data*")), tokenizer]
    checksums = [checksum(part) for part in parts]
    name = _DEFAULT_WEIGHTS.get(checksums[0])
    if max_tokens is None:
        max_tokens = _DEFAULT_MAX_TOKENS if name or model == DEFAULT_MODEL else _declared_limit(model)
    return ModelFiles(
        file, weights, tokenizer, f"{name or 'model'} (ONNX, {fingerprint(checksums)})", max_tokens
    )


def _declared_limit(model: str) -> int:
    for name, key in (
        ("sentence_bert_config.json", "max_seq_length"),
        ("tokenizer_config.json", "model_max_length"),
        ("config.json", "max_position_embeddings"),
    ):
        limit = read_json(model, name).get(key)
        if isinstance(limit, int) and 0 < limit < 2**31:  # 10**30 stands for "not set"
            return limit
    raise EmbeddingError(f"The files of {show(model)} give no token limit; pass max_tokens")
