"""Decides, before anything is written, what a sync will do: its grants, its moves, and what it must read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ragward.files import pruning, vanished, versions
from ragward.files.arrivals import Arrivals
from ragward.files.columns import Columns
from ragward.files.failures import Failure, failure
from ragward.files.grants import FIELDS, UNDECIDED, Field, Grants, is_below
from ragward.files.grants_file import GrantsFile
from ragward.files.inventory import Inventory, table_of
from ragward.files.job import Job, Result, Source, Target
from ragward.files.kinds import File
from ragward.files.listing import Listing
from ragward.files.moves import Move, Mover, carried
from ragward.files.regranting import Regrant, Regranter, follows_grants
from ragward.model.access import NOBODY
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.results import IndexReport
from ragward.service.notes import read_notes
from ragward.stores.history import Assignment, History, Setter
from ragward.stores.protocol import ScanRequest
from ragward.stores.records import Entry

UNFINISHED_MOVES = "unfinished moves"  # the subject of a note


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a run asks for, besides its files. Access is in the form that `Access` has."""

    collection: str
    encoding: str = "utf-8"
    columns: Columns = field(default_factory=Columns)
    given: dict[Field, Any] = field(default_factory=dict)  # for each named path
    retried: dict[Field, Any] | None = None  # in a retry, what the failed run gave
    grants_file: GrantsFile | None = None
    cleared: tuple[Field, ...] = ()  # of these, nothing below a named path keeps its own
    prune: bool = False
    forget: list[Path] = field(default_factory=list)


class Survey:
    """Reads the store and the files, and writes nothing. Without a `target` the collection is new."""

    def __init__(
        self,
        target: Target | None,
        listing: Listing,
        request: Request,
        options: Options,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        self.target, self.listing, self.request = target, listing, request
        notes = read_notes(target.store, target.scope) if target else {}
        self.before, self.grants = Grants(notes), Grants(notes)
        self.inventory = Inventory(self.scan(), listing)
        self.file_grants: dict[Path, dict[Field, Any]] = {}
        self._cleared = dict.fromkeys(request.cleared, listing.roots)
        self._give_grants()

        self._arrivals = Arrivals(listing, self.inventory, request.encoding, options, progress)
        self._mover = Mover(self.inventory, listing.roots, self.before, self.grants)
        moves = self._find_moves()
        self._came_from = {move.new: move.old for move in moves}
        self.moved_tables = {old: new for old, new in moves if old in self.inventory.tables}
        self.moved_files = self._with_unfinished([move for move in moves if move.old in self.inventory.files])
        self.forgotten = self._forgotten()
        explained = {*self.moved_tables, *(move.old for move in self.moved_files), *self.forgotten}
        self.pruned = {path for path in self.inventory.gone - explained if is_below(path, listing.roots)}
        if request.prune:
            pruning.check_mounted(listing, self.inventory, explained, self.grants)
        pruning.note_mounts(listing, self.grants)
        vanished.mark_undecided(self.inventory, listing.roots, self.before, self.grants)
        self._vanished = vanished.vanished_grants(self.inventory, explained, self.before, self.grants)

        self.regranter = Regranter(
            self.before, self.grants, self.file_grants, self._cleared, self.moved_tables
        )
        self.file_regrants = {each.path: each for each in self.regranter.run(self.inventory.files.values())}
        self.failures: list[Failure] = []
        self.unchanged = self.regranted = 0  # of the files that need not be read
        self.job = Job(
            collection=request.collection,
            sources=[source for file in listing.files.values() if (source := self._source(file))],
            columns=request.columns,
            tables={path: file for path, file in listing.files.items() if file.is_table},
            pruned_tables=(self.pruned if request.prune else set()) | self.forgotten,
            tracks_rows=request.prune,
        )

    def scan(self) -> Iterator[Entry]:
        return self.target.store.scan(ScanRequest(self.target.scope, ())) if self.target else iter(())

    def regrants(self) -> Iterator[Regrant]:
        """Yields what happens to the stored files, and to the rows unless none can be affected."""
        yield from self.file_regrants.values()
        if self.moved_tables or any(map(self._has_exceptions, self.inventory.tables)):
            yield from self.regranter.run(filter(table_of, self.scan()))

    def report(self, result: Result) -> IndexReport:
        """Returns the job's report, with the documents that the job did not have to write."""
        report = result.report
        rows = min(result.regranted_rows, report.unchanged)
        return replace(
            report,
            indexed=report.indexed + self.regranted + rows,
            unchanged=report.unchanged + self.unchanged - rows,
            failures=[each.public for each in result.failures],
        )

    def _has_exceptions(self, table: Path) -> bool:
        granted = {self.before.value(table), self.grants.value(table)}
        held = self.inventory.tables[table]
        return any(each.setter != Setter.ROW and {each.value} != granted for each in held)

    # Grants.

    def _give_grants(self) -> None:
        request, listing, grants = self.request, self.listing, self.grants
        for table in {
            *self.inventory.tables,
            *(path for path, file in listing.files.items() if file.is_table),
        }:
            if grants.own(table) == UNDECIDED:  # how format 1 noted that the rows state their principals
                for each in (self.before, grants):
                    each.give(table, "principals", None)
                    each.put(table, "rows_decide", True)
        for name in request.cleared:
            for path in self._granted_below_roots():
                if grants.own(path, name) is not None:
                    grants.give(path, name, None)
        if "principals" in request.cleared:
            for pattern, _ in grants.values("pattern"):
                if is_below(Path(pattern), listing.roots):
                    grants.give_pattern(Path(pattern), None)
        if request.grants_file:
            request.grants_file.give(grants)
        if request.retried is None:
            self._check_named_links()
            for root in listing.roots:
                self._give(root, request.given)
            return
        for root in listing.roots:  # the failed run stored its grants, unless it was a dry run
            if root not in self.inventory.files:
                retried = request.retried.items()
                self._give(root, {name: value for name, value in retried if grants.own(root, name) is None})
        for path in listing.files:
            given = request.given.items()
            self._give(path, {name: value for name, value in given if value != grants.value(path, name)})

    def _give(self, path: Path, access: dict[Field, Any]) -> None:
        file = self.listing.files.get(path)
        if file and not file.is_table:
            if access:
                self.file_grants.setdefault(path, {}).update(access)
        elif file or path.is_dir():
            for name, value in access.items():
                self.grants.give(path, name, value)

    def _granted_below_roots(self) -> set[Path]:
        known = [*self.grants.paths(), *self.inventory.paths, *self.listing.files]
        places = {place for path in known for place in (path, *path.parents)}
        return {place for place in places if is_below(place.parent, self.listing.roots)}

    def _check_named_links(self) -> None:
        """`index pub/*` names a link that lies in `pub`, and must not give its target the access of `pub`."""
        principals = self.request.given.get("principals")
        for root, link in self.listing.named_links.items():
            grant = self.before.find(root)
            if principals and len(self.listing.roots) > 1 and grant and grant.value != principals:
                raise InvalidInputError(
                    f"{link} is a link to {root}, which has another grant; leave it out, or name that path"
                )

    # Moves.

    def _find_moves(self) -> list[Move]:
        mover, arrivals = self._mover, self._arrivals
        moves = list(mover.match(arrivals.files, arrivals.digests))
        tables = list(arrivals.moved_tables(self.target, self.request.columns)) if self.target else []
        left = [move for move in moves + tables if move.old in self.inventory.gone]
        if "principals" not in self.request.cleared:
            mover.carry_folders(left)
            for old, new in tables:
                mover.carry_grant([old], new)
        new_files = {file.path for file in arrivals.files} - self.inventory.files.keys()
        edited = mover.follow_edits(moves, new_files, self.inventory.gone.intersection(self.inventory.files))
        pruning.retire_paths([*mover.folders, *(move.old for move in tables)], self.grants)
        return moves + edited + tables

    def _with_unfinished(self, moves: list[Move]) -> list[Move]:
        """Returns the moves whose old ids go, with those that an earlier run was killed in."""
        earlier = [
            Move(Path(old), Path(new)) for old, new in self.grants.get(UNFINISHED_MOVES, "moves") or []
        ]
        unfinished = [
            move for move in earlier if move.old in self.inventory.gone and move.new in self.inventory.files
        ]
        return [*filter(self._mover.removes_old, moves), *unfinished]

    def _forgotten(self) -> set[Path]:
        paths = self.request.forget
        held = {path for path in self.inventory.paths if is_below(path, paths)} if paths else set()
        for path in sorted(held - self.inventory.gone):
            raise InvalidInputError(
                f"--forget is for what is gone, but {path} is there; use `ragward delete`"
            )
        pruning.retire_paths(paths, self.grants)
        return held - {*self.moved_tables, *(move.old for move in self.moved_files)}

    # Sources.

    def _source(self, file: File) -> Source | None:
        """Returns how to read the file. One that is unchanged or refused is counted instead."""
        path, stored = file.path, self.inventory.files.get(file.path)
        if file.is_table:
            return self._table_source(file)
        if stored and (encoding := self._arrivals.same.get(path)):
            record = stored.record
            if self.target and record.source == file.source and self.target.policy.keeps(record.chunking):
                regrant = self.file_regrants[path]
                self.regranted += regrant.alters_access
                self.unchanged += not regrant.alters_access
                return None
            return Source(file=file, encoding=encoding, access=self._access(path))
        access, encoding, heading, former_id = self._access(path), self.request.encoding, None, None
        if old := self._came_from.get(path):
            record, access = self.inventory.files[old].record, self._moved_access(old, path, access)
            if record.digest in self._arrivals.digests(file):
                encoding = versions.encoding_of(record) if encoding == "utf-8" else encoding
                heading, former_id = record.heading, record.id
        elif not stored and access.principals.setter == Setter.FOLDER:
            if removed := self._removed_access(file):
                access = access._replace(principals=Assignment(removed, setter=Setter.FILE))
            elif reason := self._refusal(path):
                self.failures.append(failure(file.met, file.root, InvalidInputError(reason)))
                return None
        return Source(file=file, encoding=encoding, access=access, heading=heading, former_id=former_id)

    def _access(self, path: Path) -> History:
        """States the grant for new documents only, so that a long run undoes no change made meanwhile."""

        def assignment(name: Field) -> Assignment:
            is_cleared = name in self.request.cleared and path not in self.inventory.files
            if name in self.file_grants.get(path, {}):
                overrides = Setter.UPDATE if is_cleared else Setter.NONE
                return Assignment(self.file_grants[path][name], None, None, Setter.FILE, overrides)
            value = self.grants.value(path, name) or (NOBODY,)
            return Assignment(value, None, None, Setter.FOLDER, Setter.UPDATE if is_cleared else Setter.NONE)

        return History(assignment("principals"), assignment("metadata"))

    def _moved_access(self, old: Path, new: Path, stated: History) -> History:
        held, kept = History.of(self.file_regrants[old].after.access), {}
        for name in set(FIELDS).difference(self.request.cleared):
            assignment = getattr(held, name)
            follows = follows_grants(assignment, old, name, self.before, self.grants)
            setter = Setter.FOLDER if follows else max(assignment.setter, Setter.FILE)
            if getattr(stated, name).setter == Setter.FILE and setter < Setter.UPDATE:
                continue
            if self._mover.keeps(assignment.value, setter, old, new) if name == "principals" else not follows:
                kept[name] = carried(assignment)
        return stated.having(kept)

    def _removed_access(self, file: File) -> tuple[str, ...] | None:
        """Returns the principals that a pruned file had, if this is that file in another place."""
        if self.request.cleared or not self._has_removals:
            return None
        for digest in self._arrivals.digests(file):
            if (principals := pruning.removed_access(digest, self.grants)) not in (
                None,
                self.grants.value(file.path),
            ):
                return principals
        return None

    @cached_property
    def _has_removals(self) -> bool:
        return bool(self.grants.values("removed"))

    def _refusal(self, path: Path) -> str | None:
        grant = self.grants.find(path)
        if grant and grant.value == UNDECIDED:
            return (
                f"nothing says who may read new files in {grant.path}, whose other documents are restricted; "
                "index that folder by name with --principal"
            )
        stated = self.listing.roots if "principals" in self.request.given else []
        return vanished.refusal(path, self._vanished, self.listing.roots, stated, self.grants)

    def _table_source(self, file: File) -> Source:
        path, before, grants, access = file.path, self.before, self.grants, self._access(file.path)
        former, grant = self._came_from.get(path), grants.find(path)
        is_regranted = before.value(former or path) != grants.value(path)
        if "metadata" in self.request.given or before.value(path, "metadata") != grants.value(
            path, "metadata"
        ):
            overrides = max(access.metadata.overrides, Setter.ROW)
            access = access._replace(
                metadata=access.metadata._replace(setter=Setter.ROW, overrides=overrides)
            )

        is_new = path not in self.inventory.tables and not former
        reason = self._refusal(path) if is_new or grants.value(path) == UNDECIDED else None
        is_restated = "principals" in self.request.given and (
            is_regranted or path not in self.inventory.tables
        )
        if is_restated or "principals" in self.request.cleared:
            grants.put(path, "rows_decide", None)  # until the rows are seen to
        elif grants.get(path, "rows_decide"):
            reason = (
                "its stored rows have access of their own, and it has no column that gives it; name that "
                "column with --principals-column, or give a new --principal, or --clear-grants"
            )
        return Source(
            file=file,
            encoding=self.request.encoding,
            access=access,
            grant_path=grant.path if grant and grant.value else None,
            is_regranted=is_regranted,
            former_path=former,
            without_principals=reason,
        )
