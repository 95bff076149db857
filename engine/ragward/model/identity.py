"""Hashes that name things. They are stored, so none of them may ever change."""

from hashlib import sha256

KEY_BYTES = 16


def key_of(text: str) -> bytes:
    """The key of a document id, of the text that an embedder sees, or of an access term."""
    return sha256(text.encode()).digest()[:KEY_BYTES]


def framed(*fields: str) -> bytes:
    """Each field as UTF-8 behind its 4-byte big-endian length, so that no two lists look alike."""
    joined = b""
    for field in fields:
        encoded = field.encode()
        joined += len(encoded).to_bytes(4) + encoded
    return joined


def chunk_id(scope: bytes, document_id: str, version: str, chunk_index: int) -> str:
    """A chunk's version 8 UUID. `scope` is `framed(tenant, collection)`."""
    digits = sha256(scope + framed(document_id, version, str(chunk_index))).hexdigest()
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-8{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"


def default_version(content_digest: str, title: str) -> str:
    return sha256((content_digest + title).encode()).hexdigest()[: 2 * KEY_BYTES]
