"""Which documents are gone from their files, and when their absence cannot be believed."""

import os
from array import array
from collections.abc import Container, Iterable
from pathlib import Path

import numpy as np

from ragward.files.arrivals import Arrivals
from ragward.files.grants import Grants, is_below, with_parents
from ragward.files.inventory import Inventory, origin_of, table_of
from ragward.files.listing import Listing
from ragward.files.moves import keeps_principals
from ragward.files.row_ids import short_key
from ragward.files.versions import BLANK_DIGEST
from ragward.model.access import NOBODY
from ragward.model.errors import InvalidInputError
from ragward.stores.records import Entry

_OWN_GRANT = "own"


def note_mounts(listing: Listing, grants: Grants) -> None:
    """Remembers which of the listed folders are mount points."""
    for folder in listing.folders:
        if os.path.ismount(folder):
            grants.put(folder, "mount", True)


def check_mounted(listing: Listing, inventory: Inventory, explained: set[Path], grants: Grants) -> None:
    """Refuses to prune all of a named folder that has no files, or all of a mount point that is bare."""
    filled = with_parents(listing.files)
    emptied = with_parents(inventory.gone - explained) - with_parents(set(inventory.paths) - inventory.gone)
    for folder in sorted(each for each in emptied if is_below(each, listing.roots)):
        is_bare = grants.get(folder, "mount") and not os.path.ismount(folder)
        if is_bare or (folder in listing.roots and folder not in filled):
            raise InvalidInputError(
                f"--prune would remove all that came from {folder}, which looks like a drive that is not "
                f"mounted; if its files are gone for good, add --forget {folder}"
            )


def gone_ids(entries: Iterable[Entry], gone: set[Path], tables: set[Path], rows: "array[int]") -> list[str]:
    """Returns the ids from the paths in `gone`, and those of `tables` that are not among the `rows` read."""
    read, origins = np.sort(np.frombuffer(rows, np.uint64)), set(map(str, gone | tables))

    def was_read(entry: Entry) -> bool:
        at = read.searchsorted(key := np.uint64(short_key(entry.key)))
        return bool(at < len(read) and read[at] == key)

    return sorted(
        entry.record.id
        for entry in entries
        if origin_of(entry) in origins and not (table_of(entry) and was_read(entry))
    )


def note_removal(paths: set[Path], inventory: Inventory, grants: Grants) -> None:
    """Remembers, by their text, under which grant restricted files were, in case they turn up elsewhere.

    A document's own principals must not outlive it, so of such a file only that it had them is kept.
    """
    enclosing_all = set.intersection(*(set(path.parents) for path in inventory.paths)) if paths else set()
    for path in paths.intersection(inventory.files):
        entry, grant = inventory.files[path], grants.find(path)
        if entry.record.digest == BLANK_DIGEST:
            continue
        if entry.access.principals != grants.value(path) or (grant and grant.path == path):
            grants.put(f"text {entry.record.digest}", "removed", _OWN_GRANT)
        elif grant and (grant.path not in enclosing_all or grants.find(grant.path.parent)):
            grants.put(f"text {entry.record.digest}", "removed", str(grant.path))


def follow_returns(
    arrivals: Arrivals, moved: Container[Path], inventory: Inventory, grants: Grants
) -> dict[Path, tuple[str, ...]]:
    """Finds the new files that were pruned earlier, and returns the principals of those that keep them.

    A folder that is new takes those principals as its grant, since its other files came the same way.
    """
    if not grants.values("removed"):
        return {}
    kept: dict[Path, tuple[str, ...]] = {}
    known = with_parents(inventory.paths)
    for file in arrivals.files:
        path = file.path
        digests = [] if path in known or path in moved else arrivals.digests(file)
        removed = next(filter(None, (grants.get(f"text {digest}", "removed") for digest in digests)), None)
        if removed == _OWN_GRANT:
            kept[path] = (NOBODY,)
        elif (
            removed
            and (held := grants.value(Path(removed)))
            and keeps_principals(held, Path(removed), path, grants, is_own=False)
        ):
            if path.parent in known or grants.own(path.parent) is not None or path.parent == file.root:
                kept[path] = held
            else:
                grants.give(path.parent, "principals", held)
    return kept
