"""What each component of a segment provides: its sections, their writer, and their reader."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ragward.stores.embedded.segment.file import Section, SectionFile
from ragward.stores.embedded.segment.spooling import SpillArea, Spool
from ragward.stores.records import Batch
from ragward.text.analyzer import Analyzer


class Shape(NamedTuple):
    """The size of a segment. Its documents are numbered from 0, and so are its rows, one for each chunk."""

    documents: int
    rows: int
    dimensions: int


class Source(NamedTuple):
    """A stored segment, as the `source` of a batch's `copied` rows. A writer may read its sections again."""

    file: SectionFile
    shape: Shape


class Build(NamedTuple):
    """What the writers of one segment share."""

    spools: Mapping[Section, Spool]  # what is appended to a section's spool becomes its content
    spill_area: SpillArea
    analyzer: Analyzer
    languages: tuple[str, ...]  # those for which `analyzer` gives the right terms of this segment's text
    partitions: bool  # whether to take the time to make partitions, if there are enough rows


class ComponentWriter(ABC):
    """Builds a component from batches of documents. Writes, merges and upgrades all go through it.

    Memory must not grow with the number of batches, so whatever lasts goes to a spool or to the spill area.
    """

    def __init__(self, build: Build) -> None:
        self.build, self.spools = build, build.spools

    @abstractmethod
    def add(self, batch: Batch, before: Shape) -> None:
        """Takes the next documents. `before` counts those of the earlier batches."""

    def finish(self, shape: Shape) -> None:  # noqa: B027 (most components need it, but not all)
        """Writes what depends on all the documents. At least one batch has been added."""


class Component(ABC):
    """Reads a component. Checksums catch damage; its checks keep a forged file from misleading a kernel."""

    sections: ClassVar[tuple[Section, ...]]
    writer: ClassVar[type[ComponentWriter]]

    def __init__(self, file: SectionFile, shape: Shape) -> None:
        self.file, self.shape = file, shape

    @abstractmethod
    def check(self) -> None:
        """Raises CorruptStoreError if the sections do not fit each other. `verify` calls it."""
