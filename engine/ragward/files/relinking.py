"""Gives stored documents the names that their files now have, with their access and their vectors.

That is needed when a folder gets a base URL, and when a mailbox moves, since the ids of its messages begin
with its name. It reads no file. A run that is killed leaves some documents twice, and the next one finishes.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ragward.files.grants import Grants
from ragward.files.inventory import is_misnamed, origin_of, renamed_id, table_of
from ragward.files.job import LOOKUP_KEYS, Target
from ragward.files.moves import carried
from ragward.model.errors import StoreError
from ragward.model.identity import key_of
from ragward.service.intake import Restated
from ragward.service.rag import Rag
from ragward.stores.history import Assignment, History, Setter
from ragward.stores.ordering import AccessChange
from ragward.stores.protocol import DeleteRequest, UpdateRequest
from ragward.stores.records import Entry, Tombstone

_DOCUMENTS_AT_A_TIME = 16 * LOOKUP_KEYS


class _Link(NamedTuple):
    entry: Entry
    path: Path  # of its file or table
    name: str  # of that path
    id: str


def relink(rag: Rag, target: Target, grants: Grants) -> int:
    """Returns how many documents have a new id."""
    links, count = _links(target, grants), 0
    while some := list(islice(links, _DOCUMENTS_AT_A_TIME)):
        staying = [each for each in some if each.id == each.entry.record.id]
        _update(target, [AccessChange(each.entry.key, History(), each.name) for each in staying])
        if leaving := [each for each in some if each.id != each.entry.record.id]:
            count += _copy_and_delete(rag, target, grants, leaving)
    return count


def _links(target: Target, grants: Grants) -> Iterator[_Link]:
    for entry in target.scan():
        if (path := grants.mounts.path_of(origin_of(entry) or "")) and is_misnamed(
            entry, name := grants.mounts.name_of(path)
        ):
            yield _Link(entry, path, name, renamed_id(entry, name))


def _copy_and_delete(rag: Rag, target: Target, grants: Grants, links: list[_Link]) -> int:
    present = [isinstance(each, Entry) for each in target.lookup([each.id for each in links])]
    copies = (
        _copy(target, grants, link) for link, is_there in zip(links, present, strict=True) if not is_there
    )
    rag.index(target.scope.collection.label, copies)  # type: ignore[arg-type]

    # A revocation may have reached the old id meanwhile, or since the run that made the copy.
    changes, latest = [], target.lookup([each.entry.record.id for each in links])
    for link, was_there, now in zip(links, present, latest, strict=True):
        if isinstance(now, Entry) and (was_there or now.access != link.entry.access):
            access = _access(link._replace(entry=now), grants).applied().assignments
            own = {name: each for name, each in access.items() if each.setter > Setter.FOLDER}
            changes.append(AccessChange(key_of(link.id), History().having(own)))
    _update(target, changes)
    return target.store.delete(
        DeleteRequest(target.scope, [Tombstone(each.entry.key, None) for each in links])
    )


def _copy(target: Target, grants: Grants, link: _Link) -> Restated:
    record, is_row = link.entry.record, table_of(link.entry) is not None
    if (content := target.content_or_none(link.entry)) is None:
        raise StoreError(f"another writer has changed {record.id}; try again", retryable=True)
    source = grants.mounts.url_of(link.path) or record.source
    document = replace(link.entry.to_document(content), id=link.id, source=source)
    copy = Restated.of(document, _access(link, grants), link.name if is_row else "", record.heading)
    return replace(copy, former_id=record.id)


def _access(link: _Link, grants: Grants) -> History:
    """What a document remembers of patches holds only under its key, so their result becomes its own."""
    history = History.of(link.entry.access)
    patched = {name: each for name, each in history.assignments.items() if each.is_patched}
    for name, each in patched.items():
        follows = each.setter == Setter.FOLDER and each.value == grants.value(
            link.path, "metadata" if name == "metadata" else "principals"
        )
        patched[name] = Assignment(each.value, setter=Setter.FOLDER) if follows else carried(each)
    return history.having(patched)


def _update(target: Target, changes: list[AccessChange]) -> None:
    if changes:
        target.store.update(UpdateRequest(target.scope, changes))
