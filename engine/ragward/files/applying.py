"""Writes what a survey decided, in an order that leaves no document open if the run is killed."""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

from ragward.files import pruning
from ragward.files.grants import FIELDS, Grants
from ragward.files.job import Job, Result, Target
from ragward.files.moves import carried
from ragward.files.regranting import Regranter
from ragward.files.survey import UNFINISHED_MOVES, Survey
from ragward.model.identity import key_of
from ragward.service.changing import change_access
from ragward.service.notes import merge_notes, read_notes
from ragward.stores.history import Assignment, History, Setter
from ragward.stores.ordering import AccessChange
from ragward.stores.protocol import DeleteRequest, UpdateRequest
from ragward.stores.records import Entry, Tombstone

_CHANGES_A_WRITE = 2**14


class Applier:
    def __init__(self, survey: Survey, target: Target) -> None:
        self._survey, self._target, self._grants = survey, target, survey.grants
        self.moved = 0

    def run(self, index: Callable[[Job], Result]) -> Result:
        """Changes access first, since embedding may take hours. Then has `index` write the documents."""
        survey = self._survey
        self._update(each.marking for each in survey.regrants())
        moves = [[str(old), str(new)] for old, new in survey.moved_files]
        self._grants.put(UNFINISHED_MOVES, "moves", moves or None)
        self._save_grants()
        self._update(each.change for each in survey.regrants())
        self._grant_missing_files()
        try:
            result = index(survey.job) if survey.job.sources else Result()
        finally:
            self._finish_moves()
            self._follow_other_runs()
        for table in result.tables_with_principals:
            self._grants.put(table, "rows_decide", True)
        self._save_grants()
        return result

    def remove(self, paths: set[Path], ids: list[str]) -> int:
        """Deletes these documents, which are all that came from `paths` and perhaps some rows."""
        survey = self._survey
        pruning.note_removal(paths, survey.inventory, survey.listing.roots, self._grants)
        self._save_grants()
        removed = self._delete(ids)
        pruning.retire_paths(
            {each for path in paths for each in (path, *path.parents) if not each.exists()}, self._grants
        )
        self._save_grants()
        return removed

    def _grant_missing_files(self) -> None:
        """A file that fails today still gets, on the day that it is stored, what was given for it."""
        changes = [
            AccessChange(
                key_of(str(path)),
                History().having(
                    {
                        name: Assignment(value, None, None, Setter.FILE, Setter.FILE)
                        for name, value in given.items()
                    }
                ),
            )
            for path, given in self._survey.file_grants.items()
            if path not in self._survey.inventory.files
        ]
        if changes:
            change_access(self._target.store, self._target.scope, changes)

    def _finish_moves(self) -> None:
        """Removes the old id of each file whose new id is stored. An update made meanwhile goes along."""
        survey, done, late = self._survey, [], {}
        ids = [str(path) for move in survey.moved_files for path in move]
        states = self._target.lookup(ids) if ids else []
        for move, old, new in zip(survey.moved_files, states[::2], states[1::2], strict=True):
            if isinstance(old, Entry) and isinstance(new, Entry):
                done.append(old.record.id)
                now, then = History.of(old.access), History.of(survey.file_regrants[move.old].after.access)
                changed = [name for name in FIELDS if getattr(now, name) != getattr(then, name)]
                if updates := {
                    name: carried(getattr(now, name))
                    for name in changed
                    if getattr(now, name).setter == Setter.UPDATE
                }:
                    late[new.key] = AccessChange(new.key, History().having(updates))
        self._update(late.values())
        self.moved = self._delete(list(dict.fromkeys(done))) + len(survey.moved_tables)
        self._grants.put(UNFINISHED_MOVES, "moves", None)
        self._save_grants()

    def _follow_other_runs(self) -> None:
        """Another run may have changed a grant after this one had decided the access of its new documents."""
        latest = Grants(read_notes(self._target.store, self._target.scope))
        paths = [*self._survey.listing.files, *self._survey.inventory.paths]
        if any(
            latest.value(path, name) != self._grants.value(path, name) for path in paths for name in FIELDS
        ):
            regrants = Regranter(self._grants, latest).run(self._survey.scan())
            self._update(each.change for each in regrants)

    def _save_grants(self) -> None:
        merge_notes(self._target.store, self._target.scope, self._grants.take_changes())

    def _update(self, changes: Iterable[AccessChange | None]) -> None:
        remaining = filter(None, changes)
        while some := list(islice(remaining, _CHANGES_A_WRITE)):
            self._target.store.update(UpdateRequest(self._target.scope, some))

    def _delete(self, ids: list[str]) -> int:
        deletions = [Tombstone(key_of(id), None) for id in ids]
        return self._target.store.delete(DeleteRequest(self._target.scope, deletions)) if ids else 0
