"""Vectors with real neighbours, at a small part of the model's cost.

Each token goes through all-MiniLM-L6-v2 once. A text's vector is the mean of its tokens' centred
vectors, weighted by rarity. Random vectors have no neighbours, and would say nothing about recall.
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 4096


def load_model():
    """The float32 model's session and its tokenizer, which neither pads nor truncates."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx")), tokenizer


def mean_pooled(session, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return unit(np.einsum("btd,bt->bd", session.run(None, feed)[0], mask.astype(np.float32)))


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32, copy=False)


def token_mean_vectors(texts: list[str]) -> np.ndarray:
    session, tokenizer = load_model()
    tokens = [
        np.array(encoding.ids, np.int32)
        for start in range(0, len(texts), BATCH)
        for encoding in tokenizer.encode_batch_fast(texts[start : start + BATCH])
    ]
    frequencies = np.bincount(np.concatenate([np.unique(ids) for ids in tokens]))
    used = np.flatnonzero(frequencies)
    first, last = tokenizer.encode("").ids
    alone = np.column_stack([np.full_like(used, first), used, np.full_like(used, last)])
    batches = np.array_split(alone, len(alone) // 256 + 1)
    meanings = np.concatenate([mean_pooled(session, ids, np.ones_like(ids)) for ids in batches])

    table = np.zeros((len(frequencies), meanings.shape[1]), np.float32)
    table[used] = (meanings - meanings.mean(axis=0)) * np.log((len(texts) + 1) / frequencies[used, None])
    return unit(np.stack([table[ids].sum(axis=0) for ids in tokens]))
