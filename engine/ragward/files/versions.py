"""Versions that tell where a document came from, so that a sync keeps no state beside the documents.

A file's version covers its bytes, how they were read, and what came of them. Whoever changes any of these,
in the file or in the store, breaks the match. It ends with its encoding, unless that is UTF-8.
A row's version ends with the path of its table.
"""

import re
from hashlib import sha256
from pathlib import Path

from ragward.files.kinds import File
from ragward.model.document import Document
from ragward.model.identity import KEY_BYTES, key_of
from ragward.stores.records import Record
from ragward.text.cleaning import clean

_READERS = "2"  # raise it when a reader's output changes, so that the next run parses every file again
_ROW_VERSION = re.compile(r"[0-9a-f]{16}@(/.*)", re.DOTALL)


def digest_of(content: str) -> str:
    """As `Record.digest`."""
    return sha256(clean(content).encode()).hexdigest()[: 2 * KEY_BYTES]


def file_version(file: File, data: bytes, encoding: str, read: Document | Record) -> str:
    encoding = "utf-8" if file.kind in ("pdf", "docx") else encoding
    digest = digest_of(read.content) if isinstance(read, Document) else read.digest
    how = [_READERS, file.kind, encoding, sha256(data).hexdigest()]
    key = key_of("\0".join([*how, digest, read.title, read.source, *map(str, read.pages or ())])).hex()
    return key if encoding == "utf-8" else f"{key}.{encoding}"


def encoding_of(record: Record) -> str:
    return record.version.partition(".")[2] or "utf-8"


def row_version(document: Document, table: Path) -> str:
    stated = f"{document.title}\0{document.content}"
    return f"{key_of(stated)[:8].hex()}@{table}"


def origin_of(record: Record) -> str | None:
    """The path of the table or file that a sync read it from."""
    if row := _ROW_VERSION.fullmatch(record.version):
        return row[1]
    return record.id if record.source and record.id.endswith(f"/{record.source}") else None
