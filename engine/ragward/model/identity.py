"""Hashes that name things. They are stored, so none of them may ever change."""

from functools import lru_cache
from hashlib import sha256

KEY_BYTES = 16

_CACHED_IDS = 4096
_VARIANT = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))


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


@lru_cache(_CACHED_IDS)  # a tenant's searches return the same chunks again and again
def chunk_id(prefix: bytes, document_id: str, version: str, chunk_index: int) -> str:
    """A chunk's version 8 UUID. `prefix` is `framed(tenant, collection)`."""
    a, b, c = document_id.encode(), version.encode(), b"%d" % chunk_index
    fields = prefix, len(a).to_bytes(4), a, len(b).to_bytes(4), b, len(c).to_bytes(4), c
    digits = sha256(b"".join(fields)).hexdigest()
    return (
        f"{digits[:8]}-{digits[8:12]}-8{digits[13:16]}-{_VARIANT[digits[16]]}{digits[17:20]}-{digits[20:32]}"
    )


def default_version(content_digest: str, title: str) -> str:
    """Cleaned content holds no NUL, so no untitled document has the version of a titled one."""
    return key_of(f"{content_digest}\0{title}").hex() if title else content_digest
