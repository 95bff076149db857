"""Validates documents, from objects or from Arrow, and gathers them into bounded groups."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from typing import Any

from ragward.model.access import Access, check_metadata, check_principals
from ragward.model.checks import (
    MAX_NAME_CHARACTERS,
    check_integer,
    check_label,
    check_list,
    check_name,
    check_sequence,
    show,
    to_utf8,
)
from ragward.model.document import FIELDS, Document
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.results import IndexFailure
from ragward.service.arrow_input import Utf8, arrow_rows
from ragward.stores.ordering import KeepsBoth, KeepsMetadata, KeepsPrincipals
from ragward.text.cleaning import cleaned_offsets

MAX_PAGES = 100_000

# Groups start small, so that a long call soon shows progress, and grow to a segment's worth.
_FIRST_GROUP_BYTES, _MAX_GROUP_BYTES = 2**20, 2**24
_MAX_GROUP_DOCUMENTS = 2**15
_MAX_GATHERING_SECONDS = 2.0
_REMEMBERED_ACCESSES = 4096

_values_of = attrgetter(*FIELDS)

Draft = tuple[str, str | None, str, str, tuple[int, ...] | None, int | None]


class PrincipalsIfNew(list[str]):
    """Principals that apply only if the store, as it commits, does not hold the document. Not public."""


class MetadataIfNew(dict[str, Any]):
    """Likewise for metadata."""


_KEEPING: dict[tuple[type, type], type[Access]] = {
    (PrincipalsIfNew, dict): KeepsPrincipals,
    (list, MetadataIfNew): KeepsMetadata,
    (PrincipalsIfNew, MetadataIfNew): KeepsBoth,
}


@dataclass
class Group:
    """Valid documents with distinct ids, and the invalid ones that came between them."""

    # For each document: id, version, title, source, pages (in the cleaned content) and sequence. Plain
    # tuples of plain values, which the garbage collector does not have to visit.
    drafts: list[Draft] = field(default_factory=list)
    contents: list[bytes | memoryview] = field(default_factory=list)  # UTF-8, not cleaned yet
    accesses: list[Access] = field(default_factory=list)
    failures: list[IndexFailure] = field(default_factory=list)


def gather(documents: object, options: Options, stop_at_failure: bool) -> Iterator[Group]:
    """If `documents` itself raises, the documents before that are still yielded."""
    check = _Checker(options).check
    group, ids, size, max_size = Group(), set[str](), 0, _FIRST_GROUP_BYTES
    deadline = time.monotonic() + _MAX_GATHERING_SECONDS
    try:
        for position, values in enumerate(_rows(documents)):
            try:
                draft, content, access = check(values)
            except InvalidInputError as error:
                group.failures.append(_failure(values, position, error))
                if stop_at_failure:
                    break
                if time.monotonic() > deadline:  # a run of bad documents still shows progress
                    yield group
                    group, ids, size = Group(), set(), 0
                    deadline = time.monotonic() + _MAX_GATHERING_SECONDS
                continue
            id, _, title, source, _, _ = draft
            is_full = size + len(content) > max_size or len(ids) == _MAX_GROUP_DOCUMENTS
            if ids and (is_full or id in ids or time.monotonic() > deadline):
                yield group
                group, ids, size, max_size = Group(), set(), 0, min(4 * max_size, _MAX_GROUP_BYTES)
                deadline = time.monotonic() + _MAX_GATHERING_SECONDS
            group.drafts.append(draft)
            group.contents.append(content)
            group.accesses.append(access)
            ids.add(id)
            size += len(content) + len(title) + len(source) + len(access.metadata)
    except Exception:
        yield group
        raise
    yield group


def checker(options: Options) -> Callable[[Document], tuple[Draft, object, Access]]:
    """Validates one document at a time, as `gather` does."""
    check = _Checker(options).check
    return lambda document: check(_values_of(document))


def _rows(documents: Any) -> Iterator[Any]:
    """Each document's fields in order, or the error that stands in their place."""
    if hasattr(documents, "__arrow_c_stream__"):
        return arrow_rows(documents, FIELDS)
    if isinstance(documents, str | bytes | Mapping) or not isinstance(documents, Iterable):
        raise InvalidInputError(
            f"documents must be an iterable of Document or Arrow data, not one {type(documents).__name__}"
        )
    return (_values_of(each) if isinstance(each, Document) else _not_a_document(each) for each in documents)


def _not_a_document(value: object) -> InvalidInputError:
    if isinstance(value, InvalidInputError):  # from a reader of ours, for a row that it could not parse
        return value
    return InvalidInputError(f"expected a Document, not {type(value).__name__}")


def _failure(values: Any, position: int, error: InvalidInputError) -> IndexFailure:
    id = values[0] if values is not error and isinstance(values[0], str) else None
    name = f"at position {position}" if id is None else show(id)
    error.args = (f"document {name}: {error}",)
    return IndexFailure(id=id, error=error.with_traceback(None))  # its frames would keep the content alive


class _Checker:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._accesses: dict[tuple[object, ...], Access] = {}

    def check(self, values: Any) -> tuple[Draft, bytes | memoryview, Access]:
        if isinstance(values, InvalidInputError):
            raise values
        id, content, principals, title, source, metadata, version, sequence, access_sequence, pages = values
        # Short printable labels pass every check, and one test of all three is much cheaper.
        if not (
            type(id) is type(title) is type(source) is str
            and len(id) + len(title) + len(source) <= MAX_NAME_CHARACTERS
            and (id + title + source).isprintable()
            and id.strip()
        ):
            id = check_name("id", id)
            title, source = check_label("title", title), check_label("source", source)
        encoded = self._content(content)
        access = self._access(principals, metadata)
        if access_sequence is not None:
            access = type(access)(*access[:2], check_sequence("access_sequence", access_sequence))
        if version is not None:
            version = check_name("version", version)
        if pages is not None:
            pages = _pages(pages, str(encoded, "utf-8") if isinstance(content, Utf8) else content)
        if sequence is not None:
            sequence = check_sequence("sequence", sequence)
        return (id, version, title, source, pages, sequence), encoded, access

    def _content(self, content: object) -> bytes | memoryview:
        limit = self._options.max_document_bytes
        if isinstance(content, str):
            if len(content) <= limit and len(encoded := to_utf8("content", content)) <= limit:
                return encoded
        elif not isinstance(content, Utf8):
            found = "null" if content is None else type(content).__name__
            raise InvalidInputError(f"content must be a string, not {found}")
        elif len(content.data) <= limit:
            return content.data
        raise InvalidInputError(
            f"content is over the limit of {limit:,} bytes; split it, or raise max_document_bytes"
        )

    def _access(self, principals: Any, metadata: Any) -> Access:
        """Many documents state the same access, so each distinct statement is checked once."""
        statement = None
        if type(principals) is list and type(metadata) is dict:
            # The types tell 1 from True and 1.0, which are equal.
            statement = (len(principals), *principals, *metadata.items(), *map(type, metadata.values()))
            try:
                return self._accesses[statement]
            except KeyError:
                if len(self._accesses) >= _REMEMBERED_ACCESSES:
                    self._accesses.clear()
            except TypeError:  # a list among the values
                statement = None
        elif type(principals) is PrincipalsIfNew or type(metadata) is MetadataIfNew:
            return _KEEPING[type(principals), type(metadata)](*self._access(list(principals), dict(metadata)))
        if isinstance(metadata, InvalidInputError):
            raise metadata
        access = Access(
            check_principals(principals, self._options.max_principals),
            check_metadata(metadata, self._options.max_metadata_characters),
            None,
        )
        if statement and len(access.metadata) + sum(map(len, access.principals)) < 1024:
            self._accesses[statement] = access
        return access


def _pages(pages: object, content: str) -> tuple[int, ...] | None:
    stated = check_list("pages", pages, MAX_PAGES)
    offsets = [check_integer("an offset in pages", offset, 0, len(content)) for offset in stated]
    if any(earlier > later for earlier, later in pairwise(offsets)):
        raise InvalidInputError("the offsets in pages must not decrease")
    return tuple(cleaned_offsets(content, offsets)) or None
