"""One run of `ragward index`: list, read, index, and prune."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from ragward.cli.access import MARKS, Given, KeepsAccess, Roots, with_access
from ragward.cli.output import counted, progress_bar, tell
from ragward.cli.session import Session, rag_over
from ragward.files import readers
from ragward.files.decoding import check_encoding
from ragward.files.listing import KINDS, Listing, is_gone, list_files, resolve
from ragward.model.access import check_metadata, check_principals
from ragward.model.document import Document
from ragward.model.errors import InvalidInputError
from ragward.model.results import IndexFailure, IndexReport
from ragward.stores.protocol import KnowledgeStore


def sync(session: Session, paths: list[str], given: Given, prune: bool) -> tuple[IndexReport, int]:
    """The report, and how many documents were pruned. Bad arguments are refused before any write."""
    settings = session.settings
    encoding = check_encoding(settings.encoding)
    if given.principals is not None:
        check_principals(given.principals, settings.options.max_principals)
    check_metadata(given.metadata or {}, settings.options.max_metadata_characters)
    listing = list_files(paths, session.folder and resolve(session.folder))
    if not (listing.files or listing.failures or (prune and session.store.collection(settings.collection))):
        raise InvalidInputError(f"there is no file of {KINDS} in {', '.join(paths)}")
    if listing.others:
        tell(f"Skipping {counted(listing.others, 'file')} of other kinds than {KINDS}.")

    has_rows = any(file.kind in readers.ROW_KINDS for _, file in listing.files.values())
    report = _index(session, listing, given, encoding, None if has_rows else len(listing.files))
    if not prune:
        return report, 0
    if report.failures:
        tell("Nothing is pruned after a failure.")
        return report, 0
    if has_rows:
        tell("--prune follows files only; to remove rows of JSON Lines, use `ragward delete`.")
    return report, _prune(session, listing)


def _index(session: Session, listing: Listing, given: Given, encoding: str, total: int | None) -> IndexReport:
    settings, failures = session.settings, list(listing.failures)
    if not listing.files:
        return IndexReport(failures=failures)

    def documents(roots: Roots) -> Iterator[Document]:
        for met, file in listing.files.values():
            last_given = roots.last_given([met, file.path])
            for item in readers.read(file, encoding, settings.options):
                if isinstance(item, IndexFailure):
                    failures.append(item)
                else:
                    yield with_access(item, given, last_given)

    options = replace(
        settings.options, max_principals=min(settings.options.max_principals + len(MARKS), 2**31 - 1)
    )
    store = cast(KnowledgeStore, KeepsAccess(session.store))
    with rag_over(store, replace(settings, options=options)) as rag:
        rag.index(settings.collection, [], language=settings.language)  # creates it, or refuses the model
        roots = Roots(session.store, session.scope())
        roots.remember(listing.roots, given)  # first, for the run that takes up an interrupted one
        with progress_bar("Indexing", total) as advance:
            report = rag.index(
                settings.collection,
                documents(roots),
                on_error="collect",
                progress=lambda event: advance(event.documents + len(failures), event.report.embedded),
            )
    return replace(report, failures=failures + report.failures)


def _prune(session: Session, listing: Listing) -> int:
    """A document came from a file if its id is a path that ends with its source."""
    roots, collection = set(listing.roots), session.settings.collection
    gone = [
        info.id
        for info in session.rag.documents(collection)
        if info.id.endswith(f"/{info.source}")
        and info.source
        and not roots.isdisjoint(Path(info.id).parents)
        and (path := Path(info.id)) not in listing.files
        and (is_gone(path) or resolve(path) != path)  # a link in its place leads to another id
    ]
    return session.rag.delete(collection, gone) if gone else 0
