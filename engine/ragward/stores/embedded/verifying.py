"""Checks a whole store, and goes on past each damaged thing that it finds."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from ragward.model.errors import CorruptStoreError
from ragward.model.results import VerifyReport
from ragward.stores.embedded.catalog import Catalog, Records
from ragward.stores.embedded.format import SEGMENT_SUFFIX, damaged
from ragward.stores.embedded.manifest import Manifest, read_notes
from ragward.stores.embedded.segment.checked_file import Seal
from ragward.stores.embedded.segment.segment import Segment
from ragward.stores.embedded.snapshot import LiveSegment
from ragward.stores.embedded.tenant_index import files_in
from ragward.stores.embedded.tombstones import Tombstones

Result = TypeVar("Result")

_INDEX_NAME = re.compile("[0-9a-f]{32}")


def verify_store(catalog: Catalog, indexes: Path) -> VerifyReport:
    damage: list[str] = []
    keys: list[str] = []
    with _noting(damage):
        keys = _confirmed(catalog, _check_records, damage)
    with _noting(damage):
        catalog.read(Records.check_structure)

    count = 0
    for name in sorted(filter(_INDEX_NAME.fullmatch, {*keys, *(path.name for path in indexes.glob("*"))})):
        with _noting(damage):
            manifest, segments = _confirmed(catalog, partial(_open_afresh, indexes / name), damage)
            count += len(manifest.segments)
            for segment in segments:
                with _noting(damage):
                    segment.check_all()
    return VerifyReport(segments=count, records=len(keys), damage=list(dict.fromkeys(damage)))


def _confirmed(
    catalog: Catalog, check: Callable[[Records], tuple[Result, list[str]]], damage: list[str]
) -> Result:
    """Runs a check, and adds to `damage` the problems that it still finds while no commit can happen."""
    result, problems = catalog.read(check)
    if problems:
        result, problems = catalog.read(check, without_writers=True)
    damage += problems
    return result


def _check_records(records: Records) -> tuple[list[str], list[str]]:
    keys = records.keys()
    problems: list[str] = []
    for key in keys:
        with _noting(problems):
            records.read(key)
    return keys, problems


def _open_afresh(folder: Path, records: Records) -> tuple[tuple[Manifest, list[Segment]], list[str]]:
    checksum, body = records.find(folder.name) or (None, Manifest().encode())
    manifest = Manifest.decode(body)
    segments: list[Segment] = []
    problems: list[str] = []
    if checksum is None and files_in(folder):
        problems.append(str(damaged(records.path, f"the record {folder.name} is missing")))
    for info in manifest.segments:
        with _noting(problems):
            seal = Seal(size=info.size, first_checksum=info.first_checksum)
            segments.append(Segment(folder / f"{info.name}{SEGMENT_SUFFIX}", seal))
            LiveSegment(records, folder, info, None)
    with _noting(problems):
        Tombstones.read(records, folder.name, manifest.tombstones, None)
    with _noting(problems):
        read_notes(records, folder.name, manifest)
    return (manifest, segments), problems


@contextmanager
def _noting(damage: list[str]) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        damage.append(str(damaged(Path(error.filename), "it is missing")))
    except CorruptStoreError as error:
        damage.append(str(error))
