"""Checks a whole store, and goes on past each damaged thing that it finds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ragward.model.errors import CorruptStoreError
from ragward.model.results import VerifyReport
from ragward.stores.embedded.catalog import Catalog
from ragward.stores.embedded.format import SEGMENT_SUFFIX, damaged
from ragward.stores.embedded.manifest import Manifest, Tombstones, read_notes
from ragward.stores.embedded.snapshot import LiveSegment


def verify_store(catalog: Catalog, parts: Path, collections_key: str) -> VerifyReport:
    damage: dict[str, None] = {}

    @contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except CorruptStoreError as error:
            damage[str(error)] = None

    keys: list[str] = []
    with noting(), catalog.reading() as records:
        keys = records.keys()
        records.read(collections_key)
        records.check_structure()
    names = {key for key in keys if "/" not in key} - {collections_key}
    names |= {folder.name for folder in parts.glob("*/")}

    segments = 0
    for name in sorted(names):
        with noting():
            checked, problems = _verify_part(catalog, parts / name)
            segments += checked
            damage.update(dict.fromkeys(problems))
    return VerifyReport(segments=segments, records=len(keys), damage=list(damage))


def _verify_part(catalog: Catalog, folder: Path) -> tuple[int, list[str]]:
    """Opens everything afresh. As in `Part`, a disagreement counts only if no commit explains it."""
    while True:
        problems, opened = [], []
        with catalog.reading() as records:
            stamp, body = records.find(folder.name) or (None, Manifest().encode())
            if stamp is None and any(folder.glob(f"*{SEGMENT_SUFFIX}")):
                problems.append(damaged(catalog.path, f"the record {folder.name} is missing"))
            manifest = Manifest.decode(body)
            for listing in manifest.segments:
                try:
                    opened.append(LiveSegment(records, folder, listing, None))
                except FileNotFoundError:
                    problems.append(damaged(folder / f"{listing.name}{SEGMENT_SUFFIX}", "it is missing"))
                except CorruptStoreError as error:
                    problems.append(error)
            try:
                Tombstones(records, folder.name, manifest, None)
                read_notes(records, folder.name, manifest)
            except CorruptStoreError as error:
                problems.append(error)
        if not problems or catalog.stamp(folder.name) == stamp:
            break
    for live in opened:
        try:
            live.segment.check_all()
        except CorruptStoreError as error:
            problems.append(error)
    return len(manifest.segments), list(map(str, problems))
