"""Which documents are gone from their files, and when their absence cannot be believed."""

import os
from array import array
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ragward.files.grants import Grants, is_below
from ragward.files.inventory import Inventory, origin_of, table_of
from ragward.files.listing import Listing
from ragward.files.row_ids import short_key
from ragward.files.versions import BLANK_DIGEST
from ragward.model.access import NOBODY
from ragward.model.errors import InvalidInputError
from ragward.stores.records import Entry


def note_mounts(listing: Listing, grants: Grants) -> None:
    """Remembers which of the folders that hold files are mount points."""
    for folder in {folder for path in listing.files for folder in path.parents}:
        if is_below(folder, listing.roots) and os.path.ismount(folder):
            grants.put(folder, "mount", True)


def check_mounted(listing: Listing, inventory: Inventory, explained: set[Path], grants: Grants) -> None:
    """Refuses to prune all of a named folder that has no files, or all of a mount point that is bare."""
    kept = {folder for path in inventory.paths if path not in inventory.gone for folder in path.parents}
    filled = {folder for path in listing.files for folder in path.parents}
    emptied = {folder for path in inventory.gone - explained for folder in path.parents} - kept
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


def note_removal(paths: set[Path], inventory: Inventory, roots: list[Path], grants: Grants) -> None:
    """Remembers the access of restricted files by their text, in case they turn up elsewhere later.

    A document's own principals must not outlive it, so such a file returns for NOBODY.
    """
    removed = {}
    for path in paths.intersection(inventory.files):
        entry, outermost = inventory.files[path], next((r for r in roots if r in path.parents), path.parent)
        if entry.access.principals != grants.value(outermost):
            is_own = entry.access.principals != grants.value(path)
            removed[entry.record.digest] = [NOBODY] if is_own else list(entry.access.principals)
    for digest, principals in removed.items():
        if digest != BLANK_DIGEST:
            grants.put(f"text {digest}", "removed", principals)


def removed_access(digest: str, grants: Grants) -> tuple[str, ...] | None:
    """Returns the principals that `note_removal` kept for a text."""
    principals = grants.get(f"text {digest}", "removed")
    return None if principals is None else tuple(principals)


def retire_paths(folders: Iterable[Path], grants: Grants) -> None:
    """Stops expecting these paths to exist. Their grants hold again if they ever return."""
    for path in [path for path in grants.paths() if is_below(path, folders) and not path.exists()]:
        grants.put(path, "path", None)
