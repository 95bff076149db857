"""What identifies a store's files, and the errors for those that cannot be read."""

from pathlib import Path

from ragward.model.errors import CorruptStoreError, StoreError

FORMAT_VERSION = 2

CATALOG_FILE = "catalog.sqlite"
CATALOG_MAGIC = int.from_bytes(b"Rgwd")
INDEXES_FOLDER = "segments"
SEGMENT_SUFFIX = ".seg"
MARKER_FILE = "empty"  # in the folder of a tenant index that has records but no segment
MERGE_SUFFIX = ".merge"  # of the folder in which a tenant index's merge builds its segment
RESERVE_FILE = "catalog.reserve"
IGNORE_FILE = ".gitignore"
TANTIVY_FOLDER = "tantivy"
OWN_ENTRIES = (f"{CATALOG_FILE}*", "catalog.new", RESERVE_FILE, INDEXES_FOLDER, TANTIVY_FOLDER)  # patterns
SEGMENT_MAGIC = b"RAGWARD\0"


def damaged(path: Path, how: str) -> CorruptStoreError:
    return CorruptStoreError(
        f"{path} is damaged: {how}. `ragward verify` lists all damage; restore a backup, or erase what is "
        "damaged and index it again"
    )


def check_version(path: Path, version: int) -> None:
    """Raises unless the file has the current version. Only a version that never existed is damage."""
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, newer than format {FORMAT_VERSION}, which this release reads; "
            "upgrade Ragward"
        )
    if version < 1:
        raise damaged(path, "its format version is invalid")
    if version < FORMAT_VERSION:
        raise StoreError(f"{path} has the older format {version}; connect again, which upgrades it")
