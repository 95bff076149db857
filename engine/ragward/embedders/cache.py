"""Keeps what is worked out from a model's files on disk. A read-only or damaged cache only costs time."""

import hashlib
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = 32
_LARGE_FILE = 2**25  # a smaller one is hashed in a few hundredths of a second


def cached(kind: str, key: object, compute: Callable[[], bytes]) -> bytes:
    """Returns the bytes that are stored under `kind` and the `repr` of `key`, computing them if need be.

    A file appears whole or not at all. Processes that miss at the same time each compute it.
    """
    name = f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.{kind}"
    if (folder := _folder()) is None:
        return compute()
    with suppress(OSError):
        stored = (folder / name).read_bytes()
        value = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == hashlib.sha256(value).digest():
            return value
    value = compute()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, name)
            draft.write_bytes(hashlib.sha256(value).digest() + value)
            draft.replace(folder / name)
    return value


def checksum(path: Path) -> str:
    """Returns a file's SHA-256. That of a large file is kept until the file changes."""

    def compute() -> bytes:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()

    status = path.stat()
    key = (str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return (cached("sha256", key, compute) if status.st_size > _LARGE_FILE else compute()).hex()


def fingerprint(checksums: list[str]) -> str:
    return hashlib.sha256("".join(checksums).encode()).hexdigest()[:24]


def _folder() -> Path | None:
    with suppress(RuntimeError):  # no home folder
        if (folder := platformdirs.user_cache_path("ragward")).is_absolute():
            return folder / "models"
    return None
