"""A tenant index in tantivy, and how it follows the inner store.

A writer takes the index's lock, marks the state unsettled, changes the inner store, commits the same change
to the index, and settles the state. An unsettled state whose lock is free shows a crash. Then, and when a
process first uses an index, it is compared with the inner store, and what differs is read back.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import TypeVar

import tantivy

from ragward.model.errors import CollectionNotFoundError, StoreError
from ragward.stores.base.items import groups
from ragward.stores.protocol import KnowledgeStore, Request, ScanRequest, Scope
from ragward.stores.records import Entry
from ragward.stores.tantivy import fields
from ragward.stores.tantivy.homes import FolderHome, MemoryHome, State
from ragward.stores.tantivy.rows import Indexed, Row, fingerprint_of, read_back
from ragward.text.analyzer import Analyzer

Result = TypeVar("Result")

_WRITER_BYTES = 2**26
_DOCUMENTS_AT_A_TIME = 1024


class IndexFault(StoreError):
    """tantivy or its folder failed. The inner store is not to blame."""


class TenantIndex:
    """Call every method but `searcher`, `copy_name`, `while_locked` and `faults` with the lock held."""

    def __init__(self, home: FolderHome | MemoryHome, inner: KnowledgeStore, analyzer: Analyzer) -> None:
        self._home, self._inner, self.analyzer = home, inner, analyzer
        self._settings = f"{fields.FORMAT}/{analyzer.version}/{analyzer.language}"
        self._compared = False
        self._view: tuple[tuple[str, ...], tantivy.Searcher] | None = None

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Turns tantivy's failures into `IndexFault`. Its panic is no Exception, and cannot be imported."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, OSError | ValueError) and type(error).__name__ != "PanicException":
                raise
            raise IndexFault(f"the tantivy index in {self._home} failed: {error}", retryable=True) from error

    def while_locked(self, work: Callable[[], Result]) -> Result:
        """Calls `work` with the lock. If it finds the collection dropped, the index is removed."""

        def work_unless_dropped() -> Result:
            try:
                return work()
            except CollectionNotFoundError:
                self.erase()
                raise

        with self.faults():
            return self._home.while_locked(work_unless_dropped)

    def copy_name(self) -> str | None:
        return self._home.copy_name()

    def searcher(self) -> tantivy.Searcher | None:
        """Returns the last commit, or None if the index must be brought up to date first."""
        state = self._home.read_state()
        if not self._compared or state is None or state.settings != self._settings:
            return None
        return self._open(state) if state.settled or self._home.is_locked() else None

    def settle(self, scope: Scope, *, compare: bool = False) -> tantivy.Searcher:
        """Catches up if there is reason to. An index that is lost or cannot be read is built again."""
        state = self._home.read_state()
        if state is not None and state.settings == self._settings:
            with suppress(IndexFault), self.faults():
                if compare or not (state.settled and self._compared):
                    state = self._catch_up(scope, state)
                return self._open(state)
        return self.rebuild(scope)

    def rebuild(self, scope: Scope) -> tantivy.Searcher:
        entries = {entry.key: entry for entry in self._inner.scan(ScanRequest(scope, ()))}
        if entries:
            self._home.record(self._inner, Request(scope))
        return self._replace_index(scope, read_back(self._inner, scope, entries))

    def unsettle(self) -> None:
        """Marks that the inner store is about to change. Call `follow` or `erase` afterwards."""
        if state := self._home.read_state():
            self._home.write_state(state._replace(settled=False))

    def follow(
        self, scope: Scope, removed: list[bytes], written: list[Indexed], restated: list[Entry]
    ) -> None:
        """Commits a change. If the index turns out damaged, it is built again instead."""
        try:
            with self.faults():
                state = self._state()
                keys = [*removed, *(entry.key for entry, _ in written), *(entry.key for entry in restated)]
                if written or restated:
                    self._home.record(self._inner, Request(scope))
                if keys:
                    kept = self._kept(scope, self._open(state), restated)
                    self._commit(scope, state, keys, chain([written], kept))
                else:
                    self._home.write_state(state._replace(settled=True))
        except IndexFault:
            self.rebuild(scope)

    def compact(self, scope: Scope) -> None:
        """Copies the live rows to a new index, since tantivy offers no way to force a merge."""
        searcher = self.settle(scope, compare=True)
        entries = list(self._inner.scan(ScanRequest(scope, ())))
        try:
            with self.faults():
                self._replace_index(scope, self._kept(scope, searcher, entries))
        except IndexFault:
            self.rebuild(scope)

    def erase(self) -> None:
        self._view = None
        self._home.keep_only(None)

    def _state(self) -> State:
        if (state := self._home.read_state()) is None:
            raise FileNotFoundError("its state is gone")
        return state

    def _open(self, state: State) -> tantivy.Searcher:
        view = self._view
        if view is None or view[0] != state[:3]:
            index = self._home.open(state.generation)
            index.reload()
            view = self._view = (state[:3], index.searcher())
        return view[1]

    def _catch_up(self, scope: Scope, state: State) -> State:
        self._view = None  # a writer may have died between its commit and the state
        found = self._open(state).terms_with_prefix("state", "", tantivy.Query.all_query())
        held = {term for term, count in found if count}
        wanted = {}
        for entry in self._inner.scan(ScanRequest(scope, ())):
            term = fields.state_of(entry.key, fingerprint_of(entry.record), fingerprint_of(entry.access))
            if term in held:
                held.remove(term)
            else:
                wanted[entry.key] = entry
        if found or wanted:  # `found` has the terms of deleted rows too
            self._home.record(self._inner, Request(scope))
        if held or wanted or not state.settled:
            keys = [bytes.fromhex(term.partition(" ")[0]) for term in held]
            state = self._commit(scope, state, keys, read_back(self._inner, scope, wanted))
        self._home.keep_only(state.generation)
        self._compared = True
        return state

    def _replace_index(self, scope: Scope, pieces: Iterable[list[Indexed]]) -> tantivy.Searcher:
        generation = secrets.token_hex(8)
        self._home.create(generation)
        state = self._commit(scope, State(self._settings, generation, "", False), [], pieces)
        self._home.keep_only(generation)
        self._compared = True
        return self._open(state)

    def _commit(
        self, scope: Scope, state: State, keys: list[bytes], pieces: Iterable[list[Indexed]]
    ) -> State:
        """Removes the documents of these keys, and adds others."""
        writer = self._home.open(state.generation).writer(_WRITER_BYTES, 1)
        try:
            for key in keys:
                writer.delete_documents_by_term("key", key.hex())
            for piece in filter(None, pieces):
                scope.cancellation.check()
                for document in fields.to_documents(piece, self.analyzer):
                    writer.add_document(document)
            writer.commit()
        finally:
            writer.wait_merging_threads()  # frees its lock, and drops whatever was not committed
        state = state._replace(commit=secrets.token_hex(8), settled=True)
        self._home.write_state(state)
        return state

    def _kept(
        self, scope: Scope, searcher: tantivy.Searcher, entries: list[Entry]
    ) -> Iterator[list[Indexed]]:
        """Yields these documents with the rows that the index holds. Those that it lacks are read back."""
        lacking = {}
        for chosen in groups(entries, _DOCUMENTS_AT_A_TIME):
            query = fields.any_of("key", [entry.key.hex() for entry in chosen])
            rows: dict[tuple[bytes, int], list[Row]] = defaultdict(list)
            for _, address in searcher.search(query, max(searcher.num_docs, 1), count=False).hits:
                row = fields.read_row(searcher, address)
                rows[row.key, row.fingerprint].append(row)
            documents = [(entry, rows[entry.key, fingerprint_of(entry.record)]) for entry in chosen]
            lacking.update({entry.key: entry for entry, held in documents if not held})
            yield [(entry, held) for entry, held in documents if held]
        yield from read_back(self._inner, scope, lacking)
