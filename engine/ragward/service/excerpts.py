"""Cuts a page or a span out of a document."""

from itertools import dropwhile

from ragward.model.checks import INT64_MAX, check_integer, show
from ragward.model.citations import cite_span, encode_locations
from ragward.model.document import Document
from ragward.model.errors import InvalidInputError
from ragward.model.locations import Location
from ragward.model.results import Excerpt


def check_place(page: object, start: object, end: object) -> int | slice:
    """Returns the number of a page, or a span."""
    if page is not None:
        if start is not None or end is not None:
            raise InvalidInputError("give either page, or start and end")
        return check_integer("page", page, 1, INT64_MAX)
    first = 0 if start is None else check_integer("start", start, 0, INT64_MAX - 1)
    return slice(first, None if end is None else check_integer("end", end, first + 1, INT64_MAX))


def excerpt_of(collection: str, document: Document, place: int | slice) -> Excerpt:
    """Raises InvalidInputError if the document has no such page, or ends before the span starts."""
    content, pages = document.content, _pages(document)
    if isinstance(place, int):
        if not (rest := list(dropwhile(lambda each: each.number != place, pages))):
            has = f"its last is {pages[-1].number:,}" if pages else "it has none, so give start and end"
            raise InvalidInputError(f"document {show(document.id)} has no page {place:,}; {has}")
        start = rest[0].start
        end = next((each.start for each in rest if each.number != place), len(content))
        citation = f"{document.source or document.id}, {rest[0].unit} {place}"  # also if the page is blank
    else:
        if place.start >= max(len(content), 1):
            raise InvalidInputError(
                f"start is {place.start:,}, but document {show(document.id)} has {len(content):,} characters"
            )
        start, end, _ = place.indices(len(content))
        citation = cite_span(document, encode_locations(document.locations or (), content), start, end)
    return Excerpt(
        collection=collection,
        document_id=document.id,
        version=document.version or "",
        text=content[start:end],
        start=start,
        end=end,
        length=len(content),
        pages=pages[-1].number if pages else None,
        title=document.title,
        source=document.source,
        metadata=dict(document.metadata),
        citation=citation,
    )


def _pages(document: Document) -> list[Location]:
    """Returns where the pages or slides start, as citations number them. An attachment's do not count."""
    if document.locations:
        is_paged = all(each.unit in ("page", "slide") and not each.part for each in document.locations)
        return list(document.locations) if is_paged else []
    return [Location(start, "page", number) for number, start in enumerate(document.pages or (), 1)]
