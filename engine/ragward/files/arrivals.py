"""Compares the listed files with the stored ones, and finds where the new and changed ones came from."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from ragward.files import readers, versions
from ragward.files.columns import Columns
from ragward.files.inventory import Inventory, table_of
from ragward.files.job import LOOKUP_KEYS, Target
from ragward.files.kinds import File
from ragward.files.listing import Listing
from ragward.files.moves import Move
from ragward.files.tables import rows_of
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.stores.records import Entry


class Arrivals:
    """Hashes each stored file once. A file that cannot be read is left for the job to report."""

    def __init__(
        self,
        listing: Listing,
        inventory: Inventory,
        encoding: str,
        options: Options,
        progress: Callable[[int], object],
    ) -> None:
        self._listing, self._inventory, self._encoding, self._options = listing, inventory, encoding, options
        self.same: dict[Path, str] = {}  # the files whose bytes are unchanged, each with its encoding
        self.files: list[File] = []  # the others, new or changed
        self._digests: dict[Path, list[str]] = {}
        position = 0
        for path, file in listing.files.items():
            if not file.is_table and not self._is_same(file):
                self.files.append(file)
            progress(position := position + (file.size if path in inventory.files else 0))
        gone = (inventory.files[path].record for path in inventory.gone.intersection(inventory.files))
        self._encodings = sorted({encoding, *map(versions.encoding_of, gone)})

    def digests(self, file: File) -> list[str]:
        """Returns the digest of the file's text, in each encoding that it may have been stored with."""
        if file.path not in self._digests:
            self._digests[file.path] = digests = []
            limit = self._options.max_document_bytes
            for encoding in self._encodings:
                with suppress(InvalidInputError, OSError):
                    text = readers.extract(file, readers.load(file, limit), encoding, limit).text
                    digests.append(versions.digest_of(text))
        return self._digests[file.path]

    def moved_tables(self, target: Target, columns: Columns) -> Iterator[Move]:
        """A new table is a vanished one if any of its first rows has the id and the text of one of that's."""
        gone = self._inventory.gone.intersection(self._inventory.tables)
        for path, file in self._listing.files.items():
            if gone and file.is_table and path not in self._inventory.tables:
                digests = {}
                documents = rows_of(file, self._encoding, columns, self._options, skip_faults=True)
                with suppress(InvalidInputError, OSError), closing(documents):
                    for document in islice(documents, 4 * LOOKUP_KEYS):
                        digests[document.id] = versions.digest_of(document.content)
                same = (
                    Path(table_of(each) or "")
                    for each in target.lookup(list(digests))
                    if isinstance(each, Entry) and each.record.digest == digests[each.record.id]
                )
                if old := next(filter(gone.__contains__, same), None):
                    gone.remove(old)
                    yield Move(old, path)

    def _is_same(self, file: File) -> bool:
        if entry := self._inventory.files.get(file.path):
            with suppress(InvalidInputError, OSError):
                data = readers.load(file, self._options.max_document_bytes)
                if encoding := versions.stored_encoding(file, data, self._encoding, entry.record):
                    self.same[file.path] = encoding
        return file.path in self.same
