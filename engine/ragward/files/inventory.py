"""What earlier syncs left in a collection, by the file or table that each document came from."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ragward.files.listing import Listing, is_gone, resolve
from ragward.model.identity import default_version
from ragward.stores.history import Assignment, History, Setter
from ragward.stores.records import Entry

_FORMAT_1_ROW_VERSION = re.compile(r"[0-9a-f]{16}@(/.*)", re.DOTALL)
_FILE_VERSION = re.compile(r"[0-9a-f]{32}(\..+)?")


def table_of(entry: Entry) -> str | None:
    """Returns the path of the table that a sync read this row from."""
    if entry.access.origin:
        return entry.access.origin
    row = _FORMAT_1_ROW_VERSION.fullmatch(entry.record.version)
    return row[1] if row else None


def origin_of(entry: Entry) -> str | None:
    """Returns the path of the table or the file that a sync read this document from."""
    id, source = entry.record.id, entry.record.source
    is_file = source and id.startswith("/") and (id.endswith(f"/{source}") or came_by_link(entry))
    return table_of(entry) or (id if is_file else None)


def came_by_link(entry: Entry) -> bool:
    """Says whether a sync of format 1 reached this file by a link, whose name is then its source."""
    record = entry.record
    return (
        not record.id.endswith(f"/{record.source}")
        and _FILE_VERSION.fullmatch(record.version) is not None
        and record.version != default_version(record.digest, record.title)
    )


class Inventory:
    """Holds the entry of each file. Of a table it holds only the distinct principals, to stay small."""

    def __init__(self, entries: Iterable[Entry], listing: Listing) -> None:
        self.files: dict[Path, Entry] = {}
        tables = defaultdict[str, set[Assignment]](set)
        rules = set[tuple[str, str]]()
        for entry in entries:
            if table := table_of(entry):
                history = History.of(entry.access)
                principals = history.principals
                for name, rule in history.stated_rules.items():
                    if rule.setter == Setter.ROW:
                        rules.add((table, name))
                if principals.is_patched:  # its digests would make each row distinct
                    principals = principals._replace(replaced="", unpatched="", withdrawn=())
                tables[table].add(_FROM_A_CELL if principals.setter == Setter.ROW else principals)
            elif file := origin_of(entry):
                self.files[Path(file)] = entry
        self.tables = {Path(table): principals for table, principals in tables.items()}
        self.rule_columns = {(Path(table), name) for table, name in rules}  # as far as stored rows tell
        self.gone = {path for path in self.paths if path not in listing.files and _has_left(path, listing)}

    @property
    def paths(self) -> list[Path]:
        return [*self.files, *self.tables]

    def principals(self, path: Path) -> set[Assignment]:
        """Returns the distinct principals of the documents from this file or table."""
        return self.tables[path] if path in self.tables else {History.of(self.files[path].access).principals}


_FROM_A_CELL = Assignment(None, setter=Setter.ROW)


def _has_left(path: Path, listing: Listing) -> bool:
    """A link in a file's place leads to another id, and an export is no longer read as a table."""
    return is_gone(path) or resolve(path) != path or path in listing.exports
