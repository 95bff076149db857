"""Records what each commit changes, at the store, so that no way of writing goes unrecorded."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ragward.model.audit import Action, AuditedDocument
from ragward.service.audit.trail import Trail, ambient_call, events
from ragward.stores.ordering import BlankTombstone, Outcome, resolve_deletion
from ragward.stores.protocol import (
    DeleteRequest,
    Dumps,
    KnowledgeStore,
    LookupRequest,
    ReplaceRequest,
    Request,
    Scope,
    UpdateRequest,
)
from ragward.stores.records import Batch, Entry, Tombstone


class AuditedStore:
    """Stands in for a store, and has the same capabilities."""

    def __init__(self, store: KnowledgeStore, trail: Trail) -> None:
        self._store, self._trail, self.inner = store, trail, getattr(store, "inner", store)
        # From Python 3.12 on, `isinstance` does not ask `__getattr__` for the methods of a protocol.
        for name in dir(store):
            if not name.startswith("_") and not hasattr(AuditedStore, name) and _is_method(store, name):
                setattr(self, name, getattr(store, name))
        if isinstance(store, Dumps):
            self.dump = lambda request: self._dumped(request, store.dump(request))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    @property
    def lexical(self) -> bool:
        return self._store.lexical

    def replace(self, request: ReplaceRequest) -> Sequence[Outcome]:
        """Writes no content while the hook fails. Revocations and deletions that have begun go on."""
        self._trail.settle(request.scope.context.tenant)
        outcomes = self._store.replace(request)
        self._record(request.scope, _changed(outcomes))
        return outcomes

    def update(self, request: UpdateRequest) -> list[Outcome]:
        outcomes = self._store.update(request)
        self._record(request.scope, _changed(outcomes))
        return outcomes

    def delete(self, request: DeleteRequest) -> int:
        """A store only counts what it removed, so the documents are looked up first."""
        scope = request.scope
        deletions = [each for each in request.deletions if not isinstance(each, BlankTombstone)]
        before = (
            self._store.lookup(LookupRequest(scope, [each.key for each in deletions])) if deletions else []
        )
        count = self._store.delete(request)
        gone: list[tuple[Entry, Action]] = [
            (stored, "deleted")
            for stored, deletion in zip(before, deletions, strict=True)
            if count and isinstance(stored, Entry) and resolve_deletion(stored, deletion)[0]
        ]
        self._record(scope, gone)
        return count

    def _record(self, scope: Scope, changes: Iterable[tuple[Entry, Action]]) -> None:
        tenant, name, call = scope.context.tenant, scope.collection.label, ambient_call.get()
        if not (documents := [_audited(name, entry, action) for entry, action in changes]):
            return
        for event in events(call.operation if call else "sync", tenant, (name,), documents):
            self._trail.record_or_keep(event)
        if call:
            call.tenants.add(tenant)  # it settles as it ends, so a write is not cut off between its steps
        else:
            self._trail.settle(tenant)

    def _dumped(
        self, request: Request, pieces: Iterator[Batch | list[Tombstone]]
    ) -> Iterator[Batch | list[Tombstone]]:
        tenant, name, call = request.scope.context.tenant, request.scope.collection.label, ambient_call.get()
        for piece in pieces:
            if call and call.operation == "export_parquet" and isinstance(piece, Batch):  # not a mere copy
                shown = (_audited(name, entry, "shown") for entry in piece.entries)
                for event in events(call.operation, tenant, (name,), shown):
                    self._trail.record(event)
                call.tenants.add(tenant)
            yield piece


def _is_method(store: object, name: str) -> bool:
    member = inspect.getattr_static(store, name)  # reading a property might call the store's server
    return callable(member) or isinstance(member, staticmethod | classmethod)


def _changed(outcomes: Iterable[Outcome]) -> Iterator[tuple[Entry, Action]]:
    for each in outcomes:
        if each.entry and each.new_content:
            yield each.entry, "written"
        elif each.entry and (each.patched.changes if each.patched else each.new_access):
            yield each.entry, "access"


def _audited(collection: str, entry: Entry, action: Action) -> AuditedDocument:
    return AuditedDocument(collection, entry.record.id, entry.record.version, action)
