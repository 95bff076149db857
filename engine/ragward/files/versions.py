"""Versions that tell where a document came from, so that a sync keeps no state beside the documents.

A file's version covers its bytes, how they were read, and what came of them. Whoever changes any of these,
in the file or in the store, breaks the match. A row's version ends with the path of its table.
"""

import re
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from ragward.files.kinds import File
from ragward.model.document import Document
from ragward.model.identity import KEY_BYTES, framed, key_of
from ragward.stores.records import Record
from ragward.text.cleaning import clean

_READERS = "1"  # raise it when a reader's output changes, so that the next run parses every file again
_ROW_VERSION = re.compile(r"[0-9a-f]{16}@(/.*)", re.DOTALL)


def fingerprint(file: File, data: bytes, encoding: str) -> str:
    how = framed(_READERS, file.kind, "" if file.kind in ("pdf", "docx") else encoding)
    return sha256(how + sha256(data).digest()).hexdigest()


def digest_of(content: str) -> str:
    """As `Record.digest`."""
    return sha256(clean(content).encode()).hexdigest()[: 2 * KEY_BYTES]


def file_version(fingerprint: str, digest: str, title: str, source: str, pages: Sequence[int] | None) -> str:
    return key_of("\0".join([fingerprint, digest, title, source, *map(str, pages or ())])).hex()


def is_read_from(record: Record, file: File, fingerprint: str) -> bool:
    expected = file_version(fingerprint, record.digest, record.title, record.source, record.pages)
    return record.version == expected and record.source == file.source


def row_version(document: Document, table: Path) -> str:
    stated = f"{document.title}\0{document.content}"
    return f"{key_of(stated)[:8].hex()}@{table}"


def origin_of(record: Record) -> str | None:
    """The path of the table or file that a sync read it from."""
    if row := _ROW_VERSION.fullmatch(record.version):
        return row[1]
    return record.id if record.source and record.id.endswith(f"/{record.source}") else None
