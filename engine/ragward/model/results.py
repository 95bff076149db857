"""What calls return. All of it is plain data."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ragward.model.document import Metadata


@dataclass(frozen=True, kw_only=True)
class Hit:
    """A passage that the caller may read: one chunk, or several with `neighbours`.

    `clean(content)[start:end] == text`. `score` orders one result and means nothing across queries.
    `similarity` is the cosine, or None if the query was not embedded. `lexical_score` is BM25, or None in
    vector mode.
    """

    id: str
    document_id: str
    version: str
    chunk_index: int
    text: str
    start: int
    end: int
    title: str
    source: str
    metadata: Metadata
    citation: str
    score: float
    similarity: float | None
    lexical_score: float | None
    section: tuple[str, ...] = ()  # the headings above the chunk, outermost first
    table_header: str = ""  # the header row of the table that the chunk continues
    collection: str = ""


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    """The hits, best first, and the same passages escaped and packed for a language model.

    `truncated` says that the budget cut something from `context`. `timings` are seconds by stage.
    `relevant` is False if no chunk seems to bear on the query, and None if the model can't judge that.
    """

    hits: list[Hit]
    context: str
    truncated: bool
    timings: dict[str, float]
    relevant: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Excerpt:
    """A page or a span of a document that the caller may read. Its fields are as in a `Hit`.

    `length` is that of the whole content, and `pages` the number of its last page or slide, if it has any.
    """

    collection: str
    document_id: str
    version: str
    text: str
    start: int
    end: int
    length: int
    pages: int | None
    title: str
    source: str
    metadata: Metadata
    citation: str


@dataclass(frozen=True, kw_only=True)
class IndexFailure:
    """A document that was not written. `id` is None if it had no usable one."""

    id: str | None
    error: Exception


@dataclass(frozen=True, kw_only=True)
class IndexReport:
    """`indexed`, `unchanged` and `stale` count documents; the others count the chunks written.

    A document of which only the content or only the access was written counts as both indexed and stale.
    """

    indexed: int = 0
    unchanged: int = 0
    stale: int = 0
    chunks: int = 0
    embedded: int = 0
    reused: int = 0
    failures: list[IndexFailure] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class IndexProgress:
    """`documents` have been dealt with, if not yet committed; `report` covers what is committed."""

    documents: int
    report: IndexReport


@dataclass(frozen=True, kw_only=True)
class UpdateReport:
    """How many documents were updated, skipped for their `access_sequence`, or not found."""

    updated: int
    stale: int
    missing: int


@dataclass(frozen=True, kw_only=True)
class PatchFailure:
    """A document, or the path of a grant, that a patch left as it was."""

    id: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class PatchReport:
    """Counts the selected documents. `closed` are those of `changed` that nobody can read any more.

    `ids` has up to 100 that changed, and `failures` up to 100 that failed. `grants` has the path of each
    folder, table or pattern whose grant changed.
    """

    changed: int = 0
    closed: int = 0
    unchanged: int = 0
    missing: int = 0
    failed: int = 0
    ids: list[str] = field(default_factory=list)
    grants: list[str] = field(default_factory=list)
    failures: list[PatchFailure] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class DocumentInfo:
    """A stored document without its text."""

    id: str
    version: str
    title: str
    source: str
    principals: list[str]
    metadata: Metadata
    sequence: int | None
    access_sequence: int | None
    require: list[list[str]] | None = None  # None if it was never stated
    deny: list[str] | None = None


class FacetValue(NamedTuple):
    """A value of a metadata key, and how many documents have it."""

    value: str | int | float | bool
    documents: int


@dataclass(frozen=True, kw_only=True)
class VerifyReport:
    """How much was checked, and a message naming each damaged thing. No `damage` means a sound store."""

    segments: int
    records: int
    damage: list[str]


@dataclass(frozen=True, kw_only=True)
class WipeReport:
    """What `compact`, `erase` or `drop` could not wipe: a sentence for each place where copies remain."""

    remaining: list[str]


@dataclass(frozen=True)
class Usage:
    """What a tenant has in a collection. `bytes` is the size of the documents' cleaned text in UTF-8."""

    documents: int
    chunks: int
    bytes: int


@dataclass(frozen=True)
class Tenants:
    """The sorted names of the tenants that have anything stored.

    `unnamed` counts the tenant indexes whose tenant the store knows only by a hash.
    """

    names: list[str]
    unnamed: int


@dataclass(frozen=True, kw_only=True)
class EraseReport:
    """What `erase_tenant` removed from each collection, and a sentence for each place where copies remain.

    A collection counts zero if it held no document, was dropped, or was too damaged to count.
    """

    erased: dict[str, Usage]
    remaining: list[str]


@dataclass(frozen=True, kw_only=True)
class SwitchReport:
    """What an alias stood for before, and the documents that the switch brought up to date in the new one."""

    previous: str | None
    copied: int = 0
    updated: int = 0
    deleted: int = 0


@dataclass(frozen=True, kw_only=True)
class BackupReport:
    """The segments in a backup, and the size of all its files."""

    segments: int
    bytes: int
