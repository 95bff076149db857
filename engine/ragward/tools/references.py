"""What a retrieval tool returns, and what a conversation keeps of it in place of the text."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field

from ragward.model.checks import check_name
from ragward.model.citations import cite_span, encode_locations
from ragward.model.document import Document
from ragward.model.identity import framed
from ragward.model.results import Hit

if TYPE_CHECKING:
    from ragward.text.placing import Outline

SOURCE = "ragward.source"  # among a retrieval tool's properties, which a `DelegatingTool` passes on

PassageKey = tuple[str, str, int, int, str]
Count = Annotated[int, Field(ge=0, lt=2**53)]
_Name = Annotated[str, AfterValidator(lambda name: check_name("a passage's collection or document", name))]
_Score = Annotated[float, Field(allow_inf_nan=False)]


class Retrieved(str):
    """The block that the model reads. The host has all `hits`, and the `passages` shown, by number."""

    hits: list[Hit]
    passages: dict[int, Hit]
    truncated: bool
    relevant: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Reference:
    """Where a numbered passage lies, and how it was found. It holds no text, and grants nothing.

    `digest` covers the document's version and title and the passage's text. `structure` is a digest of its
    headings and table header, if it has any.
    """

    number: Annotated[Count, Field(ge=1)]
    collection: _Name
    document_id: _Name
    start: Count
    end: Count
    digest: str
    structure: str = ""
    id: str = ""
    chunk_index: int = -1
    score: _Score = 0.0
    similarity: _Score | None = None
    lexical_score: _Score | None = None

    @classmethod
    def of(cls, hit: Hit, number: int = 0) -> Self:
        return cls(
            **_shared(hit, cls),
            number=number,
            digest=digest_of(hit.version, hit.title, hit.text),
            structure=digest_of(hit.table_header, *hit.section) if hit.table_header or hit.section else "",
        )

    @property
    def key(self) -> PassageKey:
        """Equal for two references to the same text."""
        return self.collection, self.document_id, self.start, self.end, self.digest

    def contains(self, other: "Reference") -> bool:
        return self.key[:2] == other.key[:2] and self.start <= other.start and other.end <= self.end


@dataclass(frozen=True)
class Retrieval:
    """Marks a tool's result as text from documents. What has no reference cannot be fetched again."""

    references: tuple[Reference, ...] = ()
    relevant: bool | None = None

    @property
    def is_reading(self) -> bool:
        """Whether its passage came from `read`, whose hit is no chunk."""
        return [each.chunk_index for each in self.references] == [-1]

    @classmethod
    def of(cls, result: Retrieved) -> Self:
        shown = (Reference.of(hit, number) for number, hit in result.passages.items())
        return cls(tuple(shown), result.relevant)


class Fetched:
    """A document that the caller has just been allowed to read, from which passages are cut."""

    def __init__(self, collection: str, document: Document) -> None:
        self.collection, self.document, self.version = collection, document, document.version or ""

    def holds(self, reference: Reference) -> bool:
        """Returns whether the passage is still there, in the version that it was found in."""
        text = self.document.content[reference.start : reference.end]
        is_whole = 0 < len(text) == reference.end - reference.start
        return is_whole and digest_of(self.version, self.document.title, text) == reference.digest

    def hit(self, reference: Reference) -> Hit:
        document, (section, table_header) = self.document, self._structure(reference)
        return Hit(
            **_shared(reference, Hit),
            version=self.version,
            text=document.content[reference.start : reference.end],
            title=document.title,
            source=document.source,
            metadata=dict(document.metadata),
            citation=cite_span(document, self._locations, reference.start, reference.end, *section[-1:]),
            section=section,
            table_header=table_header,
        )

    def _structure(self, reference: Reference) -> tuple[tuple[str, ...], str]:
        """Finds the hit's headings and table header again. A widened hit has only some of its chunks'."""
        if reference.structure:
            content = self.document.content
            first, last = (len(content[:at].encode()) for at in (reference.start, reference.end))
            for _, section, header in self._outline.structures_of([(first, last), (first, first + 1)]):
                for depth in range(len(section) + 1):
                    for table_header in (header, ""):
                        if digest_of(table_header, *section[:depth]) == reference.structure:
                            return section[:depth], table_header
        return (), ""

    @cached_property
    def _locations(self) -> str:
        return encode_locations(self.document.locations or (), self.document.content)

    @cached_property
    def _outline(self) -> "Outline":
        from ragward.text.placing import Outline  # not at the top, since it loads numba

        return Outline.of(self.document.content, self.document.source or self.document.id)


def digest_of(*parts: str) -> str:
    return sha256(framed(*parts)).hexdigest()[:16]


def _shared(source: Hit | Reference, target: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(source).items() if name in target.__dataclass_fields__}
