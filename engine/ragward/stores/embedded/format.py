"""What identifies a store's files, and the errors for those that cannot be read."""

from pathlib import Path

from ragward.model.errors import CorruptStoreError, StoreError

FORMAT_VERSION = 1

CATALOG_FILE = "catalog.sqlite"
CATALOG_MAGIC = int.from_bytes(b"Rgwd")
PARTS_FOLDER = "segments"
SEGMENT_SUFFIX = ".seg"
MARKER_FILE = "empty"  # in the folder of a part that has records but no segment
SEGMENT_MAGIC = b"RAGWARD\0"


def damaged(path: Path, how: str) -> CorruptStoreError:
    return CorruptStoreError(
        f"{path} is damaged: {how}. `ragward verify` lists all damage; restore a backup, or erase what is "
        "damaged and index it again"
    )


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, newer than format {FORMAT_VERSION}, which this release reads; "
            "upgrade Ragward"
        )
    if version != FORMAT_VERSION:
        raise damaged(path, "its format version is invalid")
