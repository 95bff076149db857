"""Checks a whole store, and goes on past each damaged thing that it finds."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ragward.model.errors import CorruptStoreError
from ragward.model.results import VerifyReport
from ragward.stores.embedded.catalog import Catalog, Records
from ragward.stores.embedded.format import SEGMENT_SUFFIX, damaged
from ragward.stores.embedded.manifest import Manifest, Tombstones, read_notes
from ragward.stores.embedded.part import files_in
from ragward.stores.embedded.sections import Seal
from ragward.stores.embedded.segment import Segment
from ragward.stores.embedded.snapshot import LiveSegment

_PART_NAME = re.compile("[0-9a-f]{32}")


def verify_store(catalog: Catalog, parts: Path, collections_key: str) -> VerifyReport:
    damage: list[str] = []
    keys: list[str] = []
    with _noting(damage):
        keys = catalog.read(partial(_verify_records, damage))
    with _noting(damage):
        catalog.read(lambda records: records.read(collections_key))
    with _noting(damage):
        catalog.read(Records.check_structure)

    segments = 0
    for name in sorted(filter(_PART_NAME.fullmatch, {*keys, *(path.name for path in parts.glob("*"))})):
        with _noting(damage):
            segments += _verify_part(catalog, parts / name, damage)
    return VerifyReport(segments=segments, records=len(keys), damage=list(dict.fromkeys(damage)))


def _verify_records(damage: list[str], records: Records) -> list[str]:
    keys = records.keys()
    for key in keys:
        with _noting(damage):
            records.read(key)
    return keys


def _verify_part(catalog: Catalog, folder: Path, damage: list[str]) -> int:
    """As in `Part`, a disagreement counts only if a fresh view of the catalog is the same."""
    failed_at: list[int | None] = []
    while True:
        stamp, manifest, segments, problems = catalog.read(partial(_open_afresh, folder))
        if not problems or failed_at == [stamp]:
            break
        failed_at = [stamp]
    damage += problems
    for segment in segments:
        with _noting(damage):
            segment.check_all()
    return len(manifest.segments)


def _open_afresh(folder: Path, records: Records) -> tuple[int | None, Manifest, list[Segment], list[str]]:
    stamp, body = records.find(folder.name) or (None, Manifest().encode())
    manifest = Manifest.decode(body)
    segments: list[Segment] = []
    problems: list[str] = []
    if stamp is None and files_in(folder):
        problems.append(str(damaged(records.path, f"the record {folder.name} is missing")))
    for listing in manifest.segments:
        with _noting(problems):
            segments.append(Segment(folder / f"{listing.name}{SEGMENT_SUFFIX}", Seal(*listing[1:3])))
            LiveSegment(records, folder, listing, None)
    with _noting(problems):
        Tombstones(records, folder.name, manifest, None)
    with _noting(problems):
        read_notes(records, folder.name, manifest)
    return stamp, manifest, segments, problems


@contextmanager
def _noting(damage: list[str]) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        damage.append(str(damaged(Path(error.filename), "it is missing")))
    except CorruptStoreError as error:
        damage.append(str(error))
