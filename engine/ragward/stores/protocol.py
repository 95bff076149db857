"""What the engine asks of a store.

Each data call takes a request whose `scope` names one tenant and one collection, and touches
nothing else. Requests may gain fields, so read them by name. A store is thread-safe, raises `StoreError`
when it fails, and raises on a filter condition that it does not know.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ragward.kernels.arrays import Float32s, Int64s, Matrix, Table
from ragward.model.access import Filter, Rules
from ragward.model.checks import show
from ragward.model.conditions import Condition
from ragward.model.context import CancellationToken, Context
from ragward.model.errors import CollectionNotFoundError, StoreError
from ragward.model.results import BackupReport, Tenants, Usage, VerifyReport
from ragward.stores.ordering import AccessChange, Outcome, Stored
from ragward.stores.records import Batch, Candidates, Collection, Entry, Excerpts, Record, Span, Tombstone
from ragward.text.scoring import TermCounts


class Scope(NamedTuple):
    context: Context
    collection: Collection
    cancellation: CancellationToken


class Request(NamedTuple):
    scope: Scope


class StoreRequest(NamedTuple):
    """A call that is not confined to one collection. A store on a server logs in for `context`."""

    context: Context
    cancellation: CancellationToken


class SwitchRequest(NamedTuple):
    context: Context
    cancellation: CancellationToken
    name: str
    old: Collection | None  # what the name must still stand for, as `all_collections` gives it
    new: Collection | None  # None leaves the name free
    finish: Callable[[], None]  # it writes through no `known_as`, and with no `rebuilds`


class LookupRequest(NamedTuple):
    scope: Scope
    keys: list[bytes]


class NotesRequest(NamedTuple):
    scope: Scope
    keys: list[bytes] | None = None  # if given, a store may leave out the other notes


class ReplaceRequest(NamedTuple):
    scope: Scope
    batch: Batch


class UpdateRequest(NamedTuple):
    scope: Scope
    changes: list[AccessChange]  # with distinct keys


class DeleteRequest(NamedTuple):
    scope: Scope
    deletions: list[Tombstone]  # with distinct keys


class GetRequest(NamedTuple):
    scope: Scope
    key: bytes
    filter: Filter


class SpansRequest(NamedTuple):
    scope: Scope
    key: bytes
    filter: Filter
    record: Record  # the version of the document whose chunks are wanted
    chunk_indexes: list[int]  # some may lie past the document's end

    def is_met_by(self, entry: Entry) -> bool:
        return entry.record == self.record and self.filter.admits(entry.access, entry.key)


class ScanRequest(NamedTuple):
    scope: Scope
    conditions: tuple[Condition, ...]
    is_read_at_once: bool = False  # the caller makes no call meanwhile, so a store may hold a connection


class PageRequest(NamedTuple):
    scope: Scope
    conditions: tuple[Condition, ...]
    after: str  # an id, or "" for the first page
    limit: int


class CountRequest(NamedTuple):
    scope: Scope
    filter: Filter  # with no condition on ids


class TermsRequest(NamedTuple):
    scope: Scope
    filter: Filter
    terms: Int64s  # sorted and distinct, as `Analyzer.query` gives them


class SearchRequest(NamedTuple):
    """Each leg finds its best `depth` chunks among those that pass `filter` and `min_similarity`.

    Ties break by document id, then chunk index.
    """

    scope: Scope
    filter: Filter
    depth: int
    vector: Float32s | None  # of unit length; given for the vector leg, and with `min_similarity`
    by_vector: bool  # whether the vector leg runs
    text: str | None  # given if the lexical leg runs
    min_similarity: float | None
    exact: bool
    phrases: tuple[
        str, ...
    ] = ()  # a store may leave out chunks that fail `phrase_test`; the engine does if not


class VectorsRequest(NamedTuple):
    scope: Scope
    text_keys: Table
    vectors: Matrix  # to fill in, a row for each key


class KnowledgeStore(Protocol):
    """A store that applies `Access.rules` on every read says so with `enforces_rules = True`."""

    @property
    def lexical(self) -> bool:
        """Whether `search` has a lexical leg."""

    def collection(self, name: str) -> Collection | None: ...

    def ensure_collection(self, collection: Collection) -> Collection:
        """Records the collection unless its name is taken, and returns the recorded one."""

    def collections(self, context: Context) -> list[str]:
        """Those in which the tenant has a document."""

    def lookup(self, request: LookupRequest) -> list[Stored]:
        """For each key its document, else its tombstone, else None."""

    def replace(self, request: ReplaceRequest) -> Sequence[Outcome]:
        """Writes each document whole, as `resolve_write` decides."""

    def update(self, request: UpdateRequest) -> list[Outcome]:
        """Changes access, as `resolve_change` decides."""

    def delete(self, request: DeleteRequest) -> int:
        """Deletes as `resolve_deletion` decides, and returns how many documents went."""

    def search(self, request: SearchRequest) -> Candidates: ...

    def get(self, request: GetRequest) -> tuple[Entry, str] | None:
        """A document and its content, if the filter admits it."""

    def scan(self, request: ScanRequest) -> Iterator[Entry]:
        """The documents that meet the conditions, whoever may read them, in any order."""

    def erase(self, request: Request) -> list[str] | None:
        """Removes all of the tenant index, tombstones included.

        It may return sentences, each naming a place where copies remain.
        """

    def close(self) -> None: ...


# The optional capabilities.


def require_enforcement(store: KnowledgeStore, rules: Iterable[Rules]) -> None:
    """Raises if any of these rules shuts someone out, unless the store declares that it enforces rules."""
    if not getattr(store, "enforces_rules", False) and any(map(any, rules)):
        raise StoreError("this store does not enforce `require` and `deny`, so it cannot be given either")


@runtime_checkable
class ReusesVectors(Protocol):
    def stored_vectors(self, request: VectorsRequest) -> NDArray[np.bool_]:
        """Fills in the vectors that the tenant index holds for these texts, and says which."""


@runtime_checkable
class ReadsSpans(Protocol):
    def spans(self, request: SpansRequest) -> dict[int, Span]:
        """Returns chunks' spans by index; or none, unless the request is met by the stored document."""


@runtime_checkable
class ReadsExcerpts(Protocol):
    def excerpts(self, request: SpansRequest) -> Excerpts | None:
        """Returns what `spans` does, with those chunks' text; or None, unless the request is met."""


@runtime_checkable
class CountsMetadata(Protocol):
    def count_metadata(self, request: CountRequest) -> Iterable[tuple[str, int]]:
        """Returns the metadata of the documents that the filter admits, each with a count of documents.

        The same metadata may come more than once.
        """


@runtime_checkable
class ListsPages(Protocol):
    def scan_page(self, request: PageRequest) -> list[Entry]:
        """Returns the first documents of `scan` whose ids follow `after`, in the order of code points."""


@runtime_checkable
class CountsTerms(Protocol):
    def count_terms(self, request: TermsRequest) -> TermCounts:
        """Returns BM25's statistics of the chunks that the filter admits, and of no others."""


@runtime_checkable
class Compacts(Protocol):
    def compact(self, request: Request) -> list[str] | None:
        """Wipes what was deleted or replaced, and returns a sentence for each place where copies remain."""


@runtime_checkable
class Dumps(Protocol):
    def dump(self, request: Request) -> Iterator[Batch | list[Tombstone]]:
        """One snapshot in bounded pieces: every document, and the tombstones of those that are gone."""


@runtime_checkable
class ListsTombstones(Protocol):
    def tombstones(self, request: Request) -> Iterator[Tombstone]:
        """The tenant's tombstones, in any order. Those of ids that have a document again may be included."""


@runtime_checkable
class KeepsNotes(Protocol):
    """Small strings under 16-byte keys, in which grants and renamings are kept. `erase` removes them."""

    def notes(self, request: NotesRequest) -> dict[bytes, str]:
        """Returns the tenant's notes in this collection. Every write asks for one by its key."""

    def set_notes(self, request: Request, notes: Mapping[bytes, str]) -> None:
        """Writes these notes, each atomically, and leaves the others as they are."""


@runtime_checkable
class Verifies(Protocol):
    def verify(self) -> VerifyReport:
        """Checks all data of all tenants."""


@runtime_checkable
class Administers(Protocol):
    def all_collections(self, context: Context) -> list[Collection]:
        """Returns the collections of all tenants as they are now."""

    def usage(self, request: Request) -> Usage | None:
        """Counts the tenant's documents. Returns None only if `erase` would find nothing at all to remove."""


@runtime_checkable
class ListsTenants(Protocol):
    def tenants(self, request: StoreRequest) -> Tenants:
        """Names those that have anything stored."""


@runtime_checkable
class Drops(Protocol):
    """Each call whose scope has a dropped collection raises `dropped`, even if its name is in use again."""

    def current(self, name: str) -> Collection | None:
        """Is like `collection`, but never returns one that was dropped before this call, by any process."""

    def drop(self, request: StoreRequest, name: str) -> list[str] | None:
        """Removes a collection for all tenants, or finishes doing so. Returns None if neither is called for.

        Otherwise it returns a sentence for each place where copies remain.
        """

    def sweep(self, request: StoreRequest) -> tuple[list[str], list[str]]:
        """Removes what unfinished drops and erasures have left of the tenant.

        It returns the dropped collections in which it found anything, and then sentences as `drop` does.
        """


@runtime_checkable
class KeepsAliases(Protocol):
    """A collection that is asked for by name follows its alias, and has that name as its `known_as`.

    Each call whose scope has a `known_as` raises `SwitchedError` once that name means another collection.
    One whose scope `rebuilds` a name raises it once that name means this collection, so that no late copy
    overwrites a live document. Such a commit also raises it while a switch holds the name back.
    """

    def aliases(self, context: Context) -> dict[str, str]:
        """Returns each alias with its collection's own name."""

    def revisions(self, request: StoreRequest, collections: list[Collection]) -> dict[str, list[object]]:
        """Returns each named tenant that has anything in these collections, with its revision in each.

        A revision differs after each commit, and is None where the tenant has nothing. It raises as a call
        with one of these collections in its scope would.
        """

    def dump_some(self, request: LookupRequest) -> Iterator[Batch]:
        """Yields the documents of these keys in bounded pieces, and holds no connection in between."""

    def switch(self, request: SwitchRequest) -> None:
        """Holds back the commits under the name, calls `finish`, and then points the name at `new`."""


@runtime_checkable
class Switches(
    KnowledgeStore, Administers, ListsTenants, KeepsAliases, KeepsNotes, ListsTombstones, Dumps, Protocol
):
    """All that `alias` needs."""


@runtime_checkable
class BacksUp(Protocol):
    def backup(self, request: StoreRequest, folder: Path) -> BackupReport:
        """Copies one state of the whole store to a new folder, which appears whole or not at all."""


class SwitchedError(StoreError):
    """A name has come to mean another collection since the call looked it up."""

    @classmethod
    def of(cls, name: str) -> "SwitchedError":
        message = f"{show(name)} was switched to another collection during this call; repeat the call"
        return cls(message, retryable=True)


def dropped(name: str) -> CollectionNotFoundError:
    return CollectionNotFoundError(f"collection {show(name)} was dropped")
