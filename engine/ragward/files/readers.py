"""Reads a file that is one document."""

import logging
from pathlib import Path

from ragward.files import damage, decoding
from ragward.files.extracted import MAX_TITLE_CHARACTERS, Extracted, too_large
from ragward.files.kinds import File, kind_of, suffix_of
from ragward.files.titles import markdown_title, rest_title
from ragward.model.access import NOBODY
from ragward.model.context import CancellationToken
from ragward.model.document import Document

logger = logging.getLogger("ragward")


def load(file: File, limit: int) -> bytes:
    file.check_path()
    if (size := file.path.stat().st_size) > limit:
        raise too_large("it has", size, limit)
    return file.path.read_bytes()


def parse(file: File, data: bytes, encoding: str, limit: int, cancellation: CancellationToken) -> Document:
    """Its principals are NOBODY: a file states no access."""
    text, title, pages, warning = extract(file, data, encoding, limit, cancellation)
    if len(text) > limit // 4 and (size := len(text.encode())) > limit:
        raise too_large("its text has", size, limit)
    if warning:
        logger.warning("%s is indexed, but %s", file.path, warning)
    if damage.looks_garbled(text):
        damage.warn_of_garbling(str(file.path))
    name = Path(file.source).name
    if file.kind != "code" and kind_of(name):
        name = name[: -len(suffix_of(name))]
    title = " ".join(title.replace("\0", " ").split())[:MAX_TITLE_CHARACTERS] or name
    return Document(str(file.path), text, principals=[NOBODY], title=title, source=file.source, pages=pages)


def extract(
    file: File, data: bytes, encoding: str, limit: int, cancellation: CancellationToken | None = None
) -> Extracted:
    """Returns what the file's reader makes of it, and logs nothing."""
    kind = file.kind
    if kind == "pdf":
        from ragward.files import pdf

        return pdf.read(data, limit, cancellation or CancellationToken())
    if kind == "docx":
        from ragward.files import docx

        return docx.read(data, limit)
    if kind == "html":
        from ragward.files import html

        return html.read(data, encoding)
    text = damage.without_colours(decoding.decode(data, encoding))
    if kind == "code":
        return Extracted(text, "")
    title = (rest_title if kind == "rest" else markdown_title)(text)
    return Extracted(text, title, warning="" if text.strip() else "it is empty")
