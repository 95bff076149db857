"""The calls that write and remove."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Unpack

from typing_extensions import TypedDict

from ragward.client.errors import index_report_of
from ragward.client.reading import Where
from ragward.client.wire import Exchange, Request, encode, path_of, post, send, stated
from ragward.model.checks import check_choice, show
from ragward.model.document import FIELDS, Document, MetadataValue
from ragward.model.errors import InvalidInputError, RagError
from ragward.model.results import (
    EraseReport,
    IndexFailure,
    IndexReport,
    PatchReport,
    UpdateReport,
    WipeReport,
)

_BATCH_BYTES = 2**22
_BATCH_DOCUMENTS = 1000  # a request stops at more failures than this


@dataclass(frozen=True, kw_only=True)
class UploadReport(IndexReport):
    """Also has the document's id, and a sentence for each thing that the reader could not take."""

    id: str
    warnings: list[str] = field(default_factory=list)


class UploadFields(TypedDict, total=False):
    """Those of a `Document`, and the encoding of text that declares none."""

    id: str
    title: str
    source: str
    metadata: Mapping[str, MetadataValue]
    version: str | None
    sequence: int | None
    access_sequence: int | None
    require: Collection[Collection[str]] | None
    deny: Collection[str] | None
    encoding: str


class _Deleted(TypedDict):
    deleted: int


def index(
    collection: str,
    documents: Iterable[Document],
    *,
    language: str | None = None,
    on_error: Literal["raise", "collect"] = "raise",
) -> Exchange[IndexReport]:
    """States each document whole, in requests of about 4 MiB. A raised error carries the `report` so far."""
    check_choice("on_error", on_error, ("raise", "collect"))
    path, parameters = path_of(collection, "index"), stated(language=language, on_error=on_error)
    reports: list[IndexReport] = []
    try:
        for batch in _batches(documents):
            if isinstance(batch, bytes):
                request = Request("POST", path, batch, "application/x-ndjson", parameters)
                reports.append((yield from send(request, index_report_of)))
            else:
                reports.append(IndexReport(failures=[batch]))
                if on_error == "raise":
                    raise batch.error
    except RagError as error:
        error.report = _total([*reports, error.report] if isinstance(error.report, IndexReport) else reports)
        raise
    except BaseException as error:  # from the caller's own code, or an interrupt: it keeps its type
        vars(error).setdefault("report", _total(reports))
        raise
    return _total(reports)


def upload(
    collection: str,
    file: str | os.PathLike[str] | bytes,
    *,
    principals: Collection[str],
    name: str | None = None,
    language: str | None = None,
    **fields: Unpack[UploadFields],
) -> Exchange[UploadReport]:
    """Has the server read a file, given as its path or as its bytes and `name`, and index it.

    The name's suffix picks the reader. The name, without any folder of a path, is the default id and source.
    """
    if not isinstance(file, str | os.PathLike | bytes):
        raise InvalidInputError(f"file must be a path, or bytes with a name, not {type(file).__name__}")
    if not isinstance(file, bytes):
        try:
            name, file = name or Path(file).name, Path(file).read_bytes()
        except (OSError, TypeError, ValueError) as error:
            raise InvalidInputError(f"cannot read the file {show(file)}: {error}") from error
    if name is None:
        raise InvalidInputError("bytes need a name, such as name='rates.pdf', whose suffix picks the reader")
    document = encode(stated(principals=principals, name=name, **fields))
    files = {"document": (None, document, "application/json"), "file": ("file", file)}
    request = Request(
        "POST", path_of(collection, "upload"), parameters=stated(language=language), files=files
    )
    return send(request, _upload_report_of)


def update(
    collection: str,
    ids: Iterable[str],
    *,
    principals: Collection[str] | None = None,
    require: Collection[Collection[str]] | None = None,
    deny: Collection[str] | None = None,
    metadata: Mapping[str, MetadataValue] | None = None,
    access_sequence: int | None = None,
) -> Exchange[UpdateReport]:
    """Replaces the given fields and keeps the others. This is how to revoke access."""
    access = {"principals": principals, "require": require, "deny": deny, "metadata": metadata}
    return post(
        path_of(collection, "update"), UpdateReport, ids=ids, access_sequence=access_sequence, **access
    )


def delete(collection: str, ids: Iterable[str], *, sequence: int | None = None) -> Exchange[int]:
    """Returns how many documents were removed."""
    return (yield from post(path_of(collection, "delete"), _Deleted, ids=ids, sequence=sequence))["deleted"]


def patch(
    collection: str,
    *,
    ids: Iterable[str] | None = None,
    where: Where | None = None,
    holding: str | None = None,
    add_principals: Collection[str] | None = None,
    remove_principals: Collection[str] | None = None,
    set_metadata: Mapping[str, MetadataValue] | None = None,
    unset_metadata: Collection[str] | None = None,
    dry_run: bool = False,
) -> Exchange[PatchReport]:
    """Edits the documents that one of `ids`, `where` and `holding` selects."""
    return post(
        path_of(collection, "patch"),
        PatchReport,
        ids=ids,
        where=where,
        holding=holding,
        add_principals=add_principals,
        remove_principals=remove_principals,
        set_metadata=set_metadata,
        unset_metadata=unset_metadata,
        dry_run=dry_run,
    )


def rename_principal(collection: str, old: str, new: str, *, dry_run: bool = False) -> Exchange[PatchReport]:
    """Renames a principal wherever a document names it, and in later writes."""
    return post(path_of(collection, "rename_principal"), PatchReport, old=old, new=new, dry_run=dry_run)


def delete_where(
    collection: str, where: Where, *, sequence: int | None = None, dry_run: bool = False
) -> Exchange[int]:
    """Removes the documents that match, and counts them."""
    path = path_of(collection, "delete_where")
    return (yield from post(path, _Deleted, where=where, sequence=sequence, dry_run=dry_run))["deleted"]


def compact(collection: str) -> Exchange[WipeReport]:
    """Merges the tenant's data now, and wipes what was deleted or replaced."""
    return post(path_of(collection, "compact"), WipeReport)


def erase(collection: str) -> Exchange[WipeReport]:
    """Removes the tenant's data from the collection."""
    return post(path_of(collection, "erase"), WipeReport)


def erase_tenant() -> Exchange[EraseReport]:
    """Erases the token's tenant from every collection."""
    return post("v1/erase_tenant", EraseReport)


def _batches(documents: Iterable[Document]) -> Iterator[bytes | IndexFailure]:
    """Yields JSON Lines, and in its place each document that cannot be sent. The last batch may be empty.

    If `documents` raises, what it gave before that is yielded first.
    """
    if not isinstance(documents, Iterable):
        raise InvalidInputError(f"documents must be an iterable of Document, not {type(documents).__name__}")
    lines: list[bytes] = []
    size = 0
    try:
        for line in map(_line, documents):
            fits = isinstance(line, bytes) and size + len(line) <= _BATCH_BYTES
            if lines and (not fits or len(lines) == _BATCH_DOCUMENTS):
                yield b"\n".join(lines)
                lines, size = [], 0
            if isinstance(line, IndexFailure):
                yield line
            else:
                lines.append(line)
                size += len(line)
    except Exception:
        if lines:
            yield b"\n".join(lines)
        raise
    yield b"\n".join(lines)


def _line(document: object) -> bytes | IndexFailure:
    if not isinstance(document, Document):
        return IndexFailure(id=None, error=InvalidInputError(f"{show(document)} is not a Document"))
    try:
        return encode({name: getattr(document, name) for name in FIELDS})
    except InvalidInputError as error:
        return IndexFailure(id=document.id, error=InvalidInputError(f"document {show(document.id)}: {error}"))


def _total(reports: list[IndexReport]) -> IndexReport:
    totals = vars(IndexReport())
    for report in reports:
        for name, value in vars(report).items():
            totals[name] += value
    return IndexReport(**totals)


def _upload_report_of(fields: dict[str, Any]) -> UploadReport:
    return UploadReport(**vars(index_report_of(fields)), id=fields["id"], warnings=fields["warnings"])
