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


def default_version(content_digest: str, title: str) -> str:
    """Cleaned content holds no NUL, so no untitled document has the version of a titled one."""
    return key_of(f"{content_digest}\0{title}").hex() if title else content_digest
